//! Sockets that are bound but not yet served.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use concord_base::set_aside::Descriptor;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

use super::{Protocol, udp};

/// The kernel lowers these two to its own limits, `somaxconn` and `rmem_max` or `wmem_max`.
pub(super) const BACKLOG: i32 = 8192;
const UDP_BUFFER: usize = 4 << 20;

/// How long a connection is silent before the kernel checks that its client is still there.
const KEEPALIVE: Duration = Duration::from_secs(300);

/// A UDP socket or a listening TCP socket, for [`Sockets`](super::Sockets) to serve.
pub struct BoundSocket {
    pub(super) socket: Descriptor,
    pub(super) address: SocketAddr,
    pub(super) kind: Kind,
}

#[derive(Clone)]
pub(super) enum Kind {
    Udp,
    /// The number is what [`Connection::listener`](crate::Connection::listener) gives.
    Tcp(Protocol, u32),
}

impl BoundSocket {
    /// Binds `count` sockets to one port, for the native protocol over UDP. The kernel divides the clients among them.
    pub fn udp(address: SocketAddr, count: usize) -> io::Result<Vec<Self>> {
        Self::open(address, &Kind::Udp, count)
    }

    /// Like [`udp`](Self::udp), but the sockets listen for TCP. `number` is what
    /// [`Connection::listener`](crate::Connection::listener) will give.
    pub fn tcp(
        address: SocketAddr,
        protocol: Protocol,
        number: u32,
        count: usize,
    ) -> io::Result<Vec<Self>> {
        Self::open(address, &Kind::Tcp(protocol, number), count)
    }

    /// The socket's address. It has the port that the kernel chose, if it was asked for port 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Another descriptor for the same socket.
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self {
            socket: Descriptor::from(self.socket.try_clone()?),
            address: self.address,
            kind: self.kind.clone(),
        })
    }

    fn open(address: SocketAddr, kind: &Kind, count: usize) -> io::Result<Vec<Self>> {
        let alone = Self::bind(address, kind, false)?;
        if count == 1 {
            return Ok(vec![alone.listen()?]);
        }
        // With `SO_REUSEPORT`, the sockets would silently share the port with any other server that uses it.
        // The bind above, without that option, has shown that there is none. Its socket never listened, so
        // closing it resets no client.
        drop(alone.socket);
        (0..count).map(|_| Self::bind(alone.address, kind, true)?.listen()).collect()
    }

    fn bind(address: SocketAddr, kind: &Kind, is_shared: bool) -> io::Result<Self> {
        let socket = if let Kind::Udp = kind { open_udp(address) } else { open_tcp(address) }?;
        sockopt::set_socket_reuseport(&socket, is_shared)?;
        rustix::net::bind(&socket, &address)?;
        let address = rustix::net::getsockname(&socket)?.try_into()?;
        Ok(Self { socket, address, kind: kind.clone() })
    }

    fn listen(self) -> io::Result<Self> {
        if let Kind::Tcp(..) = self.kind {
            rustix::net::listen(&self.socket, BACKLOG)?;
        }
        Ok(self)
    }
}

impl AsRawFd for BoundSocket {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}

fn open_udp(address: SocketAddr) -> io::Result<Descriptor> {
    let socket = open(address, SocketType::DGRAM)?;
    sockopt::set_socket_recv_buffer_size(&socket, UDP_BUFFER)?;
    sockopt::set_socket_send_buffer_size(&socket, UDP_BUFFER)?;
    if address.ip().is_unspecified() {
        udp::report_local_addresses(&socket, address.is_ipv6())?;
    }
    Ok(socket)
}

fn open_tcp(address: SocketAddr) -> io::Result<Descriptor> {
    let socket = open(address, SocketType::STREAM)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    // Accepted connections inherit these options.
    sockopt::set_tcp_nodelay(&socket, true)?;
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, KEEPALIVE)?;
    Ok(socket)
}

fn open(address: SocketAddr, kind: SocketType) -> io::Result<Descriptor> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket = Descriptor::from(rustix::net::socket_with(family, kind, flags, None)?);
    if address.is_ipv6() {
        // So that an address means the same on every system, and IPv4 can have the same port.
        sockopt::set_ipv6_v6only(&socket, true)?;
    }
    Ok(socket)
}
