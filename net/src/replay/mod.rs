//! Replay: the load generator hands a server a whole schedule in shared memory, and the server's
//! dispatcher injects it. No core is spent on a client and no network is involved.
//!
//! The generator fills a [`ScheduleBuilder`], starts the server with [`Schedule::attach_to`], and
//! reads each [`Outcome`] once the server has exited. The server opens an [`Injector`].
//!
//! A schedule has two parts. *Sequential* requests run first, one at a time: they load data, or
//! measure unloaded service times. Then the clock starts and each *timed* request is injected at
//! its planned time, whether or not earlier ones have been answered.

mod injector;
mod layout;
mod schedule;
mod with_rules;

use concord_base::Nanos;
pub use injector::Injector;
pub use layout::MAX_SCHEDULE_BYTES;
pub use schedule::{Outcome, Schedule, ScheduleBuilder};
pub use with_rules::WithRules;

/// The environment variable that holds the number of the schedule's file descriptor.
const FD_VARIABLE: &str = "CONCORD_REPLAY_FD";

/// A server or a client that is away for this long has paused. An interrupt is shorter.
pub const SHORTEST_PAUSE: Nanos = Nanos::from_micros(50);

/// Why a schedule could not be made or opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The schedule would exceed [`MAX_SCHEDULE_BYTES`].
    #[error(
        "the replay schedule would take more than {} GiB: lower the rate, the duration or the number of keys",
        MAX_SCHEDULE_BYTES >> 30
    )]
    TooLarge,
    /// The schedule is within its limit, but this process may not have that much memory.
    #[error(
        "there is too little memory for the replay schedule: lower the rate, the duration or the number of keys"
    )]
    OutOfMemory,
    /// The server and the load generator are of different releases.
    #[error(
        "the replay schedule has version {0}, but this server reads version {ours}: \
         rebuild the server against the Concord that runs the load",
        ours = layout::VERSION
    )]
    Version(u32),
    /// The descriptor holds something else.
    #[error("{FD_VARIABLE} does not name a replay schedule: unset it, or use `concord load`")]
    NotASchedule,
    /// A system call failed.
    #[error("cannot map the replay schedule: {0}")]
    Io(#[from] std::io::Error),
}

impl From<std::collections::TryReserveError> for Error {
    fn from(_: std::collections::TryReserveError) -> Self {
        Self::OutOfMemory
    }
}

#[cfg(test)]
mod tests;
