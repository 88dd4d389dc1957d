//! Opening sockets.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;

use concord_base::Nanos;
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{Endpoint, Scheme, redis};
use crate::Error;

/// Replies pile up here while the client is stalled. The system may grant less.
const UDP_BUFFER_BYTES: usize = 8 << 20;

pub(super) const REFUSED: &str = "refused the connection: nothing is listening on that port";

/// Sockets that do not block, and are ready for requests.
pub(super) fn open(
    endpoint: &Endpoint,
    count: usize,
    timeout: Nanos,
) -> Result<Vec<OwnedFd>, Error> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this fails and it matters, opening a socket says so.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let (mut addresses, mut sockets) = (endpoint.addresses()?, Vec::new());
    while sockets.len() < count {
        let socket = match endpoint.scheme {
            Scheme::Udp => udp(addresses[0]),
            Scheme::Tcp | Scheme::Redis => tcp(endpoint, addresses[0], timeout),
        };
        match socket {
            Ok(socket) => sockets.push(socket),
            Err(why)
                if sockets.is_empty() && addresses.len() > 1 && why.kind() != ErrorKind::Other =>
            {
                addresses.remove(0);
            }
            Err(why) => return Err(endpoint.fault(explain(&why, timeout))),
        }
    }
    Ok(sockets)
}

fn udp(address: SocketAddr) -> io::Result<OwnedFd> {
    let any =
        if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind(SocketAddr::new(any, 0))?;
    socket.connect(address)?;
    socket.set_nonblocking(true)?;
    rustix::net::sockopt::set_socket_recv_buffer_size(&socket, UDP_BUFFER_BYTES)?;
    Ok(socket.into())
}

fn tcp(endpoint: &Endpoint, address: SocketAddr, timeout: Nanos) -> io::Result<OwnedFd> {
    let mut stream = TcpStream::connect_timeout(&address, timeout.into())?;
    stream.set_nodelay(true)?;
    // A reset at the end tells the server to drop its backlog, and leaves no port waiting to be reused.
    rustix::net::sockopt::set_socket_linger(&stream, Some(std::time::Duration::ZERO))?;
    if endpoint.scheme == Scheme::Redis {
        stream.set_read_timeout(Some(timeout.into()))?;
        redis::greet(&mut stream, endpoint)?;
    }
    stream.set_nonblocking(true)?;
    Ok(stream.into())
}

fn explain(why: &io::Error, timeout: Nanos) -> String {
    match (why.kind(), Errno::from_io_error(why)) {
        (ErrorKind::ConnectionRefused, _) => REFUSED.to_owned(),
        (ErrorKind::TimedOut, _) => format!("did not accept a connection within {timeout}"),
        (ErrorKind::WouldBlock, _) => format!("did not answer PING within {timeout}"),
        (ErrorKind::Other, None) => why.to_string(),
        (_, Some(Errno::MFILE | Errno::NFILE | Errno::ADDRNOTAVAIL | Errno::ADDRINUSE)) => {
            format!("cannot be given so many connections ({why}): lower --connections")
        }
        _ => format!("cannot be reached: {why}"),
    }
}
