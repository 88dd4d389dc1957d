//! The payloads of `concord-synthetic`: "do this much work", and proof that it was done.

use std::hint::black_box;
use std::time::Instant;

use concord_base::Nanos;

/// Asks for an amount of computation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// How long the work takes on the server without probes or interruptions.
    pub work: Nanos,
    /// Mixed into the reply, so that a reply to another request cannot be mistaken for this one's.
    pub nonce: u64,
}

/// The result of the computation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply {
    /// How many steps the server's calibration turned the work into.
    pub steps: u64,
    /// `advance(FIRST_STATE, steps) ^ nonce`.
    pub digest: u64,
}

/// The size of every request and every reply: two little-endian words.
pub const MESSAGE_BYTES: usize = 16;

/// The state in which every request's computation starts: the first 64 bits of the fraction of π.
pub const FIRST_STATE: u64 = 0x243f_6a88_85a3_08d3;

/// The work itself. Each step needs the one before, so no compiler or core can skip or overlap
/// them, and the time per step does not depend on code alignment.
// Always inlined, so that the caller decides whether this copy has probes.
#[inline(always)]
pub fn advance(mut state: u64, mut steps: u64) -> u64 {
    while steps > 0 {
        state = (state ^ (state >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        steps -= 1;
    }
    state
}

/// How fast this machine does the work.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    steps_per_nanosecond: f64,
}

impl Pace {
    /// Times `advance`, which must take the given number of steps without probes. The fastest of many short runs
    /// counts, because it was disturbed least.
    pub fn measure(advance: fn(u64) -> u64) -> Self {
        const STEPS: u64 = 30_000;
        let run = |_| {
            let start = Instant::now();
            black_box(advance(black_box(STEPS)));
            start.elapsed()
        };
        let fastest = (0..300).map(run).min().expect("there are runs");
        Self { steps_per_nanosecond: STEPS as f64 / fastest.as_nanos() as f64 }
    }

    /// Does the work.
    #[inline(always)]
    pub fn serve(self, Request { work, nonce }: Request) -> Reply {
        let steps = (work.0 as f64 * self.steps_per_nanosecond + 0.5) as u64;
        Reply { steps, digest: advance(FIRST_STATE, steps) ^ nonce }
    }
}

impl Request {
    /// The bytes to send.
    pub fn encode(&self) -> [u8; MESSAGE_BYTES] {
        join(self.work.0, self.nonce)
    }

    /// `None` unless `bytes` has the size of a message.
    #[inline]
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        split(bytes).map(|(work, nonce)| Self { work: Nanos(work), nonce })
    }
}

impl Reply {
    /// The bytes to send.
    #[inline]
    pub fn encode(&self) -> [u8; MESSAGE_BYTES] {
        join(self.steps, self.digest)
    }

    /// `None` unless `bytes` has the size of a message.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        split(bytes).map(|(steps, digest)| Self { steps, digest })
    }
}

#[inline]
fn join(first: u64, second: u64) -> [u8; MESSAGE_BYTES] {
    (u128::from(second) << 64 | u128::from(first)).to_le_bytes()
}

#[inline]
fn split(bytes: &[u8]) -> Option<(u64, u64)> {
    let both = u128::from_le_bytes(bytes.try_into().ok()?);
    Some((both as u64, (both >> 64) as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_two_little_endian_words() {
        let request = Request { work: Nanos(0x0102), nonce: 3 };
        assert_eq!(request.encode(), [2, 1, 0, 0, 0, 0, 0, 0, 3, 0, 0, 0, 0, 0, 0, 0]);
        assert_eq!(Request::decode(&request.encode()), Some(request));
        assert_eq!(Request::decode(&[0; 15]), None);
    }

    #[test]
    fn work_can_be_checked_in_instalments() {
        assert_eq!(advance(advance(FIRST_STATE, 40), 2), advance(FIRST_STATE, 42));
        assert_ne!(advance(FIRST_STATE, 41), advance(FIRST_STATE, 42));
    }
}
