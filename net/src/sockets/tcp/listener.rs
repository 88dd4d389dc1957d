//! Accepting connections, even when the process has no descriptor left.

use std::fs::File;
use std::os::fd::OwnedFd;

use concord_base::set_aside::Descriptor;
use rustix::io::Errno;
use rustix::net::{SendFlags, SocketFlags};

use crate::sockets::protocol::{Protocol, RefusalBuffer};
use crate::{Reason, Refusal};

/// A listening socket.
pub(super) struct Listener {
    /// `None` once the server drains.
    socket: Option<Descriptor>,
    pub(super) port: u16,
    pub(super) protocol: Protocol,
    /// The result of [`Protocol::is_in_order`]. It is kept so that the application's framing is called only
    /// once.
    pub(super) is_in_order: bool,
    /// See [`Connection::listener`](crate::Connection::listener).
    pub(super) number: u32,
    /// Whether a connection may be waiting to be accepted.
    pub(super) is_acceptable: bool,
    /// Whether the last `accept` failed. It may have left connections waiting, and no event will announce them again.
    pub(super) has_failed: bool,
}

pub(super) enum Accepted {
    Connection(Descriptor),
    /// A connection was waiting. Its client was told that there is no room, and it was closed.
    Refused,
    Nothing,
}

/// A descriptor that is closed when the process runs out, so that one more connection can be accepted and told why.
pub(super) struct SpareDescriptor(Option<Descriptor>);

impl SpareDescriptor {
    pub(super) fn new() -> Self {
        Self(File::open("/dev/null").ok().map(|file| OwnedFd::from(file).into()))
    }

    /// Opens the descriptor again if it is closed. That fails if another thread has used the free slot.
    pub(super) fn restore(&mut self) {
        if self.0.is_none() {
            *self = Self::new();
        }
    }
}

impl Listener {
    pub(super) fn new(socket: Descriptor, port: u16, protocol: Protocol, number: u32) -> Self {
        Self {
            socket: Some(socket),
            port,
            is_in_order: protocol.is_in_order(),
            protocol,
            number,
            is_acceptable: false,
            has_failed: false,
        }
    }

    pub(super) fn accept(
        &mut self,
        has_room: bool,
        spare: &mut SpareDescriptor,
        buffer: &mut RefusalBuffer,
    ) -> Accepted {
        let Some(socket) = &self.socket else { return self.stop_accepting(Errno::AGAIN) };
        let accept = || {
            rustix::net::accept_with(socket, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC)
                .map(Descriptor::from)
        };
        match accept() {
            Ok(connection) if has_room => Accepted::Connection(connection),
            Ok(connection) => {
                self.refuse(connection, "there are already --max-connections connections", buffer)
            }
            Err(Errno::MFILE | Errno::NFILE) => {
                spare.0 = None;
                let message = "the server is out of file descriptors";
                let accepted = accept().map(|connection| self.refuse(connection, message, buffer));
                spare.restore();
                accepted.unwrap_or_else(|error| self.stop_accepting(error))
            }
            Err(error) => self.stop_accepting(error),
        }
    }

    pub(super) fn close(&mut self) {
        self.socket = None;
        self.has_failed = false;
    }

    fn stop_accepting(&mut self, error: Errno) -> Accepted {
        self.is_acceptable = false;
        self.has_failed = error != Errno::AGAIN;
        Accepted::Nothing
    }

    fn refuse(
        &self,
        connection: Descriptor,
        message: &str,
        buffer: &mut RefusalBuffer,
    ) -> Accepted {
        let refusal = Refusal::new(Reason::TooManyConnections, message.as_bytes(), &[]);
        if let Some(response) = self.protocol.refuse(&refusal, buffer) {
            let _ = rustix::net::send(&connection, response, SendFlags::NOSIGNAL);
        }
        Accepted::Refused
    }
}
