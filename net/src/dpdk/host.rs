//! One IPv4 address on one pair of queues.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::packet::{self, Arp, Identity, Packet};
use super::port::Port;
use super::queue::{Inbound, Outbound};
use super::{Config, Datagram, Discard, Error, Station, Unsent};

const ARP_INTERVAL: Duration = Duration::from_millis(50);

/// Sends and receives datagrams, and answers ARP. None of that allocates.
pub struct Host {
    identity: Identity,
    inbound: Inbound,
    outbound: Outbound,
    /// The sender of the latest ARP reply.
    neighbour: Option<Identity>,
    port: Arc<Port>,
}

/// Starts DPDK and its one port, and returns a host for each of `queues`. A process can do this only once.
/// The port is closed when every host has been dropped.
pub fn open(config: &Config, queues: usize) -> Result<Vec<Host>, Error> {
    if !packet::is_station(config.address) {
        return Err(Error::Usage(format!(
            "--dpdk needs an address of the port's own, which {} cannot be",
            config.address
        )));
    }
    let port = Arc::new(Port::start(config, queues)?);
    let identity = Identity { mac: port.mac, ip: config.address.octets() };
    let host = |queue| {
        // SAFETY: the port has this queue, and it gets only one `Inbound` and one `Outbound`.
        let (inbound, outbound) =
            unsafe { (Inbound::new(&port, queue), Outbound::new(&port, queue)) };
        Host { identity, inbound, outbound, neighbour: None, port: port.clone() }
    };
    Ok((0..queues as u16).map(host).collect())
}

impl Host {
    /// Names the port's driver and its Ethernet address.
    pub fn describe(&self) -> String {
        format!(
            "{} at {}",
            self.port.driver,
            self.port.mac.map(|byte| format!("{byte:02x}")).join(":")
        )
    }

    /// Receives a burst of frames, and calls `visit` for each one that is not ARP. Returns how many frames
    /// there were, including ARP.
    #[inline]
    pub fn receive(&mut self, mut visit: impl FnMut(Result<Datagram<'_>, Discard>)) -> usize {
        let Self { identity, inbound, outbound, neighbour, .. } = self;
        inbound.receive(|frame| match packet::read(frame, identity) {
            Ok(Packet::Udp(datagram)) => visit(Ok(datagram)),
            Ok(Packet::Arp(Arp::Request, sender)) => {
                send_arp(outbound, Arp::Reply, identity, &sender)
            }
            Ok(Packet::Arp(Arp::Reply, sender)) => *neighbour = Some(sender),
            Err(discard) => visit(Err(discard)),
        })
    }

    /// Adds a datagram from `port` to those that the next [`flush`](Self::flush) sends.
    ///
    /// # Panics
    /// If `payload` is longer than [`MAX_DATAGRAM`](super::MAX_DATAGRAM).
    #[inline]
    pub fn push(&mut self, port: u16, to: &Station, payload: &[u8]) -> Result<(), Unsent> {
        assert!(payload.len() <= super::MAX_DATAGRAM);
        let Identity { mac, ip } = self.identity;
        let headers = packet::udp_headers(&Station { mac, ip, port }, to, payload);
        self.outbound.push(&headers, payload)
    }

    /// Returns how many frames the device has not taken. They are kept for the next call.
    #[inline]
    pub fn flush(&mut self) -> usize {
        self.outbound.flush()
    }

    /// Drops the frames that the device has not taken, and returns how many there were.
    #[inline]
    pub fn discard_unsent(&mut self) -> usize {
        self.outbound.discard()
    }

    /// Asks for the Ethernet address of `ip` for up to `timeout`, and drops all datagrams meanwhile.
    pub fn resolve(&mut self, ip: Ipv4Addr, timeout: Duration) -> Option<[u8; 6]> {
        let (start, mut next_try, wanted) =
            (Instant::now(), Duration::ZERO, Identity { mac: [0; 6], ip: ip.octets() });
        self.neighbour = None;
        while start.elapsed() < timeout {
            if start.elapsed() >= next_try {
                self.outbound.discard();
                send_arp(&mut self.outbound, Arp::Request, &self.identity, &wanted);
                next_try += ARP_INTERVAL;
            }
            if self.receive(|_| {}) == 0 {
                std::thread::sleep(Duration::from_micros(100));
            }
            if let Some(found) = self.neighbour.filter(|neighbour| neighbour.ip == wanted.ip) {
                return Some(found.mac);
            }
        }
        None
    }

    /// How many frames the device has dropped because they were not received in time.
    pub fn missed(&self) -> u64 {
        self.port.missed()
    }
}

/// A failure to send is ignored, because an unanswered ARP request is repeated.
#[cold]
fn send_arp(outbound: &mut Outbound, kind: Arp, from: &Identity, to: &Identity) {
    let _ = outbound.push(&packet::arp(kind, from, to), &[]);
    outbound.flush();
}
