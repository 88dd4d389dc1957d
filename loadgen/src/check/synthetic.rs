//! Verifies that the synthetic server did the work it claims.

use concord_base::Nanos;
use concord_net::synthetic::{FIRST_STATE, Reply, Request, advance};

use super::{Wrong, each, no_answer};
use crate::replay::Exchange;

/// A step is a chain of three instructions, so no core runs this many steps in a nanosecond.
const MAX_STEPS_PER_NS: u64 = 8;
/// Not even an unoptimised build under an emulator takes this long.
const MAX_NS_PER_STEP: u64 = 500;

/// A table has states this far apart, or further if it would have more entries than this.
const STRIDE: u64 = 16;
const MAX_STATES: u64 = 1 << 20;
/// Making a table of more steps would take over a second.
const MAX_TABLE_STEPS: u64 = 1 << 28;

/// All requests start from one state, so one walk to the highest step count checks them all.
pub(super) fn check<'a>(
    exchanges: impl Iterator<Item = Exchange<'a>> + Clone,
) -> Result<(), Wrong> {
    let request =
        |exchange: &Exchange<'_>| Request::decode(exchange.payload).expect("we encoded it");
    let mut most = 0;
    each(exchanges.clone(), |exchange, reply, len| {
        most = most.max(plausible(request(exchange), reply, len)?.steps);
        Ok(())
    })?;
    let digests = Digests::up_to(most);
    each(exchanges, |exchange, reply, _| digests.check(request(exchange), reply))
}

/// A table of the states at regular numbers of steps. Any other state is a few steps from one of
/// them.
pub(super) struct Digests {
    /// The states are `2^stride_bits` steps apart.
    stride_bits: u32,
    states: Vec<u64>,
}

impl Digests {
    /// A table that covers `most` work on a core that takes a step in 0.8 ns, which is five cycles
    /// at over 6 GHz.
    pub(super) fn for_work(most: Nanos) -> Self {
        Self::up_to((most.0 + most.0 / 4).min(MAX_TABLE_STEPS))
    }

    fn up_to(steps: u64) -> Self {
        let stride = STRIDE.max(steps / MAX_STATES).next_power_of_two();
        let walk = std::iter::successors(Some(FIRST_STATE), |&state| Some(advance(state, stride)));
        Self {
            stride_bits: stride.ilog2(),
            states: walk.take((steps / stride + 1) as usize).collect(),
        }
    }

    /// Beyond the end of the table, only the number of steps is checked.
    #[inline]
    pub(super) fn check(&self, request: Request, reply: &[u8]) -> Result<(), String> {
        let Reply { steps, digest } = plausible(request, reply, reply.len())?;
        match self.states.get((steps >> self.stride_bits) as usize) {
            Some(&state)
                if advance(state, steps % (1 << self.stride_bits)) != digest ^ request.nonce =>
            {
                Err(format!("its digest is not that of {steps} steps and this request's nonce"))
            }
            _ => Ok(()),
        }
    }
}

#[inline]
fn plausible(Request { work, .. }: Request, reply: &[u8], len: usize) -> Result<Reply, String> {
    let decoded =
        Reply::decode(reply).filter(|_| reply.len() == len).ok_or_else(|| no_answer(reply, len))?;
    if !(work.0 / MAX_NS_PER_STEP..=(work.0 + 1) * MAX_STEPS_PER_NS).contains(&decoded.steps) {
        return Err(format!("{work} of work cannot be {} steps", decoded.steps));
    }
    Ok(decoded)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn honest(steps: u64, nonce: u64) -> Vec<u8> {
        Reply { steps, digest: advance(FIRST_STATE, steps) ^ nonce }.encode().to_vec()
    }

    /// Checks four requests for 1 µs, whose nonces are their indices, given the third's reply.
    fn check_with(third: Vec<u8>) -> Result<(), Wrong> {
        let payloads = [0, 1, 2, 3].map(|nonce| Request { work: Nanos(1_000), nonce }.encode());
        let replies = [honest(700, 0), honest(300, 1), third, honest(700, 3)];
        check(
            (0..4).map(|index| Exchange::answered(index, 0..1, &payloads[index], &replies[index])),
        )
    }

    #[test]
    fn honest_replies_pass_in_any_order_of_size() {
        assert_eq!(check_with(honest(500, 2)), Ok(()));
    }

    #[test]
    fn planted_replies_are_caught() {
        let unfinished = Reply { steps: 500, digest: advance(FIRST_STATE, 499) ^ 2 };
        for (reply, words) in [
            (honest(700, 3), "digest"),
            (unfinished.encode().to_vec(), "digest"),
            (honest(0, 2), "cannot be 0 steps"),
            (Reply { steps: u64::MAX, digest: 0 }.encode().to_vec(), "cannot be"),
            (b"hello".to_vec(), "\"hello\" is no answer"),
        ] {
            let wrong = check_with(reply).unwrap_err();
            assert!(wrong.index == 2 && wrong.problem.contains(words), "{wrong:?}");
        }
    }
}
