//! An experiment's ties to whoever started it: news goes out, and an interruption may come in.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::Error;
use crate::measure::Conditions;
use crate::report::Point;

/// How often progress is looked at.
pub(crate) const TICK: Duration = Duration::from_millis(250);

/// News from a running experiment.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A step has begun.
    Stage(&'a str),
    /// Sent a few times a second while a server runs, whose cores the observer must not use up.
    Progress {
        /// Requests answered so far.
        answered: u64,
        /// About how many this step has.
        total: u64,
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
}

impl<'a> Observer<'a> {
    /// Once `interruption` is set, the experiment ends with what it has measured by then.
    pub fn new(interruption: &'a AtomicBool, callback: impl FnMut(Event<'_>) + 'a) -> Self {
        Self { callback: Box::new(callback), lines_shown: HashSet::new(), interruption }
    }

    /// For an observer on another thread.
    pub fn interruption(&self) -> &'a AtomicBool {
        self.interruption
    }

    /// Passes on some news.
    pub fn announce(&mut self, event: Event<'_>) {
        (self.callback)(event);
    }

    pub(crate) fn announce_run(&mut self, Conditions { rate, duration, .. }: &Conditions<'_>) {
        self.announce(Event::Stage(&format!("{rate} for {duration}")));
    }

    pub(crate) fn go_on(&self) -> Result<(), Error> {
        if self.interruption.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }
}

/// One that ignores the news, and never interrupts.
impl Default for Observer<'_> {
    fn default() -> Self {
        static NEVER: AtomicBool = AtomicBool::new(false);
        Self::new(&NEVER, |_| {})
    }
}
