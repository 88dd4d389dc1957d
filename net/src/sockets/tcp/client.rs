//! One connection: its socket, its buffers and its state.

use std::io::IoSlice;
use std::os::fd::{AsRawFd, OwnedFd};

use concord_base::Nanos;
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags, Shutdown};

use super::input::Input;
use super::output::Output;
use crate::Connection;
use crate::sockets::Limits;
use crate::sockets::pool::{Full, Pool};

/// How long a client has to take its last replies and hang up, once the server wants to.
const PARTING: Nanos = Nanos::from_millis(2_000);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// It takes no more requests. Replies are still sent, and input is thrown away.
    Finishing,
    /// Everything is sent. Closing with input unread would reset the connection, and might destroy
    /// replies on their way, so it waits for the client to close first.
    Lingering,
    /// The socket is gone. The rest stays until nothing refers to it.
    Closed,
}

pub(super) struct Client {
    socket: Option<OwnedFd>,
    pub(super) identity: Connection,
    pub(super) door: usize,
    pub(super) phase: Phase,
    pub(super) input: Input,
    pub(super) output: Output,
    pub(super) in_progress: usize,
    /// Whether it is in the queue of those that may have a request, and in that of those with output.
    pub(super) is_ready: bool,
    pub(super) is_dirty: bool,
    /// Requests since it last went to the back of the queue.
    pub(super) streak: u32,
    /// Whether the fast path has let the first request in `input` through.
    pub(super) has_passed_screen: bool,
    /// Since when the kernel has been known to hold input.
    readable_since: Option<Nanos>,
    /// How much of that input is still there, if it has been asked.
    backlog: u64,
    /// How much more will be read: all there is, until the server drains or the client closes.
    unread_budget: u64,
    has_hung_up: bool,
    is_writable: bool,
    /// How much output the kernel held when it last refused more, or was last asked.
    unacknowledged: u64,
    /// Since when the first request in `input` has waited for the server.
    pub(super) waiting_since: Nanos,
    /// Since when the rest of a request has been missing, less the time that the server left it unread.
    partial_since: Option<Nanos>,
    /// Whether `input` has been looked at since it last changed, and held no request.
    is_starved: bool,
    /// Since when there has been output of which none was taken.
    pub(super) unsent_since: Nanos,
    /// The last request, reply or change of phase.
    pub(super) active_at: Nanos,
}

impl Client {
    pub(super) fn new(
        socket: OwnedFd,
        identity: Connection,
        door: usize,
        pool: &Pool,
        now: Nanos,
    ) -> Self {
        Self {
            socket: Some(socket),
            identity,
            door,
            phase: Phase::Open,
            input: Input::new(pool),
            output: Output::new(pool),
            in_progress: 0,
            is_ready: false,
            is_dirty: false,
            streak: 0,
            has_passed_screen: false,
            readable_since: None,
            backlog: 0,
            unread_budget: u64::MAX,
            has_hung_up: false,
            is_writable: true,
            unacknowledged: 0,
            waiting_since: now,
            partial_since: None,
            is_starved: false,
            unsent_since: now,
            active_at: now,
        }
    }

    pub(super) fn handle_event(&mut self, flags: EventFlags, now: Nanos) {
        let is_broken = flags.intersects(EventFlags::HUP | EventFlags::ERR);
        self.has_hung_up |= is_broken || flags.contains(EventFlags::RDHUP);
        self.is_writable |= is_broken || flags.contains(EventFlags::OUT);
        if self.has_hung_up || flags.contains(EventFlags::IN) {
            self.readable_since.get_or_insert(now);
        }
    }

    /// Whether looking at its input could lead anywhere.
    #[inline]
    pub(super) fn wants_turn(&self, is_in_order: bool, limits: &Limits) -> bool {
        match self.phase {
            Phase::Open => {
                let has_news = self.readable_since.is_some()
                    || self.has_read_all()
                    || !self.input.is_empty() && !self.is_starved;
                has_news
                    && !(is_in_order && self.in_progress > 0)
                    && self.output.len() < limits.max_unsent
            }
            Phase::Finishing | Phase::Lingering => self.readable_since.is_some(),
            Phase::Closed => false,
        }
    }

    #[inline]
    pub(super) fn wants_to_send(&self) -> bool {
        self.is_writable && self.output.len() > 0
    }

    #[inline]
    pub(super) fn has_read_all(&self) -> bool {
        self.unread_budget == 0
    }

    pub(super) fn memory(&self) -> usize {
        self.input.memory() + self.output.len()
    }

    /// Reads once if there may be input. Returns its length, and a time by which it had arrived.
    pub(super) fn read(&mut self, buffer: &mut [u8], now: Nanos) -> Option<(usize, Nanos)> {
        let (socket, since) = (self.socket.as_ref()?, self.readable_since.take()?);
        let room = if self.phase == Phase::Open { self.unread_budget } else { u64::MAX };
        let room = room.min(buffer.len() as u64) as usize;
        if room == 0 {
            self.readable_since = Some(since);
            return None;
        }
        match rustix::net::recv(socket, &mut buffer[..room], RecvFlags::empty()) {
            Ok((0, _)) => (self.unread_budget, self.has_hung_up) = (0, true),
            Ok((len, _)) => {
                self.unread_budget = self.unread_budget.saturating_sub(len as u64);
                self.backlog = if len < room { 0 } else { self.backlog.saturating_sub(len as u64) };
                if self.backlog > 0 {
                    self.readable_since = Some(since);
                } else if len == room || self.has_hung_up {
                    // What is there now is no older than now, as far as anyone can tell.
                    (self.backlog, self.readable_since) = (self.unread(), Some(now));
                }
                self.partial_since =
                    self.partial_since.map(|start| now.min(start + now.since(since)));
                self.is_starved = false;
                return Some((len, since));
            }
            Err(Errno::AGAIN) => {}
            Err(_) => self.close(),
        }
        None
    }

