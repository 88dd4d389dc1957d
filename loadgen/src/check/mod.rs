//! Verifies every reply of a run.

mod kv;
mod synthetic;

use crate::exchange::{Exchange, quote};
use crate::workload::{Payload, Protocol};
use crate::{Error, Workload};

/// A reply that cannot be right.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Wrong {
    /// The index of its request.
    index: usize,
    problem: String,
}

pub(crate) fn replies<'a>(
    workload: &Workload,
    mut exchanges: impl Iterator<Item = Exchange<'a>> + Clone,
) -> Result<(), Error> {
    let checked = match &workload.protocol {
        Protocol::Synthetic => synthetic::check(exchanges.clone()),
        Protocol::KeyValue => kv::check(exchanges.clone()),
        Protocol::Opaque { payloads, .. } => as_expected(payloads, exchanges.clone()),
    };
    checked.map_err(|Wrong { index, problem }| {
        let exchange = exchanges.nth(index).expect("only a request of the run can be wrong");
        Error::WrongReply { request: exchange.describe(workload), problem }
    })
}

fn as_expected<'a>(
    payloads: &[Payload],
    exchanges: impl Iterator<Item = Exchange<'a>>,
) -> Result<(), Wrong> {
    for exchange in exchanges {
        let expected = &payloads[exchange.origin.payload()].expected_reply;
        if let Some((expected, outcome)) = expected.as_ref().zip(exchange.completed())
            && (outcome.reply != expected || outcome.reply_len != expected.len())
        {
            let problem = format!(
                "sent {} and expected {}, but got {}",
                quote(exchange.payload, exchange.payload.len()),
                quote(expected, expected.len()),
                quote(outcome.reply, outcome.reply_len),
            );
            return Err(Wrong { index: exchange.index, problem });
        }
    }
    Ok(())
}

/// The reply to a completed request, as `decode` reads it.
fn decoded<'a, T>(
    exchange: &Exchange<'a>,
    decode: impl FnOnce(&'a [u8]) -> Option<T>,
) -> Result<Option<T>, Wrong> {
    let Some(outcome) = exchange.completed() else { return Ok(None) };
    match decode(outcome.reply) {
        Some(reply) if outcome.reply.len() == outcome.reply_len => Ok(Some(reply)),
        _ => Err(Wrong {
            index: exchange.index,
            problem: format!(
                "{} is no answer to such a request: is this the right server for the workload?",
                quote(outcome.reply, outcome.reply_len)
            ),
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_must_be_the_expected_one_and_no_longer() {
        let payloads =
            [Payload { bytes: b"ping".to_vec(), expected_reply: Some(b"pong".to_vec()) }];
        let check =
            |exchange| as_expected(&payloads, [exchange].into_iter()).map_err(|w| w.problem);
        let mut exchange = Exchange::answered(0, 0..1, b"ping", b"pong");
        assert_eq!(check(exchange), Ok(()));
        exchange.outcome.as_mut().unwrap().reply_len = 9;
        assert!(check(exchange).unwrap_err().ends_with(r#"got "pong"... (9 bytes)"#));
        assert_eq!(
            check(Exchange::answered(0, 0..1, b"ping", b"pang")).unwrap_err(),
            r#"sent "ping" and expected "pong", but got "pang""#
        );
    }
}
