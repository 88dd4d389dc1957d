//! A core's source of tasks: its end of a link, and what it does between turns and at probes.
//!
//! Nobody signals the dispatcher that a round is due, or a standby that the dispatcher has stalled. So those two leave
//! their pacing probes counting, and look from the slow path, without leaving the request's context.

use std::sync::Arc;

use concord_abi::no_probes_section;
use concord_base::Nanos;
use concord_context::arch::probe::ProbeBlock;
use concord_context::arch::syscall::cpu_time;
use concord_context::arch::{self, ThreadPointer, TlsSwitch};
use concord_dispatcher::{Config, CoreId};
use concord_interpose::unmap;

use super::contention::Contention;
use super::core_state::{Order, ProbeResult, RECHECK_PROBES, TaskSource, TurnReport};
use super::dispatcher::Round;
use super::pacer::Pacer;
use super::role::{Cause, Link, Role, SHORTEST_COUNTED_STALL};
use super::shared::Shared;
use super::spin::Spin;
use crate::plan::{Idling, Plan};
use crate::thread;

/// How often an idle worker tries its link for each reading of the clock, which would delay an order.
const TRIES_PER_LOOK: usize = 16;

#[repr(align(128))]
pub(super) struct Worker {
    id: CoreId,
    shared: Arc<Shared>,
    link: Link,
    role: Role,
    spin: Spin,
    /// `None` if the core would act no differently.
    contention: Option<Contention>,
    /// For its turns as the dispatcher, and as a standby if it is one.
    dispatcher_pacer: Pacer,
    standby_pacer: Option<Pacer>,
    /// When it last looked from a probe, or began its turn.
    looked_at: Nanos,
    /// The time that this turn has spent in gaps between looks.
    stalled: Nanos,
    callback_storage: CallbackStorage,
    /// Whether it unmaps lazily released memory while idle. New requests would wait for a dispatcher that does, so it
    /// leaves that to any other cores.
    unmaps: bool,
    is_alone: bool,
}

/// An application's framing and rules must not run with the thread-locals of a request that they interrupt. So a round
/// within a request switches to those of the thread that serves the core.
#[derive(Clone, Copy)]
enum CallbackStorage {
    /// The application has no such callbacks.
    Unneeded,
    Of(ThreadPointer, TlsSwitch),
}

impl Worker {
    pub(super) fn new(
        id: CoreId,
        plan: &Plan,
        shared: Arc<Shared>,
        link: Link,
        role: Role,
    ) -> Self {
        let config = &plan.scheduler;
        Self {
            id,
            shared,
            link,
            role,
            spin: Spin::new(plan.idling),
            contention: (plan.idling == Idling::Adapt).then(Contention::default),
            dispatcher_pacer: Pacer::new(config.round_interval()),
            standby_pacer: config.is_standby(id).then(|| Pacer::new(Config::STANDBY_INTERVAL)),
            looked_at: Nanos::ZERO,
            stalled: Nanos::ZERO,
            callback_storage: match plan.has_callbacks {
                true => CallbackStorage::Of(ThreadPointer::current(), TlsSwitch::detect()),
                false => CallbackStorage::Unneeded,
            },
            unmaps: plan.lazy_unmap.is_some(),
            is_alone: config.workers == 0,
        }
    }

    /// `None` if the core has nothing to look for while it runs a request.
    #[inline(always)]
    fn pacer(&mut self) -> Option<&mut Pacer> {
        if self.role.is_dispatcher() {
            Some(&mut self.dispatcher_pacer)
        } else {
            self.standby_pacer.as_mut()
        }
    }

    /// Has the probes take the slow path when the next look is due, if there is to be one.
    #[inline(always)]
    fn pace(&mut self, probe: &ProbeBlock, now: Nanos) {
        self.looked_at = now;
        if let Some(pacer) = self.pacer() {
            probe.set_countdown(pacer.start(now));
            probe.pace();
        }
    }

    /// Counts the time since the last look as a stall, if the next should have come long ago.
    #[inline(always)]
    fn notice_stall(&mut self, now: Nanos) {
        let gap = now.since(self.looked_at);
        if gap > SHORTEST_COUNTED_STALL
            && self.pacer().is_some_and(|pacer| gap > pacer.interval() * 2)
        {
            self.stalled += gap;
        }
    }

    /// Returns the time after any round.
    #[inline(always)]
    fn look_within_request(&mut self, now: Nanos) -> Nanos {
        let interval = self.role.busy_poll_interval(now);
        let Some(cause) = self.role.look(now, interval) else { return now };
        let mut round = None;
        let mut run = || round = self.role.try_round(cause, now, interval, None);
        match self.callback_storage {
            CallbackStorage::Unneeded => run(),
            // SAFETY: `adopt` has made this the storage of the thread that serves the core, which has left it for the
            // context's.
            CallbackStorage::Of(thread, switch) => unsafe { switch.run_with(thread, &mut run) },
        }
        round.map_or(now, |round| round.ended)
    }

