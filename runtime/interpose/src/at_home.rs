//! Calls that a request makes on its home thread: those that may wait for what no reactor can see, and those that
//! concern the kernel thread which makes them.

use std::ffi::{c_int, c_long, c_uint, c_void};

use concord_context::{Current, blocking};
use libc::{gid_t, off_t, pid_t, pthread_t, socklen_t, uid_t};

use crate::io::is_nonblocking;
use crate::stdio::has_input;
use crate::{by_caller, replace};

type Pointer = *mut c_void;

/// Replaces each function with one that calls glibc's at home, `unless` that is known not to wait.
macro_rules! at_home {
    ($module:ident, $version:literal: $(
        fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $(, unless $is_quick:expr)?;
    )*) => {
        mod $module {
            use super::*;
            crate::glibc::originals! { $version: $(fn $name($($argument: $type),*) -> $result;)* }
        }
        replace! {$(
            fn $name($($argument: $type),*) -> $result {
                let call = || $module::$name($($argument),*);
                by_caller(|_| if false $(|| $is_quick)? { call() } else { blocking(call) }, call)
            }
        )*}
    };
}

fn waits_for_lock(command: c_int) -> bool {
    command == libc::F_SETLKW || command == libc::F_OFD_SETLKW
}

// `fcntl` is declared variadic in C. On x86-64 an integer or a pointer is passed the same way either way.
at_home! { files, c"":
    fn fsync(file: c_int) -> c_int;
    fn fdatasync(file: c_int) -> c_int;
    fn syncfs(file: c_int) -> c_int;
    fn sync_file_range(file: c_int, offset: off_t, len: off_t, flags: c_uint) -> c_int;
    fn msync(start: Pointer, len: usize, flags: c_int) -> c_int, unless flags & libc::MS_SYNC == 0;
    fn fallocate(file: c_int, mode: c_int, offset: off_t, len: off_t) -> c_int;
    fn fallocate64(file: c_int, mode: c_int, offset: off_t, len: off_t) -> c_int;
    fn posix_fallocate(file: c_int, offset: off_t, len: off_t) -> c_int;
    fn posix_fallocate64(file: c_int, offset: off_t, len: off_t) -> c_int;
    fn sendfile(to: c_int, from: c_int, offset: Pointer, len: usize) -> isize;
    fn sendfile64(to: c_int, from: c_int, offset: Pointer, len: usize) -> isize;
    fn splice(from: c_int, at: Pointer, to: c_int, to_at: Pointer, len: usize, flags: c_uint) -> isize;
    fn copy_file_range(from: c_int, at: Pointer, to: c_int, to_at: Pointer, len: usize, flags: c_uint) -> isize;
    fn flock(file: c_int, operation: c_int) -> c_int, unless operation & (libc::LOCK_NB | libc::LOCK_UN) != 0;
    fn lockf(file: c_int, command: c_int, len: off_t) -> c_int, unless command != libc::F_LOCK;
    fn lockf64(file: c_int, command: c_int, len: off_t) -> c_int, unless command != libc::F_LOCK;
    fn fcntl(file: c_int, command: c_int, argument: usize) -> c_int, unless !waits_for_lock(command);
    fn fcntl64(file: c_int, command: c_int, argument: usize) -> c_int, unless !waits_for_lock(command);
}

// stdio reads through glibc's inner calls, which cannot be replaced.
at_home! { streams, c"":
    fn fgetc(stream: Pointer) -> c_int, unless has_input(stream);
    fn getc(stream: Pointer) -> c_int, unless has_input(stream);
    fn __uflow(stream: Pointer) -> c_int, unless has_input(stream);
    fn fgets(line: Pointer, room: c_int, stream: Pointer) -> Pointer, unless has_input(stream);
    fn __fgets_chk(line: Pointer, size: usize, room: c_int, stream: Pointer) -> Pointer, unless has_input(stream);
    fn getline(line: Pointer, room: Pointer, stream: Pointer) -> isize, unless has_input(stream);
    fn getdelim(line: Pointer, room: Pointer, end: c_int, stream: Pointer) -> isize, unless has_input(stream);
    fn __getdelim(line: Pointer, room: Pointer, end: c_int, stream: Pointer) -> isize, unless has_input(stream);
    fn fread(items: Pointer, size: usize, count: usize, stream: Pointer) -> usize, unless has_input(stream);
    fn __fread_chk(items: Pointer, room: usize, size: usize, count: usize, stream: Pointer) -> usize, unless has_input(stream);
}

// A blocking `connect` has no way to only begin, short of changing flags that other threads can see.
at_home! { sockets, c"":
    fn connect(socket: c_int, address: Pointer, len: socklen_t) -> c_int, unless is_nonblocking(socket);
    fn recvmmsg(socket: c_int, messages: Pointer, count: c_uint, flags: c_int, timeout: Pointer) -> c_int,
        unless flags & libc::MSG_DONTWAIT != 0 || is_nonblocking(socket);
    fn sendmmsg(socket: c_int, messages: Pointer, count: c_uint, flags: c_int) -> c_int,
        unless flags & libc::MSG_DONTWAIT != 0 || is_nonblocking(socket);
}

