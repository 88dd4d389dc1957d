//! One core's loop, and its side of each turn.
//!
//! A core owns one idle context, its *home*, and starts new tasks there, so that tasks which finish
//! within their turn need no switch at all. Each task brings one context along too. When a turn
//! ends, the core keeps whichever of the two it can best use and reports the other back. The pool
//! is therefore the dispatcher's alone, and a core never lacks a context.

use std::ptr::NonNull;

use concord_base::Nanos;

use super::{Assignment, Claim, Feed, Post, Report, Shared, Stress, TurnEnd};
use crate::arch::ThreadPointer;
use crate::arch::probe::ProbeBlock;
use crate::context::{ContextId, Entry, Exit};

/// A core's state. The core's loop lends it to the context that it enters.
// Aligned so that two cores' seats never share a cache line.
#[repr(align(128))]
pub(crate) struct Seat<'a> {
    pub(crate) shared: &'a Shared,
    post: &'a Post,
    /// Goes up whenever the core shows that it is not stuck.
    progress: u64,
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
        post: &'a Post,
        feed: Box<dyn Feed + 'a>,
        home: ContextId,
        stress: Option<Stress>,
    ) -> Self {
        Self {
            shared,
            post,
            progress: 0,
            feed,
            home,
            assignment: None,
            turn_started: Nanos::ZERO,
            stress,
        }
    }

    /// Runs tasks until the server stops, or the watchdog gives the seat to another thread.
    ///
    /// # Safety
    /// The seat must be the caller's alone: new, or taken from its post.
    #[unsafe(link_section = ".text.concord_no_probes")]
    #[inline(never)]
    pub(super) unsafe fn run(seat: *mut Self) {
        // SAFETY: no reference is kept while a context has the seat, or made after it was lost.
        // A context is either one core's home or travels with one task, and the dispatcher passes
        // a task on only after its report or its return, sent once the context has left.
        unsafe {
            let shared = (*seat).shared;
            (*seat).feed.adopt(ThreadPointer::current());
            match (*seat).assignment {
                Some(_) => (*seat).end_turn(TurnEnd::Stuck),
                None => (*seat).assignment = (*seat).feed.next(),
            }
            while (*seat).assignment.is_some() {
                let (running, _) = (*seat).contexts();
                match shared
                    .contexts
                    .enter(running, Entry::Core(NonNull::new_unchecked(seat.cast())))
                {
                    Exit::Idle => {}
                    Exit::Turn(end) => (*seat).end_turn(end),
                    Exit::Returning => return,
                }
            }
        }
    }

    /// Called just before application code runs. The seat must not be used again until the claim
    /// has been redeemed.
    #[inline]
    pub(crate) fn leave_at_post(&mut self, has_progressed: bool) -> Claim<'a> {
        self.progress += u64::from(has_progressed);
        self.post.leave(self.progress, self.contexts().0)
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
    #[inline(always)]
    pub(crate) fn end_turn(&mut self, end: TurnEnd) {
        let at = self.shared.clock.now();
        let (running, idle) = self.contexts();
        let probe = self.shared.contexts.probe(running);
        match end {
            // It is still running, and should come back at its next probe.
            TurnEnd::Stuck => probe.raise(),
            // Before the report, because only after it can a signal be meant for the next turn.
            _ => probe.clear(),
        }
        if let TurnEnd::Blocking = end {
            self.shared.blocking_calls.post(running.index());
        }
        let (home, context) =
            if let TurnEnd::Finished(_) = end { (running, idle) } else { (idle, running) };
        self.home = home;
        self.assignment =
            self.feed.report(Report { end, context, home, ran: at.since(self.turn_started), at });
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
