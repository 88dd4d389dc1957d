//! A key-value server around Google's LevelDB, which is compiled with probes but not modified.

mod db;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use concord::{Handler, Response};
use concord_net::kv::{Reply, Request};
use tempfile::TempDir;

use crate::db::Db;

/// Serves GET, PUT, DELETE and SCAN from LevelDB.
///
/// Example: concord load --workload get-scan --rate 5k -- concord-leveldb
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The LevelDB directory, made if missing [default: a temporary one in memory]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,

    #[command(flatten)]
    runtime: concord::Options,
}

struct Store {
    db: Db,
    /// After `db`, so that it is removed once the database is closed.
    _temporary: Option<TempDir>,
}

impl Store {
    fn open(data: Option<&Path>) -> Result<Self, Box<dyn Error>> {
        if let Some(directory) = data {
            return Ok(Self { db: Db::open(directory)?, _temporary: None });
        }
        let prefix = "concord-leveldb-";
        let temporary = TempDir::with_prefix_in(prefix, "/dev/shm")
            .or_else(|_| TempDir::with_prefix(prefix))?;
        Ok(Self { db: Db::open(temporary.path())?, _temporary: Some(temporary) })
    }

    fn answer(&self, request: &[u8], response: &mut Response<'_>) -> Result<(), Box<dyn Error>> {
        let value;
        let reply = match Request::decode(request)? {
            Request::Get { key } => {
                value = self.db.get(key)?;
                value.as_deref().map_or(Reply::Missing, Reply::Value)
            }
            Request::Put { key, value } => self.db.put(key, value).map(|()| Reply::Done)?,
            Request::Delete { key } => self.db.delete(key).map(|()| Reply::Done)?,
            Request::Scan { start, limit } => {
                let (mut entries, mut bytes) = (0, 0);
                self.db.scan(start, limit as usize, |key, value| {
                    entries += 1;
                    bytes += (key.len() + value.len()) as u64;
                })?;
                Reply::Scanned { entries, bytes }
            }
        };
        reply.encode(|piece| response.append(piece));
        Ok(())
    }
}

impl Handler for Store {
    type Local = ();

    fn setup_worker(&self) {}

    fn handle(&self, _: &mut (), request: &[u8], response: &mut Response<'_>) {
        if let Err(error) = self.answer(request, response) {
            response.fail(error);
        }
    }
}

fn main() -> ExitCode {
    let Arguments { data, runtime } = Arguments::parse();
    match concord::serve(&runtime, || Store::open(data.as_deref())) {
        Ok(_) => ExitCode::SUCCESS,
        Err(error) => error.report(),
    }
}
