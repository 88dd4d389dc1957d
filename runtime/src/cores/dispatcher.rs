//! The dispatcher's core: when it runs a round, and when it sleeps.
//!
//! While it serves a request itself, nobody is there to signal it. So it leaves its own pacing probes counting, and
//! runs rounds from their slow path, without leaving the request's context.

use concord_abi::no_probes_section;
use concord_base::Nanos;
use concord_context::arch::probe::ProbeBlock;
use concord_context::arch::{ThreadPointer, TlsSwitch};
use concord_context::waker::Waker;
use concord_dispatcher::{CoreId, Group, RunningTurn};
use concord_interpose::unmap;

use super::core_state::{Order, ProbeResult, TaskSource, TurnReport};
use super::machine::RealMachine;
use super::pacer::Pacer;
use crate::clock::Clock;
use crate::plan::Plan;

/// Waking up takes tens of microseconds, so a short lull is not worth sleeping through.
const IDLE_BEFORE_SLEEP: Nanos = Nanos::from_micros(200);

/// While this core has requests of its own, the time between two polls of the reactor is that of this many system
/// calls, within these bounds. So polling takes about a twelfth of the core, whether a call costs 0.1 µs or, with some
/// processors' mitigations, over 1 µs.
const CALLS_PER_POLL: u64 = 12;
const POLL_INTERVAL: [Nanos; 2] = [Nanos::from_micros(3), Nanos::from_micros(20)];

/// With this long between two rounds, the dispatcher has lacked its core or a probe.
const STALL: Nanos = Nanos::from_micros(50);

#[repr(align(128))]
pub(super) struct Dispatcher {
    group: Group,
    machine: RealMachine,
    pacer: Pacer,
    /// Between polls of the reactor, while this core has requests of its own.
    busy_poll_interval: Nanos,
    callback_storage: CallbackStorage,
    /// [`Nanos::MAX`] after a deliberate pause, which is no stall.
    round_ended: Nanos,
    /// `--watchdog`.
    stuck_after: Option<Nanos>,
    /// When to look next whether every core is alive. It is [`Nanos::MAX`] while the group sleeps.
    cores_due_at: Nanos,
    /// `None` if the dispatcher never sleeps.
    waker: Option<&'static Waker>,
    /// Whether it unmaps lazily released memory while idle. Only a dispatcher without workers does, since new requests
    /// wait for it meanwhile.
    unmaps: bool,
}

/// An application's framing and rules must not run with the thread-locals of a request that they interrupt. So a round
/// within a request switches to those of the thread that serves the core.
#[derive(Clone, Copy)]
enum CallbackStorage {
    /// The application has no such callbacks.
    Unneeded,
    Of(ThreadPointer, TlsSwitch),
}

impl Dispatcher {
    pub(super) fn new(plan: &Plan, machine: RealMachine, waker: &'static Waker) -> Self {
        let max_queue_delay = plan.network.as_ref().map(|network| network.max_queue_delay);
        let [least, most] = POLL_INTERVAL;
        Self {
            group: Group::new(&plan.scheduler, plan.first_tasks(), max_queue_delay),
            pacer: Pacer::new(plan.scheduler.round_interval()),
            busy_poll_interval: (system_call_cost(machine.shared.clock) * CALLS_PER_POLL)
                .clamp(least, most),
            machine,
            callback_storage: match plan.has_callbacks {
                true => CallbackStorage::Of(ThreadPointer::current(), TlsSwitch::detect()),
                false => CallbackStorage::Unneeded,
            },
            round_ended: Nanos::MAX,
            stuck_after: plan.watchdog,
            cores_due_at: Nanos::ZERO,
            waker: (!plan.busy_poll).then_some(waker),
            unmaps: plan.lazy_unmap.is_some() && plan.scheduler.workers == 0,
        }
    }

    /// Returns the time at the round's end.
    #[unsafe(link_section = no_probes_section!())]
    #[inline(never)]
    fn round(&mut self, now: Nanos, poll_interval: Nanos) -> Nanos {
        if now.since(self.round_ended) > STALL {
            self.machine.shared.counters.stalls.record(now.since(self.round_ended));
        }
        self.machine.poll_interval = poll_interval;
        let decided = self.group.round(now, &mut self.machine);
        if decided >= self.cores_due_at {
            self.check_cores(decided);
        }
        let shared = &self.machine.shared;
        shared.counters.queued.set(self.group.queued() as u64);
        shared.counters.in_progress.set(self.group.in_progress() as u64);
        self.round_ended = if self.machine.has_used_kernel { shared.clock.now() } else { decided };
        self.round_ended
    }

