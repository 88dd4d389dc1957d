//! The shared memory: `Header`, `[Planned]`, `[Recorded]`, payloads, replies.
//!
//! The generator writes everything before the server starts. From then until it exits, the server
//! alone writes, and the generator reads only through atomics, to follow its progress.

use std::fs::File;
use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::{Pod, Zeroable};
use concord_base::Nanos;
use memmap2::{MmapOptions, MmapRaw};

use super::Error;

pub(super) const MAGIC: [u8; 8] = *b"CNCDRPLY";
pub(super) const VERSION: u32 = 1;

/// The most memory that one schedule takes, with its payloads and replies.
pub const MAX_SCHEDULE_BYTES: usize = u32::MAX as usize + 1;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    pub(super) magic: [u8; 8],
    pub(super) version: u32,
    pub(super) sequential: u32,
    pub(super) requests: u32,
    pub(super) payload_bytes: u32,
    pub(super) reply_bytes: u32,
    /// This and the next three fields are the server's `ServerFacts`.
    pub(super) flags: u32,
    pub(super) workers: u32,
    pub(super) dispatchers: u32,
    /// Zero when requests run to completion.
    pub(super) quantum_ns: u64,
    /// When the server stops injecting, even if it has fallen behind.
    pub(super) cutoff_ns: u64,
    /// The server's process, which a wrapper may have started.
    pub(super) process_id: u64,
}

