//! glibc's own versions of the functions that the runtime replaces.

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering};

use libc::{
    FILE, c_uint, clockid_t, pthread_attr_t, pthread_cond_t, pthread_mutex_t, pthread_once_t,
    pthread_rwlock_t, pthread_spinlock_t, pthread_t, sem_t, sighandler_t, timespec,
};

/// Looks a function up, the first time. That takes no lock of ours, so a race only repeats the work.
#[inline]
fn resolve(cache: &AtomicPtr<c_void>, name: &str, version: &CStr) -> *mut c_void {
    #[cold]
    fn look_up(cache: &AtomicPtr<c_void>, name: &str, version: &CStr) -> *mut c_void {
        // SAFETY: both are C strings, and the C library is loaded already.
        let function = unsafe {
            let find = |library| match version.is_empty() {
                true => libc::dlsym(library, name.as_ptr().cast()),
                false => libc::dlvsym(library, name.as_ptr().cast(), version.as_ptr()),
            };
            // There is no next one if this library was linked after glibc.
            let glibc =
                || find(libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD));
            Some(find(libc::RTLD_NEXT)).filter(|next| !next.is_null()).unwrap_or_else(glibc)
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
        pub(super) mod $name {
            /// Null until the function has been looked up.
            pub(in crate::interpose) static CACHE: super::AtomicPtr<super::c_void> = super::AtomicPtr::new(std::ptr::null_mut());
        }

        #[inline]
        pub(super) unsafe fn $name($($argument: $type),*) $(-> $result)? {
            // Cancelling a thread unwinds it from inside these.
            type Function = unsafe extern "C-unwind" fn($($type),*) $(-> $result)?;
            extern "C" fn find() -> *mut c_void {
                resolve(&$name::CACHE, concat!(stringify!($name), "\0"), $version)
            }
            // At start-up if it can be: later, `dlsym` could wait for the loader's lock, clear the
            // caller's `dlerror`, or be called from a signal handler.
            #[used]
            #[unsafe(link_section = ".init_array")]
            static AT_START_UP: extern "C" fn() -> *mut c_void = find;
            let function = find();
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
    fn pthread_rwlock_rdlock(rwlock: *mut pthread_rwlock_t) -> c_int;
    fn pthread_rwlock_wrlock(rwlock: *mut pthread_rwlock_t) -> c_int;
    fn pthread_rwlock_tryrdlock(rwlock: *mut pthread_rwlock_t) -> c_int;
    fn pthread_rwlock_trywrlock(rwlock: *mut pthread_rwlock_t) -> c_int;
    fn pthread_rwlock_clockrdlock(rwlock: *mut pthread_rwlock_t, clock: clockid_t, time: *const timespec) -> c_int;
    fn pthread_rwlock_clockwrlock(rwlock: *mut pthread_rwlock_t, clock: clockid_t, time: *const timespec) -> c_int;
    fn pthread_rwlock_unlock(rwlock: *mut pthread_rwlock_t) -> c_int;
    fn pthread_spin_lock(spin: *mut pthread_spinlock_t) -> c_int;
    fn pthread_spin_trylock(spin: *mut pthread_spinlock_t) -> c_int;
    fn pthread_spin_unlock(spin: *mut pthread_spinlock_t) -> c_int;
    fn flockfile(file: *mut FILE);
    fn ftrylockfile(file: *mut FILE) -> c_int;
    fn funlockfile(file: *mut FILE);
    fn pthread_once(once: *mut pthread_once_t, routine: extern "C-unwind" fn()) -> c_int;
    fn sem_wait(semaphore: *mut sem_t) -> c_int;
    fn sem_clockwait(semaphore: *mut sem_t, clock: clockid_t, time: *const timespec) -> c_int;
    fn sem_post(semaphore: *mut sem_t) -> c_int;
    fn clock_nanosleep(clock: clockid_t, flags: c_int, time: *const timespec, left: *mut timespec) -> c_int;
    fn nanosleep(span: *const timespec, left: *mut timespec) -> c_int;
    fn sleep(seconds: c_uint) -> c_uint;
    fn sched_yield() -> c_int;
    fn pthread_create(thread: *mut pthread_t, attributes: *const pthread_attr_t, start: *const c_void, argument: *mut c_void) -> c_int;
    fn thrd_create(thread: *mut pthread_t, start: *const c_void, argument: *mut c_void) -> c_int;
    fn pthread_join(thread: pthread_t, result: *mut *mut c_void) -> c_int;
    fn sigaction(signal: c_int, action: *const libc::sigaction, previous: *mut libc::sigaction) -> c_int;
    fn signal(signal: c_int, handler: sighandler_t) -> sighandler_t;
    fn __sysv_signal(signal: c_int, handler: sighandler_t) -> sighandler_t;
    fn mmap(wish: *mut c_void, len: usize, protection: c_int, flags: c_int, file: c_int, offset: libc::off_t) -> *mut c_void;
    fn munmap(start: *mut c_void, len: usize) -> c_int;
    fn mremap(start: *mut c_void, len: usize, new_len: usize, flags: c_int, target: *mut c_void) -> *mut c_void;
    fn pthread_cond_clockwait(cond: *mut pthread_cond_t, mutex: *mut pthread_mutex_t, clock: clockid_t, time: *const timespec) -> c_int;
}

// Without the version, glibc before 2.36 returns those for an older, smaller `pthread_cond_t`.
originals! { c"GLIBC_2.3.2":
    fn pthread_cond_wait(cond: *mut pthread_cond_t, mutex: *mut pthread_mutex_t) -> c_int;
    fn pthread_cond_signal(cond: *mut pthread_cond_t) -> c_int;
    fn pthread_cond_broadcast(cond: *mut pthread_cond_t) -> c_int;
}
