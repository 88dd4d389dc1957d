//! Catching exceptions that are not Rust's. `catch_unwind` aborts on one, and catching it in C++
//! would make every server link a C++ library.

use std::arch::naked_asm;
use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

/// The Itanium ABI's `_Unwind_Exception`.
#[repr(C)]
pub(crate) struct Exception {
    /// The language that threw it, as eight letters. It is zero when glibc unwinds a thread to end it.
    pub(crate) class: u64,
    /// The function that frees it, which lies in the library that threw it.
    pub(crate) cleanup: *const c_void,
}

unsafe extern "C" {
    fn _Unwind_SetGR(frame: *mut c_void, register: c_int, value: usize);
    fn _Unwind_Backtrace(visit: extern "C" fn() -> c_int, argument: *mut c_void) -> c_int;
    pub(crate) fn _Unwind_DeleteException(exception: NonNull<Exception>);
}

/// Lets the runtime's frames take part in unwinding that another copy of libgcc drives, as in a program linked
/// with `-static-libgcc`. A copy fills in its table of registers when it first walks a stack, and aborts if it is
/// asked to set a register before that.
pub(crate) fn prepare_unwinder() {
    const STOP: c_int = 5;
    extern "C" fn stop() -> c_int {
        STOP
    }
    // SAFETY: the callback ignores its arguments.
    unsafe { _Unwind_Backtrace(stop, std::ptr::null_mut()) };
    // This has glibc load the unwinder now. Its first `pthread_cancel` would otherwise wait for the loader's lock.
    // SAFETY: there is room for one address.
    unsafe { libc::backtrace(&mut std::ptr::null_mut(), 1) };
}

/// The address of a symbol, or null if the program has none. This never makes the linker bring it in.
macro_rules! weak_address {
    ($symbol:literal) => {{
        let address: *const std::ffi::c_void;
        // SAFETY: this reads an entry that the linker or the loader has set.
        unsafe {
            std::arch::asm!(
                concat!(".weak ", $symbol),
                concat!("mov {}, qword ptr [rip + ", $symbol, "@GOTPCREL]"),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        address
    }};
}
pub(crate) use weak_address;

/// `pthread_exit` or a cancellation, stopped on its way up the thread's stack.
#[must_use]
pub struct ThreadExit(NonNull<Exception>);

impl ThreadExit {
    /// Goes on to end the thread. No frame of the caller's may have anything left to drop.
    pub fn resume(self) -> ! {
        unsafe extern "C-unwind" {
            fn _Unwind_Resume_or_Rethrow(exception: NonNull<Exception>) -> c_int;
        }
        // SAFETY: glibc keeps the exception in the thread's control block, and this is what C++'s `throw;` does with it.
        unsafe { _Unwind_Resume_or_Rethrow(self.0) };
        unreachable!("glibc ends the unwinding in the thread's first frame")
    }
}

/// Calls `body`, and stops only what ends the thread. To an exception, this frame is the end of the stack.
#[inline(always)]
pub(crate) fn catch_thread_exit(mut body: &mut dyn FnMut()) -> Option<ThreadExit> {
    catching_frame::<false>((&raw mut body).cast(), call::<&mut dyn FnMut()>).map(ThreadExit)
}

/// Calls `body`, and returns the foreign exception that ended it, if any. `pthread_exit` counts as one. Panics pass through.
#[inline]
pub(crate) fn catch<F: FnMut()>(body: &mut F) -> Option<NonNull<Exception>> {
    catching_frame::<true>(std::ptr::from_mut(body).cast(), call::<F>)
}

extern "C-unwind" fn call<F: FnMut()>(body: *mut c_void) -> Option<NonNull<Exception>> {
    // SAFETY: this is the reference that the catching frame was given.
    unsafe { (*body.cast::<F>())() };
    None
}

/// Returns what `function` does, unless `personality` makes that call return an exception instead.
#[unsafe(naked)]
extern "C-unwind" fn catching_frame<const EXCEPTIONS: bool>(
    argument: *mut c_void,
    function: extern "C-unwind" fn(*mut c_void) -> Option<NonNull<Exception>>,
) -> Option<NonNull<Exception>> {
    naked_asm!(
        ".cfi_startproc",
        // 0x1b: a signed 32-bit offset from here.
        ".cfi_personality 0x1b, {personality}",
        "push rax",
        ".cfi_adjust_cfa_offset 8",
        "call rsi",
        "pop rcx",
        ".cfi_adjust_cfa_offset -8",
        "ret",
        ".cfi_endproc",
        personality = sym personality::<EXCEPTIONS>,
    )
}

/// The unwinder asks this whether the frame handles an exception, and then to do so.
extern "C" fn personality<const EXCEPTIONS: bool>(
    _version: c_int,
    actions: c_int,
    class: u64,
    exception: *mut Exception,
    frame: *mut c_void,
) -> c_int {
    const SEARCHING: c_int = 1;
    const SEARCH_FAILED: c_int = 3;
    const HANDLER_FOUND: c_int = 6;
    const RESUME_HERE: c_int = 7;
    const KEEP_UNWINDING: c_int = 8;
    const RAX: c_int = 0;
    // Rust has stored its letters in either order.
    let is_panic = [class.to_le_bytes(), class.to_be_bytes()].contains(b"MOZ\0RUST");
    if !EXCEPTIONS && actions & SEARCHING != 0 {
        SEARCH_FAILED
    } else if is_panic {
        KEEP_UNWINDING
    } else if actions & SEARCHING != 0 {
        HANDLER_FOUND
    } else {
        // SAFETY: the unwinder passed this frame, and lets a handler set this register.
        unsafe { _Unwind_SetGR(frame, RAX, exception.expose_provenance()) };
        RESUME_HERE
    }
}
