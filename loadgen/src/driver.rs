//! What an experiment needs from a way of reaching a server.

use concord_base::Nanos;
use concord_net::ServerFacts;

use crate::measure::Conditions;
use crate::report::Run;
use crate::{Error, Observer, Rate};

/// Every run has the workload's preload in place first, and checks every reply.
pub(crate) trait Driver {
    /// Sends one request of each of `classes`, one at a time.
    fn unloaded(
        &mut self,
        classes: &[usize],
        observer: &mut Observer<'_>,
    ) -> Result<Vec<Timing>, Error>;

    fn loaded(
        &mut self,
        conditions: Conditions<'_>,
        observer: &mut Observer<'_>,
    ) -> Result<Run, Error>;

    /// Whether each run has a new server, which earlier runs have not changed.
    fn starts_afresh(&self) -> bool {
        false
    }

    /// The highest rate that a sweep may ask for.
    fn highest_rate(&self, duration: Nanos) -> Rate;

    /// How the server described itself in the latest run, if it did.
    fn facts(&self) -> Option<ServerFacts> {
        None
    }

    /// How long a sweep's point lasts, unless the user says, for a server of about that capacity.
    fn usual_duration(&self, _capacity: Rate) -> Nanos {
        Nanos::from_millis(500)
    }

    /// How long the final rate of a sweep must hold, if its other points last for `duration`.
    fn confirmation(&self, duration: Nanos) -> Nanos {
        duration.max(Nanos::from_millis(5_000))
    }
}

/// One request of an unloaded run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub(crate) class: usize,
    pub(crate) latency: Nanos,
    /// Its time on a core, if the server says.
    pub(crate) service: Option<Nanos>,
}

/// The median of a class's figures. It is never zero, since callers divide by it.
pub(crate) fn median(
    timings: &[Timing],
    class: usize,
    figure: impl Fn(&Timing) -> Option<Nanos>,
) -> Option<Nanos> {
    let mut figures: Vec<_> =
        timings.iter().filter(|timing| timing.class == class).filter_map(figure).collect();
    figures.sort_unstable();
    figures.get(figures.len() / 2).map(|&median| median.max(Nanos(1)))
}
