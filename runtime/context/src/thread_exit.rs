//! Lets a thread go on after `pthread_exit` or a cancellation has ended its request.
//!
//! Both unwind the stack and run its destructors and clean-up handlers. The runtime stops that at the request's edge.
//! glibc has then marked the thread as ending, and has no call that undoes this.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::arch::ThreadPointer;

// The bits of glibc's `cancelhandling`.
const DISABLED_OR_ASYNCHRONOUS: u32 = 0b00011;
const CANCELLED: u32 = 0b01100;
const EXITING: u32 = 0b10000;

/// Where that word is in a thread's control block.
static OFFSET: OnceLock<usize> = OnceLock::new();

// `pthread_cleanup_push` and `pthread_cleanup_pop` are macros over these.
unsafe extern "C" {
    fn __pthread_register_cancel(buffer: *mut c_void);
    fn __pthread_unregister_cancel(buffer: *mut c_void);
}

/// Reads the word's place from the description that glibc has for debuggers: its bits, its count and its offset.
pub(crate) fn prepare_process() {
    // SAFETY: the name is a C string, and the symbol is such a description.
    let description = unsafe {
        let name = c"_thread_db_pthread_cancelhandling";
        libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()).cast::<[u32; 3]>().as_ref()
    };
    if let Some(&[32, 1, offset]) = description {
        OFFSET.get_or_init(|| offset as usize);
    }
}

fn clear(bits: u32) {
    if let Some(offset) = OFFSET.get() {
        let word = std::ptr::with_exposed_provenance_mut(ThreadPointer::current().0 + offset);
        // SAFETY: the word is in this thread's control block, and glibc too accesses it atomically.
        unsafe { AtomicU32::from_ptr(word) }.fetch_and(!bits, Relaxed);
    }
}

/// Drops a cancellation that was meant for an earlier request.
pub(crate) fn forget_cancellation() {
    clear(CANCELLED);
}

/// A thread's list of clean-up handlers, as it was before any request. It is larger than a `__pthread_unwind_buf_t`.
#[repr(align(16))]
pub(crate) struct CleanupList(UnsafeCell<[usize; 32]>);

impl CleanupList {
    pub(crate) fn save() -> Self {
        let list = Self([0; 32].into());
        // SAFETY: the buffer is large enough. Registering it notes the list's head there, and nothing can unwind to it.
        unsafe {
            __pthread_register_cancel(list.0.get().cast());
            __pthread_unregister_cancel(list.0.get().cast());
        }
        list
    }

    /// Makes the thread that saved this as good as new. Unwinding leaves the list's head in a frame that is gone.
    pub(crate) fn recover(&self) {
        // SAFETY: this only makes the head what `save` noted, which lies in the thread's first frame.
        unsafe { __pthread_unregister_cancel(self.0.get().cast()) };
        clear(DISABLED_OR_ASYNCHRONOUS | CANCELLED | EXITING);
    }
}