    /// Wakes the watchdog if a core has stopped answering. Otherwise puts it off, so it wakes only if this one stops.
    #[cold]
    fn check_cores(&mut self, now: Nanos) {
        let Some(limit) = self.stuck_after else { return self.cores_due_at = Nanos::MAX };
        let period = Nanos(limit.0 / 2);
        let is_old = |time| now.since(time) >= period;
        let is_overdue =
            |&RunningTurn { core, assignment, started, signalled_at }: &RunningTurn| {
                let probe = self.machine.probe_of(core, assignment.task, assignment.is_new);
                let is_silent = core != CoreId::DISPATCHER && probe.request_heartbeat();
                signalled_at.map_or(is_silent && is_old(started), is_old)
            };
        let timer = &self.machine.shared.watchdog_timer;
        if self.group.turns().filter(is_overdue).count() > 0 {
            timer.fire()
        } else {
            timer.set(limit)
        }
        self.cores_due_at = now + period;
        self.machine.has_used_kernel = true;
    }

    #[inline(always)]
    fn round_within_request(&mut self, now: Nanos) -> Nanos {
        let CallbackStorage::Of(thread, switch) = self.callback_storage else {
            return self.round(now, self.busy_poll_interval);
        };
        // SAFETY: `adopt` has made this the storage of the thread that serves the core, which has left it for the
        // context's.
        unsafe { switch.run_with(thread, &mut || _ = self.round(now, self.busy_poll_interval)) };
        self.round_ended
    }

    /// Runs rounds, the first of them `now`, until this core has a task. `None` means that the server has stopped.
    #[inline(always)]
    fn await_order(&mut self, now: Nanos) -> Option<Order> {
        self.machine.busy_at = now;
        let now = self.round(now, self.busy_poll_interval);
        if self.group.own_task().is_none() {
            self.idle(now);
        }
        self.group.own_task().map(|assignment| self.machine.order_for(assignment))
    }

    /// Returns when this core has a task, or the server has stopped.
    #[unsafe(link_section = no_probes_section!())]
    #[inline(never)]
    fn idle(&mut self, mut now: Nanos) {
        while self.group.own_task().is_none() {
            if self.is_done() {
                return self.machine.shared.stop();
            }
            if let Some(waker) = self.waker.filter(|_| self.is_sleepy(now)) {
                now = self.sleep(waker);
                continue;
            }
            if !self.group.is_idle() {
                self.machine.busy_at = now;
            } else if self.unmaps {
                unmap::use_idle_core();
            }
            if self.machine.shared.idling.relax(CoreId::DISPATCHER, || self.machine.has_report()) {
                self.round_ended = Nanos::MAX;
            }
            now = self.round(self.machine.shared.clock.now(), Nanos::ZERO);
        }
    }

    /// Puts the whole group to sleep until there is something to do. Returns the time then.
    fn sleep(&mut self, waker: &Waker) -> Nanos {
        self.machine.shared.phase.fall_asleep();
        self.machine.shared.watchdog_timer.cancel();
        self.cores_due_at = Nanos::MAX;
        let mut is_sleepy = true;
        while is_sleepy {
            waker.wait(|| {
                self.round_ended = Nanos::MAX;
                let now = self.round(self.machine.shared.clock.now(), Nanos::ZERO);
                is_sleepy = self.is_sleepy(now);
                if is_sleepy {
                    let timeout = self.group.next_deadline(now).since(now);
                    let longest = self.machine.intake.longest_sleep(now, self.group.has_room());
                    self.machine.reactor.sleep(timeout.min(longest));
                }
            });
        }
        self.machine.shared.phase.wake_up();
        self.check_cores(self.round_ended);
        self.round_ended
    }

    fn is_done(&self) -> bool {
        self.group.in_progress() == 0 && self.machine.intake.is_exhausted()
    }

    fn is_sleepy(&self, now: Nanos) -> bool {
        self.group.is_idle()
            && now.since(self.machine.busy_at) > IDLE_BEFORE_SLEEP
            && !self.is_done()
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

impl TaskSource for Dispatcher {
    fn adopt(&mut self, thread: ThreadPointer) {
        if let CallbackStorage::Of(storage, _) = &mut self.callback_storage {
            *storage = thread;
        }
    }

    fn next_order(&mut self) -> Option<Order> {
        self.await_order(self.machine.shared.clock.now())
    }

    fn begin_turn(&mut self, probe: &ProbeBlock, now: Nanos) {
        probe.set_countdown(self.pacer.start(now));
        probe.pace();
    }

    #[unsafe(link_section = no_probes_section!())]
    fn on_probe(&mut self, probe: &ProbeBlock) -> ProbeResult {
        // Link-time optimisation puts probes into the transport too. None of them should call the slow path.
        probe.set_countdown(i32::MAX);
        let now = self.machine.shared.clock.now();
        self.pacer.observe(now);
        let resumed = self.round_within_request(now);
        probe.set_countdown(self.pacer.start(resumed));
        ProbeResult {
            signal_seen_at: self.group.is_own_turn_over().then_some(resumed),
            kernel_time: resumed.since(now),
        }
    }

    fn probe_interval(&self) -> Nanos {
        self.pacer.interval()
    }

    #[unsafe(link_section = no_probes_section!())]
    fn report(&mut self, turn: TurnReport, next: &mut Option<Order>) {
        self.machine.prefetch_reports();
        let task = self.group.own_task().expect("a core reports only its own task").task;
        let report = self.machine.unpack(task, turn);
        self.group.handle_own_report(report, &mut self.machine);
        *next = self.await_order(report.at);
    }
}
