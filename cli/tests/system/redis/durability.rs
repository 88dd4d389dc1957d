//! What `--data` promises.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::{Resource, Rlimit, Signal};

use super::*;
use crate::run::output;
use crate::running::eventually;

fn open(directory: &Path, flags: &str) -> Running {
    Running::start(leveldb().arg("--data").arg(directory), flags)
}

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

/// A limit on file size stands for the disk: it too lets a write through in part.
#[test]
fn a_full_disk_refuses_writes_for_good_and_loses_none_that_were_acknowledged() {
    let directory = tempfile::tempdir().unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"trap "" XFSZ; exec "$@""#, "sh"]).arg(leveldb().get_program());
    let server = Running::start(shell.args(["--resp=0", "--data"]).arg(directory.path()), "");
    let limit = |current| {
        rustix::process::prlimit(
            Some(server.pid()),
            Resource::Fsize,
            Rlimit { current, maximum: None },
        )
    };
    limit(Some(100_000)).unwrap();
    let mut client = Client::new(server.tcp());
    let mut set = |number: usize| client.call(&format!("SET {number} {}", "x".repeat(3_000))).0;
    let written = (0..).take_while(|&number| set(number) == "+OK").count();
    limit(None).unwrap();
    assert!(set(1_000).contains("File too large") && server.log().contains("File too large"));
    assert_eq!(client.call("DBSIZE").0, format!(":{written}"));
    server.stop();
    assert_eq!(
        Client::new(open(directory.path(), "").tcp()).call("DBSIZE").0,
        format!(":{written}")
    );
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
    let refused = output(leveldb().arg("--data").arg(directory));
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
