//! One thread-local pointer that is reached without the loader's help.
//!
//! In a shared library, `thread_local!` calls `__tls_get_addr`, which allocates after a `dlopen`. The replaced
//! lock functions run inside allocators, where that would deadlock. Stable Rust cannot ask for the
//! initial-exec model, so this spells it out. The runtime keeps all its per-thread state behind this pointer.

use std::arch::asm;
use std::sync::atomic::{AtomicPtr, Ordering};

use super::ThreadPointer;

/// The slot's distance from the thread pointer, which is the same on every thread.
#[inline(always)]
#[allow(named_asm_labels, reason = "`.ifndef` and the COMDAT group leave a single definition")]
fn offset() -> usize {
    let offset;
    // SAFETY: this defines eight bytes of thread-local storage, and reads an entry that the loader has set.
    unsafe {
        asm!(
            ".ifndef concord_context_slot",
            ".pushsection .tbss.concord_context_slot, \"awTG\", @nobits, concord_context_slot, comdat",
            ".weak concord_context_slot",
            ".hidden concord_context_slot",
            ".balign 8",
            "concord_context_slot: .zero 8",
            ".popsection",
            ".endif",
            "mov {}, qword ptr [rip + concord_context_slot@GOTTPOFF]",
            out(reg) offset,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    offset
}

/// Null until this thread has set it.
#[inline(always)]
pub(crate) fn get() -> *const () {
    let pointer;
    // SAFETY: the word is this thread's slot.
    unsafe {
        asm!("mov {}, fs:[{}]", lateout(reg) pointer, in(reg) offset(), options(pure, readonly, nostack, preserves_flags));
    }
    pointer
}

pub(crate) fn set(pointer: *const ()) {
    // SAFETY: the word is this thread's slot.
    unsafe {
        asm!("mov fs:[{}], {}", in(reg) offset(), in(reg) pointer, options(nostack, preserves_flags));
    }
}

/// What another thread has set.
///
/// # Safety
/// That thread must not have been joined.
pub(crate) unsafe fn of(thread: ThreadPointer) -> *const () {
    let slot = std::ptr::with_exposed_provenance_mut(thread.0.wrapping_add(offset()));
    // SAFETY: every thread's slot is at this distance, and is written with one aligned store.
    unsafe { AtomicPtr::<()>::from_ptr(slot).load(Ordering::Acquire) }
}
