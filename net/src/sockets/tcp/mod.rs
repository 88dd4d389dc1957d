//! Requests over TCP. Connections take turns, and each step is short, so that none holds up the rest.

mod acceptor;
mod client;
mod clients;
mod input;
mod output;
mod screening;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use concord_base::Nanos;
use concord_base::reactor::Registry;
use concord_fast_path::Screen;
use rustix::event::epoll::EventFlags;

use self::acceptor::{Accepted, Door, Reserve};
use self::client::{Client, Phase};
use self::clients::Clients;
use self::input::Next;
use super::listener::BACKLOG;
use super::protocol::{OVERLOADED, Protocol, RefusalBuffer};
use super::source::Source;
use super::{Counters, Limits};
use crate::native::ReplyHeader;
use crate::{Connection, Reason, Refusal, Reply, Status, TOO_LARGE};

/// The most that is read, and so framed, at once.
const READ_BYTES: usize = 32 << 10;
/// The most requests of one connection in a row, while others wait.
const MAX_STREAK: u32 = 32;
/// The most steps in one search for a request.
const STEPS_AT_ONCE: usize = 8;
/// The most connections in one flush.
const SENDS_AT_ONCE: usize = 32;
/// A send costs as much as ten short requests, so replies wait up to this long for those behind them.
const MAX_HOLD: Nanos = Nanos::from_micros(100);
/// The same for a pipeline, while the server has a queue anyway.
const MAX_BUSY_HOLD: Nanos = Nanos::from_micros(500);
const WORTH_SENDING: usize = 16 << 10;

const TOO_MANY: &str = "overloaded: the connection has --max-pipeline requests in progress";

/// A whole request, at the front of the queue.
#[derive(Clone, Copy)]
pub(super) struct Head {
    pub(super) index: usize,
    len: usize,
    pub(super) waiting_since: Nanos,
}

pub(super) struct Tcp {
    doors: Vec<Door>,
    reserve: Reserve,
    clients: Clients,
    read_buffer: Box<[u8]>,
    refusal_buffer: Box<RefusalBuffer>,
    limits: Limits,
    counters: Arc<Counters>,
    pub(super) has_used_kernel: bool,
}

impl Tcp {
    pub(super) fn new(limits: Limits, counters: Arc<Counters>) -> io::Result<Self> {
        Ok(Self {
            doors: Vec::new(),
            reserve: Reserve::new(),
            clients: Clients::new(limits, counters.clone())?,
            read_buffer: vec![0; READ_BYTES].into(),
            refusal_buffer: Box::new([0; _]),
            limits,
            counters,
            has_used_kernel: false,
        })
    }

    pub(super) fn listen(
        &mut self,
        socket: OwnedFd,
        port: u16,
        protocol: Protocol,
        number: u32,
        registry: &Registry,
    ) -> io::Result<()> {
        Source::Listener(self.doors.len()).watch(&socket, registry)?;
        self.doors.push(Door::new(socket, port, protocol, number));
        Ok(())
    }

    pub(super) fn handle_knock(&mut self, door: usize) {
        self.doors[door].may_have_clients = true;
    }

    #[inline]
    pub(super) fn handle_event(&mut self, index: usize, flags: EventFlags, now: Nanos) {
        if let Some(client) = self.clients.get_mut(index) {
            client.handle_event(flags, now);
            self.clients.settle(index, &self.doors, now);
        }
    }

    /// Takes at most one client from each listener.
    #[inline]
    pub(super) fn accept(&mut self, registry: &Registry, now: Nanos) {
        for door in 0..self.doors.len() {
            if self.doors[door].may_have_clients {
                self.accept_one(door, registry, now);
            }
        }
    }

    /// Says whether a client was waiting.
    fn accept_one(&mut self, index: usize, registry: &Registry, now: Nanos) -> bool {
        let door = &mut self.doors[index];
        match door.accept(self.clients.has_room(), &mut self.reserve, &mut self.refusal_buffer) {
            Accepted::Client(socket) => {
                self.clients.add(socket, (index, door.number), registry, now)
            }
            Accepted::Refused => self.counters.count(Reason::TooManyConnections),
            Accepted::Nobody => return false,
        }
        true
    }

