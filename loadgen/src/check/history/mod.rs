//! Verifies key-value replies against the history of the run, in O(n log n).
//!
//! Each operation takes effect at some instant between its arrival and its reply. `register` works
//! out what each key can have held when; `scans` adds that up over the keys. Neither reports an
//! error for a linearisable store.

mod register;
mod scans;

use std::collections::HashMap;

use concord_net::Status;
use concord_net::kv::{Reply, Request};

use self::register::{Access, Operation};
use self::scans::{KeyPresence, Scan};
use super::Wrong;
use crate::replay::Exchange;
use crate::workload::value::STAMP_BYTES;

/// A stretch of time, with both ends included. Sequential requests are at negative instants.
#[derive(Clone, Copy, Debug)]
struct Interval {
    start: i64,
    end: i64,
}

impl Interval {
    /// When the request can have taken effect. Without a good reply, that may be any time later.
    fn of(exchange: &Exchange<'_>) -> Self {
        let start = match exchange.arrival {
            Some(arrival) => arrival.0 as i64,
            None => i64::MIN / 2 + exchange.index as i64,
        };
        let end = match (exchange.completed(), exchange.arrival) {
            (Some(outcome), Some(_)) => start.saturating_add_unsigned(outcome.latency.0),
            (Some(_), None) => start,
            (None, _) => i64::MAX,
        };
        Self { start, end }
    }
}

/// Expects that every reply suits its request, and that no two values of a key start with the same
/// stamp. `entry_bytes` is the size of every key with its value, if they have one.
pub(super) fn check<'a>(
    exchanges: impl Iterator<Item = Exchange<'a>>,
    entry_bytes: Option<u64>,
) -> Result<(), Wrong> {
    let mut histories: HashMap<&[u8], Vec<Operation<'_>>> = HashMap::new();
    let mut scans = Vec::new();
    for exchange in exchanges {
        if exchange
            .outcome
            .is_some_and(|outcome| matches!(outcome.status, Status::Rejected | Status::Overloaded))
        {
            continue;
        }
        let request = Request::decode(exchange.payload).expect("we encoded it");
        let reply = exchange.completed().and_then(|outcome| Reply::decode(outcome.reply).ok());
        let (index, during) = (exchange.index, Interval::of(&exchange));
        let mut add = |key, access, value: Option<&'a [u8]>| {
            let value = value.map(|value| &value[..value.len().min(STAMP_BYTES)]);
            histories.entry(key).or_default().push(Operation { index, during, access, value });
        };
        match (request, reply) {
            (Request::Get { key } | Request::Swap { key, .. }, Some(Reply::Value(value))) => {
                add(key, Access::Read, Some(value))
            }
            (Request::Get { key } | Request::Swap { key, .. }, Some(_)) => {
                add(key, Access::Read, None)
            }
            (Request::Scan { limit: u32::MAX, .. }, Some(Reply::Scanned { entries, bytes })) => {
                scans.push(Scan { index, during, entries, bytes });
            }
            _ => {}
        }
        match request {
            Request::Put { key, value } | Request::Swap { key, value } => {
                add(key, Access::Write, Some(value))
            }
            Request::Delete { key } => add(key, Access::Write, None),
            Request::Get { .. } | Request::Scan { .. } => {}
        }
    }

    let mut presence = KeyPresence::default();
    let mut wrong_reads = Vec::new();
    for (key, history) in &histories {
        match register::check(key, history) {
            Ok(lifetimes) => presence.add_key(&lifetimes),
            Err(wrong) => wrong_reads.push(wrong),
        }
    }
    wrong_reads.into_iter().min().map_or_else(|| presence.check(&scans, entry_bytes), Err)
}

#[cfg(test)]
mod tests;
