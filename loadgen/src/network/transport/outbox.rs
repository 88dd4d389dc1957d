//! The requests of one connection, from when they are queued until they are answered.

use std::collections::VecDeque;

use super::MAX_UNSENT_BYTES;
use crate::network::codec::Awaited;

/// With this much kept for sending again, a connection gets no further request.
const MAX_KEPT_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Outbox {
    /// Whether a request's bytes stay until its reply, which must then come in order.
    keeps_sent: bool,
    bytes: Vec<u8>,
    /// The bytes before `start` are no longer needed, and those before `written` have been sent.
    start: usize,
    written: usize,
    unanswered: VecDeque<Entry>,
}

struct Entry {
    awaited: Awaited,
    len: usize,
    /// Whether a connection has closed without warning while this was unanswered.
    was_cut_off: bool,
}

impl Outbox {
    pub(super) fn new(keeps_sent: bool) -> Self {
        Self { keeps_sent, ..Self::default() }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.unanswered.len()
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.unwritten().len() < MAX_UNSENT_BYTES && self.bytes.len() - self.start < MAX_KEPT_BYTES
    }

    #[inline]
    pub(super) fn oldest(&self) -> Awaited {
        self.unanswered.front().map_or_else(Awaited::default, |entry| entry.awaited)
    }

    #[inline]
    pub(super) fn unwritten(&self) -> &[u8] {
        &self.bytes[self.written..]
    }

    #[inline]
    pub(super) fn push(&mut self, encode: impl FnOnce(&mut Vec<u8>) -> Awaited) {
        let before = self.bytes.len();
        let awaited = encode(&mut self.bytes);
        self.unanswered.push_back(Entry {
            awaited,
            len: self.bytes.len() - before,
            was_cut_off: false,
        });
    }

    /// For bytes whose replies the connection counts itself.
    pub(super) fn push_greeting<T>(&mut self, encode: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        encode(&mut self.bytes)
    }

    #[inline]
    pub(super) fn handle_written(&mut self, count: usize) {
        self.written += count;
        if !self.keeps_sent {
            self.release(count);
        }
    }

    /// Says whether the connection can go on. It cannot if the reply has come before all of its request was sent.
    #[inline]
    pub(super) fn handle_reply(&mut self, id: u64) -> bool {
        let place = self.unanswered.iter().position(|entry| entry.awaited.id == id);
        let Some(entry) =
            place.and_then(|place| self.unanswered.remove(place)).filter(|_| self.keeps_sent)
        else {
            return true;
        };
        let was_sent_whole = self.start + entry.len <= self.written;
        self.written = self.written.max(self.start + entry.len);
        self.release(entry.len);
        was_sent_whole
    }

    /// The connection has closed without warning, so the server may or may not have served what was sent. Says whether
    /// all that is unanswered may go to the next connection, which is allowed once.
    pub(super) fn handle_cut_off(&mut self) -> bool {
        let mut start = self.start;
        let may_move = |entry: &mut Entry| {
            let was_sent = start < self.written;
            start += entry.len;
            (entry.awaited.is_idempotent || !was_sent)
                && !std::mem::replace(&mut entry.was_cut_off, true)
        };
        self.keeps_sent && self.unanswered.iter_mut().all(may_move)
    }

    /// Makes every unanswered request unsent again.
    pub(super) fn rewind(&mut self) {
        self.written = self.start;
    }

    /// Empties it, and returns the ids of the unanswered requests.
    pub(super) fn clear(&mut self) -> impl Iterator<Item = u64> + use<> {
        std::mem::replace(self, Self::new(self.keeps_sent))
            .unanswered
            .into_iter()
            .map(|entry| entry.awaited.id)
    }

    #[inline]
    fn release(&mut self, count: usize) {
        self.start += count;
        // Moving the rest only now and then keeps the cost of each byte constant.
        if self.start >= self.bytes.len() / 2 {
            self.bytes.drain(..self.start);
            self.written -= std::mem::take(&mut self.start);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three requests, of which `written` bytes have been sent.
    fn outbox(is_idempotent: bool, written: usize) -> Outbox {
        let mut outbox = Outbox::new(true);
        for (id, text) in (1..).zip(["one", "two", "three"]) {
            outbox.push(|bytes| {
                bytes.extend(text.bytes());
                Awaited { id, is_idempotent, ..Awaited::default() }
            });
        }
        outbox.handle_written(written);
        outbox
    }

    #[test]
    fn only_what_is_unanswered_is_sent_again() {
        let mut outbox = outbox(true, 4);
        assert!(outbox.handle_reply(1));
        assert_eq!(outbox.unwritten(), b"wothree");
        outbox.rewind();
        assert_eq!(outbox.unwritten(), b"twothree");
        assert!(!outbox.handle_reply(2), "the reply came early");
        outbox.rewind();
        assert_eq!((outbox.unwritten(), outbox.oldest().id), (&b"three"[..], 3));
    }

    #[test]
    fn a_request_that_may_have_been_served_is_repeated_once_if_it_is_idempotent() {
        let mut idempotent = outbox(true, 11);
        assert!(idempotent.handle_cut_off() && !idempotent.handle_cut_off());
        assert!(!outbox(false, 1).handle_cut_off() && outbox(false, 0).handle_cut_off());
    }
}