    pub(super) fn tick(&mut self, is_draining: bool, now: Nanos) {
        self.reserve.restore();
        self.doors.iter_mut().for_each(|door| door.may_have_clients |= door.has_failed);
        self.clients.tick(&self.doors, is_draining, now);
    }

    /// Whether anything depends on the passing of time.
    pub(super) fn needs_ticks(&self) -> bool {
        self.has_clients() || self.doors.iter().any(|door| door.has_failed)
    }

    /// Of the first client that may have a request.
    #[inline]
    pub(super) fn waiting_since(&self) -> Option<Nanos> {
        self.clients.ready.front().map(|&index| self.clients[index].waiting_since)
    }

    pub(super) fn has_chores(&self) -> bool {
        !self.clients.dirty.is_empty() || self.doors.iter().any(|door| door.may_have_clients)
    }

    pub(super) fn has_clients(&self) -> bool {
        !self.clients.is_empty()
    }

    /// Works towards the next request. `None` need not mean that there is none.
    #[inline]
    pub(super) fn head(&mut self, screen: &mut Option<Screen>, now: Nanos) -> Option<Head> {
        for _ in 0..STEPS_AT_ONCE {
            let index = *self.clients.ready.front()?;
            if let Some(len) = self.step(index, screen, now) {
                return Some(Head { index, len, waiting_since: self.clients[index].waiting_since });
            }
            self.end_step(index, now);
        }
        None
    }

    /// Gives the length of the client's next request, or else does one thing to get there.
    #[inline]
    fn step(&mut self, index: usize, screen: &mut Option<Screen>, now: Nanos) -> Option<usize> {
        let client = &mut self.clients[index];
        let door = &self.doors[client.door];
        if !client.wants_turn(door.is_in_order, &self.limits) {
            return None;
        }
        match client
            .input
            .next(&door.protocol, door.protocol.header_len() + self.limits.max_request)
        {
            Next::Request(len) => {
                if screen.as_mut().is_none_or(|screen| self.passes(index, len, screen, now)) {
                    if self.clients[index].in_progress < self.limits.max_pipeline {
                        return Some(len);
                    }
                    self.refuse(index, Reason::Overloaded, TOO_MANY, Some(len), now);
                }
            }
            Next::TooLarge(len) => self.refuse(index, Reason::TooLarge, TOO_LARGE, len, now),
            Next::Invalid(message) => self.refuse(index, Reason::Invalid, message, None, now),
            Next::Skip(len) => client.consume(len),
            Next::Nothing if client.phase == Phase::Open && client.has_read_all() => {
                client.finish(now)
            }
            Next::Nothing => self.read(index, now),
        }
        None
    }

    /// Keeps the first client at the front, moves it to the back, or takes it out of the queue.
    #[inline]
    fn end_step(&mut self, index: usize, now: Nanos) {
        self.clients.ready.pop_front();
        let client = &mut self.clients[index];
        (client.is_ready, client.streak) = (false, (client.streak + 1) % MAX_STREAK);
        self.clients.settle(index, &self.doors, now);
    }

    fn read(&mut self, index: usize, now: Nanos) {
        let client = &mut self.clients[index];
        let Some((len, arrived)) = client.read(&mut self.read_buffer, now) else {
            return client.note_starved(now);
        };
        self.has_used_kernel = true;
        if len == READ_BYTES {
            // That was a turn's worth of time.
            client.streak = MAX_STREAK - 1;
        }
        if client.phase == Phase::Open {
            client.waiting_since = client.waiting_since.max(arrived);
            let bytes = &self.read_buffer[..len];
            self.clients.make_room(index, &self.doors, now, |client| client.store(bytes));
        }
    }

    /// Starts the request, and shows `take` its bytes, the length of any header, and its connection.
    #[inline]
    pub(super) fn receive<T>(
        &mut self,
        head: Head,
        now: Nanos,
        take: impl FnOnce(&[u8], usize, Connection) -> T,
    ) -> T {
        let client = &mut self.clients[head.index];
        let header_len = self.doors[client.door].protocol.header_len();
        let taken = take(&client.input.bytes()[..head.len], header_len, client.identity);
        (client.in_progress, client.active_at) = (client.in_progress + 1, now);
        client.consume(head.len);
        self.end_step(head.index, now);
        taken
    }

