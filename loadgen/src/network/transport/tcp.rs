//! A pool of TCP connections, each of which is replaced when it closes.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use concord_base::Nanos;

use super::connection::{Connection, End, Scratch, State};
use super::lanes::Lanes;
use super::poller::{self, Poller};
use super::{Activity, Clock, Layout, Listener, News, Route, Transport, TransportCounts};
use crate::network::codec::{Awaited, Codec, Conventions};
use crate::network::fault::Fault;

/// After a fault, up to `RETRIES_AT_ONCE` connections are tried again this often.
const RETRY_INTERVAL: Duration = Duration::from_millis(10);
const RETRIES_AT_ONCE: usize = 64;

pub(super) struct Tcp<'a> {
    route: &'a Route<'a>,
    codec: &'a dyn Codec,
    conventions: Conventions,
    /// Whether a request can only go to an idle connection, so that the others need not be searched.
    needs_idle: bool,
    /// The index of the address that new connections try.
    address: usize,
    connections: Vec<Connection>,
    lanes: Lanes,
    /// The connections that have output to send. One may be here twice.
    unsent: Vec<usize>,
    /// Those that wait for a retry.
    closed: VecDeque<usize>,
    /// How many are not open, and how many of those have failed.
    unready: usize,
    failed: usize,
    next_retry: Instant,
    poller: Poller,
    scratch: Scratch,
    counts: TransportCounts,
}

impl<'a> Tcp<'a> {
    pub(super) fn open(
        route: &'a Route<'a>,
        codec: &'a dyn Codec,
        layout: Layout,
    ) -> Result<Self, Fault> {
        let conventions = codec.conventions();
        let mut tcp = Self {
            route,
            codec,
            conventions,
            needs_idle: conventions.is_ordered && layout.pipeline == Some(1),
            address: 0,
            connections: (0..layout.connections)
                .map(|_| Connection::new(codec, layout.pipeline))
                .collect(),
            lanes: Lanes::new(layout),
            unsent: Vec::new(),
            closed: VecDeque::new(),
            unready: layout.connections,
            failed: 0,
            next_retry: Instant::now(),
            poller: Poller::new(layout.connections)?,
            scratch: Scratch::default(),
            counts: TransportCounts::default(),
        };
        // One at a time, so that the server's queue of new connections cannot overflow.
        let mut index = 0;
        while index < layout.connections {
            match tcp.open_one(index) {
                Ok(()) => index += 1,
                Err(Fault::Io(_) | Fault::Slow(..))
                    if index == 0 && tcp.address + 1 < route.addresses.len() =>
                {
                    tcp.connections[0] = Connection::new(codec, layout.pipeline);
                    tcp.address += 1;
                }
                Err(fault) => return Err(fault),
            }
        }
        tcp.take_activity();
        Ok(tcp)
    }

    fn open_one(&mut self, index: usize) -> Result<(), Fault> {
        self.connect(index)?;
        let clock = Clock(Instant::now());
        while self.connections[index].state != State::Open {
            self.check_timeout(index)?;
            let connection = &self.connections[index];
            let socket =
                connection.stream().map(|stream| (&stream.socket, wants_write(connection)));
            poller::wait(socket.into_iter(), self.route.timeout.since(clock.now()).into());
            match self.advance(index, clock, &mut |_| Ok(()))? {
                Some(End::Fault(fault)) => return Err(fault),
                Some(End::Announced) => return Err(Fault::Closed),
                None => self.flush(clock, &mut drop),
            }
        }
        Ok(())
    }

    fn connect(&mut self, index: usize) -> Result<(), Fault> {
        let Route { addresses, tls, .. } = self.route;
        self.scratch.activity.openings += 1;
        self.connections[index].address = self.address;
        let stream =
            self.connections[index].connect(addresses[self.address], tls.as_ref(), self.codec)?;
        self.poller.add(&stream.socket, index, true)
    }

    fn check_timeout(&self, index: usize) -> Result<(), Fault> {
        let (connection, timeout) = (&self.connections[index], self.route.timeout);
        match connection.state {
            State::Connecting | State::Greeting if connection.began.elapsed() >= timeout.into() => {
                Err(Fault::Slow(connection.awaited_step(), timeout))
            }
            _ => Ok(()),
        }
    }

    /// Takes one step with a connection, and keeps the lists in line with it.
    #[inline]
    fn advance(
        &mut self,
        index: usize,
        clock: Clock,
        listener: Listener<'_>,
    ) -> Result<Option<End>, Fault> {
        let connection = &mut self.connections[index];
        let (was_open, was_idle, had_output) =
            (connection.state == State::Open, connection.is_idle(), connection.has_output());
        let end = connection.advance(
            (&self.poller, index),
            self.codec,
            &mut self.scratch,
            clock,
            listener,
        )?;
        if !was_open && connection.state == State::Open {
            self.address = connection.address;
            self.unready -= 1;
            self.failed -= usize::from(std::mem::take(&mut connection.has_failed));
        }
        let is_idle = connection.is_idle() && end.is_none();
        if is_idle && !was_idle && self.conventions.is_ordered {
            self.lanes.add_idle(index);
        } else if was_idle && !is_idle {
            self.lanes.remove_idle(index);
        }
        self.unsent.extend((!had_output && connection.has_output()).then_some(index));
        Ok(end)
    }

