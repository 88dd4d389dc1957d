//! Where datagrams come from and go: a socket, or a queue of DPDK's.

use concord_base::set_aside::Descriptor;

use super::batch::{Batch, PER_SYSTEM_CALL, Peer};
use crate::dpdk::{self, Discard, Unsent};
use crate::native;
use crate::sockets::Counters;

pub(super) struct Device {
    pub(super) backend: Backend,
    pub(super) port: u16,
}

pub(super) enum Backend {
    Socket {
        socket: Descriptor,
        is_readable: bool,
    },
    /// It raises no events, so it must be polled.
    Dpdk(Box<dpdk::Host>),
}

impl Device {
    /// Whether it is a socket that may have datagrams.
    #[inline]
    pub(super) fn is_readable(&self) -> bool {
        matches!(self.backend, Backend::Socket { is_readable: true, .. })
    }

    #[inline]
    pub(super) fn max_datagram(&self) -> usize {
        if let Backend::Dpdk(_) = self.backend { dpdk::MAX_DATAGRAM } else { native::MAX_DATAGRAM }
    }

    /// The most datagrams in a batch that it sends.
    #[inline]
    pub(super) fn max_batch(&self) -> usize {
        if let Backend::Dpdk(_) = self.backend { dpdk::BURST } else { PER_SYSTEM_CALL }
    }

    /// Replaces the contents of `batch` with what has arrived.
    #[inline]
    pub(super) fn receive(&mut self, batch: &mut Batch, counters: &Counters) {
        match &mut self.backend {
            Backend::Socket { socket, is_readable } => *is_readable = batch.receive(socket),
            Backend::Dpdk(host) => {
                batch.clear();
                host.receive(|arrival| match arrival {
                    Ok(datagram) if datagram.port == self.port => {
                        batch.push(&Peer::of(datagram.from), &[], datagram.payload)
                    }
                    Ok(_) | Err(Discard::Foreign) => counters.foreign_frames.increment(),
                    Err(Discard::Malformed) => counters.malformed_frames.increment(),
                });
            }
        }
    }

    /// Sends and removes the contents of `batch`. What cannot be sent at once is dropped.
    pub(super) fn send(&mut self, batch: &mut Batch, counters: &Counters) {
        match &mut self.backend {
            Backend::Socket { socket, .. } => counters.dropped.add(batch.send(socket)),
            Backend::Dpdk(host) => {
                for (bytes, peer) in batch.iter() {
                    if let Err(why) = host.push(self.port, &peer.station(), bytes) {
                        counters.bufferless_frames.add((why == Unsent::NoBuffer).into());
                        counters.dropped.increment();
                    }
                }
                batch.clear();
                host.flush();
                counters.dropped.add(host.discard_unsent() as u64);
            }
        }
    }
}
