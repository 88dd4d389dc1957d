//! Replies over UDP, until they are sent.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use concord_dispatcher::Nanos;

use super::batch::{Batch, Peer};
use crate::native::{MAX_DATAGRAM, REPLY_HEADER, ReplyHeader};
use crate::sockets::{Counters, protocol};
use crate::{Refusal, Status};

/// A batch saves only the system call, a small part of each datagram's cost.
const MAX_HOLD: Nanos = Nanos::from_micros(5);

/// Sending a refusal takes some microseconds. Beyond this pace, and this burst, requests are dropped
/// without one, so that a flood leaves time to serve.
const REFUSAL_INTERVAL: Nanos = Nanos::from_micros(25);
const REFUSAL_BURST: u64 = 8192;

const TOO_LARGE: &str = "the response does not fit in a datagram: use TCP";

/// Where a reply goes.
#[derive(Clone, Copy)]
pub(in crate::sockets) struct Route {
    pub(super) socket: usize,
    pub(super) peer: Peer,
}

pub(super) struct Outbox {
    batch: Box<Batch>,
    /// The socket that the whole batch is for, and when its first reply came.
    socket: usize,
    since: Nanos,
    /// When the refusals so far would all have been sent at the steady pace.
    refusals_paid_at: Nanos,
    counters: Arc<Counters>,
}

impl Outbox {
    pub(super) fn new(counters: Arc<Counters>) -> io::Result<Self> {
        Ok(Self {
            batch: Batch::new()?,
            socket: 0,
            since: Nanos::ZERO,
            refusals_paid_at: Nanos::ZERO,
            counters,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batch.len() == 0
    }

    pub(super) fn push(
        &mut self,
        sockets: &[OwnedFd],
        route: &Route,
        header: ReplyHeader,
        body: &[u8],
        now: Nanos,
    ) {
        if REPLY_HEADER + body.len() > MAX_DATAGRAM {
            let header =
                ReplyHeader { status: Status::Failed, len: TOO_LARGE.len() as u32, ..header };
            return self.push(sockets, route, header, TOO_LARGE.as_bytes(), now);
        }
        if self.batch.is_full() || self.socket != route.socket {
            self.flush(sockets, now, false);
        }
        if self.is_empty() {
            (self.socket, self.since) = (route.socket, now);
        }
        self.batch.push(&route.peer, &header.encode(), body);
    }

    pub(super) fn refuse(
        &mut self,
        sockets: &[OwnedFd],
        route: &Route,
        refusal: &Refusal<'_>,
        now: Nanos,
    ) {
        if self.refusals_paid_at.since(now) > REFUSAL_INTERVAL * REFUSAL_BURST {
            return self.counters.dropped.increment();
        }
        self.refusals_paid_at = self.refusals_paid_at.max(now) + REFUSAL_INTERVAL;
        self.counters.count(refusal.reason);
        self.push(
            sockets,
            route,
            protocol::native_header(refusal),
            refusal.message.as_bytes(),
            now,
        );
    }

    /// Says whether it sent anything.
    #[inline]
    pub(super) fn flush(&mut self, sockets: &[OwnedFd], now: Nanos, more_soon: bool) -> bool {
        let is_due = !self.is_empty() && (!more_soon || now.since(self.since) >= MAX_HOLD);
        if is_due {
            self.counters.dropped.add(self.batch.send(&sockets[self.socket]));
        }
        is_due
    }
}
