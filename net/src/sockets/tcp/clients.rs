//! The table of connections, with the queues and the memory that they share.

use std::collections::VecDeque;
use std::io;
use std::num::NonZeroU64;
use std::ops::{Index, IndexMut};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use concord_base::Nanos;
use concord_base::reactor::Registry;
use slab::Slab;

use super::acceptor::Door;
use super::client::{Client, Phase};
use crate::Connection;
use crate::sockets::pool::{Full, Pool};
use crate::sockets::source::Source;
use crate::sockets::{Counters, Limits};

/// Every connection's timeouts are checked once in this many ticks.
const TICKS_PER_SWEEP: usize = 32;

pub(super) struct Clients {
    table: Slab<Client>,
    /// Those that may have a request, in the order of their turns.
    pub(super) ready: VecDeque<usize>,
    /// Those with output that the kernel may take.
    pub(super) dirty: VecDeque<usize>,
    pool: Pool,
    limits: Limits,
    counters: Arc<Counters>,
    /// No index this high has been used.
    high_water: usize,
    sweep_cursor: usize,
}

impl Clients {
    pub(super) fn new(limits: Limits, counters: Arc<Counters>) -> io::Result<Self> {
        Ok(Self {
            table: Slab::with_capacity(limits.max_connections),
            ready: VecDeque::with_capacity(limits.max_connections),
            dirty: VecDeque::with_capacity(limits.max_connections),
            pool: Pool::new(limits.max_buffered)?,
            limits,
            counters,
            high_water: 0,
            sweep_cursor: 0,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub(super) fn has_room(&self) -> bool {
        self.table.len() < self.limits.max_connections
    }

    pub(super) fn get_mut(&mut self, index: usize) -> Option<&mut Client> {
        self.table.get_mut(index)
    }

    pub(super) fn add(
        &mut self,
        socket: OwnedFd,
        (door, listener): (usize, u32),
        registry: &Registry,
        now: Nanos,
    ) {
        let index = self.table.vacant_key();
        if Source::Connection(index).watch(&socket, registry).is_err() {
            return self.counters.refused.increment();
        }
        let share = self.limits.share;
        let id = NonZeroU64::MIN
            .saturating_add(share.spread(self.counters.accepted.get() as usize) as u64);
        let identity = Connection { id, index: share.spread(index) as u32, listener };
        self.table.insert(Client::new(socket, identity, door, &self.pool, now));
        self.high_water = self.high_water.max(index + 1);
        self.counters.accepted.increment();
        self.counters.open.set(self.table.len() as u64);
    }

    /// Puts a client where its state says that it belongs. Called after every change to one.
    #[inline]
    pub(super) fn settle(&mut self, index: usize, doors: &[Door], now: Nanos) {
        let client = &mut self.table[index];
        client.wind_down(now);
        if !client.is_ready && client.wants_turn(doors[client.door].is_in_order, &self.limits) {
            client.is_ready = true;
            // A pipeline goes on where it left off, so that its replies can go out together.
            if client.streak > 0 {
                self.ready.push_front(index)
            } else {
                self.ready.push_back(index)
            }
        }
        if !client.is_dirty && client.wants_to_send() {
            client.is_dirty = true;
            self.dirty.push_back(index);
        }
        if !client.is_ready && client.in_progress == 0 {
            client.streak = 0;
            if client.phase == Phase::Closed && !client.is_dirty {
                self.table.remove(index);
                self.counters.buffered.set(self.pool.in_use() as u64);
                self.counters.open.set(self.table.len() as u64);
            }
        }
    }

    /// Makes a change to every client, and settles each.
    pub(super) fn change_all(
        &mut self,
        change: fn(&mut Client, Nanos),
        doors: &[Door],
        now: Nanos,
    ) {
        for index in 0..self.high_water {
            if let Some(client) = self.table.get_mut(index) {
                change(client, now);
                self.settle(index, doors, now);
            }
        }
    }

    /// Repeats `store` until it succeeds, closing whichever client holds the most memory each time
    /// that it does not. Leaves the client at `index` unsettled.
    #[inline]
    pub(super) fn make_room(
        &mut self,
        index: usize,
        doors: &[Door],
        now: Nanos,
        mut store: impl FnMut(&mut Client) -> Result<(), Full>,
    ) {
        while self.table[index].phase != Phase::Closed && store(&mut self.table[index]).is_err() {
            let holders =
                self.table.iter().map(|(other, client)| (client.memory(), other == index, other));
            let (.., greediest) = holders.max().expect("there is a client");
            self.table[greediest].close();
            self.counters.evicted.increment();
            if greediest != index {
                self.settle(greediest, doors, now);
            }
        }
    }

    /// Adds to a client's output, and leaves it unsettled.
    #[inline]
    pub(super) fn write(&mut self, index: usize, mut bytes: &[u8], doors: &[Door], now: Nanos) {
        let client = &mut self.table[index];
        if client.output.len() == 0 {
            client.unsent_since = now;
        }
        self.make_room(index, doors, now, |client| client.output.push(&mut bytes));
    }

    /// Closes those that are overdue, among a share of them.
    pub(super) fn tick(&mut self, doors: &[Door], is_draining: bool, now: Nanos) {
        self.counters.buffered.set(self.pool.in_use() as u64);
        for _ in 0..self.high_water.min(self.high_water / TICKS_PER_SWEEP + 64) {
            let index = self.sweep_cursor % self.high_water;
            self.sweep_cursor = index + 1;
            if let Some(client) = self.table.get_mut(index)
                && client.is_overdue(&self.limits, is_draining, now)
            {
                self.counters.timed_out.add((client.phase != Phase::Lingering).into());
                client.close();
                self.settle(index, doors, now);
            }
        }
    }
}

impl Index<usize> for Clients {
    type Output = Client;

    #[inline]
    fn index(&self, index: usize) -> &Client {
        &self.table[index]
    }
}

impl IndexMut<usize> for Clients {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut Client {
        &mut self.table[index]
    }
}
