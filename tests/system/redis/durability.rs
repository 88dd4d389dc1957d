//! What `--data` promises.

use std::collections::BTreeMap;
use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::Signal;

use super::*;
use crate::run::output;
use crate::running::eventually;

#[test]
fn every_acknowledged_write_survives_twenty_kills() {
    let (directory, mut acknowledged) = (tempfile::tempdir().unwrap(), Vec::<String>::new());
    // Large enough that compactions are under way too.
    let value = |key: &str| key.repeat(300);
    for round in 0..=20 {
        let server = open(directory.path(), if round % 4 == 3 { "--sync" } else { "" });
        let mut client = Client::new(server.tcp());
        for keys in
            acknowledged.chunks(100).skip(if round < 20 { acknowledged.len() / 110 } else { 0 })
        {
            let values = client.call(&format!("MGET {}", keys.join(" ")));
            assert!(
                values.texts().into_iter().eq(keys.iter().map(|key| value(key))),
                "round {round}"
            );
        }
        if round == 20 {
            return assert!(acknowledged.len() > 10_000);
        }
        let count = AtomicUsize::new(0);
        let write = |writer: usize| {
            let mut client = Client::new(server.tcp());
            let keys = (0..).map(|number| format!("{round}-{writer}-{number}"));
            let is_written = |key: &String| {
                client
                    .try_call(&format!("SET {key} {}", value(key)))
                    .is_ok_and(|reply| reply.0 == "+OK")
            };
            keys.take_while(is_written)
                .inspect(|_| _ = count.fetch_add(1, Ordering::Relaxed))
                .take(20_000)
                .collect::<Vec<_>>()
        };
        std::thread::scope(|scope| {
            let writers = [0, 1, 2, 3].map(|writer| scope.spawn(move || write(writer)));
            eventually("writes", || {
                (count.load(Ordering::Relaxed) > 400 + 37 * round).then_some(())
            });
            server.signal(Signal::KILL);
            acknowledged.extend(writers.into_iter().flat_map(|writer| writer.join().unwrap()));
        });
    }
}

#[test]
fn with_sync_no_write_is_acknowledged_before_the_name_of_its_log_is_durable() {
    let (home, Some(mut strace)) = (tempfile::tempdir().unwrap(), strace()) else { return };
    let home = &home.path().canonicalize().unwrap();
    let (data, trace) = (home.join("data"), home.join("trace"));
    strace.args(["--decode-fds=path", "--trace=openat,fsync,%network,write,writev", "--output"]);
    let server = open_through(strace.arg(&trace), &data, "--sync --contexts 4");
    let mut client = Client::new(server.tcp());
    for number in 0..30 {
        assert_eq!(client.call(&format!("SET {number} {}", "x".repeat(500_000))).0, "+OK");
    }
    server.stop();

    let trace = fs::read_to_string(trace).unwrap();
    let syncs = |call: &str, directory: &Path| {
        call.contains(" fsync(") && call.contains(&format!("<{}>", directory.display()))
    };
    let (mut is_name_durable, mut logs, mut directory_syncs, mut replies) = (false, 0, 0, 0);
    for call in trace.lines() {
        if call.contains(".log\", O_WRONLY|O_CREAT") {
            is_name_durable = false;
            logs += 1;
        } else if syncs(call, &data) {
            is_name_durable = true;
            directory_syncs += 1;
        } else if call.contains("\"+OK") {
            assert!(is_name_durable, "log {logs} could have been lost");
            replies += 1;
        }
    }
    assert_eq!((replies, logs, directory_syncs), (30, 4, 4));
    assert!(trace.lines().any(|call| syncs(call, home)), "the directory's own name is not durable");
}

/// All but LevelDB's own diary.
fn contents(directory: &Path) -> BTreeMap<String, Vec<u8>> {
    let names = fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names
        .filter(|name| !name.starts_with("LOG"))
        .map(|name| (name.clone(), fs::read(directory.join(name)).unwrap()))
        .collect()
}

fn assert_refused(directory: &Path, cause: &str) {
    let before = contents(directory);
    let refused = output(server_command().arg("--data").arg(directory));
    assert_eq!(refused.status.code(), Some(1));
    assert!(
        refused.stderr.contains(cause) && refused.stderr.contains(directory.to_str().unwrap()),
        "{}",
        refused.stderr
    );
    assert!(contents(directory) == before, "{cause}: the files were changed");
}

#[test]
fn a_locked_or_damaged_directory_is_refused_and_left_alone() {
    let directory = tempfile::tempdir().unwrap();
    let directory = &directory.path().join("made/if missing");
    // The second start turns the first one's log into a table.
    for key in ["old", "new"] {
        let server = open(directory, "");
        let mut client = Client::new(server.tcp());
        (0..20).for_each(|number| drop(client.call(&format!("SET {key}{number} value"))));
        assert_refused(directory, "Another process has it open");
        server.stop();
    }
    let files = contents(directory);
    let file = |part: &str| {
        files
            .iter()
            .find(|(name, _)| name.contains(part))
            .map(|(name, bytes)| (directory.join(name), bytes))
            .unwrap()
    };
    let flipped = |bytes: &[u8]| [&bytes[..12], &[!bytes[12]], &bytes[13..]].concat();
    for (part, is_removed, cause) in [
        ("CURRENT", true, "no CURRENT"),
        (".ldb", true, "missing files"),
        (".log", false, "damaged"),
        ("MANIFEST", false, "damaged"),
    ] {
        let (path, bytes) = file(part);
        if is_removed { fs::remove_file(&path) } else { fs::write(&path, flipped(bytes)) }.unwrap();
        assert_refused(directory, cause);
        fs::write(path, bytes).unwrap();
    }

    let (table, bytes) = file(".ldb");
    fs::write(table, flipped(bytes)).unwrap();
    let server = open(directory, "");
    let mut client = Client::new(server.tcp());
    assert!(
        ["GET old1", "KEYS *"].iter().all(|read| client.call(read).0.contains("checksum mismatch"))
    );
    assert_eq!(client.call("GET new1").0, "\"value");
}
