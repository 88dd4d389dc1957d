//! Adding replies to their connections' output, and deciding when to send it.

use concord_base::Nanos;

use super::Tcp;
use crate::native::ReplyHeader;
use crate::sockets::Protocol;
use crate::{Reason, Refusal, Reply, Status};

/// The most connections in one flush.
const SENDS_AT_ONCE: usize = 32;
/// A send costs as much as ten short requests, so a reply is delayed by up to this long, to share one with later replies.
const MAX_DELAY: Nanos = Nanos::from_micros(100);
/// The longest delay for a pipeline's replies, while the server has a queue anyway.
const MAX_BUSY_DELAY: Nanos = Nanos::from_micros(500);
/// This much output is sent without delay.
const FULL_SEND_BYTES: usize = 16 << 10;

impl Tcp {
    #[inline]
    pub(in crate::sockets) fn reply(
        &mut self,
        index: usize,
        header: ReplyHeader,
        reply: &Reply<'_>,
        now: Nanos,
    ) {
        let listener = &self.listeners[self.connections[index].listener];
        let response = match &listener.protocol {
            Protocol::Native => {
                self.connections.write(index, &header.encode(), &self.listeners, now);
                Some(reply.body)
            }
            _ if reply.status == Status::Ok => Some(reply.body),
            protocol => protocol.refuse(
                &Refusal::new(Reason::Failed, reply.body, reply.request),
                &mut self.refusal_buffer,
            ),
        };
        self.connections.write(index, response.unwrap_or_default(), &self.listeners, now);
        let state = &mut self.connections[index].state;
        let is_last = reply.is_last || response.is_none();
        state.handle_request_finished(is_last, now);
        if listener.is_in_order && !is_last {
            state.restart_waits(now);
        }
        self.connections.update(index, &self.listeners, now);
    }

    /// Sends output. Under load, replies leave in bursts, which wake their clients' threads less often.
    #[inline]
    pub(in crate::sockets) fn flush(&mut self, now: Nanos, more_soon: bool) {
        let Some(&first) = self.connections.send_queue.front() else { return };
        if more_soon && !self.is_due(first, MAX_DELAY, now) {
            return;
        }
        let max_delay = if more_soon { MAX_BUSY_DELAY } else { MAX_DELAY };
        for _ in 0..self.connections.send_queue.len().min(SENDS_AT_ONCE) {
            let index = self.connections.send_queue.pop_front().expect("there are that many");
            let is_due = self.is_due(index, max_delay, now);
            let connection = &mut self.connections[index];
            let has_pipeline = connection.is_in_receive_queue
                || connection.state.in_progress() > 0
                    && self.listeners[connection.listener].is_in_order;
            if is_due || !has_pipeline {
                connection.send(&self.limits, now);
                self.has_used_kernel = true;
            }
            connection.is_in_send_queue = false;
            self.connections.update(index, &self.listeners, now);
        }
    }

    #[inline]
    fn is_due(&self, index: usize, max_delay: Nanos, now: Nanos) -> bool {
        let (len, since) = self.connections[index].state.unsent();
        len >= FULL_SEND_BYTES || now.since(since) >= max_delay
    }
}
