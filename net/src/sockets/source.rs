//! Which socket an event of the reactor is for.

use std::io;
use std::os::fd::AsFd;

use concord_base::reactor::{EventFlags, Registry};

/// A socket, by its index among those of its kind.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Listener(usize),
    Connection(usize),
    Udp(usize),
}

impl Source {
    /// Has the events of `socket` reported as this source's, until it is closed.
    pub(super) fn watch(self, socket: impl AsFd, registry: &Registry) -> io::Result<()> {
        let (kind, index, interest) = match self {
            Self::Listener(index) => (0, index, EventFlags::IN),
            Self::Connection(index) => {
                (1, index, EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP)
            }
            Self::Udp(index) => (2, index, EventFlags::IN),
        };
        registry.watch(socket, (index as u64) << 2 | kind, interest)
    }

    #[inline]
    pub(super) fn from_token(token: u64) -> Self {
        let index = (token >> 2) as usize;
        match token & 3 {
            0 => Self::Listener(index),
            1 => Self::Connection(index),
            _ => Self::Udp(index),
        }
    }
}
