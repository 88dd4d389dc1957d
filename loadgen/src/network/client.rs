//! One thread's requests: encodes them, pairs each reply with its request, and has it checked.

use std::io::ErrorKind;
use std::time::Instant;

use concord_base::Nanos;
use concord_net::Status;
use concord_net::native::{MAX_DATAGRAM, REQUEST_HEADER, RequestHeader};
use rustix::io::Errno;

use super::connect::REFUSED;
use super::in_flight::{InFlight, Pending};
use super::sockets::MAX_REPLY_MIB;
use super::transport::{Clock, Fault, Received, Transport};
use super::{Endpoint, Scheme, redis};
use crate::Error;
use crate::check::OnlineChecker;
use crate::spelling::quote;
use crate::workload::{Access, Operation, Request};

pub(super) struct Client<'a> {
    endpoint: &'a Endpoint,
    checker: &'a OnlineChecker<'a>,
    pub(super) transport: Transport<'a>,
    pub(super) in_flight: InFlight,
    pub(super) clock: Clock,
    pub(super) answered: u64,
    value: Vec<u8>,
}

/// A request with its reply, which has been checked.
pub(super) struct Answer<'a> {
    pub(super) pending: Pending,
    pub(super) status: Status,
    pub(super) body: &'a [u8],
    pub(super) service: Option<Nanos>,
    pub(super) at: Nanos,
}

impl<'a> Client<'a> {
    /// `capacity` is that of its [`InFlight`].
    pub(super) fn new(
        endpoint: &'a Endpoint,
        checker: &'a OnlineChecker<'a>,
        transport: Transport<'a>,
        capacity: usize,
    ) -> Self {
        Self {
            endpoint,
            checker,
            transport,
            in_flight: InFlight::new(capacity, endpoint.scheme == Scheme::Udp),
            clock: Clock(Instant::now()),
            answered: 0,
            value: Vec::new(),
        }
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
        let (&Request { class, operation, .. }, workload) = (request, self.checker.workload);
        let snapshot = self.checker.on_send(operation, &mut self.value);
        let (id, expired) =
            self.in_flight.insert(|id| Pending { id, class, operation, snapshot, arrival });
        self.transport.queue(id, class.map_or(0, usize::from), due, |output| {
            if self.endpoint.scheme == Scheme::Redis {
                return redis::encode(request, workload, &self.value, output);
            }
            let start = output.len();
            output.extend([0; REQUEST_HEADER]);
            request.encode(workload, &self.value, output);
            let header = RequestHeader { id, len: (output.len() - start - REQUEST_HEADER) as u32 };
            output[start..][..REQUEST_HEADER].copy_from_slice(&header.encode());
        });
        (id, expired)
    }

    /// See [`Sockets::flush`](super::sockets::Sockets::flush).
    #[inline]
    pub(super) fn flush(&mut self, offered: impl FnMut(Nanos)) -> Result<(), Error> {
        self.transport.flush(self.clock, offered).map_err(|fault| self.explain(fault))
    }

    /// Takes the replies that have arrived, without waiting.
    #[inline]
    pub(super) fn receive(&mut self, mut on_answer: impl FnMut(Answer<'_>)) -> Result<(), Error> {
        let Self { endpoint, checker, transport, in_flight, answered, .. } = self;
        let result = transport.receive(self.clock, |reply| {
            match in_flight.remove(reply.id) {
                Some(pending) => on_answer(
                    check_reply(endpoint, checker, pending, &reply).map_err(Fault::Explained)?,
                ),
                // The network may repeat a datagram, or deliver it after its request has expired.
                None if endpoint.scheme == Scheme::Udp && in_flight.has_issued(reply.id) => {
                    return Ok(());
                }
                None => return Err(Fault::Explained(endpoint.fault(unasked(&reply)))),
            }
            *answered += 1;
            Ok(())
        });
        result.map_err(|fault| self.explain(fault))
    }

    /// The error for a server that has let `timeout` pass without a reply.
    pub(super) fn silence(&self, timeout: Nanos) -> Error {
        self.endpoint.fault(match self.answered {
            0 if self.endpoint.scheme != Scheme::Redis => {
                format!("answered nothing within {timeout}: is it running, and does that port speak Concord's native protocol?")
            }
            answered => format!(
                "was silent for {timeout} after answering {answered} requests, with {} to go: if it is only slow, raise --timeout",
                self.in_flight.len()
            ),
        })
    }

    fn explain(&self, fault: Fault) -> Error {
        let progress = format!(
            "after answering {} requests, with {} to go",
            self.answered,
            self.in_flight.len()
        );
        self.endpoint.fault(match fault {
            Fault::Explained(error) => return error,
            Fault::Closed => format!("closed a connection {progress}: it may have died, or it closes idle ones and needs fewer --connections"),
            Fault::Io(why) if why.kind() == ErrorKind::ConnectionRefused => match self.answered {
                0 => REFUSED.to_owned(),
                _ => format!("stopped listening {progress}: it may have died"),
            },
            Fault::Io(why) if Errno::from_io_error(&why) == Some(Errno::MSGSIZE) => {
                return Error::Usage(format!(
                    "a request is larger than a datagram's {MAX_DATAGRAM} bytes: use tcp://"
                ));
            }
            Fault::Io(why) => format!("could not be reached {progress}: {why}"),
            Fault::TooLarge => format!("sent a reply past the limit of {MAX_REPLY_MIB} MiB"),
            Fault::Foreign(bytes) if self.endpoint.scheme == Scheme::Redis => {
                format!("{}: it sent {}", redis::FOREIGN, quote(&bytes, bytes.len()))
            }
            Fault::Foreign(bytes) => format!(
                "does not speak Concord's native protocol: it sent {}",
                quote(&bytes, bytes.len())
            ),
        })
    }
}

#[inline]
fn check_reply<'r>(
    endpoint: &Endpoint,
    checker: &OnlineChecker<'_>,
    pending: Pending,
    reply: &Received<'r>,
) -> Result<Answer<'r>, Error> {
    let Pending { operation, snapshot, .. } = pending;
    let (status, body) = reply
        .header
        .map_or_else(|| redis::status(reply.body), |header| (header.status, reply.body));
    let checked = match (status, reply.header) {
        (Status::Ok, Some(_)) => checker.check(operation, snapshot, body),
        (Status::Ok, None) => redis::check(checker, operation, snapshot, body),
        (_, None) if let Some(problem) = redis::unsuitable(operation, body) => {
            return Err(endpoint.fault(problem));
        }
        _ => Ok(()),
    };
    checked
        .map_err(|problem| Error::WrongReply { request: describe(checker, &pending), problem })?;
    checker.on_reply(operation, snapshot, status == Status::Ok);
    Ok(Answer {
        pending,
        status,
        body,
        service: reply.header.map(|header| header.service),
        at: reply.at,
    })
}

fn unasked(reply: &Received<'_>) -> String {
    let body = quote(reply.body, reply.body.len());
    match reply.header {
        Some(header) if header.id == 0 && header.status != Status::Ok => {
            format!("refused a connection: {body}")
        }
        Some(header) => {
            format!("answered the id {}, which was not waiting for a reply, with {body}", header.id)
        }
        None => format!("sent {body}, which no request was waiting for"),
    }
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
        _ => request,
    }
}

impl Answer<'_> {
    /// Names the request, and quotes the reply.
    pub(super) fn explain(&self, checker: &OnlineChecker<'_>) -> String {
        format!("{}: {}", describe(checker, &self.pending), quote(self.body, self.body.len()))
    }
}
