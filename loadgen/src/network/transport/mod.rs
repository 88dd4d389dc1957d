//! Ways of carrying one thread's requests and replies, whatever their protocol.

mod connection;
mod datagrams;
pub(super) mod dpdk;
mod lanes;
mod outbox;
mod poller;
mod stream;
mod tcp;
pub(super) mod tls;
mod udp;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use concord_base::Nanos;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::dpdk::{Dpdk, Frames};
use self::tcp::Tcp;
use self::tls::Tls;
use self::udp::Udp;
use super::Endpoint;
use super::codec::{Awaited, Codec, Reply};
use super::endpoint::Carrier;
use super::fault::Fault;
use crate::{Error, Experiment};

/// A socket with this much that the kernel has not taken gets no further request.
const MAX_UNSENT_BYTES: usize = 64 << 10;

/// Time since a run began.
#[derive(Clone, Copy)]
pub(super) struct Clock(pub(super) Instant);

impl Clock {
    #[inline]
    pub(super) fn now(self) -> Nanos {
        self.0.elapsed().into()
    }
}

/// What a transport has to tell.
pub(super) enum News<'a> {
    /// A whole reply, and when it was read.
    Reply(Reply<'a>, Nanos),
    /// If the listener accepts this, the transport tries to recover.
    Fault(Fault),
    /// The request with this id has no reply to come, after a fault.
    Lost(u64),
}

/// It stops the transport by returning an error.
pub(super) type Listener<'a> = &'a mut dyn FnMut(News<'_>) -> Result<(), Fault>;

/// No method waits, except [`wait`](Self::wait).
pub(super) trait Transport {
    /// Whether a request of any class could be queued.
    fn has_room(&self) -> bool;

    /// Whether every connection has failed, and none has come back yet.
    fn is_down(&self) -> bool {
        false
    }

    /// Has `encode` append a request to some output. Its lateness counts from `due`.
    fn queue(
        &mut self,
        class: usize,
        due: Option<Nanos>,
        encode: &mut dyn FnMut(&mut Vec<u8>) -> Awaited,
    );

    /// Sends what it can, and tells `offered` how late each request that has a due time was, as its system call began.
    /// A fault is kept for [`receive`](Self::receive).
    fn flush(&mut self, clock: Clock, offered: &mut dyn FnMut(Nanos));

    /// Passes on what has happened since the last call.
    fn receive(&mut self, clock: Clock, listener: Listener<'_>) -> Result<(), Fault>;

    /// Sleeps until there may be something to do, or for `limit`.
    fn wait(&self, limit: Duration);

    /// What it has done since the last call, besides handling whole messages.
    fn take_activity(&mut self) -> Activity {
        Activity::default()
    }

    /// Forgets every unanswered request, and replaces the connections that had any.
    fn reset(&mut self) {}

    fn counts(&self) -> TransportCounts;
}

#[derive(Clone, Copy, Default)]
pub(super) struct Activity {
    pub(super) bytes_read: u64,
    pub(super) bytes_written: u64,
    /// Steps in opening connections, TLS's handshakes among them.
    pub(super) openings: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct TransportCounts {
    /// Datagrams that were not read in time.
    pub(super) dropped_replies: u64,
    pub(super) reconnections: u64,
    pub(super) resent: u64,
}

/// One thread's share of the connections.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) connections: usize,
    /// Class `n` has every `lanes`th connection from the `n`th on, unless there is only one lane.
    pub(super) lanes: usize,
    pub(super) pipeline: Option<usize>,
}

impl Layout {
    pub(super) fn pooled(connections: usize, pipeline: Option<usize>) -> Self {
        Self { connections, lanes: 1, pipeline }
    }
}

/// The way to a server, which all threads share.
pub(super) struct Route<'a> {
    endpoint: &'a Endpoint,
    addresses: Vec<SocketAddr>,
    /// Whether a run may go on at another address. Its keys have been checked at only one.
    may_fail_over: bool,
    tls: Option<Tls>,
    dpdk: Option<&'a Dpdk>,
    timeout: Nanos,
}

impl<'a> Route<'a> {
    pub(super) fn new(experiment: &'a Experiment, endpoint: &'a Endpoint) -> Result<Self, Error> {
        let maximum = getrlimit(Resource::Nofile).maximum;
        // If this fails and it matters, opening a socket says so.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        Ok(Self {
            endpoint,
            tls: endpoint
                .is_secure()
                .then(|| Tls::new(&experiment.client.tls, endpoint))
                .transpose()?,
            addresses: endpoint.addresses()?,
            may_fail_over: experiment.overwrite || experiment.workload.is_http(),
            dpdk: experiment.client.dpdk.as_ref(),
            timeout: experiment.timeout,
        })
    }

    /// Whether a reply may never come, or come twice.
    pub(super) fn is_lossy(&self) -> bool {
        self.endpoint.scheme.carrier == Carrier::Udp
    }

    /// Waits until every connection is ready for requests.
    pub(super) fn open<'r>(
        &'r self,
        codec: &'r dyn Codec,
        layout: Layout,
    ) -> Result<Box<dyn Transport + 'r>, Error> {
        let opened = || -> Result<Box<dyn Transport + 'r>, Fault> {
            Ok(match self.dpdk {
                Some(dpdk) => Box::new(Frames::open(dpdk, self, codec, layout.connections)?),
                None if self.is_lossy() => Box::new(Udp::open(self.addresses[0], codec, layout)?),
                None => Box::new(Tcp::open(self, codec, layout)?),
            })
        };
        opened().map_err(|fault| self.explain(fault))
    }

    pub(super) fn explain(&self, fault: Fault) -> Error {
        match fault {
            Fault::Explained(error) => error,
            other => self.endpoint.fault(other.describe()),
        }
    }
}
