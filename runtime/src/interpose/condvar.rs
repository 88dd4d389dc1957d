//! `pthread_cond_t`, which is also C++'s `std::condition_variable`.
//!
//! Requests wait in the table and ordinary threads in glibc. A signal wakes one of each, which
//! POSIX allows as a spurious wake-up.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU32, Ordering};

use libc::{clockid_t, pthread_cond_t, pthread_mutex_t, timespec};

use super::glibc;
use super::mutex::{pthread_mutex_lock, pthread_mutex_unlock};
use crate::context::Current;
use crate::wait::{self, Deadline};

unsafe fn wait(
    current: &Current<'_>,
    cond: *mut pthread_cond_t,
    mutex: *mut pthread_mutex_t,
    deadline: Deadline,
) -> c_int {
    // Enlisting before unlocking is what makes the two one step to a signaller.
    current.waiter.enlist(cond.addr());
    // The turn is about to end anyway, so a deferred preemption need not be taken on unlocking.
    current.hold();
    // SAFETY: the caller passes a mutex.
    let status = unsafe { pthread_mutex_unlock(mutex) };
    let woken = match status {
        0 => wait::until_woken(current, cond.addr(), deadline),
        _ => current.waiter.withdraw(cond.addr()),
    };
    current.release();
    if status != 0 {
        return status;
    }
    // SAFETY: as above.
    match unsafe { pthread_mutex_lock(mutex) } {
        0 if !woken => libc::ETIMEDOUT,
        status => status,
    }
}

/// The clock that `pthread_condattr_setclock` chose. glibc has no call that tells, and has moved
/// the flag between releases, so this finds it by looking at a variable that has it set.
unsafe fn clock_of(cond: *mut pthread_cond_t) -> clockid_t {
    const WORDS: usize = size_of::<pthread_cond_t>() / size_of::<u32>();
    let mut attributes = MaybeUninit::uninit();
    let mut sample = libc::PTHREAD_COND_INITIALIZER;
    // SAFETY: each call initialises what the next one reads, and neither object holds resources.
    // glibc too accesses the word with the flag atomically.
    unsafe {
        libc::pthread_condattr_init(attributes.as_mut_ptr());
        libc::pthread_condattr_setclock(attributes.as_mut_ptr(), libc::CLOCK_MONOTONIC);
        libc::pthread_cond_init(&mut sample, attributes.as_ptr());
        let flags = std::mem::transmute::<pthread_cond_t, [u32; WORDS]>(sample).into_iter();
        let is_monotonic = flags.enumerate().filter(|&(_, flag)| flag != 0).all(|(word, flag)| {
            AtomicU32::from_ptr(cond.cast::<u32>().add(word)).load(Ordering::Relaxed) & flag != 0
        });
        if is_monotonic { libc::CLOCK_MONOTONIC } else { libc::CLOCK_REALTIME }
    }
}

/// glibc is about to unlock `mutex` where the table cannot see it.
fn warn_of_unlock(mutex: *mut pthread_mutex_t) {
    wait::wake(mutex.addr(), 1);
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn pthread_cond_wait(
    cond: *mut pthread_cond_t,
    mutex: *mut pthread_mutex_t,
) -> c_int {
    // SAFETY: the caller keeps glibc's contract.
    Current::with(|current| unsafe {
        match current {
            Some(current) => wait(current, cond, mutex, Deadline::NEVER),
            None => {
                warn_of_unlock(mutex);
                glibc::pthread_cond_wait(cond, mutex)
            }
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn pthread_cond_clockwait(
    cond: *mut pthread_cond_t,
    mutex: *mut pthread_mutex_t,
    clock: clockid_t,
    time: *const timespec,
) -> c_int {
    // SAFETY: the caller keeps glibc's contract.
    Current::with(|current| unsafe {
        match current {
            Some(current) => match Deadline::at(clock, &*time) {
                Ok(deadline) => wait(current, cond, mutex, deadline),
                Err(status) => status,
            },
            None => {
                warn_of_unlock(mutex);
                glibc::pthread_cond_clockwait(cond, mutex, clock, time)
            }
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn pthread_cond_timedwait(
    cond: *mut pthread_cond_t,
    mutex: *mut pthread_mutex_t,
    time: *const timespec,
) -> c_int {
    // SAFETY: the caller keeps glibc's contract.
    unsafe { pthread_cond_clockwait(cond, mutex, clock_of(cond), time) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_cond_signal(cond: *mut pthread_cond_t) -> c_int {
    // glibc goes first: a woken request may destroy the variable at once.
    // SAFETY: the caller keeps glibc's contract.
    let status = unsafe { glibc::pthread_cond_signal(cond) };
    wait::wake(cond.addr(), 1);
    status
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_cond_broadcast(cond: *mut pthread_cond_t) -> c_int {
    // SAFETY: the caller keeps glibc's contract.
    let status = unsafe { glibc::pthread_cond_broadcast(cond) };
    wait::wake(cond.addr(), usize::MAX);
    status
}
