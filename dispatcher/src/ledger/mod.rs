//! Where each request's time goes, for whoever wants to know why one was slow.

mod slowest;

use concord_base::Nanos;

use self::slowest::Slowest;
use crate::{Awaited, ClassId, CoreId, Offer, Report, Stop, TaskId};

/// Requests in progress are looked through this many times in the time after which one is overdue.
const CHECKS_PER_LIMIT: u64 = 4;

/// What a group's ledger is told at start-up.
#[derive(Clone, Copy, Debug)]
pub struct LedgerConfig {
    /// How many classes there are, with the unnamed one.
    pub classes: usize,
    /// Whether to split each request's time into phases, and keep the slowest.
    pub is_detailed: bool,
    /// How long a request may be in progress before it is [overdue](crate::Machine::note_overdue). It may be `Nanos::MAX`.
    pub overdue_after: Nanos,
}

impl LedgerConfig {
    /// For a group that nobody looks into.
    pub const PLAIN: Self = Self { classes: 1, is_detailed: false, overdue_after: Nanos::MAX };
}

/// What a request is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// It is new or has been woken, and waits for a core.
    #[default]
    Queued,
    /// It computes.
    Running,
    /// It has made way for another, and waits for a core.
    Preempted,
    /// Its core, or the dispatcher that would have given it one, reaches no probe.
    Stalled,
    /// It waits for a lock, a semaphore or a futex.
    Lock,
    /// It waits for a socket, a pipe or the like.
    Descriptor,
    /// It waits for a condition variable.
    Condition,
    /// It sleeps.
    Sleep,
    /// It is in a call that goes home.
    Home,
    /// Another group serves it, and keeps its account.
    Lent,
}

impl Phase {
    /// Every phase.
    pub const ALL: [Self; 10] = {
        use Phase::*;
        [Queued, Running, Preempted, Stalled, Lock, Descriptor, Condition, Sleep, Home, Lent]
    };

    /// The one that a turn which ends like that leads to.
    #[inline]
    pub fn after(stop: Stop) -> Self {
        match stop {
            Stop::Finished => Self::Queued,
            Stop::Preempted { .. } => Self::Preempted,
            Stop::Parked { awaits: Awaited::Lock | Awaited::LockOf(_), .. } => Self::Lock,
            Stop::Parked { awaits: Awaited::Descriptor, .. } => Self::Descriptor,
            Stop::Parked { awaits: Awaited::Condition, .. } => Self::Condition,
            Stop::Parked { awaits: Awaited::Time, .. } => Self::Sleep,
            Stop::WentHome => Self::Home,
            Stop::SentHome => Self::Running,
            Stop::Stuck => Self::Stalled,
        }
    }

    /// How reports name it.
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Preempted => "preempted",
            Self::Stalled => "stalled",
            Self::Lock => "waiting for a lock",
            Self::Descriptor => "waiting for I/O",
            Self::Condition => "waiting for a condition",
            Self::Sleep => "sleeping",
            Self::Home => "in a blocking call",
            Self::Lent => "in another group",
        }
    }
}

/// One request's time so far. Without [detail](LedgerConfig::is_detailed), none is booked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Account {
    /// It counts the group's requests, from 1. Zero stands for none.
    pub serial: u64,
    /// The request's class.
    pub class: ClassId,
    /// When it arrived.
    pub arrived: Nanos,
    /// What it does now, as far as the cores have reported.
    pub phase: Phase,
    /// Until when its time has been booked.
    pub booked_until: Nanos,
    /// Whether it has been found to be overdue.
    pub is_overdue: bool,
    times: [Nanos; Phase::ALL.len()],
    /// The phase that its last wake-up has ended, and when that had begun. A turn resets it.
    last_wait: Option<(Phase, Nanos)>,
}

impl Account {
    /// How much has been booked to that phase.
    pub fn time_in(&self, phase: Phase) -> Nanos {
        self.times[phase as usize]
    }

    /// The time that has been booked in all.
    #[inline]
    pub fn latency(&self) -> Nanos {
        self.booked_until.since(self.arrived)
    }

    /// Books the time until `now` to the present phase, and begins the next.
    #[inline]
    pub fn begin(&mut self, next: Phase, now: Nanos) {
        self.times[self.phase as usize] += now.since(self.booked_until);
        self.booked_until = self.booked_until.max(now);
        self.phase = next;
    }
}

/// One turn in a trace.
#[derive(Clone, Copy, Debug)]
pub struct TracedTurn {
    /// Where it was.
    pub core: CoreId,
    /// The task, and its request's [`serial`](Account::serial).
    pub task: TaskId,
    /// See `task`.
    pub serial: u64,
    /// The request's class.
    pub class: ClassId,
    /// What the request had done since its last turn, and from when: any wait, and then its time in a queue.
    pub wait: Option<(Phase, Nanos)>,
    /// See `wait`.
    pub queue: (Phase, Nanos),
    /// How the turn went.
    pub report: Report,
}

/// The accounts of one group.
pub struct Ledger {
    config: LedgerConfig,
    /// Indexed by task.
    accounts: Box<[Account]>,
    /// Every task that has ever had an account is below this.
    used: usize,
    serial: u64,
    next_check: Nanos,
    /// Indexed by class.
    slowest: Box<[Slowest]>,
    /// Turns are added while it has spare capacity.
    trace: Vec<TracedTurn>,
}

