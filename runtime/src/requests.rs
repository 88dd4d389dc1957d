//! Requests from a transport, as a dispatcher's intake: bytes in, and replies out.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use concord_abi::no_probes_section;
use concord_base::Nanos;
use concord_base::reactor::Reactor;
use concord_dispatcher::{Arrival, Lateness, Offer, TaskId, Ticket, Usage};
use concord_net::sockets::Stash;
use concord_net::{Connection, Incoming, PIPELINE_FULL, Reply, Status, TOO_LARGE, Transport};

use crate::body::{Body, Envelope};
use crate::buffers::{Buffers, TaskBuffers};
use crate::class::Classes;
use crate::clock::Clock;
use crate::cores::{Activity, Cores, Intake};
use crate::drain::Drain;
use crate::error::Error;
use crate::handler::Answer;
use crate::stats::Counters;
use crate::wanted::Demand;

const TOO_LATE: &str = "overloaded: the request cannot start within --max-queue-delay";
const EXPIRED: &str = "overloaded: the request cannot start before its deadline";
const UNWANTED: &str = "overloaded: the client has hung up, or the server is stopping";

/// [`Handler::classify`](crate::Handler::classify).
pub(crate) type Classify = Arc<dyn Fn(&[u8], Option<Connection>) -> Option<usize> + Send + Sync>;

pub(crate) struct Requests<T> {
    transport: T,
    buffers: Arc<Buffers>,
    stash: Stash,
    /// Indexed by task, and by ticket.
    started: Box<[Option<Received>]>,
    waiting: Box<[Option<Received>]>,
    /// The request that was received last, and the task in whose buffer it is. Without one, it is in the stash's spare.
    latest: Option<(Received, Option<TaskId>)>,
    classes: Arc<Classes>,
    /// `None` if classes would make no difference.
    classify: Option<Classify>,
    drain: Drain,
    counters: Arc<Counters>,
    clock: Clock,
}

/// A request that has yet to be answered.
#[derive(Clone, Copy)]
struct Received {
    incoming: Incoming,
    offer: Offer,
}

impl<T: Transport> Requests<T> {
    pub(crate) fn new(
        cores: &Cores,
        transport: T,
        buffers: Arc<Buffers>,
        classify: &Classify,
        drain_request: Arc<AtomicBool>,
    ) -> Result<Self, Error> {
        let plan = cores.plan();
        let tickets = if plan.admission.is_some() { Ticket::COUNT } else { 0 };
        Ok(Self {
            transport,
            buffers,
            stash: Stash::new(tickets, plan.max_request)
                .map_err(Error::system("reserve memory for waiting requests"))?,
            started: vec![None; plan.scheduler.max_tasks].into(),
            waiting: vec![None; tickets].into(),
            latest: None,
            classes: plan.classes.clone(),
            classify: plan.classifies.then(|| classify.clone()),
            drain: Drain::new(drain_request, plan.drain_timeout),
            counters: cores.counters().clone(),
            clock: cores.clock(),
        })
    }

    /// Makes the request in the task's buffer its body.
    #[inline(always)]
    fn start(
        &mut self,
        task: TaskId,
        buffers: TaskBuffers<'_>,
        received: Received,
        body: &mut Option<Body>,
    ) {
        let Received { incoming: Incoming { len, connection, departure, .. }, offer } = received;
        let demand = Demand { departure, deadline: offer.deadline, clock: self.clock };
        let envelope = buffers.envelope.write(Envelope { demand, connection, class: offer.class });
        *body = Some(Body::request(envelope, &buffers.request[..len], buffers.response));
        self.started[task.index()] = Some(received);
    }
}

impl Received {
    /// Refuses it if its client has gone, and says whether it did.
    #[inline(always)]
    fn refuse_if_unwanted(
        &self,
        request: &[u8],
        transport: &mut impl Transport,
        counters: &Counters,
        now: Nanos,
    ) -> bool {
        // SAFETY: the request has not been answered.
        let has_gone =
            self.incoming.departure.is_some_and(|departure| unsafe { departure.has_happened() });
        let is_refused = has_gone && transport.may_shed(self.incoming.token, request);
        if is_refused {
            self.refuse(request, UNWANTED, transport, counters, now);
        }
        is_refused
    }

    #[inline(always)]
    fn refuse(
        &self,
        request: &[u8],
        message: &str,
        transport: &mut impl Transport,
        counters: &Counters,
        now: Nanos,
    ) {
        if transport.refuse(self.incoming.token, request, message, now) {
            counters.count_reply(self.offer.class, Status::Overloaded);
        }
    }
}

impl<T: Transport> Intake for Requests<T> {
    #[unsafe(link_section = no_probes_section!())]
    fn poll(&mut self, reactor: &mut Reactor, now: Nanos, interval: Nanos) {
        self.transport.poll(reactor, now, interval);
        if let Some(until) = self.drain.poll(now, &self.counters) {
            self.transport.drain(now, until);
        }
    }

    #[unsafe(link_section = no_probes_section!())]
    fn waiting_since(&self) -> Option<Nanos> {
        self.transport.waiting_since()
    }

