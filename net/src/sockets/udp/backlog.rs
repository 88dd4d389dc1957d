//! The datagrams that wait for the dispatcher, one after the other in a ring of bytes.

use std::io;

use bytemuck::{Pod, Zeroable};
use concord_base::{Nanos, memory};
use memmap2::MmapMut;

use super::outbox::Route;

pub(super) const MAX_DATAGRAMS: usize = 8192;
const MAX_BYTES: usize = 16 << 20;

/// What precedes a datagram's bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Metadata {
    arrived: u64,
    len: usize,
    route: Route,
}

/// A request, with its header.
pub(in crate::sockets) struct Datagram<'a> {
    pub(in crate::sockets) bytes: &'a [u8],
    pub(in crate::sockets) route: &'a Route,
    pub(in crate::sockets) arrived: Nanos,
}

pub(super) struct Backlog {
    /// Pages take memory only once they have been used.
    ring: MmapMut,
    /// Where the first datagram starts, and where the next will.
    front: usize,
    back: usize,
    /// Where the earlier datagrams end, if the later ones have wrapped around to the start of the ring.
    wrap: Option<usize>,
    len: usize,
}

fn footprint(len: usize) -> usize {
    size_of::<Metadata>() + len.next_multiple_of(align_of::<Metadata>())
}

impl Backlog {
    pub(super) fn new() -> io::Result<Self> {
        let ring = memory::reserve(MAX_BYTES)?;
        Ok(Self { ring, front: 0, back: 0, wrap: None, len: 0 })
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// When the first datagram arrived.
    #[inline]
    pub(super) fn since(&self) -> Option<Nanos> {
        (!self.is_empty()).then(|| Nanos(self.metadata_at(self.front).arrived))
    }

    /// Returns whether there was room.
    #[inline]
    pub(super) fn push(&mut self, Datagram { bytes, route, arrived }: Datagram<'_>) -> bool {
        if self.is_empty() {
            // Start again at the beginning of the ring, which is the part that is in the processor's cache.
            self.front = 0;
            self.back = 0;
        }
        let size = footprint(bytes.len());
        if self.wrap.is_none() && self.back + size > self.ring.len() && size <= self.front {
            self.wrap = Some(self.back);
            self.back = 0;
        }
        let end = if self.wrap.is_some() { self.front } else { self.ring.len() };
        if self.back + size > end || self.len == MAX_DATAGRAMS {
            return false;
        }
        let (metadata, room) = self.ring[self.back..].split_at_mut(size_of::<Metadata>());
        *bytemuck::from_bytes_mut(metadata) =
            Metadata { arrived: arrived.0, len: bytes.len(), route: *route };
        room[..bytes.len()].copy_from_slice(bytes);
        self.back += size;
        self.len += 1;
        true
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Datagram<'_>> {
        self.len = self.len.checked_sub(1)?;
        let start = self.front;
        self.front += footprint(self.metadata_at(start).len);
        if self.wrap == Some(self.front) {
            self.front = 0;
            self.wrap = None;
        }
        let Metadata { arrived, len, route } = self.metadata_at(start);
        Some(Datagram {
            bytes: &self.ring[start + size_of::<Metadata>()..][..*len],
            route,
            arrived: Nanos(*arrived),
        })
    }

    #[inline]
    fn metadata_at(&self, start: usize) -> &Metadata {
        bytemuck::from_bytes(&self.ring[start..][..size_of::<Metadata>()])
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[test]
    fn it_is_a_queue_that_refuses_only_when_nearly_full() {
        let (mut backlog, mut model, mut refusals) = (Backlog::new().unwrap(), VecDeque::new(), 0);
        let (route, mut random) = (&Route::zeroed(), 1_u64);
        for step in 0..20_000 {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let is_filling = step / 2_000 % 2 == 0;
            if (random >> 62 > 0) == is_filling {
                let bytes = vec![step as u8; usize::from((random >> 32) as u16)];
                if backlog.push(Datagram { bytes: &bytes, route, arrived: Nanos(step) }) {
                    model.push_back((Nanos(step), bytes));
                } else {
                    refusals += 1;
                    let held: usize = model.iter().map(|(_, bytes)| footprint(bytes.len())).sum();
                    assert!(held > MAX_BYTES - 2 * footprint(1 << 16));
                }
            } else {
                assert_eq!(backlog.since(), model.front().map(|&(arrived, _)| arrived));
                assert_eq!(
                    backlog.pop().map(|first| (first.arrived, first.bytes.to_vec())),
                    model.pop_front()
                );
            }
        }
        assert!(refusals > 100);
    }
}
