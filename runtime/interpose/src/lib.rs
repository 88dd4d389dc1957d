//! Replacements for the glibc functions that lock, wait, map memory or concern the calling thread.
//!
//! The linker prefers these to glibc's, for the executable and for every library it loads. On an ordinary thread each
//! calls glibc's. In a request, a call that has to wait does one of two things:
//!
//! - It *parks*, if the runtime can tell when to try again. That holds for locks, sleeps and descriptors. Every wake goes
//!   to both the wait table and glibc, since requests and ordinary threads share locks.
//! - It *goes home*, and calls glibc's function there as an ordinary thread. That is right for any call, so every case
//!   that is rare or hard to imitate takes this way.
//!
//! Each function's safety contract is that of the glibc function of the same name.
//!
//! This crate's Rust API is internal.

mod at_home;
pub mod bypass;
mod c11;
mod cancellation;
mod condvar;
mod cpu_time;
mod futex;
mod glibc;
mod io;
mod jumps;
mod lock;
mod memory;
mod mutex;
mod once;
mod own_thread;
mod rwlock;
mod semaphore;
mod signals;
mod sleep;
mod spin_lock;
mod stdio;
mod system_call;
mod thread_id;
pub mod threads;
pub mod unmap;
mod vfork;

use std::ffi::{CStr, c_int, c_long, c_void};

use concord_context::arch::{loaded, probe};
use concord_context::{Current, Interruption, errno};

/// Defines functions under glibc's names. Cancelling a thread, or throwing from a callback, unwinds
/// through them.
macro_rules! replace {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(clippy::unused_unit, reason = "the macro needs a result type")]
        pub(crate) unsafe extern "C-unwind" fn $name($($argument: $type),*) -> $result {
            // SAFETY: the caller keeps glibc's contract, and the body passes the arguments only to
            // functions with the same one.
            unsafe { $body }
        }
    )*};
}
use replace;

/// Chooses by whether the caller can park. One that cannot, such as a signal handler, waits as a thread does.
#[inline]
fn by_caller<R>(request: impl FnOnce(&Current<'_>) -> R, ordinary_thread: impl FnOnce() -> R) -> R {
    Current::with(|current| match current {
        Some(current) if current.can_park() => request(current),
        // The dispatcher makes calls from within contexts, and must not be unwound in place of a request.
        Some(current) if current.is_cancelled() && !probe::is_armed() => {
            cancellation::disabled(ordinary_thread)
        }
        _ => ordinary_thread(),
    })
}

/// Whether other libraries' calls reach the replacements. They do not if this one was loaded late.
pub fn is_in_effect() -> bool {
    // SAFETY: the names are C strings, and the C library is loaded already.
    unsafe {
        let (name, glibc) = (
            c"pthread_mutex_lock".as_ptr(),
            libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD),
        );
        libc::dlsym(libc::RTLD_DEFAULT, name) != libc::dlsym(glibc, name)
    }
}

/// Whether every library's calls that map memory reach the replacements, and no others'.
pub fn sees_mappings() -> bool {
    are_ours(&[c"mmap", c"mmap64", c"munmap", c"mremap"])
}

/// The same for the calls that start threads and lock.
pub fn sees_threads() -> bool {
    are_ours(&[c"pthread_create", c"pthread_mutex_lock"])
}

fn are_ours(names: &[&CStr]) -> bool {
    let owner = |address: *const c_void| loaded::object_at(address).map(|object| object.dli_fbase);
    // SAFETY: the name is a C string.
    let first = |name: &CStr| unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    names.iter().all(|name| owner(first(name)) == owner(are_ours as _))
}

/// A system call's result, as glibc gives it.
#[inline]
fn from_kernel(result: isize) -> c_long {
    if (-4095..0).contains(&result) {
        errno::set(-result as c_int);
        return -1;
    }
    result as c_long
}

/// The convention of returning -1 and setting `errno`.
fn with_errno(outcome: Result<(), c_int>) -> c_int {
    outcome.map_err(errno::set).map_or(-1, |()| 0)
}

/// Whether a signal handler has run that makes the present call fail with `EINTR`. The kernel restarts some calls under
/// `SA_RESTART`, but none that has a time limit.
fn is_interrupted(current: &Current<'_>, may_restart: bool) -> bool {
    current.take_interruption().is_some_and(|asked| asked == Interruption::Fail || !may_restart)
}
