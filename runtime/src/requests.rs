//! Requests from a transport, as a dispatcher's intake: bytes in, and replies out.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use concord_abi::no_probes_section;
use concord_base::Nanos;
use concord_base::reactor::Reactor;
use concord_dispatcher::{Arrival, TaskId, Usage};
use concord_net::{Reply, Status, TOO_LARGE, Token, Transport};

use crate::body::Body;
use crate::buffers::Buffers;
use crate::cores::{Activity, Intake};
use crate::handler::Answer;
use crate::plan::Plan;
use crate::stats::Counters;

pub(crate) struct Requests<T> {
    transport: T,
    buffers: Arc<Buffers>,
    /// Indexed by task.
    pending: Box<[Pending]>,
    /// Set from outside: take no more requests, and finish those that have arrived. `None` once that has been done.
    drain_request: Option<Arc<AtomicBool>>,
    counters: Arc<Counters>,
    /// Only the metrics show the histograms of latency and service time.
    records_times: bool,
}

/// What the reply to a request in progress needs.
#[derive(Clone, Copy, Default)]
struct Pending {
    token: Token,
    arrived: Nanos,
    len: usize,
}

impl<T: Transport> Requests<T> {
    pub(crate) fn new(
        plan: &Plan,
        transport: T,
        buffers: Arc<Buffers>,
        counters: Arc<Counters>,
        drain_request: Arc<AtomicBool>,
    ) -> Self {
        Self {
            transport,
            buffers,
            pending: vec![Pending::default(); plan.scheduler.max_tasks].into(),
            drain_request: Some(drain_request),
            counters,
            records_times: plan.has_metrics,
        }
    }
}

impl<T: Transport> Intake for Requests<T> {
    #[unsafe(link_section = no_probes_section!())]
    fn poll(&mut self, reactor: &mut Reactor, now: Nanos, interval: Nanos) {
        self.transport.poll(reactor, now, interval);
        if let Some(request) = self.drain_request.take_if(|request| request.load(Ordering::Relaxed))
        {
            // The signal handlers keep a reference, so dropping this one frees nothing.
            drop(request);
            self.transport.drain(now);
        }
    }

    #[unsafe(link_section = no_probes_section!())]
    fn waiting_since(&self) -> Option<Nanos> {
        self.transport.waiting_since()
    }

    #[unsafe(link_section = no_probes_section!())]
    fn shed(&mut self, now: Nanos, cutoff: Nanos) -> bool {
        self.transport.shed(now, cutoff)
    }

    #[unsafe(link_section = no_probes_section!())]
    unsafe fn receive(&mut self, task: TaskId, now: Nanos, body: &mut Option<Body>) -> Arrival {
        // SAFETY: the caller vouches that the task is free.
        let (room, response) = unsafe { self.buffers.of(task) };
        let Some(incoming) = self.transport.receive(now, room) else { return Arrival::Nothing };
        let Some(request) = room.get(..incoming.len) else {
            let reply =
                Reply { status: Status::Rejected, body: TOO_LARGE.as_bytes(), ..Reply::default() };
            self.transport.reply(incoming.token, &reply, now);
            return Arrival::Refused;
        };
        self.pending[task.index()] =
            Pending { token: incoming.token, arrived: incoming.arrived, len: incoming.len };
        *body = Some(Body::request(request, response, incoming.connection));
        Arrival::Admitted
    }

    #[unsafe(link_section = no_probes_section!())]
    unsafe fn reply(&mut self, task: TaskId, answer: Answer, usage: Usage, now: Nanos) {
        // SAFETY: the caller vouches that the task's body has ended.
        let (request, response) = unsafe { self.buffers.of(task) };
        let Pending { token, arrived, len } = self.pending[task.index()];
        let reply = Reply {
            status: answer.status,
            body: &response[..answer.len as usize],
            service: usage.service,
            preemptions: usage.preemptions,
            request: &request[..len],
            is_last: answer.is_last,
        };
        self.transport.reply(token, &reply, now);
        if self.records_times {
            self.counters.latency.record(now.since(arrived));
            self.counters.service.record(usage.service);
        }
    }

    #[unsafe(link_section = no_probes_section!())]
    fn flush(&mut self, now: Nanos, more_soon: bool) -> Activity {
        self.transport.flush(now, more_soon);
        Activity {
            has_used_kernel: self.transport.has_used_kernel(),
            has_served: self.transport.has_served(),
        }
    }

    #[unsafe(link_section = no_probes_section!())]
    fn longest_sleep(&mut self, now: Nanos, has_room: bool) -> Nanos {
        self.transport.longest_sleep(now, has_room)
    }

    fn is_exhausted(&self) -> bool {
        self.transport.is_exhausted()
    }
}
