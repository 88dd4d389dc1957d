//! `longjmp` and its relatives, which can leave a signal handler and restore a signal mask, both unseen.

use std::ffi::c_void;

use concord_abi::no_probes_section;
use concord_context::arch::JumpBuffer;
use concord_context::{Current, replace_by_tail_call};

use crate::glibc::addresses;

/// Replaces each function with one that tells the context first.
macro_rules! jumps {
    ($($name:ident),*) => {
        mod original {
            super::addresses!(c"": $($name),*);
        }
        mod before {$(
            #[unsafe(link_section = super::no_probes_section!())]
            #[inline(never)]
            pub(super) extern "C" fn $name(target: &super::JumpBuffer) -> *const super::c_void {
                let address = super::original::$name::address();
                super::Current::with(|current| current.map(|current| current.prepare_to_jump(target)));
                address
            }
        )*}
        replace_by_tail_call! { $($name => before::$name,)* }
    };
}

jumps!(longjmp, _longjmp, siglongjmp, __longjmp_chk);
