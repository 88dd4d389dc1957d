//! UDP over IPv4 through DPDK, for servers and the load generator.
//!
//! `port` starts the device, `queue` moves frames, `packet` reads and writes them, and a [`Host`] puts
//! the three together. Without the `dpdk` feature there is no `Host`, and [`open`] says so.

#[cfg(feature = "dpdk")]
mod burst_lock;
#[cfg_attr(not(feature = "dpdk"), path = "absent.rs")]
mod host;
#[cfg(feature = "dpdk")]
mod packet;
#[cfg(feature = "dpdk")]
mod port;
#[cfg(feature = "dpdk")]
mod queue;

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use bytemuck::{Pod, Zeroable};

pub use self::host::{Host, open};

/// What fits in a packet of 1,500 bytes. Datagrams are neither fragmented nor reassembled.
pub const MAX_DATAGRAM: usize = 1_472;
/// The most frames that are received or sent at once.
pub const BURST: usize = 32;

/// What to start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// The arguments for DPDK's Environment Abstraction Layer, as a shell would take them.
    pub eal: String,
    /// The address that the port answers to.
    pub address: Ipv4Addr,
    /// The size of each queue's pool.
    pub buffers: u32,
}

impl Config {
    /// Enough to fill the receive ring and the send ring. DPDK's pools waste least memory when their size is
    /// one below a power of two.
    pub const DEFAULT_BUFFERS: u32 = 8_191;
    /// The allowed sizes of a pool. The lower bound allows for drivers that take up to two bursts at once.
    pub const BUFFERS: RangeInclusive<u32> = 128..=1 << 22;
}

/// Why DPDK's port could not be started.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The flags or the build are at fault.
    #[error("{0}")]
    Usage(String),
    /// DPDK or the device is at fault.
    #[error("{0}")]
    Failed(String),
}

/// The addresses of a datagram's sender or receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Station {
    /// Its Ethernet address, or that of the router on the way.
    pub mac: [u8; 6],
    /// Its IPv4 address.
    pub ip: [u8; 4],
    /// Its UDP port.
    pub port: u16,
}

/// What has arrived for a [`Host`]'s address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Datagram<'a> {
    /// Its sender.
    pub from: Station,
    /// The port that it is for.
    pub port: u16,
    /// At most [`MAX_DATAGRAM`] bytes.
    pub payload: &'a [u8],
}

/// Why a frame was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discard {
    /// It is cut short, too long, a fragment, from an address that no sender can have, or fails a checksum.
    Malformed,
    /// It is for another address or protocol.
    Foreign,
}

/// Why a datagram was not taken for sending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unsent {
    /// The pool is empty.
    NoBuffer,
    /// The device has not taken the last burst.
    Busy,
}
