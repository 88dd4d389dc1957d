//! The dispatcher: carries events to the [`Scheduler`] and its decisions to the cores.
//!
//! While it serves a request itself, nobody is there to signal it. So it leaves its own signal
//! raised, and dispatches from the probes' slow path, without leaving the request's context.

use concord_base::Nanos;
use concord_dispatcher::{Action, CoreId, Scheduler, Stop, TaskId};
use concord_net::Transport;

use super::idle::Idler;
use super::intake::Intake;
use super::link::DispatcherEnd;
use super::pacer::Pacer;
use super::tasks::{self, Tasks};
use super::{Assignment, Feed, Report, Shared, TurnEnd};
use crate::arch::probe::ProbeBlock;
use crate::arch::{self, ThreadPointer, TlsSwitch};
use crate::bell::DOORBELL;
use crate::clock::Clock;
use crate::context::ContextId;
use crate::handler::Answer;
use crate::plan::Plan;
use crate::wait::Parked;

/// Waking up takes tens of microseconds, so a short lull is not worth sleeping through.
const IDLE_BEFORE_SLEEP: Nanos = Nanos::from_micros(200);

/// While this core has requests of its own, sockets are polled every so many times the cost of a system
/// call, within these bounds. That cost ranges from 0.1 µs to over 1 µs, with a processor's mitigations.
const CALLS_PER_POLL: u64 = 12;
const POLL_INTERVAL: [Nanos; 2] = [Nanos::from_micros(3), Nanos::from_micros(20)];

/// With this long between two rounds, the dispatcher has lacked its core or a probe.
const STALL: Nanos = Nanos::from_micros(50);

#[repr(align(128))]
pub(super) struct Dispatcher<'a> {
    shared: &'a Shared,
    intake: Intake<'a>,
    scheduler: Scheduler,
    tasks: Tasks,
    parked: Parked<'a>,
    /// Worker `n` is at index `n - 1`.
    links: Vec<DispatcherEnd<Assignment, Report>>,
    /// Tasks that workers have finished in this round. Their replies are sent at its end: the workers
    /// get their next orders sooner, and the replies' bytes have time to cross over.
    finished: Vec<(TaskId, Answer)>,
    /// Each core's home context as of its last report.
    homes: Box<[ContextId]>,
    /// When each worker was signalled, if it has been in its present turn.
    signalled_at: Box<[Option<Nanos>]>,
    quantum: Nanos,
    /// What the scheduler has told this very core to do.
    own_task: Option<TaskId>,
    own_turn_is_over: bool,
    own_turn_began: Nanos,
    pacer: Pacer,
    poll_interval: Nanos,
    /// What system calls have taken out of this core's present turn.
    time_in_kernel: Nanos,
    /// An application's framing and rules must not run with the thread-locals of a request that they
    /// interrupt, so they get those of the thread that serves this core.
    has_callbacks: bool,
    own_storage: Option<(TlsSwitch, ThreadPointer)>,
    round_ended: Nanos,
    busy_at: Nanos,
    busy_poll: bool,
    idler: Idler<'a>,
}

impl<'a> Dispatcher<'a> {
    pub(super) fn new(
        plan: &Plan,
        shared: &'a Shared,
        transport: Box<dyn Transport>,
        links: Vec<DispatcherEnd<Assignment, Report>>,
    ) -> Self {
        let config = &plan.scheduler;
        Self {
            shared,
            intake: Intake::new(plan, shared, transport),
            scheduler: Scheduler::new(config),
            tasks: Tasks::new(config.max_tasks),
            parked: Parked::new(shared.contexts.waiters()),
            links,
            finished: Vec::with_capacity(config.workers * config.depth.get()),
            homes: (0..=config.workers).map(|core| tasks::first_home(config, core)).collect(),
            signalled_at: vec![None; config.workers + 1].into(),
            quantum: config.quantum.unwrap_or(Nanos::MAX),
            own_task: None,
            own_turn_is_over: false,
            own_turn_began: Nanos::ZERO,
            pacer: Pacer::new(config.look_interval()),
            poll_interval: (system_call_cost(shared.clock) * CALLS_PER_POLL)
                .clamp(POLL_INTERVAL[0], POLL_INTERVAL[1]),
            time_in_kernel: Nanos::ZERO,
            has_callbacks: plan.has_callbacks,
            own_storage: None,
            round_ended: Nanos::MAX,
            busy_at: Nanos::ZERO,
            busy_poll: plan.busy_poll,
            idler: Idler::new(&shared.nap_bells, CoreId::DISPATCHER),
        }
    }

