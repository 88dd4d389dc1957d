//! Calls that change a kernel thread. On a core they would change the core's, so a request makes them at home.

#![allow(non_snake_case, reason = "`_Fork` is glibc's name")]

use std::ffi::{c_int, c_long, c_uint, c_void};

use concord_context::arch::syscall;
use concord_context::{Current, blocking, note_rescheduling};
use libc::{gid_t, pid_t, pthread_t, uid_t};

use crate::threads::{self, restrict_caller, restrict_unless_inherited};
use crate::{at_home, from_kernel, replace};

type Pointer = *mut c_void;

/// Replaces each function with one that has `$way` call glibc's.
macro_rules! by_way_of {
    ($way:ident: $(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        mod $way {
            use super::*;
            crate::glibc::originals! { c"": $(fn $name($($argument: $type),*) -> $result;)* }
        }
        replace! {$(
            fn $name($($argument: $type),*) -> $result {
                $way(|| $way::$name($($argument),*))
            }
        )*}
    };
}

/// For a call that may change some thread's policy, priority or affinity.
fn rescheduling<R>(call: impl FnOnce() -> R) -> R {
    blocking(|| {
        let result = call();
        note_rescheduling();
        result
    })
}

/// For a call that changes what the thread, and those that it starts, may do or see.
fn restricting<R>(call: impl FnOnce() -> R) -> R {
    restrict_unless_inherited();
    blocking(call)
}

/// For a call whose effect shows only on the kernel thread that has made it.
fn staying<R>(call: impl FnOnce() -> R) -> R {
    at_home::stay_for_good();
    call()
}

/// For a call that forks without running the handlers of `pthread_atfork`. The child's context goes on, but has no cores.
fn forking<R: Default + PartialEq>(call: impl FnOnce() -> R) -> R {
    blocking(|| {
        let child = call();
        if child == R::default() {
            Current::update_thread_id();
            restrict_unless_inherited();
        }
        child
    })
}

by_way_of! { rescheduling:
    fn sched_setaffinity(thread: pid_t, size: usize, set: Pointer) -> c_int;
    fn sched_setscheduler(thread: pid_t, policy: c_int, parameters: Pointer) -> c_int;
    fn sched_setparam(thread: pid_t, parameters: Pointer) -> c_int;
    fn pthread_setschedparam(thread: pthread_t, policy: c_int, parameters: Pointer) -> c_int;
    fn pthread_setschedprio(thread: pthread_t, priority: c_int) -> c_int;
    fn pthread_setaffinity_np(thread: pthread_t, size: usize, set: Pointer) -> c_int;
    fn setpriority(kind: c_uint, who: c_uint, nice: c_int) -> c_int;
    fn nice(increment: c_int) -> c_int;
}

by_way_of! { restricting:
    fn setfsuid(user: uid_t) -> c_int;
    fn setfsgid(group: gid_t) -> c_int;
    fn capset(header: Pointer, data: Pointer) -> c_int;
    fn setns(namespace: c_int, kind: c_int) -> c_int;
    fn unshare(flags: c_int) -> c_int;
}

by_way_of! { staying:
    fn signalfd(descriptor: c_int, set: Pointer, flags: c_int) -> c_int;
}

by_way_of! { forking:
    fn _Fork() -> pid_t;
}

by_way_of! { blocking:
    fn sigaltstack(stack: Pointer, previous: Pointer) -> c_int;
    fn pthread_setname_np(thread: pthread_t, name: Pointer) -> c_int;
    fn pthread_getname_np(thread: pthread_t, name: Pointer, room: usize) -> c_int;
    fn sched_getscheduler(thread: pid_t) -> c_int;
}

crate::glibc::addresses!(c"": clone);

replace! {
    // The child never returns from here, so it keeps the stay. One that shares memory also shares the caller's context.
    fn clone(start: Pointer, stack: Pointer, flags: c_int, argument: Pointer, parent: Pointer, storage: Pointer, child: Pointer) -> c_int {
        type Clone = unsafe extern "C" fn(Pointer, Pointer, c_int, Pointer, Pointer, Pointer, Pointer) -> c_int;
        let original = std::mem::transmute::<*const c_void, Clone>(clone::address());
        let call = || original(start, stack, flags, argument, parent, storage, child);
        let shares_context = flags & (libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_SETTLS) == libc::CLONE_VM;
        if shares_context { staying(call) } else { blocking(call) }
    }

    // It is declared variadic in C. On x86-64 integers are passed the same way either way.
    fn prctl(option: c_int, a: usize, b: usize, c: usize, d: usize) -> c_int {
        from_kernel(system_call(libc::SYS_prctl, [option as usize, a, b, c, d, 0])) as c_int
    }
}

/// Makes any system call that no other module deals with, at home if it concerns the kernel thread.
///
/// # Safety
/// Whatever system call `number` requires of its arguments.
pub(crate) unsafe fn system_call(number: c_long, arguments: [usize; 6]) -> isize {
    use libc::*;
    // SAFETY: passed on to the caller.
    let call = || unsafe { syscall::raw(number, arguments) };
    #[allow(non_upper_case_globals, reason = "they are the kernel's names")]
    match (number, arguments[0] as c_int) {
        // Libraries make these calls only to ask what the kernel supports, or what the thread has.
        (SYS_seccomp, operation) if operation > SECCOMP_SET_MODE_FILTER as c_int => call(),
        (SYS_seccomp, operation)
            if operation == SECCOMP_SET_MODE_FILTER as c_int && arguments[2] == 0 =>
        {
            call()
        }
        (SYS_seccomp, 0) if arguments[1] != 0 => call(),
        (SYS_prctl, PR_CAP_AMBIENT) if arguments[1] == PR_CAP_AMBIENT_IS_SET as usize => {
            blocking(call)
        }
        // A filter would not let the cores make their own calls, so they must not inherit it.
        (SYS_seccomp, _) | (SYS_prctl, PR_SET_SECCOMP) => {
            restrict_caller();
            call()
        }
        (
            SYS_prctl,
            PR_SET_NO_NEW_PRIVS | PR_SET_KEEPCAPS | PR_SET_SECUREBITS | PR_CAPBSET_DROP
            | PR_CAP_AMBIENT,
        )
        | (
            SYS_capset
            | SYS_landlock_restrict_self
            | SYS_setns
            | SYS_unshare
            | SYS_ioprio_set
            | SYS_set_mempolicy,
            _,
        )
        | (SYS_setuid | SYS_setreuid | SYS_setresuid | SYS_setfsuid | SYS_setgroups, _)
        | (SYS_setgid | SYS_setregid | SYS_setresgid | SYS_setfsgid, _) => restricting(call),
        (
            SYS_sched_setaffinity
            | SYS_sched_setscheduler
            | SYS_sched_setparam
            | SYS_sched_setattr
            | SYS_setpriority,
            _,
        ) => rescheduling(call),
        (SYS_fork | SYS_clone | SYS_clone3, _) => forking(call),
        (SYS_exit, _) => staying(|| {
            threads::announce_raw_exit();
            call()
        }),
        (SYS_signalfd4, _) => staying(call),
        (
            SYS_prctl,
            PR_SET_NAME | PR_GET_NAME | PR_SET_PDEATHSIG | PR_GET_PDEATHSIG | PR_SET_TIMERSLACK
            | PR_GET_TIMERSLACK,
        )
        | (SYS_sigaltstack | SYS_sched_getattr | SYS_execve | SYS_execveat, _) => blocking(call),
        _ => call(),
    }
}