    /// A connection that closes as its protocol allows is replaced at once, and its requests are sent again.
    #[cold]
    fn handle_end(&mut self, index: usize, end: End, listener: Listener<'_>) -> Result<(), Fault> {
        let connection = &mut self.connections[index];
        if let End::Fault(fault) = end {
            let is_silent_close =
                matches!(fault, Fault::Closed | Fault::Reset) && connection.state == State::Open;
            let may_resend = is_silent_close && connection.outbox.handle_cut_off();
            if !may_resend {
                return self.fail(index, fault, listener);
            }
        }
        connection.outbox.rewind();
        self.counts.resent += connection.outbox.len() as u64;
        // A server that closes each connection unused must not get new ones in a tight loop.
        let backs_off = !connection.has_served && connection.outbox.len() == 0;
        self.close(index);
        if backs_off {
            self.closed.push_back(index);
            return Ok(());
        }
        self.reconnect(index, listener)
    }

    fn reconnect(&mut self, index: usize, listener: Listener<'_>) -> Result<(), Fault> {
        self.counts.reconnections += u64::from(!self.connections[index].has_failed);
        self.connect(index).or_else(|fault| self.fail(index, fault, listener))
    }

    fn close(&mut self, index: usize) {
        self.unready += usize::from(self.connections[index].state == State::Open);
        self.connections[index].close();
    }

    fn fail(&mut self, index: usize, fault: Fault, listener: Listener<'_>) -> Result<(), Fault> {
        listener(News::Fault(fault))?;
        self.abandon(index).try_for_each(|id| listener(News::Lost(id)))
    }

    /// Leaves a connection for a retry, and returns the ids of its requests.
    fn abandon(&mut self, index: usize) -> impl Iterator<Item = u64> + use<> {
        self.close(index);
        self.closed.push_back(index);
        let connection = &mut self.connections[index];
        self.failed += usize::from(!std::mem::replace(&mut connection.has_failed, true));
        connection.gathered.clear();
        connection.outbox.clear()
    }

    #[cold]
    fn retry(&mut self, listener: Listener<'_>) -> Result<(), Fault> {
        self.next_retry = Instant::now() + RETRY_INTERVAL;
        debug_assert_eq!(
            self.unready,
            self.connections.iter().filter(|one| one.state != State::Open).count()
        );
        debug_assert_eq!(self.failed, self.connections.iter().filter(|one| one.has_failed).count());
        if self.route.may_fail_over && self.is_down() && !self.closed.is_empty() {
            self.address = (self.address + 1) % self.route.addresses.len();
        }
        for _ in 0..self.closed.len().min(RETRIES_AT_ONCE) {
            let index = self.closed.pop_front().expect("there are that many");
            self.reconnect(index, listener)?;
        }
        for index in 0..self.connections.len() {
            self.check_timeout(index).or_else(|fault| self.fail(index, fault, listener))?;
        }
        Ok(())
    }
}

fn wants_write(connection: &Connection) -> bool {
    connection.state == State::Connecting || connection.has_output()
}

impl Transport for Tcp<'_> {
    fn has_room(&self) -> bool {
        if self.needs_idle { self.lanes.has_idle() } else { self.lanes.has_room(&self.connections) }
    }

    fn is_down(&self) -> bool {
        self.failed == self.connections.len()
    }

    fn queue(
        &mut self,
        class: usize,
        due: Option<Nanos>,
        encode: &mut dyn FnMut(&mut Vec<u8>) -> Awaited,
    ) {
        let index = self.lanes.choose(class, &self.connections);
        let connection = &mut self.connections[index];
        self.unsent.extend((!connection.has_output()).then_some(index));
        connection.outbox.push(encode);
        connection.gathered.push(due);
    }

    fn flush(&mut self, clock: Clock, offered: &mut dyn FnMut(Nanos)) {
        self.unsent.retain(|&index| {
            let (connection, start) = (&mut self.connections[index], clock.now());
            let is_blocked = connection.flush(&mut self.scratch.activity);
            connection.gathered.drain(..).flatten().for_each(|due| offered(start.since(due)));
            is_blocked
        });
    }

    fn receive(&mut self, clock: Clock, listener: Listener<'_>) -> Result<(), Fault> {
        for nth in 0..self.poller.poll()? {
            let index = self.poller.ready(nth);
            if let Some(end) = self.advance(index, clock, listener)? {
                self.handle_end(index, end, listener)?;
            }
        }
        if self.unready > 0 && Instant::now() >= self.next_retry {
            self.retry(listener)?;
        }
        Ok(())
    }

    fn wait(&self, limit: Duration) {
        let sockets = self
            .connections
            .iter()
            .filter_map(|one| Some((&one.stream()?.socket, wants_write(one))));
        poller::wait(sockets, if self.unready > 0 { limit.min(RETRY_INTERVAL) } else { limit });
    }

    fn take_activity(&mut self) -> Activity {
        std::mem::take(&mut self.scratch.activity)
    }

    fn reset(&mut self) {
        for index in 0..self.connections.len() {
            if self.connections[index].outbox.len() > 0
                && self.connections[index].state != State::Closed
            {
                drop(self.abandon(index));
            }
        }
    }

    fn counts(&self) -> TransportCounts {
        self.counts
    }
}
