//! How an experiment reports its progress to its caller, and how the caller interrupts it.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::Error;
use crate::measure::Conditions;
use crate::report::{Percentiles, Point};

/// How often progress is reported.
pub(crate) const TICK: Duration = Duration::from_millis(250);

/// Something that happened in a running experiment.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A step has begun.
    Stage(&'a str),
    /// Sent a few times a second while a server runs. Handling it must be cheap, since the server
    /// needs the cores.
    Progress {
        /// Requests answered so far.
        answered: u64,
        /// About how many this step has.
        total: u64,
        /// The latency of the latest requests that have ended, if the observer [follows that](Observer::following_latency).
        latest: Option<Percentiles>,
    },
    /// A line that the server printed, and that no earlier server of the experiment did.
    ServerOutput(&'a str),
    /// A sweep has measured one more point.
    Point(&'a Point),
}

/// Follows an experiment, and can end it early.
pub struct Observer<'a> {
    pub(crate) callback: Box<dyn FnMut(Event<'_>) + 'a>,
    pub(crate) lines_shown: HashSet<String>,
    pub(crate) interruption: &'a AtomicBool,
    pub(crate) follows_latency: bool,
}

impl<'a> Observer<'a> {
    /// Once `interruption` is set, the experiment ends with what it has measured by then.
    pub fn new(interruption: &'a AtomicBool, callback: impl FnMut(Event<'_>) + 'a) -> Self {
        Self {
            callback: Box::new(callback),
            lines_shown: HashSet::new(),
            interruption,
            follows_latency: false,
        }
    }

    /// Sets whether progress comes with percentiles. Finding them takes some tens of microseconds each time.
    pub fn following_latency(self, follows_latency: bool) -> Self {
        Self { follows_latency, ..self }
    }

    /// The flag that interrupts the experiment, for sharing with an observer on another thread.
    pub fn interruption(&self) -> &'a AtomicBool {
        self.interruption
    }

    /// Passes `event` to the callback.
    pub fn announce(&mut self, event: Event<'_>) {
        (self.callback)(event);
    }

    pub(crate) fn announce_run(
        &mut self,
        Conditions { workload, rate, duration, .. }: &Conditions<'_>,
    ) {
        let pace =
            if workload.stages.is_some() { "changing rate".to_owned() } else { rate.to_string() };
        self.announce(Event::Stage(&format!("{pace} for {duration}")));
    }

    pub(crate) fn check_interrupted(&self) -> Result<(), Error> {
        if self.interruption.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }
}

/// An observer that ignores all events, and never interrupts.
impl Default for Observer<'_> {
    fn default() -> Self {
        static NEVER: AtomicBool = AtomicBool::new(false);
        Self::new(&NEVER, |_| {})
    }
}
