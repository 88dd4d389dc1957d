//! One thread's requests: encodes them, pairs each reply with its request, and has it checked.

use std::io::ErrorKind;
use std::time::Instant;

use concord_base::Nanos;
use concord_net::Status;

use super::Network;
use super::codec::{Objection, Reply};
use super::fault::Fault;
use super::in_flight::{InFlight, Pending};
use super::transport::{Clock, Layout, News, Transport};
use crate::Error;
use crate::check::OnlineChecker;
use crate::spelling::quote;
use crate::workload::{Access, Operation, Request};

pub(super) struct Client<'a> {
    network: &'a Network<'a>,
    pub(super) transport: Box<dyn Transport + 'a>,
    pub(super) in_flight: InFlight,
    pub(super) clock: Clock,
    pub(super) answered: u64,
    /// If there is one, faults that may pass are counted here, and do not end the run.
    pub(super) errors: Option<Errors>,
    value: Vec<u8>,
}

#[derive(Clone, Default)]
pub(super) struct Errors {
    pub(super) count: u64,
    /// When the first was, and what the server did.
    pub(super) first: Option<(Nanos, String)>,
}

impl Errors {
    pub(super) fn record(&mut self, now: Nanos, describe: impl FnOnce() -> String) {
        self.count += 1;
        self.first.get_or_insert_with(|| (now, describe()));
    }
}

/// What became of a request.
pub(super) enum Ending<'a> {
    Answered(Answer<'a>),
    Lost(Pending),
}

/// A request with its reply, which has been checked.
pub(super) struct Answer<'a> {
    pub(super) pending: Pending,
    pub(super) reply: Reply<'a>,
    pub(super) at: Nanos,
}

impl<'a> Client<'a> {
    /// Connects to the server. `capacity` is that of its [`InFlight`].
    pub(super) fn open(
        network: &'a Network<'a>,
        layout: Layout,
        capacity: usize,
    ) -> Result<Self, Error> {
        Ok(Self {
            network,
            in_flight: InFlight::new(capacity, network.route.is_lossy()),
            transport: network.route.open(&*network.codec, layout)?,
            clock: Clock(Instant::now()),
            answered: 0,
            errors: None,
            value: Vec::new(),
        })
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.in_flight.has_room() && self.transport.has_room()
    }

    /// Returns the request's id, and any request that was given up for it. Its lateness counts from `due`.
    #[inline]
    pub(super) fn queue(
        &mut self,
        request: &Request<'_>,
        arrival: Option<Nanos>,
        due: Option<Nanos>,
    ) -> (u64, Option<Pending>) {
        let (&Request { class, operation, .. }, Network { checker, codec, .. }) =
            (request, self.network);
        let snapshot = checker.on_send(operation, &mut self.value);
        let (id, expired) =
            self.in_flight.insert(|id| Pending { id, class, operation, snapshot, arrival });
        let mut encode = |output: &mut Vec<u8>| codec.encode(id, request, &self.value, output);
        self.transport.queue(class.map_or(0, usize::from), due, &mut encode);
        (id, expired)
    }

    /// Takes the replies that have arrived, without waiting.
    #[inline]
    pub(super) fn receive(&mut self, mut on_ending: impl FnMut(Ending<'_>)) -> Result<(), Error> {
        let Self { network, transport, in_flight, clock, answered, errors, .. } = self;
        let result = transport.receive(*clock, &mut |news| {
            match news {
                News::Reply(reply, at) => match in_flight.remove(reply.id) {
                    Some(pending) => {
                        let status = network.judge(&pending, &reply).map_err(Fault::Explained)?;
                        on_ending(Ending::Answered(Answer {
                            pending,
                            reply: Reply { status, ..reply },
                            at,
                        }));
                        *answered += 1;
                    }
                    // The network may repeat a datagram, or deliver it after its request has expired.
                    None if network.route.is_lossy() && in_flight.has_issued(reply.id) => {}
                    None => return Err(unasked(&reply)),
                },
                News::Lost(id) => {
                    on_ending(Ending::Lost(in_flight.remove(id).expect("it was unanswered")))
                }
                News::Fault(fault) => match errors {
                    Some(errors) if fault.is_transient() => {
                        errors.record(clock.now(), || fault.describe())
                    }
                    _ => return Err(fault),
                },
            }
            Ok(())
        });
        result.map_err(|fault| self.explain(fault))
    }

    /// The error for a server that has let `timeout` pass without a reply.
    pub(super) fn silence(&self, timeout: Nanos) -> Error {
        self.network.endpoint.fault(match self.answered {
            0 => format!(
                "answered nothing within {timeout}: is it running, and does that port speak {}?",
                self.network.codec.conventions().name
            ),
            answered => format!(
                "was silent for {timeout} after answering {answered} requests, with {} to go: if it is only slow, raise --timeout, or to count them as lost, pass --keep-going",
                self.in_flight.len()
            ),
        })
    }

    fn explain(&self, fault: Fault) -> Error {
        const ADVICE: &str = "to reconnect and count such errors, pass --keep-going";
        let progress = format!(
            "after answering {} requests, with {} to go",
            self.answered,
            self.in_flight.len()
        );
        self.network.endpoint.fault(match fault {
            Fault::Closed | Fault::Reset if self.answered == 0 => format!(
                "closed a connection before it had answered anything: does that port speak {}, and allow that many --connections?",
                self.network.codec.conventions().name
            ),
            Fault::Closed | Fault::Reset => format!("closed a connection {progress}, and may have died: {ADVICE}"),
            Fault::Io(why) if why.kind() == ErrorKind::ConnectionRefused && self.answered > 0 => {
                format!("stopped listening {progress}, and may have died: {ADVICE}")
            }
            other => return self.network.route.explain(other),
        })
    }
}

impl Network<'_> {
    #[inline]
    fn judge(&self, pending: &Pending, reply: &Reply<'_>) -> Result<Status, Error> {
        let status =
            self.codec.judge(&self.checker, pending, reply).map_err(
                |objection| match objection {
                    Objection::Wrong(problem) => {
                        Error::WrongReply { request: describe(&self.checker, pending), problem }
                    }
                    Objection::Unsuitable(problem) => self.endpoint.fault(problem),
                },
            )?;
        self.checker.on_reply(pending.operation, pending.snapshot, status == Status::Ok);
        Ok(status)
    }
}

fn unasked(reply: &Reply<'_>) -> Fault {
    let quoted = reply.quoted();
    Fault::Foreign(match reply.id {
        0 if reply.status != Status::Ok => format!("refused a connection: {quoted}"),
        0 => format!("sent {quoted}, which no request was waiting for"),
        id => format!("answered the id {id}, which was not waiting for a reply, with {quoted}"),
    })
}

fn describe(checker: &OnlineChecker<'_>, pending: &Pending) -> String {
    let request =
        checker.workload.describe_request(pending.number(), pending.class, pending.arrival);
    match (pending.operation, checker.workload.key_space()) {
        (Operation::Keyed(Access { number: Some(number), .. }), Some(keys)) => {
            let mut key = Vec::new();
            keys.write_key(number, &mut key);
            format!("{request} for {}", quote(&key, key.len()))
        }
        (Operation::Payload { index, key }, _)
            if checker.workload.payloads()[index as usize].has_key() =>
        {
            format!("{request} with the key {key}")
        }
        _ => request,
    }
}

impl Answer<'_> {
    /// Names the request, and quotes the reply.
    pub(super) fn explain(&self, checker: &OnlineChecker<'_>) -> String {
        format!("{}: {}", describe(checker, &self.pending), self.reply.quoted())
    }
}
