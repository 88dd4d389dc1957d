//! Clients that record what they see, and the checker that judges it.

use std::collections::BTreeSet;
use std::io::{BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde::Serialize;

use crate::build;
use crate::redis::Client;
use crate::run::{Output, output_beside_others, succeed};

/// Clients move on to new keys this often, which keeps each key's history short enough to check.
const KEY_LIFE: Duration = Duration::from_secs(2);
const KEYS_AT_ONCE: u32 = 3;
/// Longer than a server waits for its cluster, so that its own errors are seen.
const REPLY_TIMEOUT: Duration = Duration::from_millis(4500);
pub(super) const COUNTER: &str = "counter";

/// As `tests/linearizability/check.go` reads it.
#[derive(Serialize)]
struct Operation {
    key: String,
    written: Option<String>,
    read: Option<String>,
    call: u128,
    r#return: Option<u128>,
}

#[derive(Default)]
pub(super) struct History {
    operations: Vec<Operation>,
    /// What each acknowledged INCR of the counter has returned.
    pub(super) counts: Vec<u64>,
    pub(super) uncertain_counts: u64,
    pub(super) not_done: u64,
}

pub(super) static CHECKER: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut go = Command::new("go");
    go.current_dir(build::source("linearizability")).args(["build", "-buildvcs=false", "-o"]);
    succeed(go.arg(build::scratch("linearizability")));
    build::scratch("linearizability")
});

impl History {
    /// Uses one node until told to stop. A client that never writes is never kept waiting by a node that is cut off, so it sees
    /// any stale value that this gives.
    pub(super) fn record(
        address: SocketAddr,
        writes: bool,
        seed: u64,
        start: Instant,
        stop: &AtomicBool,
    ) -> Self {
        let (mut history, mut random, mut connection) =
            (Self::default(), StdRng::seed_from_u64(seed), None);
        for serial in (0..).take_while(|_| !stop.load(Relaxed)) {
            std::thread::sleep(Duration::from_millis(random.random_range(0..10)));
            let Some(mut client) = connection.take().or_else(|| connect(address)) else { continue };
            let age = start.elapsed().as_millis() / KEY_LIFE.as_millis();
            let key = format!("key-{age}-{}", random.random_range(0..KEYS_AT_ONCE));
            let value = format!("{seed}-{serial}-{}", "v".repeat(100));
            let (line, written, reads) = match if writes { random.random_range(0..5) } else { 0 } {
                0 => (format!("get {key}"), None, true),
                1 | 2 => (format!("set {key} {value}"), Some(value), false),
                3 => (format!("set {key} {value} get"), Some(value), true),
                _ => (format!("incr {COUNTER}"), None, false),
            };
            let call = start.elapsed().as_nanos();
            let reply = client.try_call(&line).ok().map(|reply| reply.0);
            connection = reply.is_some().then_some(client);
            let is_increment = written.is_none() && !reads;
            match reply.filter(|reply| !reply.starts_with("-UNCERTAIN")) {
                // It is left out, so the check fails if its value is ever read.
                Some(reply) if reply.starts_with("-TRYAGAIN") => history.not_done += 1,
                Some(reply) if is_increment => {
                    history.counts.push(reply[1..].parse().expect(&reply))
                }
                Some(reply) => {
                    assert!(!reply.starts_with('-'), "{line}: {reply}");
                    let read = reads.then(|| text_of(&reply));
                    let r#return = Some(start.elapsed().as_nanos());
                    history.operations.push(Operation { key, written, read, call, r#return });
                }
                None if is_increment => history.uncertain_counts += 1,
                None if written.is_some() => history.operations.push(Operation {
                    key,
                    written,
                    read: None,
                    call,
                    r#return: None,
                }),
                None => {}
            }
        }
        history
    }

    pub(super) fn merge(mut self, other: Self) -> Self {
        self.operations.extend(other.operations);
        self.counts.extend(other.counts);
        self.uncertain_counts += other.uncertain_counts;
        self.not_done += other.not_done;
        self
    }

    /// Reads every key once more, so that a write that was lost long after it was made is noticed too.
    pub(super) fn add_final_reads(&mut self, start: Instant, get: impl Fn(&str) -> String) {
        let keys: BTreeSet<_> =
            self.operations.iter().map(|operation| operation.key.clone()).collect();
        for key in keys {
            let (call, read) = (start.elapsed().as_nanos(), Some(text_of(&get(&key))));
            let r#return = Some(start.elapsed().as_nanos());
            self.operations.push(Operation { key, written: None, read, call, r#return });
        }
    }

    pub(super) fn uncertain_writes(&self) -> usize {
        self.operations.iter().filter(|operation| operation.r#return.is_none()).count()
    }

    pub(super) fn check(&self, path: &Path) -> Output {
        let mut file = std::io::BufWriter::new(std::fs::File::create(path).unwrap());
        for operation in &self.operations {
            writeln!(file, "{}", serde_json::to_string(operation).unwrap()).unwrap();
        }
        file.flush().unwrap();
        output_beside_others(Command::new(&*CHECKER).arg(path))
    }
}

fn text_of(reply: &str) -> String {
    reply.strip_prefix('"').unwrap_or_default().into()
}

fn connect(address: SocketAddr) -> Option<Client> {
    let stream = TcpStream::connect_timeout(&address, Duration::from_millis(200)).ok()?;
    stream.set_read_timeout(Some(REPLY_TIMEOUT)).unwrap();
    Some(Client(BufReader::new(stream)))
}
