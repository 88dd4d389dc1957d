//! The dispatcher's dealings with its transport: requests in, and replies out.

use std::sync::atomic::Ordering;

use concord_base::Nanos;
use concord_dispatcher::{Admission, Config, Scheduler, TaskId};
use concord_net::{Reply, Status, Transport};

use super::Shared;
use super::tasks::Tasks;
use crate::handler::Answer;
use crate::plan::Plan;

pub(super) struct Intake<'a> {
    shared: &'a Shared,
    pub(super) transport: Box<dyn Transport>,
    /// `None` if nothing is ever shed.
    admission: Option<Admission>,
    max_fresh: usize,
    is_draining: bool,
    has_metrics: bool,
}

impl<'a> Intake<'a> {
    pub(super) fn new(plan: &Plan, shared: &'a Shared, transport: Box<dyn Transport>) -> Self {
        let network = plan.network.as_ref();
        Self {
            shared,
            transport,
            admission: network.map(|network| Admission::new(network.max_queue_delay)),
            max_fresh: plan.scheduler.max_fresh(network.is_some()),
            is_draining: false,
            has_metrics: plan.has_metrics,
        }
    }

    /// Requests for which there is no room stay in the transport. Says whether any were dealt with.
    #[inline]
    pub(super) fn admit(
        &mut self,
        tasks: &mut Tasks,
        scheduler: &mut Scheduler,
        now: Nanos,
    ) -> bool {
        if self.shared.draining.load(Ordering::Relaxed)
            && !std::mem::replace(&mut self.is_draining, true)
        {
            self.transport.drain(now);
        }
        let mut step = || {
            if let Some(admission) = &mut self.admission {
                let cutoff = admission.cutoff(now);
                if self.transport.shed(now, cutoff) {
                    admission.handle_shed(now);
                    return true;
                }
                if scheduler.has_waited_since(cutoff) {
                    return false;
                }
            }
            scheduler.queued_fresh() < self.max_fresh && self.admit_one(tasks, scheduler, now)
        };
        (0..Config::ADMISSION_BATCH).take_while(|_| step()).count() > 0
    }

    #[inline]
    fn admit_one(&mut self, tasks: &mut Tasks, scheduler: &mut Scheduler, now: Nanos) -> bool {
        let Some(id) = tasks.next_free() else { return false };
        // SAFETY: a free task is the dispatcher's.
        let (room, _) = unsafe { self.shared.buffers.of(id) };
        let Some(incoming) = self.transport.receive(now, room) else { return false };
        if incoming.len <= room.len() {
            tasks.occupy(&incoming);
            scheduler.handle_arrival(id, now);
        } else {
            let (token, body) = (incoming.token, concord_net::TOO_LARGE.as_bytes());
            self.shared.counters.count_reply(Status::Rejected);
            self.transport.reply(
                token,
                &Reply { status: Status::Rejected, body, ..Reply::default() },
                now,
            );
        }
        true
    }

    /// Passes on a finished task's answer, and frees the task.
    ///
    /// # Safety
    /// The task must have been handed back to the dispatcher.
    #[inline(always)]
    pub(super) unsafe fn reply(
        &mut self,
        tasks: &mut Tasks,
        id: TaskId,
        answer: Answer,
        service: Nanos,
        now: Nanos,
    ) {
        // SAFETY: passed on to the caller.
        let (request, response) = unsafe { self.shared.buffers.of(id) };
        let task = &tasks[id];
        let reply = Reply {
            status: answer.status,
            body: &response[..answer.len as usize],
            service,
            preemptions: task.preemptions,
            request: &request[..task.assignment.request_len as usize],
            is_last: answer.is_last,
        };
        self.transport.reply(task.token, &reply, now);
        self.shared.counters.count_reply(reply.status);
        if self.has_metrics {
            self.shared.counters.latency.record(now.since(task.arrived));
            self.shared.counters.service.record(service);
        }
        tasks.release(id);
    }
}
