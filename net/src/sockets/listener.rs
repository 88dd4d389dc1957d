//! Sockets that are bound but not yet served.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

use super::{Protocol, udp};

/// The kernel lowers these two to its own limits, `somaxconn` and `rmem_max` or `wmem_max`.
const BACKLOG: i32 = 8192;
const UDP_BUFFER: usize = 4 << 20;

/// How long a connection is silent before the kernel checks that its client is still there.
const KEEPALIVE: Duration = Duration::from_secs(300);

/// A bound socket.
pub struct Listener {
    pub(super) socket: OwnedFd,
    address: SocketAddr,
    pub(super) kind: Kind,
}

pub(super) enum Kind {
    Udp,
    /// The number is what [`Connection::listener`](crate::Connection::listener) gives.
    Tcp(Protocol, u32),
}

impl Listener {
    /// For the native protocol over UDP.
    pub fn udp(address: SocketAddr) -> io::Result<Self> {
        let socket = open(address, SocketType::DGRAM)?;
        sockopt::set_socket_recv_buffer_size(&socket, UDP_BUFFER)?;
        sockopt::set_socket_send_buffer_size(&socket, UDP_BUFFER)?;
        if address.ip().is_unspecified() {
            udp::report_local_addresses(&socket, address.is_ipv6())?;
        }
        Self::bind(socket, address, Kind::Udp)
    }

    /// `number` is what [`Connection::listener`](crate::Connection::listener) will give.
    pub fn tcp(address: SocketAddr, protocol: Protocol, number: u32) -> io::Result<Self> {
        let socket = open(address, SocketType::STREAM)?;
        sockopt::set_socket_reuseaddr(&socket, true)?;
        // Connections inherit these.
        sockopt::set_tcp_nodelay(&socket, true)?;
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, KEEPALIVE)?;
        let listener = Self::bind(socket, address, Kind::Tcp(protocol, number))?;
        rustix::net::listen(&listener.socket, BACKLOG)?;
        Ok(listener)
    }

    /// With the port that the kernel chose, if it was asked for port 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    fn bind(socket: OwnedFd, address: SocketAddr, kind: Kind) -> io::Result<Self> {
        rustix::net::bind(&socket, &address)?;
        let address = rustix::net::getsockname(&socket)?.try_into()?;
        Ok(Self { socket, address, kind })
    }
}

fn open(address: SocketAddr, kind: SocketType) -> io::Result<OwnedFd> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket = rustix::net::socket_with(family, kind, flags, None)?;
    if address.is_ipv6() {
        // So that an address means the same on every system, and IPv4 can have the same port.
        sockopt::set_ipv6_v6only(&socket, true)?;
    }
    Ok(socket)
}
