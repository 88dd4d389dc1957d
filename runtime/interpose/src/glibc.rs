//! glibc's own versions of the functions that the runtime replaces.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering};

use concord_context::arch::loaded;
use libc::{
    FILE, c_uint, clockid_t, pid_t, pthread_cond_t, pthread_mutex_t, pthread_rwlock_t,
    pthread_spinlock_t, pthread_t, sem_t, sighandler_t, sigset_t, timespec,
};

/// Looks a function up, the first time. It is null if this glibc lacks it. That takes no lock of ours, so a race only repeats the work.
#[inline]
pub(crate) fn resolve(cache: &AtomicPtr<c_void>, name: &str, version: &CStr) -> *mut c_void {
    #[cold]
    fn look_up(cache: &AtomicPtr<c_void>, name: &str, version: &CStr) -> *mut c_void {
        type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char, *const c_char) -> *mut c_void;
        // SAFETY: all the names are C strings. That is the signature of `dlvsym`, and `dlsym` ignores the third.
        let function = unsafe {
            let ask = if version.is_empty() { dlsym::address() } else { dlvsym::address() };
            let ask = std::mem::transmute::<*const c_void, Dlsym>(ask);
            let find = |library| ask(library, name.as_ptr().cast(), version.as_ptr());
            // There is no next one if this library was linked after glibc, whose own is then the first.
            let next = find(libc::RTLD_NEXT);
            if next.is_null() { find(libc::RTLD_DEFAULT) } else { next }
        };
        cache.store(function, Ordering::Relaxed);
        function
    }
    let function = cache.load(Ordering::Relaxed);
    if function.is_null() { look_up(cache, name, version) } else { function }
}

/// Gives each name a module with the function's `address`.
macro_rules! addresses {
    ($version:literal: $($name:ident),*) => {$(
        pub(crate) mod $name {
            use std::ffi::c_void;
            use std::sync::atomic::AtomicPtr;

            use crate::glibc::resolve;

            /// Null until the function has been looked up.
            pub(crate) static CACHE: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

            #[inline]
            pub(crate) extern "C" fn address() -> *const c_void {
                resolve(&CACHE, concat!(stringify!($name), "\0"), $version)
            }

            // At start-up if it can be: later, `dlsym` could wait for the loader's lock, clear the
            // caller's `dlerror`, or be called from a signal handler.
            #[used]
            #[unsafe(link_section = ".init_array")]
            static AT_START_UP: extern "C" fn() -> *const c_void = address;
        }
    )*};
}

/// The same, and a function that calls it.
macro_rules! originals {
    ($version:literal: $(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        crate::glibc::addresses!($version: $name);

        #[inline]
        pub(crate) unsafe fn $name($($argument: $type),*) $(-> $result)? {
            // Cancelling a thread unwinds it from inside these.
            type Function = unsafe extern "C-unwind" fn($($type),*) $(-> $result)?;
            // SAFETY: the signature is glibc's, and the caller keeps the function's contract.
            unsafe {
                let function = std::mem::transmute::<*const c_void, Option<Function>>($name::address());
                function.expect(concat!("this glibc lacks ", stringify!($name)))($($argument),*)
            }
        }
    )*};
}
pub(crate) use addresses;
pub(crate) use originals;

/// The functions that look others up are replaced too, so they have to be found in glibc's own tables.
macro_rules! lookup_functions {
    ($($name:ident = $text:literal),*) => {$(
        pub(crate) mod $name {
            use super::{AtomicPtr, Ordering, c_void, find_in_glibc};

            pub(crate) fn address() -> *const c_void {
                static CACHE: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
                if CACHE.load(Ordering::Relaxed).is_null() {
                    CACHE.store(find_in_glibc($text).cast_mut(), Ordering::Relaxed);
                }
                CACHE.load(Ordering::Relaxed)
            }
        }
    )*};
}

fn find_in_glibc(name: &CStr) -> *const c_void {
    let mut found = None;
    // SAFETY: an object's path is a C string. glibc's libraries have GNU hash tables, and are never unloaded.
    loaded::visit_objects(&mut |object| unsafe {
        let path = CStr::from_ptr(object.dlpi_name).to_bytes();
        // Before glibc 2.34 these functions had a library of their own.
        if found.is_none() && (path.ends_with(b"/libc.so.6") || path.ends_with(b"/libdl.so.2")) {
            found = loaded::exported_function(object, name);
        }
    });
    found.expect("glibc has the loader's functions")
}

lookup_functions!(dlsym = c"dlsym", dlvsym = c"dlvsym");
addresses!(c"": dlopen, dlmopen);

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
    fn fclose(file: *mut FILE) -> c_int;
    fn ftrylockfile(file: *mut FILE) -> c_int;
    fn funlockfile(file: *mut FILE);
    fn sem_wait(semaphore: *mut sem_t) -> c_int;
    fn sem_clockwait(semaphore: *mut sem_t, clock: clockid_t, time: *const timespec) -> c_int;
    fn sem_post(semaphore: *mut sem_t) -> c_int;
    fn clock_nanosleep(clock: clockid_t, flags: c_int, time: *const timespec, left: *mut timespec) -> c_int;
    fn nanosleep(span: *const timespec, left: *mut timespec) -> c_int;
    fn sleep(seconds: c_uint) -> c_uint;
    fn sched_yield() -> c_int;
    fn pthread_cancel(thread: pthread_t) -> c_int;
    fn pthread_kill(thread: pthread_t, signal: c_int) -> c_int;
    fn raise(signal: c_int) -> c_int;
    fn pthread_sigmask(how: c_int, set: *const sigset_t, previous: *mut sigset_t) -> c_int;
    fn sched_getaffinity(thread: pid_t, size: usize, set: *mut c_void) -> c_int;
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
