//! A TCP socket that never blocks, with or without TLS.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType, recv, sockopt};
use rustls::ClientConnection;

use super::tls::Tls;
use crate::network::fault::{Fault, unless_blocked};

const READ_BYTES: usize = 256 << 10;

pub(super) struct Stream {
    pub(super) socket: TcpStream,
    tls: Option<Box<ClientConnection>>,
}

impl Stream {
    /// Only begins to connect.
    pub(super) fn connect(address: SocketAddr, tls: Option<&Tls>) -> Result<Self, Fault> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket = rustix::net::socket_with(family, SocketType::STREAM, flags, None)?;
        sockopt::set_tcp_nodelay(&socket, true)?;
        // A reset at the end tells the server to drop its backlog, and leaves no port waiting to be reused.
        sockopt::set_socket_linger(&socket, Some(Duration::ZERO))?;
        match rustix::net::connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(why) => return Err(why.into()),
        }
        let tls = tls.map(Tls::session).transpose().map_err(Fault::Tls)?;
        Ok(Self { socket: socket.into(), tls: tls.map(Box::new) })
    }

    pub(super) fn is_connected(&self) -> Result<bool, Fault> {
        if let Some(why) = self.socket.take_error()? {
            return Err(why.into());
        }
        match self.socket.peer_addr() {
            // The kernel may give a socket the very port that it tries, if nothing listens there. It then talks to itself.
            Ok(peer) if peer == self.socket.local_addr()? => Err(Errno::CONNREFUSED.into()),
            peer => Ok(peer.is_ok()),
        }
    }

    #[inline]
    pub(super) fn is_handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.is_handshaking())
    }

    /// Whether it holds bytes that the kernel has not taken.
    #[inline]
    pub(super) fn wants_write(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.wants_write())
    }

    /// Returns how much of `bytes` it has taken.
    #[inline]
    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<usize, Fault> {
        let Some(tls) = &mut self.tls else {
            return Ok(unless_blocked(self.socket.write(bytes))?.unwrap_or(0));
        };
        let taken = tls.writer().write(bytes)?;
        while tls.wants_write() && unless_blocked(tls.write_tls(&mut self.socket))?.is_some() {}
        Ok(taken)
    }

    /// Appends what one system call brings to `input`, which may grow even if this fails. TLS uses `scratch`.
    #[inline]
    pub(super) fn read(&mut self, input: &mut Vec<u8>, scratch: &mut Vec<u8>) -> Result<(), Fault> {
        let Some(tls) = &mut self.tls else { return receive(&self.socket, input) };
        scratch.clear();
        receive(&self.socket, scratch)?;
        let mut records = &scratch[..];
        while !records.is_empty() {
            tls.read_tls(&mut records)?;
            let state = tls.process_new_packets().map_err(Fault::Tls)?;
            let start = input.len();
            input.resize(start + state.plaintext_bytes_to_read(), 0);
            tls.reader().read_exact(&mut input[start..])?;
            if state.peer_has_closed() {
                return Err(Fault::Closed);
            }
        }
        Ok(())
    }
}

#[inline]
fn receive(socket: &TcpStream, buffer: &mut Vec<u8>) -> Result<(), Fault> {
    buffer.reserve(READ_BYTES);
    match unless_blocked(recv(socket, spare_capacity(buffer), RecvFlags::empty()))? {
        Some((0, _)) => Err(Fault::Closed),
        _ => Ok(()),
    }
}