    /// One round: take in everything that has happened, then act on it. Returns the time at its end.
    #[unsafe(link_section = ".text.concord_no_probes")]
    #[inline(never)]
    fn dispatch(&mut self, mut now: Nanos, poll_interval: Nanos) -> Nanos {
        let Shared { clock, counters, .. } = self.shared;
        if now.since(self.round_ended) > STALL {
            counters.stalls.record(now.since(self.round_ended));
        }
        // First, so that a sleeper sees whatever a wake-up that this consumes was for.
        self.intake.transport.poll(now, poll_interval);
        for worker in 0..self.links.len() {
            while let Some(report) = self.links[worker].receive() {
                arch::prefetch_to_write(self.links[worker].next_order());
                if let Some((task, answer)) = self.handle_report(CoreId(worker + 1), report) {
                    self.shared.buffers.prefetch_finished(task);
                    self.finished.push((task, answer));
                }
            }
        }
        self.parked.release_due(now, |task| self.scheduler.handle_woken(task, now));
        let mut more_soon = self.admit_and_decide(now);
        if !self.finished.is_empty() {
            // Read again, so that no latency is timed to before its reply was in hand.
            now = clock.now();
            for index in 0..self.finished.len() {
                let (task, answer) = self.finished[index];
                self.reply(task, answer, now);
            }
            self.finished.clear();
            // A reply frees a context, and lets its connection's next request in.
            more_soon |= self.admit_and_decide(now);
        }
        self.intake.transport.flush(now, more_soon);
        if self.has_callbacks && self.intake.transport.has_served() {
            self.busy_at = now;
        }
        counters.queued.set(self.scheduler.queued() as u64);
        counters.in_progress.set(self.tasks.in_use() as u64);
        let has_used_kernel = self.intake.transport.has_used_kernel() || self.idler.uses_kernel();
        self.round_ended = if has_used_kernel { clock.now() } else { now };
        self.round_ended
    }

    /// Says whether new requests were waiting.
    #[inline(always)]
    fn admit_and_decide(&mut self, now: Nanos) -> bool {
        if self.intake.admit(&mut self.tasks, &mut self.scheduler, now) {
            self.busy_at = now;
        }
        let has_fresh = self.scheduler.queued_fresh() > 0;
        while let Some(action) = self.scheduler.poll_action(now) {
            self.carry_out(action, now);
        }
        has_fresh
    }

    /// A round, from a probe.
    fn dispatch_within_request(&mut self, now: Nanos) -> Nanos {
        let Some((switch, thread)) = self.own_storage else {
            return self.dispatch(now, self.poll_interval);
        };
        // SAFETY: the thread that serves this core has left its own storage for the context's.
        unsafe { switch.run_with(thread, &mut || _ = self.dispatch(now, self.poll_interval)) };
        self.round_ended
    }

    /// Returns the task, if it is finished and awaits its [`reply`](Self::reply).
    #[inline(always)]
    fn handle_report(&mut self, core: CoreId, report: Report) -> Option<(TaskId, Answer)> {
        let stop = match report.end {
            TurnEnd::Finished(_) => Stop::Finished,
            TurnEnd::Preempted { expected } => {
                self.scheduler.handle_hint(core, expected);
                Stop::Preempted
            }
            TurnEnd::Parked { on_lock: true, .. } => Stop::AwaitingLock,
            TurnEnd::Parked { .. } | TurnEnd::Blocking => Stop::Parked,
            TurnEnd::Stuck => Stop::Stuck,
        };
        let id = self.scheduler.handle_stop(core, stop, report.ran, report.at);
        self.homes[core.0] = report.home;
        let signalled_at = self.signalled_at[core.0].take();
        let task = &mut self.tasks[id];
        (task.assignment.context, task.assignment.started) = (report.context, true);
        match report.end {
            TurnEnd::Finished(answer) => return Some((id, answer)),
            TurnEnd::Preempted { .. } => {
                task.preemptions = task.preemptions.saturating_add(1);
                self.shared.counters.preemptions.increment();
                if let Some(signalled_at) = signalled_at {
                    // A signal that came before the quantum was over counts from its end.
                    let lateness =
                        report.at.since(signalled_at).min(report.ran.since(self.quantum));
                    self.shared.counters.lateness.record(lateness);
                }
            }
            TurnEnd::Parked { until, .. } => self.parked.insert(report.context, id, Some(until)),
            TurnEnd::Blocking | TurnEnd::Stuck => self.parked.insert(report.context, id, None),
        }
        None
    }

    #[inline(always)]
    fn reply(&mut self, task: TaskId, answer: Answer, now: Nanos) {
        let service = self.scheduler.attained(task);
        // SAFETY: an answer comes only with the report that hands the task back.
        unsafe { self.intake.reply(&mut self.tasks, task, answer, service, now) };
    }

