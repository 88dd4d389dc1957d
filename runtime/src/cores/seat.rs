//! One core's loop, and its side of each turn.
//!
//! A core owns one idle context, its *home*, and starts new tasks there, so that tasks which finish
//! within their turn need no switch at all. Each task brings one context along too. When a turn
//! ends, the core keeps whichever of the two it can best use and reports the other back. The pool
//! is therefore the dispatcher's alone, and a core never lacks a context.

use concord_dispatcher::Nanos;

use super::{Assignment, Feed, Report, Shared, Stress, TurnEnd};
use crate::arch::probe::ProbeBlock;
use crate::context::ContextId;

/// A core's state. The core's loop lends it to the context that it enters.
// Aligned so that two cores' seats never share a cache line.
#[repr(align(128))]
pub(crate) struct Seat<'a> {
    pub(crate) shared: &'a Shared,
    feed: Box<dyn Feed + 'a>,
    home: ContextId,
    /// `None` once the server has stopped.
    assignment: Option<Assignment>,
    turn_started: Nanos,
    stress: Option<Stress>,
}

impl<'a> Seat<'a> {
    pub(super) fn new(
        shared: &'a Shared,
        feed: Box<dyn Feed + 'a>,
        home: ContextId,
        stress: Option<Stress>,
    ) -> Self {
        Self { shared, feed, home, assignment: None, turn_started: Nanos::ZERO, stress }
    }

    /// Runs tasks until the server stops.
    pub(crate) fn run(mut self) {
        self.assignment = self.feed.next();
        while self.assignment.is_some() {
            let (running, _) = self.contexts();
            // SAFETY: a context is either one core's home or travels with one task, and the
            // dispatcher passes a task on only after its report, sent once the context has left.
            if let Some(end) = unsafe { self.shared.contexts.enter(running, &mut self) } {
                self.end_turn(end);
            }
        }
    }

    /// The task to start next in the home context, unless the core has something else to do.
    #[inline]
    pub(crate) fn new_task(&self) -> Option<Assignment> {
        self.assignment.filter(|assignment| !assignment.started)
    }

    /// Called from the task's context, just before the application's code runs or resumes.
    #[inline]
    pub(crate) fn begin_turn(&mut self, probe: &ProbeBlock) {
        self.turn_started = self.shared.clock.now();
        self.feed.begin_turn(probe, self.turn_started);
        self.stress.iter_mut().for_each(|stress| stress.aim(probe));
    }

    #[inline]
    pub(crate) fn should_yield(&mut self, probe: &ProbeBlock) -> bool {
        let is_due = self.feed.should_yield(probe);
        self.stress.iter_mut().for_each(|stress| stress.aim(probe));
        is_due || self.stress.is_some()
    }

    /// Reports the turn and waits for the next assignment. A finished task calls this from its
    /// context; for any other, the core does after the context has left.
    #[inline]
    pub(crate) fn end_turn(&mut self, end: TurnEnd) {
        let at = self.shared.clock.now();
        let (running, idle) = self.contexts();
        // Before the report, because only after it can a signal be meant for the next turn.
        self.shared.contexts.probe(running).clear();
        let (home, context) = match end {
            TurnEnd::Finished(_) => (running, idle),
            TurnEnd::Preempted | TurnEnd::Parked(_) => (idle, running),
        };
        self.home = home;
        self.feed.report(Report { end, context, home, ran: at.since(self.turn_started), at });
        self.assignment = self.feed.next();
    }

    /// The context that the assigned task runs in, and the other one that this core holds.
    #[inline]
    fn contexts(&self) -> (ContextId, ContextId) {
        let assignment = self.assignment.expect("a turn has an assignment");
        if assignment.started {
            (assignment.context, self.home)
        } else {
            (self.home, assignment.context)
        }
    }
}
