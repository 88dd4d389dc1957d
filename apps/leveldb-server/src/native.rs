//! GET, PUT, SWAP, DELETE and SCAN, as [`concord::wire::kv`] encodes them.

use std::error::Error;

use concord::wire::kv::{Reply, Request};
use concord::{Fields, Response};

use crate::classes::Kind;
use crate::database::Database;
use crate::store::{self, Outcome, Store, Update};

pub(crate) fn answer(
    database: &Database,
    request: &[u8],
    response: &mut Response<'_>,
) -> Result<(), Box<dyn Error>> {
    let (value, outcome);
    let reply = match Request::decode(request)? {
        Request::Get { key } => {
            value = database.read(|store| store.get(key))??;
            value.as_deref().map_or(Reply::Missing, Reply::Value)
        }
        Request::Put { key, value } => {
            database.update(&Update::Put { key, value }).map(|_| Reply::Done)?
        }
        Request::Swap { key, value } => {
            // The reply has one byte before the value.
            let max_old_len = Some(response.room() - 1);
            outcome =
                database.update(&Update::Exchange { key, value, must_exist: None, max_old_len })?;
            match &outcome {
                Outcome::Exchanged { old: Some(old), .. } => Reply::Value(old),
                _ => Reply::Missing,
            }
        }
        Request::Delete { key } => database.update(&Update::Remove { key }).map(|_| Reply::Done)?,
        Request::Scan { start, limit } => {
            database.read(|store| scan(store, start, limit.into()))??
        }
    };
    reply.encode(|piece| response.append(piece));
    Ok(())
}

fn scan(store: &Store, start: &[u8], limit: u64) -> Result<Reply<'static>, store::Error> {
    let (mut entries, mut bytes) = (0, 0);
    store.visit(start, |entry| {
        let is_within_limit = entries < limit;
        if is_within_limit {
            entries += 1;
            bytes += (entry.key().len() + entry.value().len()) as u64;
        }
        is_within_limit
    })?;
    Ok(Reply::Scanned { entries, bytes })
}

pub(crate) fn classify(request: &[u8]) -> Option<Kind> {
    Some(match Request::decode(request).ok()? {
        Request::Get { .. } => Kind::Get,
        Request::Put { .. } | Request::Swap { .. } => Kind::Put,
        Request::Delete { .. } => Kind::Delete,
        Request::Scan { .. } => Kind::Scan,
    })
}

pub(crate) fn describe(request: &[u8], fields: &mut Fields) {
    let Ok(request) = Request::decode(request) else { return };
    let (op, key, amount) = match request {
        Request::Get { key } => ("GET", key, None),
        Request::Put { key, value } => ("PUT", key, Some(("value_len", value.len()))),
        Request::Swap { key, value } => ("SWAP", key, Some(("value_len", value.len()))),
        Request::Delete { key } => ("DELETE", key, None),
        Request::Scan { start, limit } => ("SCAN", start, Some(("limit", limit as usize))),
    };
    fields.kind("op", op).number("key_len", key.len() as u64);
    if let Some((name, amount)) = amount {
        fields.number(name, amount as u64);
    }
}