impl Ledger {
    /// The most accounts that [`slowest`](Self::slowest) gives for one class.
    pub const SLOWEST_PER_CLASS: usize = 2 * slowest::KEPT;

    pub(crate) fn new(config: LedgerConfig, tasks: usize) -> Self {
        Self {
            config,
            accounts: vec![Account::default(); tasks].into(),
            used: 0,
            serial: 0,
            next_check: if config.overdue_after == Nanos::MAX { Nanos::MAX } else { Nanos::ZERO },
            slowest: vec![Slowest::default(); config.classes].into(),
            trace: Vec::new(),
        }
    }

    /// The requests in progress. A turn that has not ended is not booked yet.
    pub fn in_progress(&self) -> impl Iterator<Item = (TaskId, &Account)> {
        (0..)
            .map(TaskId)
            .zip(&self.accounts[..self.used])
            .filter(|(_, account)| account.serial != 0)
    }

    /// Each class's slowest requests, of the last minute in which it had any and the one before.
    pub fn slowest(&self) -> impl Iterator<Item = &Account> {
        self.slowest.iter().flat_map(Slowest::iter)
    }

    pub(crate) fn swap_trace(&mut self, trace: &mut Vec<TracedTurn>) {
        std::mem::swap(&mut self.trace, trace);
    }

    #[inline]
    pub(crate) fn open(&mut self, task: TaskId, &Offer { class, arrived, .. }: &Offer) {
        self.serial += 1;
        self.used = self.used.max(task.index() + 1);
        self.accounts[task.index()] = Account {
            serial: self.serial,
            class,
            arrived,
            booked_until: arrived,
            ..Account::default()
        };
    }

    pub(crate) fn handle_loan(&mut self, task: TaskId) {
        self.accounts[task.index()].phase = Phase::Lent;
    }

    #[inline]
    pub(crate) fn handle_turn(&mut self, task: TaskId, core: CoreId, report: &Report) {
        let account = &mut self.accounts[task.index()];
        if !self.config.is_detailed {
            account.phase = Phase::after(report.stop);
            return;
        }
        let wait = account.last_wait.take();
        if self.trace.len() < self.trace.capacity() {
            std::hint::cold_path();
            let Account { serial, class, phase, booked_until, .. } = *account;
            self.trace.push(TracedTurn {
                core,
                task,
                serial,
                class,
                wait,
                queue: (phase, booked_until),
                report: *report,
            });
        }
        account.begin(Phase::Running, report.at.since(report.ran));
        if report.stalled > Nanos::ZERO {
            account.begin(Phase::Stalled, report.at.since(report.stalled));
        }
        account.begin(Phase::after(report.stop), report.at);
    }

    /// For a thread, that begins a request.
    #[inline]
    pub(crate) fn handle_wake(&mut self, task: TaskId, now: Nanos) {
        match &mut self.accounts[task.index()] {
            Account { serial: 0, .. } => {
                self.open(task, &Offer { arrived: now, ..Offer::default() })
            }
            account if self.config.is_detailed => {
                account.last_wait = Some((account.phase, account.booked_until));
                account.begin(Phase::Queued, now);
            }
            account => account.phase = Phase::Queued,
        }
    }

    /// The requests that waited for a core meanwhile did so because of the gap. A core reports its own request's stalls.
    pub(crate) fn handle_gap(
        &mut self,
        since: Nanos,
        now: Nanos,
        is_running: impl Fn(TaskId) -> bool,
    ) {
        let detailed = if self.config.is_detailed { self.used } else { 0 };
        for (task, account) in (0..).map(TaskId).zip(&mut self.accounts[..detailed]) {
            if let Account {
                serial: 1.., phase: phase @ (Phase::Queued | Phase::Preempted), ..
            } = *account
                && !is_running(task)
            {
                account.begin(Phase::Stalled, since);
                account.begin(phase, now);
            }
        }
    }

    /// Returns the request's class and its latency.
    #[inline]
    pub(crate) fn close(&mut self, task: TaskId, now: Nanos) -> (ClassId, Nanos) {
        let account = &mut self.accounts[task.index()];
        let (class, latency) = (account.class, now.since(account.arrived));
        let slowest = &mut self.slowest[class.index()];
        if self.config.is_detailed && slowest.wants(latency, now) && account.phase != Phase::Lent {
            account.begin(account.phase, now);
            slowest.add(account);
        }
        account.serial = 0;
        (class, latency)
    }

    /// When [`find_overdue`](Self::find_overdue) looks next.
    #[inline]
    pub(crate) fn next_check(&self) -> Nanos {
        self.next_check
    }

    /// Now and then, calls `note` for each request that has become overdue.
    #[inline]
    pub(crate) fn find_overdue(&mut self, now: Nanos, mut note: impl FnMut()) {
        if now < self.next_check {
            return;
        }
        std::hint::cold_path();
        let limit = self.config.overdue_after;
        self.next_check = now + Nanos(limit.0 / CHECKS_PER_LIMIT);
        for account in &mut self.accounts[..self.used] {
            let is_own = account.serial != 0 && account.phase != Phase::Lent;
            if is_own
                && now.since(account.arrived) > limit
                && !std::mem::replace(&mut account.is_overdue, true)
            {
                note();
            }
        }
    }
}