    #[unsafe(link_section = no_probes_section!())]
    unsafe fn receive(
        &mut self,
        place: Option<(TaskId, &mut Option<Body>)>,
        now: Nanos,
    ) -> Arrival {
        let Some(spare) = self.stash.spare() else { return Arrival::Nothing };
        let task = place.as_ref().map(|&(task, _)| task);
        // SAFETY: the caller vouches that the task is free.
        let mut buffers = task.map(|task| unsafe { self.buffers.of(task) });
        let room = buffers.as_mut().map_or(spare, |buffers| buffers.request);
        let Some(incoming) = self.transport.receive(now, room) else { return Arrival::Nothing };
        let Some(request) = room.get(..incoming.len) else {
            let reply =
                Reply { status: Status::Rejected, body: TOO_LARGE.as_bytes(), ..Reply::default() };
            self.transport.reply(incoming.token, &reply, now);
            self.counters.rejected.increment();
            return Arrival::Refused;
        };
        let class = self.classify.as_ref().and_then(|classify| {
            // A panic's payload is leaked, since dropping it might panic too.
            let call = AssertUnwindSafe(|| classify(request, incoming.connection));
            catch_unwind(call).map_err(std::mem::forget).ok()?
        });
        let offer = self.classes.offer(class, incoming.client, incoming.arrived);
        let received = Received { incoming, offer };
        if received.refuse_if_unwanted(request, &mut self.transport, &self.counters, now) {
            return Arrival::Refused;
        }
        self.latest = Some((received, task));
        if let Some(((task, body), buffers)) = place.zip(buffers) {
            self.start(task, buffers, received, body);
        }
        Arrival::Offered(offer)
    }

    #[unsafe(link_section = no_probes_section!())]
    unsafe fn set_aside(&mut self, ticket: Ticket) -> bool {
        let (received, task) = self.latest.take().expect("a request has been received");
        // SAFETY: the caller vouches that the task has not started.
        let buffer = task.map(|task| &*unsafe { self.buffers.of(task) }.request);
        self.stash.keep(ticket.index(), buffer, received.incoming.len);
        self.waiting[ticket.index()] = Some(received);
        self.transport.set_waiting(received.incoming.token, true);
        self.stash.spare().is_some()
    }

    #[unsafe(link_section = no_probes_section!())]
    fn refuse(&mut self, ticket: Ticket, why: Lateness, now: Nanos) -> bool {
        let (received, request) =
            (self.waiting[ticket.index()].expect("it waits"), self.stash.get(ticket.index()));
        let message = match why {
            Lateness::Deadline => EXPIRED,
            Lateness::QueueDelay if self.transport.may_shed(received.incoming.token, request) => {
                TOO_LATE
            }
            Lateness::QueueDelay => return false,
        };
        self.transport.set_waiting(received.incoming.token, false);
        received.refuse(request, message, &mut self.transport, &self.counters, now);
        self.stash.remove(ticket.index());
        true
    }

    #[unsafe(link_section = no_probes_section!())]
    unsafe fn take_up(
        &mut self,
        ticket: Ticket,
        task: TaskId,
        body: &mut Option<Body>,
        now: Nanos,
    ) -> bool {
        let (received, request) =
            (self.waiting[ticket.index()].expect("it waits"), self.stash.get(ticket.index()));
        let is_pipeline_full = self.transport.is_pipeline_full(received.incoming.token);
        self.transport.set_waiting(received.incoming.token, false);
        if is_pipeline_full {
            received.refuse(request, PIPELINE_FULL, &mut self.transport, &self.counters, now);
        }
        let starts = !is_pipeline_full
            && !received.refuse_if_unwanted(request, &mut self.transport, &self.counters, now);
        if starts {
            // SAFETY: the caller vouches that the task is free.
            let buffers = unsafe { self.buffers.of(task) };
            buffers.request[..request.len()].copy_from_slice(request);
            self.start(task, buffers, received, body);
        }
        self.stash.remove(ticket.index());
        starts
    }

    #[unsafe(link_section = no_probes_section!())]
    unsafe fn reply(&mut self, task: TaskId, answer: Answer, usage: Usage, now: Nanos) {
        // SAFETY: the caller vouches that the task's body has ended.
        let TaskBuffers { request, response, .. } = unsafe { self.buffers.of(task) };
        let Incoming { token, len, .. } =
            self.started[task.index()].expect("it has started").incoming;
        if answer.status == Status::Overloaded {
            self.transport.refuse(token, &request[..len], EXPIRED, now);
            return;
        }
        let reply = Reply {
            status: answer.status,
            body: &response[..answer.len as usize],
            service: usage.service,
            preemptions: usage.preemptions,
            request: &request[..len],
            is_last: answer.is_last,
        };
        self.transport.reply(token, &reply, now);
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
        let has_room = has_room && self.stash.spare().is_some();
        self.transport.longest_sleep(now, has_room).min(self.drain.ends().since(now))
    }

    fn is_exhausted(&self) -> bool {
        self.transport.is_exhausted()
    }
}
