//! Gives a core to a spare thread when its request stops coming back to the runtime.
//!
//! The request is not harmed: it keeps its thread, and rejoins the queue at its next probe. The
//! request that it waits for may be suspended inside the allocator, so nothing here allocates.

use std::sync::atomic::Ordering::Relaxed;

use concord_base::Nanos;
use concord_context::arch::probe::ProbeBlock;
use concord_context::arch::syscall::cpu_time;
use concord_context::{Lease, log};

use super::core_state::CoreState;
use super::threads::Threads;
use crate::thread::{self, ThreadState};

/// A suspect that does not sleep gets this many chances, each this long, to show that it only lacked a CPU.
const CHANCES: u32 = 2;
const CHANCE: Nanos = Nanos::from_micros(100);
/// Far more than it takes to reach a probe.
const PROOF_OF_RUNNING: Nanos = Nanos::from_micros(50);

pub(super) struct Watchdog<'a> {
    threads: &'a Threads,
    /// For each core, its lease when the timer last fired.
    seen: Box<[Option<Lease<'a, CoreState>>]>,
    /// Which kinds of place have been logged: by system call, then the two other states.
    logged: [bool; 514],
}

impl<'a> Watchdog<'a> {
    pub(super) fn new(threads: &'a Threads) -> Self {
        Self { threads, seen: vec![None; threads.slots.len()].into(), logged: [false; _] }
    }

    /// Returns when the group has stopped.
    pub(super) fn run(&mut self) {
        let Threads { plan, shared, .. } = self.threads;
        if shared.watchdog_timer.is_set_aside() {
            keep_own_descriptors();
        }
        // Stopping fires the timer, and setting it undoes that. So it looks again afterwards.
        while !shared.is_stopped() {
            shared.watchdog_timer.wait();
            let Some(limit) = plan.watchdog.filter(|_| !shared.is_stopped()) else {
                continue;
            };
            self.check(limit);
            // A stuck dispatcher cannot set it. One that wakes up does.
            if !shared.is_idle() {
                shared.watchdog_timer.set(limit);
            }
        }
    }

    /// The timer says that some core has been silent for at least half of `limit`, but not which.
    fn check(&mut self, limit: Nanos) {
        let Threads { slots, contexts, .. } = self.threads;
        for (seen, slot) in self.seen.iter_mut().zip(slots) {
            *seen = slot.lease();
            // A long request that nobody has signalled has had no reason to come back.
            seen.map(|lease| contexts.with_probe(lease.context(), ProbeBlock::hurry));
        }
        if self.seen.iter().any(Option::is_some) {
            thread::nap(Nanos(limit.0 / 8));
        }
        for core in 0..slots.len() {
            if let Some(lease) = self.seen[core].filter(|&seen| !self.has_moved_on(core, seen))
                && let Some(state) = self.confirm(core, lease)
            {
                self.evict(core, lease, state);
            }
        }
    }

    /// A request that defers its preemption keeps coming back for a moment, under the same lease.
    fn has_moved_on(&self, core: usize, lease: Lease<'a, CoreState>) -> bool {
        self.threads.slots[core].lease().is_some_and(|latest| latest != lease)
    }

    /// Tells a stuck request from one whose CPU the host or the kernel has taken away, by going to
    /// that CPU: if this thread runs there, and then sleeps, the suspect has had its chance.
    fn confirm(&self, core: usize, lease: Lease<'a, CoreState>) -> Option<ThreadState> {
        let Threads { plan, serving, .. } = self.threads;
        let suspect = serving[core].load(Relaxed);
        if let state @ ThreadState::InSystemCall(..) = ThreadState::of(suspect) {
            return Some(state);
        }
        thread::last_cpu(suspect).map(|cpu| thread::confine(thread::SELF, &[cpu]));
        let stays_stuck = (0..CHANCES).all(|_| {
            let before = cpu_time(suspect);
            thread::nap(CHANCE);
            let has_run = cpu_time(suspect).since(before) >= PROOF_OF_RUNNING;
            !self.has_moved_on(core, lease)
                && (has_run || ThreadState::of(suspect) != ThreadState::Running)
        });
        thread::confine(thread::SELF, &plan.allowed_cpus);
        stays_stuck.then(|| ThreadState::of(suspect))
    }

    fn evict(&mut self, core: usize, lease: Lease<'a, CoreState>, state: ThreadState) {
        let Threads { plan, shared, contexts, serving, .. } = self.threads;
        let stuck = serving[core].load(Relaxed);
        let Some(guard) = contexts.evict(lease, stuck) else { return };
        shared.counters.stuck.increment();
        shared.watchdog_timer.handle_eviction(shared.clock.now());
        // Unpin the stuck thread before handing the core on. If it has just come back, it may adopt the core itself,
        // and pin itself again.
        if plan.pinned_cpu(core).is_some() {
            thread::confine(stuck, &plan.allowed_cpus);
        }
        self.threads.hand_to_spare(guard);
        let kind = match state {
            ThreadState::InSystemCall(number, _) => (number as usize).min(511),
            ThreadState::Running => 512,
            ThreadState::Blocked => 513,
        };
        // Without a quantum, a request is meant to keep its core for as long as it computes.
        let is_expected = state == ThreadState::Running && plan.scheduler.quantum.is_none();
        if state == ThreadState::Running && !is_expected {
            shared.alarms.computing_thread.store(stuck, Relaxed);
            shared.alarms.raised.notify_all();
        }
        // An unchanged program's standard error is its own, and its thread now stays at home.
        if !is_expected
            && !plan.scheduler.runs_threads
            && !std::mem::replace(&mut self.logged[kind], true)
        {
            log::line(format_args!(
                "note: a request is stuck {state} (thread {stuck}), so another thread has taken over its core. \
                 If that is frequent, wrap such work in concord::blocking or concord_blocking. Repeats are counted, not logged"
            ));
        }
    }
}

/// Gives the calling thread a table of descriptors of its own, with only those that are set aside. What it opens in `/proc` then
/// takes no number that an unchanged program counts on. Before Linux 5.9 this does nothing.
fn keep_own_descriptors() {
    // SAFETY: the descriptors are closed only in the new table, where nothing else uses them.
    unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) };
}