    #[inline(always)]
    fn carry_out(&mut self, action: Action, now: Nanos) {
        match action {
            Action::Assign { core: CoreId::DISPATCHER, task, .. } => {
                self.own_task = Some(task);
            }
            Action::Assign { core, task, behind } => {
                self.links[core.0 - 1].send(self.tasks[task].assignment, behind);
                self.idler.wake(core);
            }
            Action::Recall { core } => {
                self.scheduler.handle_recall(core, self.links[core.0 - 1].recall())
            }
            Action::Preempt { core: CoreId::DISPATCHER, .. } => self.own_turn_is_over = true,
            Action::Preempt { core, task } => {
                let assignment = self.tasks[task].assignment;
                let running =
                    if assignment.started { assignment.context } else { self.homes[core.0] };
                self.shared.contexts.probe(running).raise();
                self.signalled_at[core.0] = Some(now);
            }
        }
    }

    fn is_done(&self) -> bool {
        self.tasks.in_use() == 0 && self.intake.transport.is_exhausted()
    }

    fn is_idle(&self) -> bool {
        self.tasks.in_use() == self.parked.len()
    }

    fn may_sleep(&self, now: Nanos) -> bool {
        !self.busy_poll
            && self.is_idle()
            && now.since(self.busy_at) > IDLE_BEFORE_SLEEP
            && !self.is_done()
    }

    /// Dispatches until this core has a task. `None` means that the server has stopped.
    #[unsafe(link_section = ".text.concord_no_probes")]
    #[inline(never)]
    fn await_task(&mut self, mut now: Nanos) -> Option<TaskId> {
        while self.own_task.is_none() {
            if self.is_done() {
                self.shared.phase.stop();
                return None;
            }
            if self.may_sleep(now) {
                self.sleep();
                continue;
            }
            if !self.is_idle() {
                self.busy_at = now;
            }
            // A worker's time is the cheaper to spend, since nothing but its own next request waits for it.
            if self.links.is_empty() && self.is_idle() {
                crate::unmap::use_idle_core();
            }
            self.idler.relax(|| self.links.iter().any(DispatcherEnd::has_report));
            if self.idler.uses_kernel() {
                // A nap is no stall.
                self.round_ended = Nanos::MAX;
            }
            now = self.dispatch(self.shared.clock.now(), Nanos::ZERO);
        }
        self.own_task.take()
    }

    /// Puts the whole server to sleep until there is something to do.
    fn sleep(&mut self) {
        let Shared { phase, clock, .. } = self.shared;
        phase.fall_asleep();
        let mut is_sleepy = true;
        while is_sleepy {
            DOORBELL.sleep(|| {
                self.round_ended = clock.now();
                let now = self.dispatch(self.round_ended, Nanos::ZERO);
                is_sleepy = self.may_sleep(now);
                let timeout = self.parked.earliest().since(now);
                if is_sleepy && !self.intake.transport.sleep(now, timeout) {
                    timeout
                } else {
                    Nanos::ZERO
                }
            });
        }
        phase.wake_up();
    }
}

fn system_call_cost(clock: Clock) -> Nanos {
    let time = |_| {
        let start = clock.now();
        std::hint::black_box(rustix::process::getppid());
        clock.now().since(start)
    };
    (0..32).map(time).min().unwrap_or_default()
}

impl Feed for Dispatcher<'_> {
    fn adopt(&mut self, thread: ThreadPointer) {
        self.busy_at = self.shared.clock.now();
        self.own_storage = self.has_callbacks.then(|| (TlsSwitch::detect(), thread));
    }

    #[inline(always)]
    fn next(&mut self) -> Option<Assignment> {
        let now = self.dispatch(self.busy_at, self.poll_interval);
        let task = self.own_task.take().or_else(|| self.await_task(now))?;
        Some(self.tasks[task].assignment)
    }

    fn begin_turn(&mut self, probe: &ProbeBlock, now: Nanos) {
        (self.own_turn_is_over, self.time_in_kernel) = (false, Nanos::ZERO);
        self.own_turn_began = now;
        probe.set_countdown(self.pacer.start(now));
        probe.pace();
    }

    #[unsafe(link_section = ".text.concord_no_probes")]
    fn should_yield(&mut self, probe: &ProbeBlock) -> bool {
        // Link-time optimisation puts probes into the transport too, where they would all be calls.
        probe.set_countdown(i32::MAX);
        let now = self.shared.clock.now();
        self.pacer.observe(now);
        let resumed = self.dispatch_within_request(now);
        self.time_in_kernel += resumed.since(now);
        probe.set_countdown(self.pacer.start(resumed));
        // The scheduler counts the turn from before the rounds' system calls.
        self.own_turn_is_over
            && resumed.since(self.own_turn_began + self.time_in_kernel) >= self.quantum
    }

    #[unsafe(link_section = ".text.concord_no_probes")]
    fn report(&mut self, report: Report) -> Option<Assignment> {
        let ran = report.ran.since(self.time_in_kernel);
        self.links.iter().for_each(|link| arch::prefetch(link.next_report()));
        if let Some((task, answer)) =
            self.handle_report(CoreId::DISPATCHER, Report { ran, ..report })
        {
            self.reply(task, answer, report.at);
        }
        self.busy_at = report.at;
        self.next()
    }
}
