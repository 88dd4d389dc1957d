//! Time limits as POSIX gives them.

use std::ffi::c_int;

use concord_base::Nanos;
use concord_base::clock::{self, NANOS_PER_SECOND};

/// A moment on one of the kernel's clocks. Asking that clock, not ours, means no wait ends early.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    clock: libc::clockid_t,
    at: Nanos,
}

impl Deadline {
    /// For a wait without a limit.
    pub const NEVER: Self = Self { clock: libc::CLOCK_MONOTONIC, at: Nanos::MAX };

    /// The error is the number that POSIX gives for a bad clock or time.
    pub fn at(clock: libc::clockid_t, time: &libc::timespec) -> Result<Self, c_int> {
        let is_known = [libc::CLOCK_MONOTONIC, libc::CLOCK_REALTIME].contains(&clock);
        if !is_known || !(0..NANOS_PER_SECOND as i64).contains(&time.tv_nsec) {
            return Err(libc::EINVAL);
        }
        Ok(Self { clock, at: clock::to_nanos(time) })
    }

    /// That long from now.
    pub fn after(span: &libc::timespec) -> Result<Self, c_int> {
        let Self { clock, at } = Self::at(libc::CLOCK_MONOTONIC, span)?;
        if span.tv_sec < 0 {
            Err(libc::EINVAL)
        } else {
            Ok(Self { clock, at: clock::read(clock) + at })
        }
    }

    /// The same for a span that is known to be valid.
    pub fn from_now(span: Nanos) -> Self {
        Self::NEVER.within(span)
    }

    /// Whether it is [`NEVER`](Self::NEVER).
    pub fn is_never(self) -> bool {
        self.at == Nanos::MAX
    }

    /// This deadline, or `span` from now if that is sooner.
    pub fn within(self, span: Nanos) -> Self {
        Self { at: self.at.min(clock::read(self.clock) + span), ..self }
    }

    /// `None` once the deadline has passed.
    pub fn remaining(self) -> Option<Nanos> {
        match self.at {
            Nanos::MAX => Some(Nanos::MAX),
            at => Some(at.since(clock::read(self.clock))).filter(|&left| left > Nanos::ZERO),
        }
    }
}
