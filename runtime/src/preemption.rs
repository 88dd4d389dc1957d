//! What application code can say about being preempted. Outside a request, all of it does nothing.

use std::alloc::{GlobalAlloc, Layout};
use std::time::Duration;

use concord_context::{Current, no_preempt};

/// Says about how much time on a core this request needs in all, for `--policy shortest-remaining`. It
/// counts from the request's next preemption. A wrong hint costs only latency.
#[inline]
pub fn hint_service_time(time: Duration) {
    Current::with(|current| current.map(|current| current.hint_service_time(time.into())));
}

/// An allocator that is never preempted. One that was compiled with probes is correct without
/// this, but a request suspended inside it can make others wait.
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: concord::NoPreempt<std::alloc::System> = concord::NoPreempt(std::alloc::System);
/// ```
#[derive(Debug, Default)]
pub struct NoPreempt<A>(pub A);

// SAFETY: every call is passed on unchanged, and a guard does not allocate.
unsafe impl<A: GlobalAlloc> GlobalAlloc for NoPreempt<A> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let _guard = no_preempt();
        // SAFETY: the caller keeps the same contract.
        unsafe { self.0.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let _guard = no_preempt();
        // SAFETY: the caller keeps the same contract.
        unsafe { self.0.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let _guard = no_preempt();
        // SAFETY: the caller keeps the same contract.
        unsafe { self.0.realloc(block, layout, new_size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let _guard = no_preempt();
        // SAFETY: the caller keeps the same contract.
        unsafe { self.0.dealloc(block, layout) }
    }
}

/// Keeps probes out of one function, so that it is never preempted. What it calls is still
/// preemptible, unless it is inlined into it.
///
/// ```
/// concord::no_probes! {
///     fn checksum(bytes: &[u8]) -> u8 {
///         bytes.iter().fold(0, |sum, byte| sum ^ byte)
///     }
/// }
/// assert_eq!(checksum(&[1, 2, 4]), 7);
/// ```
///
/// It works by naming a section for code, so it takes nothing but a function:
///
/// ```compile_fail
/// concord::no_probes! { static COUNT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0); }
/// ```
#[macro_export]
macro_rules! no_probes {
    ($(#[$attribute:meta])* $visibility:vis $(extern $abi:literal)? fn $($rest:tt)*) => {
        $(#[$attribute])*
        #[inline(never)]
        #[unsafe(link_section = $crate::no_probes_section!())]
        $visibility $(extern $abi)? fn $($rest)*
    };
}
