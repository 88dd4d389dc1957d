//! What is measured of one live request.
//!
//! A tracker is *free*, then *taken* by the request that claims it, and then *done*. While it is taken, only that request touches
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
use crate::thread::{self, THREAD_NAME_BYTES};

const FREE: u8 = 0;
const TAKEN: u8 = 1;
const DONE: u8 = 2;

/// Samples are numbered from 1.
const NO_SAMPLE: u64 = 0;

pub(super) struct Tracker {
    counters: SiteCounters,
    table: usize,
    state: AtomicU8,
    request: Tracked,
}

#[derive(Default)]
struct Tracked {
    /// The number of the sample that it belongs to, or [`NO_SAMPLE`].
    sample: AtomicU64,
    class: AtomicUsize,
    /// The id of an adopted thread, or zero.
    thread: AtomicI32,
    /// That thread's name. It is read when the request ends, since the thread may be gone by the next collection.
    thread_name: [AtomicU8; THREAD_NAME_BYTES],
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

impl Tracker {
    /// No other tracker may have the same `table` of `counters`.
    pub(super) fn new(counters: SiteCounters, table: usize) -> Self {
        Self { counters, table, state: FREE.into(), request: Tracked::default() }
    }

    pub(super) fn try_claim(&self, sample: u64, class: usize, thread: libc::pid_t) -> bool {
        let is_claimed = self.state.load(Relaxed) == FREE
            && self.state.compare_exchange(FREE, TAKEN, Acquire, Relaxed).is_ok();
        if is_claimed {
            self.request.sample.store(sample, Relaxed);
            self.request.class.store(class, Relaxed);
            self.request.thread.store(thread, Relaxed);
            self.request.since.store(0, Relaxed);
        }
        is_claimed
    }

    pub(super) fn describe(&self, len: u64, fields: Vec<(String, Field)>) {
        *self.request.description.lock().unwrap_or_else(PoisonError::into_inner) = (len, fields);
    }

    /// Frees it if it is done. Returns the record if that belongs to `sample`.
    pub(super) fn collect(&self, sample: u64) -> Option<Record> {
        if self.state.load(Acquire) != DONE {
            return None;
        }
        // SAFETY: the request has left the table, which no other tracker has.
        let counts = unsafe { self.counters.take(self.table) };
        let record = Record { counts, ..self.request.take_record() };
        let belongs = self.request.sample.load(Relaxed) == sample;
        self.state.store(FREE, Release);
        belongs.then_some(record)
    }

    /// Books a stay on a thread. For a part of it, the thread may have been blocked, or had no CPU.
    fn end_stay(&self) {
        let request = &self.request;
        let stay = request.lap();
        let computed = stay.min(cpu_time(0).0.saturating_sub(request.cpu_time.load(Relaxed)));
        self.counters.count_into(None);
        request.book(Phase::Running, computed);
        request.book(request.phase(), stay - computed);
    }
}

impl Tracked {
    /// All but the counts.
    fn take_record(&self) -> Record {
        let times =
            Phase::ALL.map(|phase| (phase, Nanos(self.times[phase as usize].swap(0, Relaxed))));
        let waits =
            times.iter().filter(|&&(phase, time)| phase != Phase::Running && time > Nanos::ZERO);
        let (len, mut fields) =
            std::mem::take(&mut *self.description.lock().unwrap_or_else(PoisonError::into_inner));
        if self.thread.load(Relaxed) != 0 {
            let name = self.thread_name.each_ref().map(|byte| byte.load(Relaxed));
            // A number at the end only tells the threads of a pool apart.
            let is_number = |letter: char| letter.is_ascii_digit() || "\0\n -_#".contains(letter);
            let pool = String::from_utf8_lossy(&name).trim_end_matches(is_number).to_owned();
            fields.push(("thread".to_owned(), Field::Kind(pool)));
        }
        Record {
            time: times[Phase::Running as usize].1,
            class: self.class.load(Relaxed) as u64,
            waits: waits.map(|&(phase, time)| (phase.in_words().to_owned(), time)).collect(),
            fields,
            len,
            ..Record::default()
        }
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
}

impl Follower for Tracker {
    fn on_enter(&self, is_home: bool) {
        let request = &self.request;
        request.book(request.phase(), request.lap());
        request.phase.store(if is_home { Phase::Home } else { Phase::Stalled } as u8, Relaxed);
        // A call at home may start a thread, which would inherit the table.
        self.counters.count_into((!is_home).then_some(self.table));
        request.cpu_time.store(cpu_time(0).0, Relaxed);
        request.lap();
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
        self.request.phase.store(phase as u8, Relaxed);
    }

    fn on_end(&self) {
        self.end_stay();
        let thread = self.request.thread.load(Relaxed);
        if thread != 0 {
            let own = self.request.thread_name.iter();
            own.zip(thread::name(thread)).for_each(|(own, byte)| own.store(byte, Relaxed));
        }
        self.state.store(DONE, Release);
    }

    fn on_lost(&self) {
        self.end_stay();
        self.request.sample.store(NO_SAMPLE, Relaxed);
        self.state.store(DONE, Release);
    }
}
