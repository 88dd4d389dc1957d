//! Requests over UDP. They are read as soon as they come, since the kernel would drop silently what
//! the server could have refused aloud.

mod batch;
mod outbox;

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use concord_dispatcher::Nanos;

use self::batch::Batch;
pub(super) use self::batch::report_local_addresses;
use self::outbox::Outbox;
pub(super) use self::outbox::Route;
use super::poller::{Poller, Source};
use super::pool::{self, Pool, PoolVec};
use super::protocol::OVERLOADED;
use super::{Counters, Limits};
use crate::native::{DecodeError, REQUEST_HEADER, ReplyHeader, RequestHeader};
use crate::{Reason, Refusal, TOO_LARGE};

const MAX_WAITING: usize = 8192;
const MAX_WAITING_BYTES: usize = 16 << 20;

const QUEUE_FULL: &str = "overloaded: the server's queue of datagrams is full";
const WRONG_LENGTH: &str = "the datagram's size is not what its header says";

/// A request, with its header.
pub(super) struct Datagram {
    pub(super) bytes: PoolVec<u8>,
    pub(super) route: Route,
    pub(super) arrived: Nanos,
}

pub(super) struct Udp {
    sockets: Vec<OwnedFd>,
    is_readable: Vec<bool>,
    inbound: Box<Batch>,
    waiting: VecDeque<Datagram>,

    outbox: Outbox,
    pool: Pool,
    max_request: usize,
    counters: Arc<Counters>,
}

impl Udp {
    pub(super) fn new(limits: Limits, counters: Arc<Counters>) -> io::Result<Self> {
        Ok(Self {
            sockets: Vec::new(),
            is_readable: Vec::new(),
            inbound: Batch::new()?,
            waiting: VecDeque::with_capacity(MAX_WAITING),

            outbox: Outbox::new(counters.clone())?,
            pool: Pool::new(MAX_WAITING_BYTES)?,
            max_request: limits.max_request,
            counters,
        })
    }

    pub(super) fn listen(&mut self, socket: OwnedFd, poller: &Poller) -> io::Result<()> {
        poller.watch(&socket, Source::Udp(self.sockets.len()))?;
        self.sockets.push(socket);
        self.is_readable.push(false);
        Ok(())
    }

    pub(super) fn handle_event(&mut self, socket: usize) {
        self.is_readable[socket] = true;
    }

    /// Takes one batch from each socket that has any.
    #[inline]
    pub(super) fn read(&mut self, now: Nanos) {
        for socket in 0..self.sockets.len() {
            if self.is_readable[socket] {
                self.read_batch(socket, now);
            }
        }
    }

    /// Takes all that has arrived, or as much as could wait.
    pub(super) fn read_all(&mut self, now: Nanos) {
        self.is_readable.fill(true);
        (0..MAX_WAITING / batch::DATAGRAMS).for_each(|_| self.read(now));
    }

    fn read_batch(&mut self, socket: usize, now: Nanos) {
        self.inbound.receive(&self.sockets[socket]);
        self.is_readable[socket] = self.inbound.is_full();
        for (bytes, &peer) in self.inbound.iter() {
            let route = Route { socket, peer };
            let (reason, message) = match RequestHeader::decode(bytes) {
                // An answer to this might be answered in turn, without end.
                Ok(None) | Err(DecodeError::Foreign) => {
                    self.counters.dropped.increment();
                    continue;
                }
                Err(error) => (Reason::Invalid, error.as_str()),
                Ok(Some(header)) if REQUEST_HEADER + header.len as usize != bytes.len() => {
                    (Reason::Invalid, WRONG_LENGTH)
                }
                Ok(Some(header)) if header.len as usize > self.max_request => {
                    (Reason::TooLarge, TOO_LARGE)
                }
                Ok(Some(_)) => match self.pool.with_capacity(bytes.len()) {
                    Ok(mut copy) if self.waiting.len() < MAX_WAITING => {
                        pool::append(&mut copy, bytes);
                        self.waiting.push_back(Datagram { bytes: copy, route, arrived: now });
                        continue;
                    }
                    _ => (Reason::Overloaded, QUEUE_FULL),
                },
            };
            self.outbox.refuse(
                &self.sockets,
                &route,
                &Refusal::new(reason, message.as_bytes(), bytes),
                now,
            );
        }
    }

    /// When the first request arrived.
    #[inline]
    pub(super) fn waiting_since(&self) -> Option<Nanos> {
        self.waiting.front().map(|datagram| datagram.arrived)
    }

    /// Whether the kernel may have more.
    pub(super) fn has_unread(&self) -> bool {
        self.is_readable.contains(&true)
    }

    pub(super) fn has_output(&self) -> bool {
        !self.outbox.is_empty()
    }

    #[inline]
    pub(super) fn receive(&mut self) -> Option<Datagram> {
        self.waiting.pop_front()
    }

    pub(super) fn shed(&mut self, now: Nanos) {
        if let Some(Datagram { bytes, route, .. }) = self.waiting.pop_front() {
            let refusal = Refusal::new(Reason::Overloaded, OVERLOADED.as_bytes(), &bytes);
            self.outbox.refuse(&self.sockets, &route, &refusal, now);
        }
    }

    #[inline]
    pub(super) fn reply(&mut self, route: &Route, header: ReplyHeader, body: &[u8], now: Nanos) {
        self.outbox.push(&self.sockets, route, header, body, now);
    }

    /// Says whether it sent anything.
    #[inline]
    pub(super) fn flush(&mut self, now: Nanos, more_soon: bool) -> bool {
        self.outbox.flush(&self.sockets, now, more_soon)
    }
}
