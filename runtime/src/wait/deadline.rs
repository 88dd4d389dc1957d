//! Time limits as POSIX gives them.

use std::ffi::c_int;

use concord_dispatcher::Nanos;

const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// A moment on one of the kernel's clocks. Asking that clock, not ours, means no wait ends early.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline {
    clock: libc::clockid_t,
    at: Nanos,
}

impl Deadline {
    pub(crate) const NEVER: Self = Self { clock: libc::CLOCK_MONOTONIC, at: Nanos::MAX };

    /// The error is the number that POSIX gives for a bad clock or time.
    pub(crate) fn at(clock: libc::clockid_t, time: &libc::timespec) -> Result<Self, c_int> {
        let is_known = [libc::CLOCK_MONOTONIC, libc::CLOCK_REALTIME].contains(&clock);
        if !is_known || !(0..NANOS_PER_SECOND as i64).contains(&time.tv_nsec) {
            return Err(libc::EINVAL);
        }
        Ok(Self { clock, at: to_nanos(time) })
    }

    /// That long from now.
    pub(crate) fn after(span: &libc::timespec) -> Result<Self, c_int> {
        let Self { clock, at } = Self::at(libc::CLOCK_MONOTONIC, span)?;
        if span.tv_sec < 0 {
            Err(libc::EINVAL)
        } else {
            Ok(Self { clock, at: read_clock(clock) + at })
        }
    }

    /// `None` once the deadline has passed.
    pub(crate) fn remaining(self) -> Option<Nanos> {
        match self.at {
            Nanos::MAX => Some(Nanos::MAX),
            at => Some(at.since(read_clock(self.clock))).filter(|&left| left > Nanos::ZERO),
        }
    }
}

fn to_nanos(time: &libc::timespec) -> Nanos {
    u64::try_from(time.tv_sec).map_or(Nanos::ZERO, |seconds| {
        Nanos(seconds) * NANOS_PER_SECOND + Nanos(time.tv_nsec as u64)
    })
}

pub(crate) fn read_clock(clock: libc::clockid_t) -> Nanos {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local, which stays zero if there is no such clock.
    unsafe { libc::clock_gettime(clock, &mut time) };
    to_nanos(&time)
}
