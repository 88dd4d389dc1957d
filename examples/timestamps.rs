//! A replicated source of timestamps. The request `last` gets the latest one, and any other gets a new one. They are
//! microseconds since 1970, and never repeat or go back, whichever nodes fail and however their clocks differ.

use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::UNIX_EPOCH;

use concord_replication::{Entry, Position, Replica, SnapshotWriter, StateMachine};

#[derive(Default)]
struct Latest(AtomicU64);

impl StateMachine for Latest {
    fn apply(&self, entry: &Entry<'_>, reply: &mut Vec<u8>) -> io::Result<()> {
        let now = entry.time.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        let timestamp = now.max(self.0.load(SeqCst) + 1);
        self.0.store(timestamp, SeqCst);
        write!(reply, "{timestamp}")
    }

    fn save(&self, snapshot: &mut SnapshotWriter<'_>) -> io::Result<()> {
        snapshot.write_all(&self.0.load(SeqCst).to_le_bytes())
    }

    fn restore(&self, _: Position, snapshot: &mut dyn Read) -> io::Result<()> {
        let mut bytes = [0; 8];
        snapshot.read_exact(&mut bytes)?;
        self.0.store(u64::from_le_bytes(bytes), SeqCst);
        Ok(())
    }
}

struct Timestamps(Replica<Latest>);

impl concord::Handler for Timestamps {
    type Local = ();

    fn setup_worker(&self) {}

    fn handle(&self, _: &mut (), request: &[u8], response: &mut concord::Response) {
        let reply = match request {
            b"last" => self.0.read(|latest| latest.0.load(SeqCst).to_string().into_bytes()),
            _ => self.0.write(b""),
        };
        match reply {
            Ok(reply) => response.append(&reply),
            Err(error) => response.fail(error),
        }
    }
}

fn main() -> std::process::ExitCode {
    let setup = || Replica::join(Latest::default()).map(Timestamps);
    concord::serve(&clap::Parser::parse(), setup).map_or_else(|error| error.report(), |_| 0.into())
}
