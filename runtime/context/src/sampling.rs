//! Finds where an evicted context computes. It reaches no probe, so it cannot say that itself.
//!
//! The thread is interrupted by a timer on its own CPU time. Since Linux 5.10 the kernel raises such a signal on the way back to
//! user code, so it never cuts a system call short. The signal is glibc's own for `setuid`, which no program can block or handle.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use concord_base::{Nanos, clock};

use crate::arch::{signal, syscall};
use crate::current::Current;

/// The kernel looks at such a timer only at its ticks, which may be 10 ms apart. Waiting longer would miss other chances.
const LOOKS: u32 = 12;
const LOOK_INTERVAL: Duration = Duration::from_millis(1);

/// Zero until the handler has found something.
static ADDRESS: AtomicUsize = AtomicUsize::new(0);
/// There is room for one answer.
static ASKING: Mutex<()> = Mutex::new(());

/// The instruction that `thread` runs a few milliseconds from now, if it runs an evicted context then.
pub fn address_of_evicted(thread: libc::pid_t) -> Option<usize> {
    static IS_HARMLESS: LazyLock<bool> = LazyLock::new(|| kernel_version() >= Some((5, 10)));
    if !*IS_HARMLESS {
        return None;
    }
    let _asking = ASKING.lock().unwrap_or_else(PoisonError::into_inner);
    ADDRESS.store(0, Relaxed);
    let _timer = Timer::start(thread)?;
    (0..LOOKS).find_map(|_| {
        std::thread::sleep(LOOK_INTERVAL);
        Some(ADDRESS.load(Relaxed)).filter(|&address| address != 0)
    })
}

fn kernel_version() -> Option<(u32, u32)> {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").ok()?;
    let mut numbers = release.split(|letter: char| !letter.is_ascii_digit()).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

/// For the signal's handler, if the timer has raised it.
///
/// # Safety
/// `interrupted` must be the handler's third argument.
#[inline(always)]
pub(crate) unsafe fn handle_signal(interrupted: *mut c_void) {
    if Current::with(|current| current?.identity.mailbox.eviction.thread()).is_some() {
        // SAFETY: passed on to the caller.
        let registers = unsafe { &(*interrupted.cast::<libc::ucontext_t>()).uc_mcontext.gregs };
        ADDRESS.store(registers[libc::REG_RIP as usize] as usize, Relaxed);
    }
}

/// The kernel's own number for it. glibc's functions would refuse the signal.
struct Timer(c_int);

impl Timer {
    /// It fires once, as soon as `thread` has run.
    fn start(thread: libc::pid_t) -> Option<Self> {
        // SAFETY: the structure consists of integers and a pointer.
        let mut event: libc::sigevent = unsafe { std::mem::zeroed() };
        event.sigev_notify = libc::SIGEV_THREAD_ID;
        event.sigev_signo = signal::SET_ID;
        event.sigev_notify_thread_id = thread;
        let mut number: c_int = 0;
        // SAFETY: both pointers are to locals.
        let status = unsafe {
            libc::syscall(
                libc::SYS_timer_create,
                clock::of_thread(thread),
                &raw const event,
                &raw mut number,
            )
        };
        let timer = (status == 0).then(|| Self(number))?;
        // A timer that is due by the time it is set fires at once, wherever the thread is.
        let it_value = syscall::timespec(Nanos::from_micros(100));
        let setting = libc::itimerspec { it_interval: syscall::timespec(Nanos::ZERO), it_value };
        // SAFETY: the setting is a local, and the old one is not asked for.
        unsafe { libc::syscall(libc::SYS_timer_settime, timer.0, 0, &raw const setting, 0_usize) };
        Some(timer)
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: the timer is this value's own.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.0) };
    }
}
