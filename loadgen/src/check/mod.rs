//! Verifies every reply of a run.
//!
//! A replay is checked afterwards, against its whole [`history`]. Over a network nothing is kept for
//! long, so an [`OnlineChecker`] checks each reply as it comes.

mod history;
mod online;
mod synthetic;
mod versions;

use concord_net::kv;

pub(crate) use self::online::{KeySnapshot, OnlineChecker};
use crate::replay::Exchange;
use crate::spelling::quote;
use crate::workload::value::{self, STAMP_BYTES, Stamp};
use crate::workload::{Access, Expected, Operation, Payload, Protocol, Verb};
use crate::{Error, Workload};

/// A reply that cannot be right.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Wrong {
    /// The index of its request.
    index: usize,
    problem: String,
}

pub(crate) fn replay<'a>(
    workload: &Workload,
    mut exchanges: impl Iterator<Item = Exchange<'a>> + Clone,
) -> Result<(), Error> {
    let checked = match &workload.protocol {
        Protocol::Synthetic => synthetic::check(exchanges.clone()),
        Protocol::KeyValue(keys) => each(exchanges.clone(), |exchange, reply, len| {
            let request = kv::Request::decode(exchange.payload).expect("we encoded it");
            let answer = kv::Reply::decode(reply).map_err(|_| no_answer(reply, len))?;
            key_value(Operation::of_key_value(request), answer, len - reply.len()).map(drop)
        })
        .and_then(|()| {
            let (least, most) = workload.value_sizes();
            let key_bytes =
                keys.key_bytes().filter(|_| least == most && !workload.uses(Verb::Insert));
            // Shorter values cannot be told apart.
            if least < STAMP_BYTES as u64 {
                return Ok(());
            }
            history::check(exchanges.clone(), key_bytes.map(|key| key + most))
        }),
        Protocol::Opaque { payloads, .. } => each(exchanges.clone(), |exchange, reply, len| {
            as_expected(
                &payloads[exchange.origin.payload as usize],
                exchange.origin.key,
                reply,
                len,
            )
        }),
    };
    checked.map_err(|Wrong { index, problem }| {
        let exchange = exchanges.nth(index).expect("only a request of the run can be wrong");
        Error::WrongReply { request: exchange.describe(workload), problem }
    })
}

/// Calls `check` with the start and the size of each completed request's reply.
fn each<'a>(
    exchanges: impl Iterator<Item = Exchange<'a>>,
    mut check: impl FnMut(&Exchange<'a>, &'a [u8], usize) -> Result<(), String>,
) -> Result<(), Wrong> {
    for exchange in exchanges {
        if let Some(outcome) = exchange.completed() {
            check(&exchange, outcome.reply, outcome.reply_len)
                .map_err(|problem| Wrong { index: exchange.index, problem })?;
        }
    }
    Ok(())
}

/// Compares a reply with the expected one. The reply had `len` bytes, and `reply` is its start.
fn as_expected(payload: &Payload, key: u32, reply: &[u8], len: usize) -> Result<(), String> {
    let Some(rule) = &payload.expected else { return Ok(()) };
    let expected = rule.template().filled(key);
    let (is_met, relation) = match rule {
        Expected::Exactly(_) => (*reply == *expected && len == expected.len(), ""),
        Expected::Containing(_) => {
            (memchr::memmem::find(reply, &expected).is_some(), "a body with ")
        }
    };
    if is_met {
        return Ok(());
    }
    let sent = payload.bytes.filled(key);
    let sent = if payload.http.is_some() {
        String::new()
    } else {
        format!("sent {} and ", quote(&sent, sent.len()))
    };
    Err(format!(
        "{sent}expected {relation}{}, but got {}",
        quote(&expected, expected.len()),
        quote(reply, len)
    ))
}

/// Checks one reply without regard to other requests. Its last `cut_off` bytes were not kept.
/// Returns the value's stamp, if it has one.
#[inline]
fn key_value(
    operation: Operation,
    reply: kv::Reply<'_>,
    cut_off: usize,
) -> Result<Option<Stamp>, String> {
    use kv::Reply::{Done, Missing, Scanned, Value};
    match (operation, reply, cut_off) {
        (Operation::Keyed(Access { verb, key, .. }), Value(bytes), _) if verb.reads_value() => {
            let size = bytes.len() + cut_off;
            value::read(key, bytes, size).map_err(|_| {
                format!("it gave {}, which no request wrote to that key", quote(bytes, size))
            })
        }
        (Operation::Keyed(Access { verb: Verb::Scan, amount, .. }), Scanned { entries, .. }, 0)
            if entries > amount.into() =>
        {
            Err(format!("it gave {entries} entries, when at most {amount} were asked for"))
        }
        (Operation::Keyed(Access { verb: Verb::Get | Verb::ReadModifyWrite, .. }), Missing, 0)
        | (
            Operation::Keyed(Access { verb: Verb::Put | Verb::Insert | Verb::Delete, .. }),
            Done,
            0,
        )
        | (
            Operation::Keyed(Access { verb: Verb::Scan, .. }) | Operation::ScanAll,
            Scanned { .. },
            0,
        ) => Ok(None),
        _ => {
            let mut bytes = Vec::new();
            reply.encode(|piece| bytes.extend(piece));
            Err(no_answer(&bytes, bytes.len() + cut_off))
        }
    }
}

pub(crate) fn no_answer(reply: &[u8], len: usize) -> String {
    format!(
        "{} is no answer to such a request: is this the right server for the workload?",
        quote(reply, len)
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::Template;

    #[test]
    fn a_reply_must_be_the_expected_one_and_no_longer() {
        let payload = Payload {
            bytes: Template::literal("ping"),
            expected: Some(Expected::Exactly(Template::literal("pong"))),
            http: None,
        };
        assert_eq!(as_expected(&payload, 0, b"pong", 4), Ok(()));
        assert!(
            as_expected(&payload, 0, b"pong", 9)
                .unwrap_err()
                .ends_with(r#"got "pong"... (9 bytes)"#)
        );
        let problem = as_expected(&payload, 0, b"pang", 4).unwrap_err();
        assert_eq!(problem, r#"sent "ping" and expected "pong", but got "pang""#);
    }

    #[test]
    fn a_reply_must_suit_its_operation() {
        let check = |request, reply| key_value(Operation::of_key_value(request), reply, 0);
        let (get, scan) =
            (kv::Request::Get { key: b"a" }, kv::Request::Scan { start: b"a", limit: 2 });
        assert!(check(get, kv::Reply::Done).unwrap_err().contains("no answer"));
        assert!(check(get, kv::Reply::Value(b"made up")).unwrap_err().contains("no request wrote"));
        assert_eq!(check(scan, kv::Reply::Scanned { entries: 2, bytes: 9 }), Ok(None));
        assert!(
            check(scan, kv::Reply::Scanned { entries: 3, bytes: 9 })
                .unwrap_err()
                .contains("at most 2")
        );
    }
}
