//! Bursts of frames, in and out of one pair of queues.

use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use concord_dpdk_sys as sys;

use super::port::Port;
use super::{BURST, Unsent};

/// How long a send waits for the burst lock. Unsent frames may be dropped, so it is worth waiting even if
/// DPDK's interrupt thread has stalled.
const SEND_TIMEOUT: Duration = Duration::from_millis(100);

pub(super) struct Inbound {
    port: Arc<Port>,
    queue: u16,
    /// These two arrays are used only during `receive`. They are fields in order to keep them off a request's stack.
    buffers: [*mut sys::Buffer; BURST],
    frames: [sys::Bytes; BURST],
}

pub(super) struct Outbound {
    port: Arc<Port>,
    queue: u16,
    /// The first `len` are frames to send, which this owns.
    buffers: [*mut sys::Buffer; BURST],
    len: usize,
}

// SAFETY: any thread may use a queue, if only one does at a time. Any thread may use its buffers.
unsafe impl Send for Inbound {}
// SAFETY: as above.
unsafe impl Send for Outbound {}

impl Inbound {
    /// # Safety
    /// The port must have that queue, and nothing else may receive from it.
    pub(super) unsafe fn new(port: &Arc<Port>, queue: u16) -> Self {
        let frames = [sys::Bytes { start: ptr::null(), len: 0 }; _];
        Self { port: port.clone(), queue, buffers: [ptr::null_mut(); _], frames }
    }

    /// Receives one burst, and calls `visit` with each frame. Returns how many there were.
    #[inline]
    pub(super) fn receive(&mut self, mut visit: impl FnMut(&[u8])) -> usize {
        let (buffers, frames) = (self.buffers.as_mut_ptr(), self.frames.as_mut_ptr());
        // SAFETY: nothing else receives from the queue, and both arrays have that much room.
        let receive = || unsafe {
            sys::concord_dpdk_receive(self.port.id, self.queue, buffers, frames, BURST as u16)
        };
        let count = self.port.burst(Duration::ZERO, receive);
        if count > 0 {
            for frame in &self.frames[..count] {
                // SAFETY: the bytes are in a buffer that has not been freed.
                visit(unsafe { std::slice::from_raw_parts(frame.start, frame.len) });
            }
            // SAFETY: the device has handed over `count` buffers.
            unsafe { sys::concord_dpdk_free(self.queue, buffers, count as u16) };
        }
        count
    }
}

impl Outbound {
    /// # Safety
    /// The port must have that queue, and nothing else may send to it.
    pub(super) unsafe fn new(port: &Arc<Port>, queue: u16) -> Self {
        Self { port: port.clone(), queue, buffers: [ptr::null_mut(); _], len: 0 }
    }

    #[inline]
    pub(super) fn push(&mut self, head: &[u8], rest: &[u8]) -> Result<(), Unsent> {
        if self.len == BURST && self.flush() == BURST {
            return Err(Unsent::Busy);
        }
        let len = u16::try_from(head.len() + rest.len()).map_err(|_| Unsent::NoBuffer)?;
        let pool = self.port.pools[usize::from(self.queue)];
        // SAFETY: the pool lasts as long as the port.
        let start = unsafe {
            sys::concord_dpdk_allocate(self.queue, pool, len, &mut self.buffers[self.len])
        };
        if start.is_null() {
            return Err(Unsent::NoBuffer);
        }
        // SAFETY: the new buffer has room for both.
        unsafe {
            start.copy_from_nonoverlapping(head.as_ptr(), head.len());
            start.add(head.len()).copy_from_nonoverlapping(rest.as_ptr(), rest.len());
        }
        self.len += 1;
        Ok(())
    }

    /// Sends as many frames as the device takes. Returns how many are left.
    #[inline]
    pub(super) fn flush(&mut self) -> usize {
        if self.len > 0 {
            let buffers = self.buffers.as_mut_ptr();
            // SAFETY: nothing else sends to the queue, and `self` owns `len` buffers. It forgets those that are sent.
            let send = || unsafe {
                sys::concord_dpdk_send(self.port.id, self.queue, buffers, self.len as u16)
            };
            let sent = self.port.burst(SEND_TIMEOUT, send);
            self.buffers.copy_within(sent..self.len, 0);
            self.len -= sent;
        }
        self.len
    }

    /// Drops the unsent frames. Returns how many there were.
    #[inline]
    pub(super) fn discard(&mut self) -> usize {
        if self.len > 0 {
            // SAFETY: `self` owns `len` buffers, and forgets them below.
            unsafe {
                sys::concord_dpdk_free(self.queue, self.buffers.as_mut_ptr(), self.len as u16)
            };
        }
        std::mem::take(&mut self.len)
    }
}