    /// Adds what was read to its input.
    #[inline]
    pub(super) fn store(&mut self, bytes: &[u8]) -> Result<(), Full> {
        let was_discarding = self.input.is_discarding();
        self.input.push(bytes)?;
        if was_discarding && !self.input.is_discarding() {
            self.partial_since = None;
        }
        Ok(())
    }

    /// Its input holds no whole request, and the kernel has no more.
    pub(super) fn note_starved(&mut self, now: Nanos) {
        self.is_starved = true;
        self.partial_since = self.partial_since.or(Some(now)).filter(|_| !self.input.is_empty());
    }

    /// Drops the first request.
    #[inline]
    pub(super) fn consume(&mut self, len: usize) {
        self.input.consume(len);
        (self.partial_since, self.has_passed_screen) = (None, false);
    }

    /// Sends once.
    pub(super) fn send(&mut self, now: Nanos) {
        let Some(socket) = &self.socket else { return };
        let mut slices = [IoSlice::new(&[]); _];
        let sent = match self.output.front(&mut slices) {
            [one] => rustix::net::send(socket, one, SendFlags::NOSIGNAL),
            many => rustix::net::sendmsg(
                socket,
                many,
                &mut SendAncillaryBuffer::default(),
                SendFlags::NOSIGNAL,
            ),
        };
        match sent {
            Ok(len) => {
                self.output.consume(len);
                self.unsent_since = now;
            }
            Err(Errno::AGAIN) => {
                (self.is_writable, self.unacknowledged) = (false, self.undelivered())
            }
            Err(_) => self.close(),
        }
    }

    /// Its requests have been waiting for its own sake, not for the server's.
    pub(super) fn restart_waits(&mut self, now: Nanos) {
        self.waiting_since = now;
        self.readable_since = self.readable_since.and(Some(now));
        self.partial_since = self.partial_since.and(Some(now));
    }

    /// Limits it to the requests that have arrived.
    pub(super) fn drain(&mut self, now: Nanos) {
        (self.unread_budget, self.active_at) = (self.unread(), now);
        if !self.has_read_all() {
            self.readable_since.get_or_insert(now);
        } else if self.in_progress == 0 && self.memory() == 0 && self.undelivered() == 0 {
            self.close();
        }
    }

    pub(super) fn finish(&mut self, now: Nanos) {
        if self.phase == Phase::Open {
            (self.phase, self.active_at, self.partial_since) = (Phase::Finishing, now, None);
            self.input.clear();
        }
    }

    /// Takes the next step towards closing, if there is one to take.
    #[inline]
    pub(super) fn wind_down(&mut self, now: Nanos) {
        let Some(socket) = self.socket.as_ref().filter(|_| self.phase != Phase::Open) else {
            return;
        };
        if self.in_progress > 0 || self.output.len() > 0 {
            return;
        }
        if self.has_hung_up && self.readable_since.is_none() {
            self.close();
        } else if self.phase == Phase::Finishing {
            let _ = rustix::net::shutdown(socket, Shutdown::Write);
            (self.phase, self.active_at) = (Phase::Lingering, now);
        }
    }

    /// Closes it so that its client sees a reset.
    pub(super) fn reset(&mut self) {
        if let Some(socket) = &self.socket {
            let _ =
                rustix::net::sockopt::set_socket_linger(socket, Some(std::time::Duration::ZERO));
        }
        self.close();
    }

    pub(super) fn close(&mut self) {
        (self.socket, self.phase) = (None, Phase::Closed);
        self.input.clear();
        self.output.consume(self.output.len());
    }

    /// Whether the client has kept the server waiting for too long.
    pub(super) fn is_overdue(&mut self, limits: &Limits, is_draining: bool, now: Nanos) -> bool {
        // The kernel says nothing of a slow reader's progress until a third of its buffer is free.
        if self.output.len() > 0 && now.since(self.unsent_since) > limits.client_timeout {
            let undelivered = self.undelivered();
            if std::mem::replace(&mut self.unacknowledged, undelivered) != undelivered {
                self.unsent_since = now;
            }
        }
        let is_quiet_for = |time| self.in_progress == 0 && now.since(self.active_at) > time;
        // Input that the server has not looked at may complete the request.
        let is_stalled = |start| {
            self.is_starved
                && self.readable_since.unwrap_or(now).since(start) > limits.client_timeout
        };
        match self.phase {
            Phase::Closed => false,
            Phase::Lingering => is_quiet_for(PARTING),
            _ if self.output.len() > 0 => {
                now.since(self.unsent_since) > limits.client_timeout
                    || is_draining && is_quiet_for(PARTING)
            }
            _ => {
                self.partial_since.is_some_and(is_stalled)
                    || !self.is_ready && is_quiet_for(limits.idle_timeout)
            }
        }
    }

    /// Output that the kernel has taken, and the client's machine has not.
    fn undelivered(&self) -> u64 {
        let mut bytes: libc::c_int = 0;
        if let Some(socket) = &self.socket {
            // SAFETY: this request writes one `int`.
            unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
        }
        bytes as u64
    }

    fn unread(&self) -> u64 {
        self.socket.as_ref().and_then(|socket| rustix::io::ioctl_fionread(socket).ok()).unwrap_or(0)
    }
}
