//! What is measured of one live request.
//!
//! A slot is *free*, then *taken* by the request that claims it, and then *done*. While it is taken, only that request touches
//! it. Once it is done, only the collector does, which frees it. The changes of state order all other accesses.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU8, AtomicU64, AtomicUsize};
use std::sync::{Mutex, PoisonError};

use concord_base::Nanos;
use concord_context::arch::syscall::cpu_time;
use concord_context::{Follower, ParkedFor, Suspension};
use concord_dispatcher::Phase;
use concord_net::recording::{Field, Record};

use super::counters::SiteCounters;
use crate::clock::Clock;
use crate::inspect::in_words;

const FREE: u8 = 0;
const TAKEN: u8 = 1;
const DONE: u8 = 2;

pub(super) struct Slot {
    counters: SiteCounters,
    table: usize,
    state: AtomicU8,
    /// The number of the sample that it was claimed for.
    sample: AtomicU64,
    class: AtomicUsize,
    /// The id of an adopted thread, or zero.
    thread: AtomicI32,
    /// What the request does while it is on no thread, or on one without computing.
    phase: AtomicU8,
    /// When it last entered or left a thread, and that thread's CPU time then.
    since: AtomicU64,
    cpu_time: AtomicU64,
    /// Indexed by phase.
    times: [AtomicU64; Phase::ALL.len()],
    /// Its size and its fields.
    description: Mutex<(u64, Vec<(String, Field)>)>,
}

impl Slot {
    pub(super) fn new(counters: SiteCounters, table: usize) -> Self {
        let (state, sample, class, thread, phase, since, cpu_time, times, description) =
            Default::default();
        Self {
            counters,
            table,
            state,
            sample,
            class,
            thread,
            phase,
            since,
            cpu_time,
            times,
            description,
        }
    }

    pub(super) fn try_claim(&self, sample: u64, class: usize, thread: libc::pid_t) -> bool {
        let is_claimed = self.state.load(Relaxed) == FREE
            && self.state.compare_exchange(FREE, TAKEN, Acquire, Relaxed).is_ok();
        if is_claimed {
            self.sample.store(sample, Relaxed);
            self.class.store(class, Relaxed);
            self.thread.store(thread, Relaxed);
            self.since.store(0, Relaxed);
            self.phase.store(Phase::Queued as u8, Relaxed);
        }
        is_claimed
    }

    pub(super) fn describe(&self, len: u64, fields: Vec<(String, Field)>) {
        *self.description.lock().unwrap_or_else(PoisonError::into_inner) = (len, fields);
    }

    /// Frees it if it is done. Returns the record and any thread's id, unless that was for an earlier sample.
    pub(super) fn collect(&self, sample: u64) -> Option<(Record, libc::pid_t)> {
        if self.state.load(Acquire) != DONE {
            return None;
        }
        let times =
            Phase::ALL.map(|phase| (phase, Nanos(self.times[phase as usize].swap(0, Relaxed))));
        let waits =
            times.iter().filter(|&&(phase, time)| phase != Phase::Running && time > Nanos::ZERO);
        let (len, fields) =
            std::mem::take(&mut *self.description.lock().unwrap_or_else(PoisonError::into_inner));
        let record = Record {
            time: times[Phase::Running as usize].1,
            class: self.class.load(Relaxed) as u64,
            waits: waits.map(|&(phase, time)| (in_words(phase).to_owned(), time)).collect(),
            counts: self.counters.take(self.table),
            fields,
            len,
            ..Record::default()
        };
        let found =
            (self.sample.load(Relaxed) == sample).then(|| (record, self.thread.load(Relaxed)));
        self.state.store(FREE, Release);
        found
    }

    fn book(&self, phase: Phase, time: u64) {
        self.times[phase as usize].fetch_add(time, Relaxed);
    }

    /// The time since this was last called.
    fn lap(&self) -> u64 {
        let now = Clock::Kernel.now().0;
        now.saturating_sub(
            Some(self.since.swap(now, Relaxed)).filter(|&since| since > 0).unwrap_or(now),
        )
    }

    fn phase(&self) -> Phase {
        Phase::ALL[usize::from(self.phase.load(Relaxed))]
    }

    /// Books a stay on a thread. For a part of it, the thread may have been blocked, or had no CPU.
    fn end_stay(&self) {
        let stay = self.lap();
        let computed = stay.min(cpu_time(0).0.saturating_sub(self.cpu_time.load(Relaxed)));
        self.counters.count_into(None);
        self.book(Phase::Running, computed);
        self.book(
            if self.phase() == Phase::Home { Phase::Home } else { Phase::Stalled },
            stay - computed,
        );
    }
}

impl Follower for Slot {
    fn on_enter(&self) {
        self.book(self.phase(), self.lap());
        // A call at home may start a thread, which would inherit the table.
        self.counters.count_into((self.phase() != Phase::Home).then_some(self.table));
        self.cpu_time.store(cpu_time(0).0, Relaxed);
        self.lap();
    }

    fn on_leave(&self, why: Option<Suspension>) {
        self.end_stay();
        let phase = match why {
            Some(Suspension::Parked { awaits: ParkedFor::Descriptor, .. }) => Phase::Descriptor,
            Some(Suspension::Parked { awaits: ParkedFor::Condition, .. }) => Phase::Condition,
            Some(Suspension::Parked { awaits: ParkedFor::Time, .. }) => Phase::Sleep,
            Some(Suspension::Parked { awaits: ParkedFor::Lock(_), .. }) => Phase::Lock,
            Some(Suspension::Home) => Phase::Home,
            Some(Suspension::Preempted { .. } | Suspension::SentHome) => Phase::Preempted,
            None => Phase::Queued,
        };
        self.phase.store(phase as u8, Relaxed);
    }

    fn on_end(&self) {
        self.end_stay();
        self.state.store(DONE, Release);
    }
}
