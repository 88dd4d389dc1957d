//! Load through DPDK, in place of UDP sockets.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, thread};

use concord_base::Nanos;
use concord_net::dpdk::{self, Config, Host, MAX_DATAGRAM, Station};

use super::{Clock, Listener, News, Route, Transport, TransportCounts};
use crate::Error;
use crate::network::codec::{Awaited, Codec, Decoder, decode_datagram};
use crate::network::fault::Fault;

/// The ports that requests come from.
const PORTS: Range<u16> = 1_024..u16::MAX;
/// This is few enough that two runs in a row share no port.
pub(in crate::network) const MAX_CONNECTIONS: usize = 16_384;
/// With this many requests that the device has not taken, no further one is queued.
const MAX_UNSENT: usize = 256;

/// DPDK, started with its one port. Clones share it, and runs take turns with it.
#[derive(Clone)]
pub struct Dpdk(Arc<Mutex<Shared>>);

struct Shared {
    host: Host,
    /// Each run has new ports, so that it cannot mistake a late reply to an earlier run for its
    /// own.
    next_port: u16,
}

impl Dpdk {
    /// Answers to `address`. `eal` has DPDK's own arguments. A process can do this only once.
    pub fn start(address: Ipv4Addr, eal: &str) -> Result<Self, Error> {
        let config = Config { eal: eal.into(), address, buffers: Config::DEFAULT_BUFFERS };
        let host = dpdk::open(&config, 1).map_err(|error| match error {
            dpdk::Error::Usage(message) => Error::Usage(message),
            dpdk::Error::Failed(message) => Error::Io(std::io::Error::other(message)),
        })?;
        let next_port =
            PORTS.start + (std::process::id().wrapping_mul(7_919) % PORTS.len() as u32) as u16;
        Ok(Self(Arc::new(Mutex::new(Shared {
            host: host.into_iter().next().expect("there is a queue"),
            next_port,
        }))))
    }
}

impl PartialEq for Dpdk {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Dpdk {}

impl fmt::Debug for Dpdk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Dpdk")
    }
}

/// One run's use of the port.
pub(super) struct Frames<'a> {
    shared: MutexGuard<'a, Shared>,
    codec: &'a dyn Codec,
    decoder: Box<dyn Decoder>,
    server: Station,
    ports: Range<u16>,
    last_port: u16,
    /// The requests that have not been offered to the device: their bytes, and each one's size and due time.
    output: Vec<u8>,
    queued: Vec<(usize, Option<Nanos>)>,
    missed_before: u64,
}

impl<'a> Frames<'a> {
    pub(super) fn open(
        dpdk: &'a Dpdk,
        &Route { ref addresses, timeout, .. }: &Route<'_>,
        codec: &'a dyn Codec,
        connections: usize,
    ) -> Result<Self, Fault> {
        let SocketAddr::V4(address) = addresses[0] else {
            return Err(Fault::Explained(Error::Usage(
                "--dpdk needs a server with an IPv4 address".into(),
            )));
        };
        let mut shared = dpdk.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mac = shared.host.resolve(*address.ip(), timeout.into()).ok_or_else(|| {
            Fault::Refused(format!("did not answer ARP within {timeout}: is it running, and on the same link as DPDK's port?"))
        })?;
        let count = connections as u16;
        let first =
            if shared.next_port < PORTS.end - count { shared.next_port } else { PORTS.start };
        shared.next_port = first + count;
        Ok(Self {
            missed_before: shared.host.missed(),
            shared,
            codec,
            decoder: codec.decoder(),
            server: Station { mac, ip: address.ip().octets(), port: address.port() },
            ports: first..first + count,
            last_port: first,
            output: Vec::new(),
            queued: Vec::with_capacity(MAX_UNSENT),
        })
    }
}

impl Transport for Frames<'_> {
    fn has_room(&self) -> bool {
        self.queued.len() < MAX_UNSENT
    }

    fn queue(
        &mut self,
        _: usize,
        due: Option<Nanos>,
        encode: &mut dyn FnMut(&mut Vec<u8>) -> Awaited,
    ) {
        let before = self.output.len();
        encode(&mut self.output);
        self.queued.push((self.output.len() - before, due));
    }

    fn flush(&mut self, clock: Clock, offered: &mut dyn FnMut(Nanos)) {
        let (mut requests, mut bytes) = (0, 0);
        for &(len, _) in self.queued.iter().take_while(|&&(len, _)| len <= MAX_DATAGRAM) {
            let port = if self.last_port + 1 < self.ports.end {
                self.last_port + 1
            } else {
                self.ports.start
            };
            if self.shared.host.push(port, &self.server, &self.output[bytes..][..len]).is_err() {
                break;
            }
            self.last_port = port;
            requests += 1;
            bytes += len;
        }
        self.shared.host.flush();
        if requests > 0 {
            let now = clock.now();
            self.queued
                .drain(..requests)
                .filter_map(|(_, due)| due)
                .for_each(|due| offered(now.since(due)));
            self.output.drain(..bytes);
        }
    }

    /// Takes as many replies as there may have been requests since the last call.
    fn receive(&mut self, clock: Clock, listener: Listener<'_>) -> Result<(), Fault> {
        if self.queued.first().is_some_and(|&(len, _)| len > MAX_DATAGRAM) {
            let problem =
                format!("a request is larger than the {MAX_DATAGRAM} bytes that --dpdk can send");
            return Err(Fault::Explained(Error::Usage(problem)));
        }
        for _ in 0..MAX_UNSENT / dpdk::BURST {
            let (mut result, mut at) = (Ok(()), None);
            let frames = self.shared.host.receive(|arrival| {
                if let Ok(datagram) = arrival
                    && (datagram.from.ip, datagram.from.port) == (self.server.ip, self.server.port)
                    && self.ports.contains(&datagram.port)
                    && result.is_ok()
                {
                    let at = *at.get_or_insert_with(|| clock.now());
                    result = decode_datagram(self.codec, &mut *self.decoder, datagram.payload)
                        .and_then(|reply| listener(News::Reply(reply, at)));
                }
            });
            if result.is_err() || frames < dpdk::BURST {
                return result;
            }
        }
        Ok(())
    }

    /// DPDK is polled and has nothing to sleep on, so this only yields.
    fn wait(&self, _: Duration) {
        thread::yield_now();
    }

    fn counts(&self) -> TransportCounts {
        let dropped_replies = self.shared.host.missed().saturating_sub(self.missed_before);
        TransportCounts { dropped_replies, ..TransportCounts::default() }
    }
}
