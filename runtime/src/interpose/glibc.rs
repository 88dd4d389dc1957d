//! glibc's own versions of the functions that the runtime replaces.

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering};

use libc::{clockid_t, pthread_cond_t, pthread_mutex_t, timespec};

/// Looks a function up on first use. That takes no lock of ours, so a race only repeats the work.
#[inline]
fn resolve(cache: &AtomicPtr<c_void>, name: &str, version: &CStr) -> *mut c_void {
    #[cold]
    fn look_up(cache: &AtomicPtr<c_void>, name: &str, version: &CStr) -> *mut c_void {
        // SAFETY: both are C strings.
        let function = unsafe {
            match version.is_empty() {
                true => libc::dlsym(libc::RTLD_NEXT, name.as_ptr().cast()),
                false => libc::dlvsym(libc::RTLD_NEXT, name.as_ptr().cast(), version.as_ptr()),
            }
        };
        assert!(!function.is_null(), "this glibc lacks {name}");
        cache.store(function, Ordering::Relaxed);
        function
    }
    let function = cache.load(Ordering::Relaxed);
    if function.is_null() { look_up(cache, name, version) } else { function }
}

macro_rules! originals {
    ($version:literal: $(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        #[inline]
        pub(super) unsafe fn $name($($argument: $type),*) $(-> $result)? {
            static CACHE: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
            // Cancelling a thread unwinds it from inside these.
            type Function = unsafe extern "C-unwind" fn($($type),*) $(-> $result)?;
            let function = resolve(&CACHE, concat!(stringify!($name), "\0"), $version);
            // SAFETY: the signature is glibc's, and the caller keeps the function's contract.
            unsafe { std::mem::transmute::<*mut c_void, Function>(function)($($argument),*) }
        }
    )*};
}

originals! { c"":
    fn pthread_mutex_lock(mutex: *mut pthread_mutex_t) -> c_int;
    fn pthread_mutex_trylock(mutex: *mut pthread_mutex_t) -> c_int;
    fn pthread_mutex_clocklock(mutex: *mut pthread_mutex_t, clock: clockid_t, time: *const timespec) -> c_int;
    fn pthread_mutex_unlock(mutex: *mut pthread_mutex_t) -> c_int;
    fn pthread_cond_clockwait(cond: *mut pthread_cond_t, mutex: *mut pthread_mutex_t, clock: clockid_t, time: *const timespec) -> c_int;
}

// Without the version, glibc before 2.36 returns those for an older, smaller `pthread_cond_t`.
originals! { c"GLIBC_2.3.2":
    fn pthread_cond_wait(cond: *mut pthread_cond_t, mutex: *mut pthread_mutex_t) -> c_int;
    fn pthread_cond_signal(cond: *mut pthread_cond_t) -> c_int;
    fn pthread_cond_broadcast(cond: *mut pthread_cond_t) -> c_int;
}
