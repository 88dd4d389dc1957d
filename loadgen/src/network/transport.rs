//! One interface to sockets and to DPDK. [`Sockets`] documents the methods.

use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use concord_base::Nanos;
use concord_net::native::{REPLY_HEADER, ReplyHeader};

use super::dpdk::Frames;
use super::sockets::Sockets;
use super::{Network, connect};
use crate::Error;

/// Time since a run began.
#[derive(Clone, Copy)]
pub(super) struct Clock(pub(super) Instant);

impl Clock {
    #[inline]
    pub(super) fn now(self) -> Nanos {
        self.0.elapsed().into()
    }
}

/// Why a run cannot go on.
pub(super) enum Fault {
    Io(io::Error),
    Closed,
    /// These bytes start no reply to any request.
    Foreign(Vec<u8>),
    TooLarge,
    Explained(Error),
}

/// One whole reply.
pub(super) struct Received<'a> {
    /// The id of its request, or zero if it has none.
    pub(super) id: u64,
    /// Redis's protocol has none.
    pub(super) header: Option<ReplyHeader>,
    pub(super) body: &'a [u8],
    pub(super) at: Nanos,
}

impl<'a> Received<'a> {
    /// The native reply that `bytes` start with and what follows it, if it is whole.
    #[inline]
    pub(super) fn cut(bytes: &'a [u8], at: Nanos) -> Result<Option<(Self, &'a [u8])>, Fault> {
        let header = ReplyHeader::decode(bytes).map_err(|_| Fault::Foreign(bytes.to_vec()))?;
        Ok(header.and_then(|header| {
            let (body, rest) = bytes[REPLY_HEADER..].split_at_checked(header.len as usize)?;
            Some((Self { id: header.id, header: Some(header), body, at }, rest))
        }))
    }

    /// A datagram holds one reply, and nothing else.
    #[inline]
    pub(super) fn of_datagram(datagram: &'a [u8], at: Nanos) -> Result<Self, Fault> {
        match Self::cut(datagram, at)? {
            Some((reply, [])) => Ok(reply),
            _ => Err(Fault::Foreign(datagram.to_vec())),
        }
    }
}

pub(super) enum Transport<'a> {
    Sockets(Sockets),
    Dpdk(Frames<'a>),
}

impl<'a> Network<'a> {
    /// Opens `count` sockets, or none with DPDK.
    pub(super) fn open_sockets(&self, count: usize) -> Result<Vec<OwnedFd>, Error> {
        let count = if self.client.dpdk { 0 } else { count };
        connect::open(self.endpoint, count, self.experiment.timeout)
    }

    /// Makes one thread's transport, from its share of the sockets.
    pub(super) fn transport(
        &self,
        sockets: Vec<OwnedFd>,
        lanes: usize,
    ) -> Result<Transport<'a>, Error> {
        Ok(match &self.experiment.client.dpdk {
            Some(dpdk) => Transport::Dpdk(Frames::open(
                dpdk,
                self.endpoint,
                self.client.connections,
                self.experiment.timeout,
            )?),
            None => Transport::Sockets(Sockets::new(
                self.endpoint.scheme,
                sockets,
                self.client.pipeline,
                lanes,
            )?),
        })
    }
}

impl Transport<'_> {
    #[inline]
    pub(super) fn has_room(&self) -> bool {
        match self {
            Self::Sockets(sockets) => sockets.has_room(),
            Self::Dpdk(frames) => frames.has_room(),
        }
    }

    #[inline]
    pub(super) fn queue(
        &mut self,
        id: u64,
        class: usize,
        due: Option<Nanos>,
        encode: impl FnOnce(&mut Vec<u8>),
    ) {
        match self {
            Self::Sockets(sockets) => sockets.queue(id, class, due, encode),
            Self::Dpdk(frames) => frames.queue(due, encode),
        }
    }

    #[inline]
    pub(super) fn flush(&mut self, clock: Clock, offered: impl FnMut(Nanos)) -> Result<(), Fault> {
        match self {
            Self::Sockets(sockets) => sockets.flush(clock, offered),
            Self::Dpdk(frames) => frames.flush(clock, offered),
        }
    }

    #[inline]
    pub(super) fn receive(
        &mut self,
        clock: Clock,
        visit: impl FnMut(Received<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        match self {
            Self::Sockets(sockets) => sockets.receive(clock, visit),
            Self::Dpdk(frames) => frames.receive(clock, visit),
        }
    }

    pub(super) fn wait(&self, limit: Duration) {
        match self {
            Self::Sockets(sockets) => sockets.wait(limit),
            Self::Dpdk(frames) => frames.wait(),
        }
    }

    pub(super) fn dropped_replies(&self) -> u64 {
        match self {
            Self::Sockets(sockets) => sockets.dropped_replies(),
            Self::Dpdk(frames) => frames.dropped_replies(),
        }
    }
}