    /// Says whether the protocol allowed it.
    pub(super) fn shed(&mut self, head: Head, now: Nanos) -> bool {
        let client = &mut self.clients[head.index];
        let door = &self.doors[client.door];
        if !door.protocol.may_shed(&client.input.bytes()[..head.len]) {
            return false;
        }
        if door.is_in_order {
            client.restart_waits(now);
        }
        self.refuse(head.index, Reason::Overloaded, OVERLOADED, Some(head.len), now);
        self.end_step(head.index, now);
        true
    }

    /// Answers the first request in the input. If its length is unknown, no other can follow it.
    fn refuse(
        &mut self,
        index: usize,
        reason: Reason,
        message: &str,
        len: Option<usize>,
        now: Nanos,
    ) {
        self.counters.count(reason);
        let client = &mut self.clients[index];
        let bytes = client.input.bytes();
        let request = len.and_then(|len| bytes.get(..len)).unwrap_or(bytes);
        let refusal = Refusal::new(reason, message.as_bytes(), request);
        let response = self.doors[client.door].protocol.refuse(&refusal, &mut self.refusal_buffer);
        client.active_at = now;
        match len.filter(|_| response.is_some()) {
            Some(len) => client.consume(len),
            None => client.finish(now),
        }
        self.clients.write(index, response.unwrap_or_default(), &self.doors, now);
    }

    #[inline]
    pub(super) fn reply(
        &mut self,
        index: usize,
        header: ReplyHeader,
        reply: &Reply<'_>,
        now: Nanos,
    ) {
        let door = &self.doors[self.clients[index].door];
        let response = match &door.protocol {
            Protocol::Native => {
                self.clients.write(index, &header.encode(), &self.doors, now);
                Some(reply.body)
            }
            _ if reply.status == Status::Ok => Some(reply.body),
            protocol => protocol.refuse(
                &Refusal::new(Reason::Failed, reply.body, reply.request),
                &mut self.refusal_buffer,
            ),
        };
        self.clients.write(index, response.unwrap_or_default(), &self.doors, now);
        let client = &mut self.clients[index];
        (client.in_progress, client.active_at) = (client.in_progress - 1, now);
        if reply.is_last || response.is_none() {
            client.finish(now);
        } else if door.is_in_order {
            client.restart_waits(now);
        }
        self.clients.settle(index, &self.doors, now);
    }

    /// Under load, replies leave in bursts, which wake their clients' threads less often.
    #[inline]
    pub(super) fn flush(&mut self, now: Nanos, more_soon: bool) {
        let Some(&first) = self.clients.dirty.front() else { return };
        if more_soon && !self.is_due(first, MAX_HOLD, now) {
            return;
        }
        for _ in 0..self.clients.dirty.len().min(SENDS_AT_ONCE) {
            let is_due = self.is_due(
                self.clients.dirty[0],
                if more_soon { MAX_BUSY_HOLD } else { MAX_HOLD },
                now,
            );
            let index = self.clients.dirty.pop_front().expect("there are that many");
            let client = &mut self.clients[index];
            let has_pipeline =
                client.is_ready || client.in_progress > 0 && self.doors[client.door].is_in_order;
            if is_due || !has_pipeline {
                let was_paused = client.output.len() >= self.limits.max_unsent;
                client.send(now);
                self.has_used_kernel = true;
                if was_paused {
                    client.restart_waits(now);
                }
            }
            client.is_dirty = false;
            self.clients.settle(index, &self.doors, now);
        }
    }

    #[inline]
    fn is_due(&self, index: usize, hold: Nanos, now: Nanos) -> bool {
        let client = &self.clients[index];
        client.output.len() >= WORTH_SENDING || now.since(client.unsent_since) >= hold
    }

    /// Closes the listeners, and limits each client to the requests that have arrived.
    pub(super) fn drain(&mut self, registry: &Registry, now: Nanos) {
        for door in 0..self.doors.len() {
            // Closing resets the connections that wait to be accepted, whatever they have sent.
            (0..BACKLOG).all(|_| self.accept_one(door, registry, now));
            self.doors[door].close();
        }
        self.clients.change_all(Client::drain, &self.doors, now);
    }

    /// Starts no further request. Replies are still sent.
    pub(super) fn finish(&mut self, now: Nanos) {
        self.clients.change_all(Client::finish, &self.doors, now);
    }
}
