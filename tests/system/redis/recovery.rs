//! Writes stop when the disk refuses one, and resume by themselves.

use std::collections::BTreeMap;
use std::fs;

use rustix::process::{Resource, Rlimit, Signal};

use super::*;
use crate::running::{can_run, eventually};

const STOPPED: &str = "leveldb_writes_stopped";

/// A client's acknowledged writes.
#[derive(Default)]
struct Acknowledged(BTreeMap<String, String>);

impl Acknowledged {
    /// Writes a new key, and returns the error if there is one.
    fn write(&mut self, server: &Running, value_len: usize) -> Option<String> {
        let key = format!("{:04}", self.0.len());
        let value = key.repeat(value_len / key.len());
        let reply = Client::new(server.tcp()).call(&format!("SET {key} {value}")).0;
        if reply != "+OK" {
            return Some(reply);
        }
        self.0.insert(key, value);
        None
    }

    fn assert_is_all_of(&self, server: &Running) {
        let mut client = Client::new(server.tcp());
        assert_eq!(client.call("DBSIZE").0, format!(":{}", self.0.len()));
        for (key, value) in &self.0 {
            assert!(client.call(&format!("GET {key}")).0[1..] == **value, "{key}");
        }
    }

    /// Writes until `cause` stops that, and checks the server before and after `make_room`.
    fn outlast(&mut self, server: &Running, value_len: usize, cause: &str, make_room: impl Fn()) {
        let info = || Client::new(server.tcp()).call("INFO persistence").0;
        let error = (0..1_000).find_map(|_| self.write(server, value_len)).expect("no error");
        assert!(error.contains(cause), "{error}");
        assert_eq!(server.metric(STOPPED), 1.0);
        assert!(info().contains("aof_last_write_status:err") && info().contains(cause));
        eventually("an attempt to resume", || {
            server
                .log()
                .rsplit("error: the database")
                .next()?
                .contains("cannot resume")
                .then_some(())
        });
        assert!(Client::new(server.tcp()).call("SET refused 1").0.contains(cause));
        self.assert_is_all_of(server);

        make_room();
        server.wait_for_metric(STOPPED, 0);
        assert!(info().contains("aof_last_write_status:ok") && !info().contains(cause));
        assert_eq!(self.write(server, value_len), None);
        self.assert_is_all_of(server);
    }
}

/// A limit on file size cuts the log at a byte of the test's choosing.
#[test]
fn half_a_record_in_the_log_loses_no_write_before_or_after_it() {
    let (directory, mut acknowledged) = (tempfile::tempdir().unwrap(), Acknowledged::default());
    for flags in ["", "--sync --hot-keys 100"] {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"trap "" XFSZ; exec "$@""#, "sh"]);
        let server = open_through(&mut shell, directory.path(), flags);
        let limit = |current| {
            let limit = Rlimit { current, maximum: None };
            rustix::process::prlimit(Some(server.pid()), Resource::Fsize, limit).unwrap();
        };
        // A long record is cut into blocks of 32 KiB. These end in a header, between blocks, and in a value.
        for (bytes, value_len) in [(32_771, 50_000), (98_304, 50_000), (100_000, 3_000)] {
            limit(Some(bytes));
            acknowledged.outlast(&server, value_len, "File too large", || limit(None));
        }
        server.signal(Signal::KILL);
    }
    acknowledged.assert_is_all_of(&open(directory.path(), ""));
}

#[test]
fn writes_resume_on_a_disk_that_filled_up_under_the_log_or_under_a_table() {
    let disk = tempfile::tempdir().unwrap();
    let on_small_disk = || {
        let mut command = Command::new("unshare");
        let script = r#"mount -t tmpfs -o size=64m disk "$0" && exec "$@""#;
        command.args(["--mount", "sh", "-c", script]).arg(disk.path());
        command
    };
    if !can_run(on_small_disk().arg("true")) {
        return;
    }
    // The first table is written once the log has 4 MiB. These writes leave it the disk's last 2 MiB.
    for (free_mib, value_len, file) in [(1, 100_000, ".log"), (6, 250_000, ".ldb")] {
        let (server, filler, mut acknowledged) =
            eventually("a write to finish before the table", || {
                let server = open_through(&mut on_small_disk(), disk.path(), "");
                let filler = format!("/proc/{}/root{}/filler", server.pid(), disk.path().display());
                fs::write(&filler, vec![1; (64 - free_mib) << 20]).unwrap();
                let mut acknowledged = Acknowledged::default();
                if file == ".ldb" {
                    (0..17).for_each(|_| assert_eq!(acknowledged.write(&server, value_len), None));
                    // This write starts the table, which may take the last room first. That would test the log again.
                    if let Some(error) = acknowledged.write(&server, value_len) {
                        assert!(error.contains(".log: No space left"), "{error}");
                        return None;
                    }
                    let diary = filler.replace("filler", "LOG");
                    let has_failed =
                        || fs::read_to_string(&diary).unwrap().contains("No space left");
                    eventually("the table to fail", || has_failed().then_some(()));
                }
                Some((server, filler, acknowledged))
            });
        let cause = format!("{file}: No space left on device");
        acknowledged.outlast(&server, value_len, &cause, || fs::remove_file(&filler).unwrap());
    }
}

#[test]
fn no_cache_hides_a_write_that_reached_the_log_but_failed_to_sync() {
    let (directory, Some(mut strace)) = (tempfile::tempdir().unwrap(), strace()) else { return };
    strace.args(["--output=/dev/null", "--inject=fdatasync:error=EIO:when=2", "-P"]);
    strace.arg(directory.path().join("000003.log"));
    // strace counts each thread's calls by themselves.
    let flags = "--sync --hot-keys 10 --contexts 4";
    let server = open_through(&mut strace, directory.path(), flags);
    let mut client = Client::new(server.tcp());
    let failed = (0..10).find(|version| {
        client.call("GET key");
        client.call(&format!("SET key {version}")).0.contains("Input/output error")
    });
    let failed = failed.expect("some thread syncs twice");
    eventually("writes to resume", || {
        let is_stopped = server.metric(STOPPED) == 1.0;
        let value = client.call("GET key").0;
        (!is_stopped).then(|| assert_eq!(value, format!("\"{failed}")))
    });
}
