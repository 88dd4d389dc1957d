//! Gives a core to a spare thread when its request stops coming back to the runtime.
//!
//! The request is not harmed: it keeps its thread, and rejoins the queue at its next probe. The
//! request that it waits for may be suspended inside the allocator, so nothing here allocates.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use concord_base::Nanos;
use concord_context::{Lease, log};

use super::core_state::CoreState;
use super::threads::Threads;
use crate::clock::Clock;
use crate::thread::{self, ThreadState};

/// A suspect gets this many chances, each this long, to show that it only lacked a CPU.
const CHANCES: u32 = 3;
const CHANCE: Duration = Duration::from_micros(200);
/// Far more than it takes to reach a probe.
const PROOF_OF_RUNNING: Nanos = Nanos::from_micros(100);

pub(super) struct Watchdog<'a> {
    threads: &'a Threads<'a>,
    /// For each core, the last lease that was seen, and since when.
    seen: Box<[Option<(Lease<'a, CoreState>, Nanos)>]>,
    /// Which kinds of place have been logged: by system call, then the two other states.
    logged: [bool; 514],
    has_run_out: bool,
}

impl<'a> Watchdog<'a> {
    pub(super) fn new(threads: &'a Threads<'a>) -> Self {
        let seen = vec![None; threads.slots.len()].into();
        Self { threads, seen, logged: [false; _], has_run_out: false }
    }

    /// Returns when the group has stopped.
    pub(super) fn run(&mut self) {
        let limit = self.threads.plan.watchdog.unwrap_or(Nanos::MAX);
        while !self.threads.shared.phase.stops_within(Nanos(limit.0 / 2)) {
            (0..self.seen.len()).for_each(|core| self.check(core, limit));
        }
    }

    fn check(&mut self, core: usize, limit: Nanos) {
        let Some(lease) = self.threads.slots[core].lease() else { return };
        // This thread runs on any CPU, not just on those that the group's clock is good for.
        let now = Clock::Kernel.now();
        let Some((_, since)) = self.seen[core].filter(|&(seen, _)| seen == lease) else {
            self.seen[core] = Some((lease, now));
            return;
        };
        // A long request that nobody has signalled has had no reason to come back.
        self.threads.contexts.probe(lease.context()).request_heartbeat();
        if now.since(since) >= limit
            && let Some(state) = self.confirm(core, lease)
        {
            self.replace(core, lease, state);
        }
    }

    /// Tells a stuck request from one whose CPU the host or the kernel has taken away, by going to
    /// that CPU: if this thread runs there, and then sleeps, the suspect has had its chance.
    fn confirm(&self, core: usize, lease: Lease<'a, CoreState>) -> Option<ThreadState> {
        let Threads { plan, slots, serving, .. } = self.threads;
        let suspect = serving[core].load(Relaxed);
        thread::confine(thread::SELF, &plan.cpus[core..=core]);
        let stays_stuck = (0..CHANCES).all(|_| {
            let before = thread::cpu_time(suspect);
            std::thread::sleep(CHANCE);
            let has_run = thread::cpu_time(suspect).since(before) >= PROOF_OF_RUNNING;
            slots[core].lease().is_none_or(|latest| latest == lease)
                && (has_run || ThreadState::of(suspect) != ThreadState::Running)
        });
        thread::confine(thread::SELF, &plan.allowed_cpus);
        stays_stuck.then(|| ThreadState::of(suspect))
    }

    fn replace(&mut self, core: usize, lease: Lease<'a, CoreState>, state: ThreadState) {
        let Threads { plan, shared, serving, spares, .. } = self.threads;
        let stuck = serving[core].load(Relaxed);
        if spares.load(Relaxed) == 0 {
            if !std::mem::replace(&mut self.has_run_out, true) {
                log::line(format_args!(
                    "warning: a request is stuck {state}, and others wait behind it: all {} --spare-threads are in use",
                    plan.spare_threads
                ));
            }
            return;
        }
        let Some(guard) = lease.try_acquire() else { return };
        spares.fetch_sub(1, Relaxed);
        shared.counters.stuck.increment();
        // Unpin the stuck thread before handing the core on. If it has just come back, it may adopt the core itself,
        // and pin itself again.
        thread::confine(stuck, &plan.allowed_cpus);
        self.threads.hand_to_spare(guard);
        let kind = match state {
            ThreadState::InSystemCall(number, _) => (number as usize).min(511),
            ThreadState::Running => 512,
            ThreadState::Blocked => 513,
        };
        if !std::mem::replace(&mut self.logged[kind], true) {
            log::line(format_args!(
                "warning: a request is stuck {state} (thread {stuck}), so a spare thread has taken over its core. \
                 Wrap such work in concord::blocking or concord_blocking. Repeats are counted, not logged"
            ));
        }
    }
}
