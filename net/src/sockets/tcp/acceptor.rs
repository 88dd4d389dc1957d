//! Taking new connections, also when the process has no descriptor left.

use std::fs::File;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{SendFlags, SocketFlags};

use crate::sockets::protocol::{Protocol, RefusalBuffer};
use crate::{Reason, Refusal};

/// A listening socket.
pub(super) struct Door {
    /// `None` once the server drains.
    socket: Option<OwnedFd>,
    pub(super) port: u16,
    pub(super) protocol: Protocol,
    pub(super) is_in_order: bool,
    pub(super) number: u32,
    pub(super) may_have_clients: bool,
    /// Whether the last try may have left clients waiting, so that no event will announce them.
    pub(super) has_failed: bool,
}

pub(super) enum Accepted {
    Client(OwnedFd),
    /// One was told that there is no room.
    Refused,
    Nobody,
}

/// A descriptor that is kept to be given up, so that a client can be told that there are none.
pub(super) struct Reserve(Option<File>);

impl Reserve {
    pub(super) fn new() -> Self {
        Self(File::open("/dev/null").ok())
    }

    /// Another thread may have taken its place.
    pub(super) fn restore(&mut self) {
        if self.0.is_none() {
            *self = Self::new();
        }
    }
}

impl Door {
    pub(super) fn new(socket: OwnedFd, port: u16, protocol: Protocol, number: u32) -> Self {
        Self {
            socket: Some(socket),
            port,
            is_in_order: protocol.is_in_order(),
            protocol,
            number,
            may_have_clients: false,
            has_failed: false,
        }
    }

    pub(super) fn accept(
        &mut self,
        has_room: bool,
        reserve: &mut Reserve,
        buffer: &mut RefusalBuffer,
    ) -> Accepted {
        let Some(socket) = &self.socket else { return self.nobody(Errno::AGAIN) };
        let accept =
            || rustix::net::accept_with(socket, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC);
        match accept() {
            Ok(client) if has_room => Accepted::Client(client),
            Ok(client) => {
                self.refuse(client, "there are already --max-connections connections", buffer)
            }
            Err(Errno::MFILE | Errno::NFILE) => {
                reserve.0 = None;
                let message = "the server is out of file descriptors";
                let accepted = accept().map(|client| self.refuse(client, message, buffer));
                reserve.restore();
                accepted.unwrap_or_else(|error| self.nobody(error))
            }
            Err(error) => self.nobody(error),
        }
    }

    pub(super) fn close(&mut self) {
        (self.socket, self.has_failed) = (None, false);
    }

    fn nobody(&mut self, error: Errno) -> Accepted {
        (self.may_have_clients, self.has_failed) = (false, error != Errno::AGAIN);
        Accepted::Nobody
    }

    fn refuse(&self, client: OwnedFd, message: &str, buffer: &mut RefusalBuffer) -> Accepted {
        let refusal = Refusal::new(Reason::TooManyConnections, message.as_bytes(), &[]);
        if let Some(response) = self.protocol.refuse(&refusal, buffer) {
            let _ = rustix::net::send(&client, response, SendFlags::NOSIGNAL);
        }
        Accepted::Refused
    }
}
