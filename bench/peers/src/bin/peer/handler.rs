//! What `concord-synthetic` and `concord-leveldb` do for a request.

use anyhow::{Context, Result, bail};
use concord_base::Nanos;
use concord_leveldb_binding::Db;
use concord_net::{kv, synthetic};
use tempfile::TempDir;

/// Tokio's maintainers advise at most 10 to 100 µs between two awaits.
const LONG: Nanos = Nanos::from_micros(50);

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Application {
    Synthetic,
    Leveldb,
}

pub(crate) enum Handler {
    Synthetic(synthetic::Pace),
    Leveldb { db: Db, _directory: TempDir },
}

impl Handler {
    pub(crate) fn new(application: Application) -> Result<Self> {
        Ok(match application {
            Application::Synthetic => Self::Synthetic(synthetic::Pace::measure(|steps| {
                synthetic::advance(synthetic::FIRST_STATE, steps)
            })),
            Application::Leveldb => {
                let directory = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new())?;
                Self::Leveldb { db: Db::open(directory.path())?, _directory: directory }
            }
        })
    }

    /// Concord is not told this. It is for a peer that must be.
    pub(crate) fn is_long(&self, request: &[u8]) -> bool {
        match self {
            Self::Synthetic(_) => {
                synthetic::Request::decode(request).is_some_and(|request| request.work > LONG)
            }
            Self::Leveldb { .. } => {
                matches!(kv::Request::decode(request), Ok(kv::Request::Scan { .. }))
            }
        }
    }

    pub(crate) fn handle(&self, request: &[u8], response: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Synthetic(pace) => {
                response.extend(
                    pace.serve(
                        synthetic::Request::decode(request).context("not a synthetic request")?,
                    )
                    .encode(),
                );
                Ok(())
            }
            Self::Leveldb { db, .. } => answer(db, kv::Request::decode(request)?, response),
        }
    }
}

fn answer(db: &Db, request: kv::Request<'_>, response: &mut Vec<u8>) -> Result<()> {
    let value;
    let reply = match request {
        kv::Request::Get { key } => {
            value = db.get(key)?;
            value.as_deref().map_or(kv::Reply::Missing, kv::Reply::Value)
        }
        kv::Request::Put { key, value } => db.put(key, value).map(|()| kv::Reply::Done)?,
        kv::Request::Delete { key } => db.delete(key).map(|()| kv::Reply::Done)?,
        kv::Request::Swap { .. } => bail!("a peer has no locks to make SWAP atomic with"),
        kv::Request::Scan { start, limit } => {
            let (entries, bytes) = db.measure(start, limit as usize)?;
            kv::Reply::Scanned { entries, bytes }
        }
    };
    reply.encode(|piece| response.extend(piece));
    Ok(())
}
