//! Which sockets have something to read.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::network::fault::{Fault, unless_blocked};

/// Up to this many sockets are read directly, since an empty read of each costs less than asking epoll.
const READ_DIRECTLY: usize = 2;
const EVENTS_AT_ONCE: usize = 64;

pub(super) struct Poller {
    /// `None` if every socket counts as ready.
    epoll: Option<OwnedFd>,
    sockets: usize,
    events: Vec<epoll::Event>,
}

impl Poller {
    pub(super) fn new(sockets: usize) -> Result<Self, Fault> {
        let epoll = (sockets > READ_DIRECTLY).then(|| epoll::create(epoll::CreateFlags::CLOEXEC));
        Ok(Self { epoll: epoll.transpose()?, sockets, events: Vec::with_capacity(EVENTS_AT_ONCE) })
    }

    /// Closing the socket undoes this. One that `is_connecting` is also ready once that is over.
    pub(super) fn add(
        &self,
        socket: impl AsFd,
        index: usize,
        is_connecting: bool,
    ) -> Result<(), Fault> {
        let flags = if is_connecting { EventFlags::OUT } else { EventFlags::IN };
        let add = |epoll| epoll::add(epoll, &socket, EventData::new_u64(index as u64), flags);
        Ok(self.epoll.iter().try_for_each(add)?)
    }

    pub(super) fn handle_connected(&self, socket: impl AsFd, index: usize) -> Result<(), Fault> {
        let modify =
            |epoll| epoll::modify(epoll, &socket, EventData::new_u64(index as u64), EventFlags::IN);
        Ok(self.epoll.iter().try_for_each(modify)?)
    }

    /// Finds the sockets that may be ready, and says how many there are.
    #[inline]
    pub(super) fn poll(&mut self) -> Result<usize, Fault> {
        let Some(epoll) = &self.epoll else { return Ok(self.sockets) };
        self.events.clear();
        unless_blocked(epoll::wait(
            epoll,
            spare_capacity(&mut self.events),
            Some(&Timespec::default()),
        ))?;
        Ok(self.events.len())
    }

    /// The index of the `nth` of those.
    #[inline]
    pub(super) fn ready(&self, nth: usize) -> usize {
        self.events.get(nth).map_or(nth, |event| event.data.u64() as usize)
    }
}

/// Sleeps until one of `sockets` can be read, or written if its flag is set, or for `limit`.
pub(super) fn wait<'a, S: AsFd + 'a>(
    sockets: impl Iterator<Item = (&'a S, bool)>,
    limit: Duration,
) {
    let wanted = |writes| if writes { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN };
    let mut sockets: Vec<_> =
        sockets.map(|(socket, writes)| PollFd::new(socket, wanted(writes))).collect();
    // Whatever is wrong shows when the sockets are used.
    let _ = poll(&mut sockets, Timespec::try_from(limit).ok().as_ref());
}