at_home! { names, c"":
    fn getaddrinfo(host: Pointer, service: Pointer, hints: Pointer, found: Pointer) -> c_int;
    fn getnameinfo(address: Pointer, len: socklen_t, host: Pointer, host_len: socklen_t, service: Pointer, service_len: socklen_t, flags: c_int) -> c_int,
        unless (host.is_null() || flags & libc::NI_NUMERICHOST != 0) && (service.is_null() || flags & libc::NI_NUMERICSERV != 0);
    fn gethostbyname(name: Pointer) -> Pointer;
    fn gethostbyname2(name: Pointer, family: c_int) -> Pointer;
    fn gethostbyaddr(address: Pointer, len: socklen_t, family: c_int) -> Pointer;
    fn gethostbyname_r(name: Pointer, entry: Pointer, room: Pointer, len: usize, found: Pointer, error: Pointer) -> c_int;
    fn gethostbyname2_r(name: Pointer, family: c_int, entry: Pointer, room: Pointer, len: usize, found: Pointer, error: Pointer) -> c_int;
    fn getpwnam(name: Pointer) -> Pointer;
    fn getpwuid(user: uid_t) -> Pointer;
    fn getpwnam_r(name: Pointer, entry: Pointer, room: Pointer, len: usize, found: Pointer) -> c_int;
    fn getpwuid_r(user: uid_t, entry: Pointer, room: Pointer, len: usize, found: Pointer) -> c_int;
    fn getgrnam_r(name: Pointer, entry: Pointer, room: Pointer, len: usize, found: Pointer) -> c_int;
    fn getgrgid_r(group: gid_t, entry: Pointer, room: Pointer, len: usize, found: Pointer) -> c_int;
}

// A new process inherits its creator's CPUs and signal mask, and a core's thread has just one CPU.
at_home! { children, c"":
    fn pthread_join(thread: pthread_t, result: Pointer) -> c_int;
    fn pthread_timedjoin_np(thread: pthread_t, result: Pointer, time: Pointer) -> c_int;
    fn pthread_clockjoin_np(thread: pthread_t, result: Pointer, clock: c_int, time: Pointer) -> c_int;
    fn fork() -> pid_t;
    fn daemon(keeps_directory: c_int, keeps_streams: c_int) -> c_int;
    fn system(command: Pointer) -> c_int;
    fn popen(command: Pointer, mode: Pointer) -> Pointer;
    fn pclose(pipe: Pointer) -> c_int;
    fn wait(status: Pointer) -> pid_t;
    fn waitpid(child: pid_t, status: Pointer, options: c_int) -> pid_t, unless options & libc::WNOHANG != 0;
    fn wait4(child: pid_t, status: Pointer, options: c_int, usage: Pointer) -> pid_t, unless options & libc::WNOHANG != 0;
    fn waitid(kind: c_uint, child: c_uint, info: Pointer, options: c_int) -> c_int, unless options & libc::WNOHANG != 0;
    fn dlclose(library: Pointer) -> c_int;
}

at_home! { waits, c"":
    fn pthread_barrier_wait(barrier: Pointer) -> c_int;
    fn semop(set: c_int, operations: Pointer, count: usize) -> c_int;
    fn semtimedop(set: c_int, operations: Pointer, count: usize, timeout: Pointer) -> c_int;
    fn msgsnd(queue: c_int, message: Pointer, len: usize, flags: c_int) -> c_int, unless flags & libc::IPC_NOWAIT != 0;
    fn msgrcv(queue: c_int, message: Pointer, len: usize, kind: c_long, flags: c_int) -> isize, unless flags & libc::IPC_NOWAIT != 0;
}

// The signals that are sent to a request wait on its home thread. So does one to its process that only it takes, whose handler
// must have run when `kill` returns.
at_home! { signals, c"":
    fn sigpending(set: Pointer) -> c_int;
    fn sigsuspend(mask: Pointer) -> c_int;
    fn sigwait(set: Pointer, signal: Pointer) -> c_int;
    fn sigwaitinfo(set: Pointer, info: Pointer) -> c_int;
    fn sigtimedwait(set: Pointer, info: Pointer, timeout: Pointer) -> c_int;
    fn pause() -> c_int;
    fn kill(process: pid_t, signal: c_int) -> c_int, unless process > 0 && process != libc::getpid();
    fn killpg(group: pid_t, signal: c_int) -> c_int;
    fn sigqueue(process: pid_t, signal: c_int, value: usize) -> c_int, unless process != libc::getpid();
}

// glibc has every other thread repeat these, and takes the caller to be the thread whose storage it runs with.
at_home! { credentials, c"":
    fn setuid(user: uid_t) -> c_int;
    fn seteuid(user: uid_t) -> c_int;
    fn setreuid(real: uid_t, effective: uid_t) -> c_int;
    fn setresuid(real: uid_t, effective: uid_t, saved: uid_t) -> c_int;
    fn setgid(group: gid_t) -> c_int;
    fn setegid(group: gid_t) -> c_int;
    fn setregid(real: gid_t, effective: gid_t) -> c_int;
    fn setresgid(real: gid_t, effective: gid_t, saved: gid_t) -> c_int;
    fn setgroups(count: usize, groups: Pointer) -> c_int;
    fn initgroups(user: Pointer, group: gid_t) -> c_int;
}

/// Keeps the caller on its home thread until its request ends, or its thread if that is adopted.
pub(crate) fn stay_for_good() {
    Current::with_body(|current| current.map(Current::stay_at_home_across_waits));
}
