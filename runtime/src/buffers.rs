//! Each task's request and response bytes.
//!
//! A task's buffers belong to whoever holds the task: the dispatcher until it sends an order,
//! the core that runs it until it reports the task finished, and then the dispatcher again.

use std::io;

use concord_base::memory;
use concord_dispatcher::TaskId;
use memmap2::MmapRaw;

/// One mapping for all tasks. Pages take memory only once they have been used.
pub(crate) struct Buffers {
    map: MmapRaw,
    max_request: usize,
    max_response: usize,
    /// From the start of a request to the start of its response, and to the next request.
    response_offset: usize,
    stride: usize,
}

/// Keeps buffers on separate pairs of cache lines, and their starts in different cache sets.
const SPACING: usize = 128;

impl Buffers {
    pub(crate) fn new(tasks: usize, max_request: usize, max_response: usize) -> io::Result<Self> {
        let response_offset = max_request.next_multiple_of(SPACING) + SPACING;
        let stride = response_offset + max_response.next_multiple_of(SPACING) + SPACING;
        let mut map = memory::reserve(tasks * stride)?;
        // Small requests then never fault.
        for task in map.chunks_mut(stride) {
            (task[0], task[response_offset]) = (1, 1);
        }
        Ok(Self { map: map.into(), max_request, max_response, response_offset, stride })
    }

    /// The whole request buffer and the whole response buffer of `task`.
    ///
    /// # Safety
    /// The caller must hold the task, and drop the slices before passing it on.
    #[inline]
    #[allow(clippy::mut_from_ref, reason = "holding the task is what makes access exclusive")]
    pub(crate) unsafe fn of(&self, task: TaskId) -> (&mut [u8], &mut [u8]) {
        assert!(task.index() * self.stride < self.map.len());
        // SAFETY: both ranges lie within the task's stride of the mapping and do not overlap.
        unsafe {
            let request = self.map.as_mut_ptr().add(task.index() * self.stride);
            (
                std::slice::from_raw_parts_mut(request, self.max_request),
                std::slice::from_raw_parts_mut(
                    request.add(self.response_offset),
                    self.max_response,
                ),
            )
        }
    }
}
