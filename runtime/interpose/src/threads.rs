//! Starting threads and programs. Either inherits its creator's CPUs, name and restrictions, so a request does it at home.
//!
//! Under `concord run`, the runtime also puts [`Hooks`] here.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use concord_context::{Create, Start, blocking};
use libc::{pid_t, pthread_attr_t, pthread_t};

use crate::{at_home, replace};

/// An array of C strings that ends in a null pointer.
pub type Strings = *const *const c_char;

/// What stands in for glibc's functions.
pub struct Hooks {
    /// For `pthread_create`, unless the caller [is restricted](restrict_caller).
    pub create: Create,
    /// For a thread that is about to end by a raw system call, without its destructors.
    pub end_thread: fn(),
    /// Calls the function with the environment that the program should get.
    pub with_environment: unsafe fn(Program, Strings, &mut dyn FnMut(Strings) -> c_int) -> c_int,
}

/// A program that is about to be executed.
#[derive(Clone, Copy)]
pub enum Program {
    /// A path, and the directory that it is relative to. If it is empty, that descriptor is the program itself.
    At(c_int, *const c_char),
    /// A name to look for in `PATH`, unless it has a slash.
    Named(*const c_char),
}

static HOOKS: OnceLock<Hooks> = OnceLock::new();
/// Whether cores are yet to be started, and so will inherit what a thread does to itself now.
static AWAITS_CORES: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_RESTRICTED: Cell<bool> = const { Cell::new(false) };
}

/// Call once, before the program starts.
pub fn install(hooks: Hooks) {
    HOOKS.get_or_init(|| hooks);
}

/// Whether cores are yet to be started.
pub fn awaits_cores() -> bool {
    AWAITS_CORES.load(Relaxed)
}

/// Sets [`awaits_cores`].
pub fn set_awaits_cores(awaits: bool) {
    AWAITS_CORES.store(awaits, Relaxed);
}

pub(crate) fn announce_raw_exit() {
    HOOKS.get().inspect(|hooks| (hooks.end_thread)());
}

/// The calling thread stays at home from now on, and those that it starts are ordinary ones.
pub fn restrict_caller() {
    IS_RESTRICTED.set(true);
    at_home::stay_for_good();
}

/// The same for a caller that is about to change its rights or its namespaces, unless the cores will have those too.
pub(crate) fn restrict_unless_inherited() {
    if !awaits_cores() {
        restrict_caller();
    }
}

mod original {
    use super::*;

    crate::glibc::originals! { c"":
        fn pthread_create(thread: *mut pthread_t, attributes: *const pthread_attr_t, start: Start, argument: *mut c_void) -> c_int;
    }

    // Without the version, glibc before 2.36 returns those that fall back to the shell.
    crate::glibc::originals! { c"GLIBC_2.15":
        fn posix_spawn(child: *mut pid_t, path: *const c_char, actions: *const c_void, attributes: *const c_void, arguments: Strings, environment: Strings) -> c_int;
        fn posix_spawnp(child: *mut pid_t, name: *const c_char, actions: *const c_void, attributes: *const c_void, arguments: Strings, environment: Strings) -> c_int;
    }
}

/// glibc's own `pthread_create`.
///
/// # Safety
/// As for that.
pub unsafe fn create_ordinary(
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    start: Start,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: passed on to the caller.
    unsafe { original::pthread_create(thread, attributes, start, argument) }
}

unsafe fn create_restricted(
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    start: Start,
    argument: *mut c_void,
) -> c_int {
    unsafe extern "C-unwind" fn restrict_and_start(routine: *mut c_void) -> *mut c_void {
        IS_RESTRICTED.set(true);
        // It is freed last, since a thread's first `free` gives it an arena, and most of the runtime's never need one.
        // SAFETY: this is the box from below, which only this thread frees.
        let routine = unsafe { Box::<(Start, *mut c_void)>::from_raw(routine.cast()) };
        // SAFETY: the thread's creator has passed the two together.
        unsafe { (routine.0)(routine.1) }
    }
    let routine = Box::into_raw(Box::new((start, argument)));
    // SAFETY: passed on to the caller. The box is freed here only if no thread has got it.
    unsafe {
        let status = create_ordinary(thread, attributes, restrict_and_start, routine.cast());
        if status != 0 {
            drop(Box::from_raw(routine));
        }
        status
    }
}

/// Calls `execute` at home, with the environment that `program` should get in place of `environment`.
///
/// # Safety
/// The arguments must be fit for `execve`.
pub unsafe fn execute(
    program: Program,
    environment: Strings,
    mut execute: impl FnMut(Strings) -> c_int,
) -> c_int {
    blocking(|| match HOOKS.get() {
        // SAFETY: passed on to the caller.
        Some(hooks) => unsafe { (hooks.with_environment)(program, environment, &mut execute) },
        None => execute(environment),
    })
}

replace! {
    fn pthread_create(thread: *mut pthread_t, attributes: *const pthread_attr_t, start: Start, argument: *mut c_void) -> c_int {
        let create = match HOOKS.get() {
            None => create_ordinary,
            Some(_) if IS_RESTRICTED.get() => create_restricted,
            Some(hooks) => hooks.create,
        };
        blocking(|| create(thread, attributes, start, argument))
    }

    fn posix_spawn(child: *mut pid_t, path: *const c_char, actions: *const c_void, attributes: *const c_void, arguments: Strings, environment: Strings) -> c_int {
        let spawn = |environment| original::posix_spawn(child, path, actions, attributes, arguments, environment);
        execute(Program::At(libc::AT_FDCWD, path), environment, spawn)
    }

    fn posix_spawnp(child: *mut pid_t, name: *const c_char, actions: *const c_void, attributes: *const c_void, arguments: Strings, environment: Strings) -> c_int {
        let spawn = |environment| original::posix_spawnp(child, name, actions, attributes, arguments, environment);
        execute(Program::Named(name), environment, spawn)
    }
}
