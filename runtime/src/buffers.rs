//! Each task's request and response bytes.
//!
//! A task's buffers belong to whoever holds the task: the dispatcher until it sends an order,
//! the core that runs it until it reports the task finished, and then the dispatcher again.

use std::io;
use std::sync::{Mutex, OnceLock, PoisonError};

use concord_base::memory;
use concord_dispatcher::TaskId;
use memmap2::MmapRaw;

/// Keeps buffers on separate pairs of cache lines, and their starts in different cache sets.
const SPACING: usize = 128;
const STARTS_PER_PAGE: usize = 4_096 / SPACING;

/// A mapping for each task that has a context. Pages take memory only once they have been used.
pub(crate) struct Buffers {
    mappings: Box<[OnceLock<MmapRaw>]>,
    /// How many of those are filled.
    count: Mutex<usize>,
    max_request: usize,
    max_response: usize,
}

impl Buffers {
    pub(crate) fn new(tasks: usize, max_request: usize, max_response: usize) -> Self {
        let mappings = (0..tasks).map(|_| OnceLock::new()).collect();
        Self { mappings, count: Mutex::new(0), max_request, max_response }
    }

    /// Maps the next task's, if there is one. Each context's set-up calls this, so a task that has a context has buffers.
    pub(crate) fn add(&self) -> io::Result<()> {
        let mut count = self.count.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(slot) = self.mappings.get(*count) {
            let [request, response] = self.offsets(*count);
            let mut mapping = memory::reserve(response + self.max_response)?;
            // Small requests then never fault.
            mapping[request] = 1;
            mapping[response] = 1;
            slot.get_or_init(|| mapping.into());
            *count += 1;
        }
        Ok(())
    }

    /// Where the task's request and response start in its mapping.
    #[inline]
    fn offsets(&self, task: usize) -> [usize; 2] {
        let request = 2 * task % STARTS_PER_PAGE * SPACING;
        [request, request + self.max_request.next_multiple_of(SPACING) + SPACING]
    }

    /// The whole request buffer and the whole response buffer of `task`.
    ///
    /// # Safety
    /// The caller must hold the task, and drop the slices before passing it on.
    #[inline]
    #[allow(clippy::mut_from_ref, reason = "holding the task is what makes access exclusive")]
    pub(crate) unsafe fn of(&self, task: TaskId) -> (&mut [u8], &mut [u8]) {
        let start = self.mappings[task.index()].get().expect("the task has a context").as_mut_ptr();
        let [request, response] = self.offsets(task.index());
        // SAFETY: both ranges lie within the task's mapping and do not overlap.
        unsafe {
            (
                std::slice::from_raw_parts_mut(start.add(request), self.max_request),
                std::slice::from_raw_parts_mut(start.add(response), self.max_response),
            )
        }
    }
}
