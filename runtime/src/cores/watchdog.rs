//! Gives a core to a spare thread when its request stops coming back to the runtime.
//!
//! The request is not harmed: it keeps its thread, and rejoins the queue at its next probe. The
//! request that it waits for may be suspended inside the allocator, so nothing here allocates.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use concord_base::Nanos;

use super::crew::Crew;
use super::post::Claim;
use crate::clock::Clock;
use crate::log;
use crate::thread::{self, Activity};

/// A suspect gets this many chances, each this long, to show that it only lacked a CPU.
const CHANCES: u32 = 3;
const CHANCE: Duration = Duration::from_micros(200);
/// Far more than it takes to reach a probe.
const PROOF_OF_RUNNING: Nanos = Nanos::from_micros(100);

pub(super) struct Watchdog<'a, 'server> {
    crew: &'a Crew<'server>,
    /// For each core, the last claim seen at its post, and since when.
    seen: Box<[(u64, Nanos)]>,
    /// Which kinds of place have been logged: by system call, then the two other activities.
    logged: [bool; 514],
    has_run_out: bool,
}

impl<'a, 'server> Watchdog<'a, 'server> {
    pub(super) fn new(crew: &'a Crew<'server>) -> Self {
        let seen = vec![(0, Nanos::ZERO); crew.plan.cpus.len()].into();
        Self { crew, seen, logged: [false; _], has_run_out: false }
    }

    /// Returns when the server has stopped.
    pub(super) fn run(&mut self) {
        let (shared, delay) = (self.crew.shared, self.crew.plan.watchdog.unwrap_or(Nanos::MAX));
        while shared.phase.watch(Nanos(delay.0 / 2)) {
            for core in 0..self.seen.len() {
                let Some(claim) = shared.posts[core].claim() else { continue };
                // This thread runs on any CPU, not just those that the server's clock is good for.
                let now = Clock::Kernel.now();
                let (number, since) = self.seen[core];
                if number != claim.number {
                    self.seen[core] = (claim.number, now);
                    continue;
                }
                // A long request that nobody has signalled has had no reason to come back.
                shared.contexts.probe(claim.running()).poke();
                if now.since(since) >= delay
                    && let Some(activity) = self.confirm(core, claim)
                {
                    self.replace(core, claim, activity);
                }
            }
        }
    }

    /// Tells a stuck request from one whose CPU the host or the kernel has taken away, by going to
    /// that CPU: if this thread runs there, and then sleeps, the suspect has had its chance.
    fn confirm(&self, core: usize, claim: Claim<'_>) -> Option<Activity> {
        let (plan, post) = (self.crew.plan, &self.crew.shared.posts[core]);
        let suspect = post.thread.load(Relaxed);
        thread::confine(thread::SELF, &plan.cpus[core..=core]);
        let stays_stuck = (0..CHANCES).all(|_| {
            let before = thread::cpu_time(suspect);
            std::thread::sleep(CHANCE);
            let has_run = thread::cpu_time(suspect).since(before) >= PROOF_OF_RUNNING;
            post.claim().is_none_or(|latest| latest.number == claim.number)
                && (has_run || Activity::of(suspect) != Activity::Running)
        });
        thread::confine(thread::SELF, &plan.allowed_cpus);
        stays_stuck.then(|| Activity::of(suspect))
    }

    fn replace(&mut self, core: usize, claim: Claim<'_>, activity: Activity) {
        let Crew { plan, shared, vacancies, spares, .. } = self.crew;
        let stuck = shared.posts[core].thread.load(Relaxed);
        if spares.load(Relaxed) == 0 {
            if !std::mem::replace(&mut self.has_run_out, true) {
                log::line(format_args!(
                    "warning: a request is stuck {activity}, and others wait behind it: all {} --spare-threads are in use",
                    plan.spare_threads
                ));
            }
            return;
        }
        if !claim.redeem() {
            return;
        }
        spares.fetch_sub(1, Relaxed);
        shared.counters.stuck.increment();
        // Before the vacancy, which the stuck thread itself may take if it has just come back.
        thread::confine(stuck, &plan.allowed_cpus);
        vacancies.post(core);
        let kind = match activity {
            Activity::InSystemCall(number, _) => (number as usize).min(511),
            Activity::Running => 512,
            Activity::Blocked => 513,
        };
        if !std::mem::replace(&mut self.logged[kind], true) {
            log::line(format_args!(
                "warning: a request is stuck {activity} (thread {stuck}), so a spare thread has taken over its core. \
                 Wrap such work in concord::blocking or concord_blocking. Repeats are counted, not logged"
            ));
        }
    }
}