    /// Waits for an order, from `now`. Leaves `None` if the server has stopped.
    #[unsafe(link_section = no_probes_section!())]
    #[inline(never)]
    fn idle(&mut self, mut now: Nanos, order: &mut Option<Order>) {
        self.begin_spin(now);
        while order.is_none() {
            if self.shared.is_stopped() {
                return self.shared.stop();
            }
            if self.spin.is_over(now) {
                self.sleep(order);
                now = self.shared.clock.now();
                if order.is_none() {
                    self.begin_spin(now);
                }
                continue;
            }
            let cause = match self.shared.is_dismissed(self.id) {
                true => Some(Cause::Return),
                false => self.role.look(now, Nanos::ZERO),
            };
            let link = Some((&mut self.link, &mut *order));
            match cause.and_then(|cause| self.role.try_round(cause, now, Nanos::ZERO, link)) {
                Some(_) if order.is_some() => break,
                Some(Round { ended, has_worked: true }) => {
                    self.spin.handle_work();
                    self.begin_spin(ended);
                }
                Some(_) => {}
                None => self.relax(order),
            }
            if order.is_none() {
                now = self.shared.clock.now();
            }
        }
        self.spin.handle_work();
    }

    #[inline(always)]
    fn begin_spin(&mut self, now: Nanos) {
        let is_contended = self.is_contended(now);
        self.spin.begin(now, is_contended);
    }

    #[inline(always)]
    fn is_contended(&mut self, now: Nanos) -> bool {
        let Some(contention) = &mut self.contention else { return false };
        if contention.is_sample_due(now)
            && let Some(until) = contention.end_sample(now, cpu_time(thread::SELF))
        {
            self.shared.beds.handle_contention(until);
        }
        self.shared.beds.is_contended(now)
    }

    fn sleep(&mut self, order: &mut Option<Order>) {
        let Some(slept) = self.role.sleep(self.spin.shortest_sleep(), &mut self.link, order) else {
            return;
        };
        self.spin.handle_sleep();
        if let Some(contention) = &mut self.contention {
            contention.handle_sleep(slept);
        }
    }

    #[inline(always)]
    fn relax(&mut self, order: &mut Option<Order>) {
        let is_dispatcher = self.role.is_dispatcher();
        for _ in 0..if is_dispatcher { 1 } else { TRIES_PER_LOOK } {
            if let received @ Some(_) = self.link.receive() {
                return *order = received;
            }
            std::hint::spin_loop();
        }
        if self.unmaps && (self.is_alone || !is_dispatcher) {
            unmap::use_idle_core();
        }
    }

    #[inline]
    fn prefetch_next_order(&self) {
        arch::prefetch(self.link.next_order());
    }
}

impl TaskSource for Worker {
    fn adopt(&mut self, thread: ThreadPointer) {
        if let CallbackStorage::Of(storage, _) = &mut self.callback_storage {
            *storage = thread;
        }
        if let Some(contention) = &mut self.contention {
            contention.start_sample(self.shared.clock.now(), cpu_time(thread::SELF));
        }
    }

    fn first_order(&mut self) -> Option<Order> {
        let mut order = None;
        self.idle(self.shared.clock.now(), &mut order);
        order
    }

    #[unsafe(link_section = no_probes_section!())]
    fn begin_turn(&mut self, probe: &ProbeBlock, now: Nanos) {
        self.prefetch_next_order();
        self.pace(probe, now);
    }

    #[unsafe(link_section = no_probes_section!())]
    fn on_probe(&mut self, probe: &ProbeBlock) -> ProbeResult {
        // Link-time optimisation puts probes into the transport too. None of them should call the slow path.
        probe.set_countdown(i32::MAX);
        let (now, looked_at) = (self.shared.clock.now(), self.looked_at);
        let mut resumed = now;
        if let Some(pacer) = self.pacer() {
            // A signal brings the slow path early, and again and again until it is obeyed.
            let is_due = !probe.is_raised() || now.since(looked_at) >= pacer.interval();
            if !probe.is_raised() {
                pacer.observe(now);
            }
            if is_due {
                self.notice_stall(now);
                resumed = self.look_within_request(now);
                self.pace(probe, resumed);
            }
        }
        // The look may have cost this core the role that it paced for, and so have left the countdown endless.
        if self.pacer().is_none() && !probe.is_raised() {
            probe.stop_pacing();
        }
        let is_raised = probe.acknowledge_signal();
        if is_raised {
            self.prefetch_next_order();
            probe.set_countdown(RECHECK_PROBES);
        }
        ProbeResult {
            now: resumed,
            is_signalled: is_raised,
            is_contended: self.is_contended(resumed),
            round_time: resumed.since(now),
        }
    }

    #[unsafe(link_section = no_probes_section!())]
    fn report(&mut self, mut turn: TurnReport, next: &mut Option<Order>) {
        let mut now = turn.report.at;
        self.notice_stall(now);
        turn.report.stalled = std::mem::take(&mut self.stalled);
        if self.role.is_dispatcher() {
            *next = None;
            self.link.send(turn);
            let link = Some((&mut self.link, &mut *next));
            let round =
                self.role.try_round(Cause::OwnReport, now, self.role.busy_poll_interval(now), link);
            now = round.map_or(now, |round| round.ended);
        } else {
            // Take the next order before sending the report. Taking one is a locked instruction, which would wait for the
            // report's cache line to come from the dispatcher.
            *next = self.link.receive();
            self.link.send(turn);
        }
        if next.is_none() {
            self.idle(now, next);
        }
    }
}
