//! Looking at and moving kernel threads. Only `allowed_cpus` and `is_another_busy` allocate.

use std::fmt;
use std::io::{self, Cursor, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicU32;

use concord_base::Nanos;
use concord_context::arch::syscall;
use rustix::fs::{Mode, OFlags};
use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};

/// The kernel's number for a thread.
pub(crate) type ThreadId = libc::pid_t;

/// Stands for the calling thread in [`confine`].
pub(crate) const SELF: ThreadId = 0;

/// The CPUs that the calling thread may run on.
pub(crate) fn allowed_cpus() -> io::Result<Vec<usize>> {
    let set = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect())
}

/// Lets a thread run on these CPUs only. Says whether it could.
pub(crate) fn confine(thread: ThreadId, cpus: &[usize]) -> bool {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    sched_setaffinity(Pid::from_raw(thread), &set).is_ok()
}

/// Puts the kernel thread to sleep for about `span`, where the C library's calls might park a request.
pub(crate) fn nap(span: Nanos) {
    syscall::futex_wait(&AtomicU32::new(0), 0, span);
}

/// The CPU that a thread of this process runs on, or waits for.
pub(crate) fn last_cpu(thread: ThreadId) -> Option<usize> {
    stat_field(thread, 39)
}

pub(crate) const THREAD_NAME_BYTES: usize = 16;

/// A thread's name, followed by a line feed and zeros.
pub(crate) fn name(thread: ThreadId) -> [u8; THREAD_NAME_BYTES] {
    let mut name = [0; _];
    read_about(thread, "comm", &mut name);
    name
}

/// Whether another thread of this process runs, or waits for a CPU or for the disk.
pub(crate) fn is_another_busy() -> bool {
    let tasks = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let threads = tasks.filter_map(|task| task.file_name().to_str()?.parse().ok());
    // The caller is one of those that run.
    threads.filter(|&thread| matches!(stat_field(thread, 3), Some('R' | 'D'))).nth(1).is_some()
}

/// Fields are numbered as in proc(5). The second is the thread's name, in brackets, which may contain anything.
fn stat_field<T: std::str::FromStr>(thread: ThreadId, number: usize) -> Option<T> {
    let mut room = [0; 1_024];
    let text = read_about(thread, "stat", &mut room);
    let later = str::from_utf8(text.rsplit(|&byte| byte == b')').next()?).ok()?;
    later.split_whitespace().nth(number - 3)?.parse().ok()
}

/// The start of one of the thread's files in `/proc`. It is empty if that cannot be read.
fn read_about<'a>(thread: ThreadId, file: &str, room: &'a mut [u8]) -> &'a [u8] {
    let mut path = Cursor::new([0; 64]);
    let _ = write!(path, "/proc/self/task/{thread}/{file}");
    let path = std::ffi::OsStr::from_bytes(&path.get_ref()[..path.position() as usize]);
    // Unlike glibc's, these calls are no cancellation points, and leave `errno` alone.
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
    let len = file.and_then(|file| rustix::io::read(file, &mut *room)).unwrap_or(0);
    &room[..len]
}

/// What a thread is doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ThreadState {
    /// Running, or waiting for a CPU.
    Running,
    /// The system call's number and first argument.
    InSystemCall(libc::c_long, u64),
    /// Asleep outside any system call, or there is no telling.
    Blocked,
}

impl ThreadState {
    pub(crate) fn of(thread: ThreadId) -> Self {
        Self::with_address(thread).0
    }

    /// With the address of its next instruction, unless it is running.
    pub(crate) fn with_address(thread: ThreadId) -> (Self, Option<usize>) {
        let mut room = [0; 256];
        let text = str::from_utf8(read_about(thread, "syscall", &mut room));
        let mut words = text.unwrap_or_default().split_whitespace();
        let hexadecimal = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let state = match (words.next(), words.next().and_then(hexadecimal)) {
            (Some("running"), _) => Self::Running,
            (Some(number), Some(argument)) if let Ok(number @ 0..) = number.parse() => {
                Self::InSystemCall(number, argument)
            }
            _ => Self::Blocked,
        };
        (state, words.next_back().and_then(hexadecimal).map(|address| address as usize))
    }
}

impl fmt::Display for ThreadState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use libc::*;
        const ON_A_DESCRIPTOR: &[(c_long, &str)] = &[
            (SYS_read, "read"),
            (SYS_write, "write"),
            (SYS_pread64, "pread"),
            (SYS_pwrite64, "pwrite"),
            (SYS_fsync, "fsync"),
            (SYS_fdatasync, "fdatasync"),
            (SYS_flock, "flock"),
            (SYS_connect, "connect"),
            (SYS_recvfrom, "recv"),
            (SYS_recvmsg, "recvmsg"),
            (SYS_sendto, "send"),
            (SYS_epoll_wait, "epoll_wait"),
        ];
        const OTHERS: &[(c_long, &str)] = &[
            (SYS_futex, "futex"),
            (SYS_openat, "open"),
            (SYS_poll, "poll"),
            (SYS_pselect6, "select"),
            (SYS_wait4, "wait"),
        ];
        let name = |table: &[(c_long, &'static str)], number| {
            table.iter().find(|entry| entry.0 == number).map(|entry| entry.1)
        };
        match *self {
            Self::Running => {
                write!(f, "computing in code without probes, or with preemption deferred")
            }
            Self::InSystemCall(number, descriptor) => {
                match (name(ON_A_DESCRIPTOR, number), name(OTHERS, number)) {
                    (Some(name), _) => write!(f, "in {name} on file descriptor {descriptor}"),
                    (_, Some(name)) => write!(f, "in {name}"),
                    _ => write!(f, "in system call {number}"),
                }
            }
            Self::Blocked => write!(f, "in the kernel"),
        }
    }
}