pub(super) const OPENED: u32 = 1;
pub(super) const DISPATCHER_WORKS: u32 = 2;
pub(super) const HAS_PROBES: u32 = 4;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Planned {
    pub(super) at_ns: u64,
    pub(super) payload: Span,
    pub(super) reply: Span,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Span {
    pub(super) start: u32,
    pub(super) len: u32,
}

impl Span {
    #[inline]
    pub(super) fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Recorded {
    pub(super) latency_ns: u64,
    pub(super) service_ns: u64,
    /// The reply's true length, which may exceed the room that the schedule left for it.
    pub(super) reply_len: u32,
    pub(super) preemptions: u16,
    /// A `Status`, or zero while unanswered.
    pub(super) status: u8,
    /// For the first request to arrive in a pause of the whole server: see [`encode_pause`].
    pub(super) pause: u8,
}

/// How long a request went unnoticed, good to 7%. It is a float of microseconds with 5 bits of exponent and 3 of
/// fraction, since a logarithm would make C servers link libm.
pub(super) fn encode_pause(length: Nanos) -> u8 {
    let micros = (length.0 / 1_000).clamp(8, u32::MAX.into());
    let exponent = micros.ilog2();
    (exponent << 3) as u8 | (micros >> (exponent - 3)) as u8 & 7
}

/// The middle of the lengths that have that code.
pub(super) fn decode_pause(code: u8) -> Option<Nanos> {
    let shift = (code >> 3).checked_sub(3)?;
    Some(Nanos((8_500 + 1_000 * u64::from(code & 7)) << shift))
}

/// The progress counter has cache lines to itself, as it is the one thing read during a run.
const ANSWERED_OFFSET: usize = 128;
const BODY_OFFSET: usize = 256;

impl Header {
    /// The sizes of the four arrays, in the order in which they follow the header.
    fn array_bytes(&self) -> [usize; 4] {
        let requests = self.requests as usize;
        [
            requests * size_of::<Planned>(),
            requests * size_of::<Recorded>(),
            self.payload_bytes as usize,
            self.reply_bytes as usize,
        ]
    }

    pub(super) fn total_bytes(&self) -> usize {
        BODY_OFFSET + self.array_bytes().iter().sum::<usize>()
    }
}

/// One side's mapping of the shared memory.
pub(super) struct Region {
    map: MmapRaw,
    /// Where each array starts, in bytes, and how many items it has.
    arrays: [(usize, usize); 4],
}

impl Region {
    /// Sizes the empty `file` for `header` and maps it.
    pub(super) fn create(file: &File, header: Header) -> Result<Self, Error> {
        file.set_len(header.total_bytes() as u64)?;
        let mut region = Self::new(MmapOptions::new().populate().map_raw(file)?, &header);
        *region.header_mut() = header;
        Ok(region)
    }

    /// Maps a schedule that another process made. Every page is faulted in now, not mid-run.
    pub(super) fn open(file: &File) -> Result<Self, Error> {
        if file.metadata()?.len() < BODY_OFFSET as u64 {
            return Err(Error::NotASchedule);
        }
        let map = MmapOptions::new().populate().map_raw(file)?;
        // SAFETY: the mapping is page-aligned and longer than a header, which is plain data.
        let header = unsafe { map.as_ptr().cast::<Header>().read() };
        if header.magic == MAGIC && header.version != VERSION {
            return Err(Error::Version(header.version));
        }
        if header.magic != MAGIC || header.total_bytes() != map.len() {
            return Err(Error::NotASchedule);
        }
        Ok(Self::new(map, &header))
    }

    fn new(map: MmapRaw, header: &Header) -> Self {
        let sizes = [size_of::<Planned>(), size_of::<Recorded>(), 1, 1];
        let (mut arrays, mut start) = ([(0, 0); 4], BODY_OFFSET);
        for (index, bytes) in header.array_bytes().into_iter().enumerate() {
            arrays[index] = (start, bytes / sizes[index]);
            start += bytes;
        }
        Self { map, arrays }
    }

    /// The start and length must be those of the header or of an array, and `T` must be the type that it holds.
    #[inline]
    fn items<T: Pod>(&self, (start, len): (usize, usize)) -> &[T] {
        // SAFETY: the items lie inside the mapping, and are aligned because the arrays of words come first. By the
        // module's rule the other process does not write while this one reads them.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().add(start).cast(), len) }
    }

    #[inline]
    fn items_mut<T: Pod>(&mut self, (start, len): (usize, usize)) -> &mut [T] {
        // SAFETY: as in `items`; the other process does not read them while this one writes.
        unsafe { std::slice::from_raw_parts_mut(self.map.as_mut_ptr().add(start).cast(), len) }
    }

    pub(super) fn header(&self) -> &Header {
        &self.items((0, 1))[0]
    }

    pub(super) fn header_mut(&mut self) -> &mut Header {
        &mut self.items_mut((0, 1))[0]
    }

    #[inline]
    pub(super) fn answered(&self) -> &AtomicU64 {
        self.word(ANSWERED_OFFSET)
    }

    /// May be read while the server runs.
    pub(super) fn process_id(&self) -> u64 {
        self.word(offset_of!(Header, process_id)).load(Ordering::Relaxed)
    }

    /// May be read while the server runs. It is zero until the request has been answered.
    pub(super) fn latency_ns(&self, index: usize) -> u64 {
        let offset = index * size_of::<Recorded>() + offset_of!(Recorded, latency_ns);
        self.word(self.arrays[1].0 + offset).load(Ordering::Relaxed)
    }

    #[inline]
    fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset < self.map.len());
        // SAFETY: the word is inside the mapping and aligned. No other thread of this process writes it except atomically.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }

    #[inline]
    pub(super) fn planned(&self) -> &[Planned] {
        self.items(self.arrays[0])
    }

    pub(super) fn planned_mut(&mut self) -> &mut [Planned] {
        self.items_mut(self.arrays[0])
    }

    pub(super) fn recorded(&self) -> &[Recorded] {
        self.items(self.arrays[1])
    }

    #[inline]
    pub(super) fn recorded_mut(&mut self) -> &mut [Recorded] {
        self.items_mut(self.arrays[1])
    }

    #[inline]
    pub(super) fn payloads(&self) -> &[u8] {
        self.items(self.arrays[2])
    }

    pub(super) fn payloads_mut(&mut self) -> &mut [u8] {
        self.items_mut(self.arrays[2])
    }

    pub(super) fn replies(&self) -> &[u8] {
        self.items(self.arrays[3])
    }

    #[inline]
    pub(super) fn replies_mut(&mut self) -> &mut [u8] {
        self.items_mut(self.arrays[3])
    }
}
