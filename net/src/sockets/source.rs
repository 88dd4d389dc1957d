//! Which sockets have news. Edge-triggered: each must remember that until it has been acted on.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use concord_base::Nanos;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec};

const EVENTS_AT_ONCE: usize = 128;

/// Who an event is for, by index.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Waker,
    Listener(usize),
    Connection(usize),
    Udp(usize),
}

impl Source {
    fn encode(self) -> u64 {
        let (kind, index) = match self {
            Self::Waker => (0, 0),
            Self::Listener(index) => (1, index),
            Self::Connection(index) => (2, index),
            Self::Udp(index) => (3, index),
        };
        (index as u64) << 2 | kind
    }

    fn decode(code: u64) -> Self {
        let index = (code >> 2) as usize;
        [Self::Waker, Self::Listener(index), Self::Connection(index), Self::Udp(index)]
            [code as usize & 3]
    }
}

pub(super) struct Poller {
    epoll: OwnedFd,
    events: Vec<epoll::Event>,
}

impl Poller {
    pub(super) fn new() -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        Ok(Self { epoll, events: Vec::with_capacity(EVENTS_AT_ONCE) })
    }

    /// Closing the descriptor ends this, unless a forked child has a copy. Events may then still
    /// come for its index, so every event is taken as no more than a hint.
    pub(super) fn watch(&self, descriptor: impl AsFd, source: Source) -> io::Result<()> {
        let interest = match source {
            Source::Connection(_) => EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP,
            _ => EventFlags::IN,
        };
        let data = EventData::new_u64(source.encode());
        Ok(epoll::add(&self.epoll, descriptor, data, interest | EventFlags::ET)?)
    }

    #[inline]
    pub(super) fn poll(&mut self) -> impl Iterator<Item = (Source, EventFlags)> {
        // With a valid descriptor and no waiting, it cannot fail.
        let _ =
            epoll::wait(&self.epoll, spare_capacity(&mut self.events), Some(&Timespec::default()));
        self.events.drain(..).map(|event| (Source::decode(event.data.u64()), event.flags))
    }

    /// Returns when there is an event, without taking it; or on a signal, or after `timeout`.
    pub(super) fn sleep(&self, timeout: Nanos) {
        let timeout = Timespec::try_from(std::time::Duration::from(timeout)).ok();
        let _ =
            rustix::event::poll(&mut [PollFd::new(&self.epoll, PollFlags::IN)], timeout.as_ref());
    }
}
