//! Verifies that the synthetic server did the work it claims.

use concord_net::synthetic::{FIRST_STATE, Reply, Request, advance};

use super::{Wrong, decoded};
use crate::exchange::Exchange;

/// A step is a chain of three instructions, which no core finishes this often.
const MAX_STEPS_PER_NS: u64 = 8;
/// Not even an unoptimised build under an emulator takes this long.
const MAX_NS_PER_STEP: u64 = 500;

/// All requests start from one state, so one walk to the highest step count checks them all.
pub(super) fn check<'a>(
    exchanges: impl Iterator<Item = Exchange<'a>> + Clone,
) -> Result<(), Wrong> {
    let mut counts = Vec::new();
    for exchange in exchanges.clone() {
        counts.extend(claim(&exchange)?.map(|claim| claim.steps));
    }
    counts.sort_unstable();
    counts.dedup();
    let walk = counts.iter().scan((FIRST_STATE, 0), |(state, walked), &steps| {
        (*state, *walked) = (advance(*state, steps - *walked), steps);
        Some(*state)
    });
    let states: Vec<u64> = walk.collect();

    for exchange in exchanges {
        if let Some(Claim { steps, state }) = claim(&exchange)?
            && state != states[counts.partition_point(|&count| count < steps)]
        {
            let problem =
                format!("its digest is not that of {steps} steps and this request's nonce");
            return Err(Wrong { index: exchange.index, problem });
        }
    }
    Ok(())
}

/// A reply's word that so many steps lead to this state.
struct Claim {
    steps: u64,
    state: u64,
}

fn claim(exchange: &Exchange<'_>) -> Result<Option<Claim>, Wrong> {
    let Some(Reply { steps, digest }) = decoded(exchange, Reply::decode)? else { return Ok(None) };
    let Request { work, nonce } = Request::decode(exchange.payload).expect("we encoded it");
    if !(work.0 / MAX_NS_PER_STEP..=(work.0 + 1) * MAX_STEPS_PER_NS).contains(&steps) {
        let problem = format!("{work} of work cannot be {steps} steps");
        return Err(Wrong { index: exchange.index, problem });
    }
    Ok(Some(Claim { steps, state: digest ^ nonce }))
}

#[cfg(test)]
mod tests {
    use concord_dispatcher::Nanos;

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
