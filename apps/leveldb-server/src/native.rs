//! GET, PUT, SWAP, DELETE and SCAN, as [`concord_net::kv`] encodes them.

use std::error::Error;

use concord::Response;
use concord_net::kv::{Reply, Request};

use crate::store::Store;

pub(crate) fn answer(
    store: &Store,
    request: &[u8],
    response: &mut Response<'_>,
) -> Result<(), Box<dyn Error>> {
    let value;
    let reply = match Request::decode(request)? {
        Request::Get { key } => {
            value = store.db().get(key)?;
            value.as_deref().map_or(Reply::Missing, Reply::Value)
        }
        Request::Put { key, value } => store.write(&[(key, Some(value))]).map(|()| Reply::Done)?,
        Request::Swap { key, value: new } => {
            value = store.update([key].into_iter(), |write| {
                let old = store.db().get(key)?;
                write(&[(key, Some(new))]).map(|()| old)
            })?;
            value.as_deref().map_or(Reply::Missing, Reply::Value)
        }
        Request::Delete { key } => store.write(&[(key, None)]).map(|()| Reply::Done)?,
        Request::Scan { start, limit } => {
            let (entries, bytes) = store.db().measure(start, limit as usize)?;
            Reply::Scanned { entries, bytes }
        }
    };
    reply.encode(|piece| response.append(piece));
    Ok(())
}
