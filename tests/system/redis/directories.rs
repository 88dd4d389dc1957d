//! Where the data goes, and directories that other programs wrote.

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;
use tempfile::TempDir;

use super::*;
use crate::run::{output, succeed};
use crate::running::{can_run, eventually};

fn setting(server: &Running, name: &str) -> String {
    Client::new(server.tcp()).call(&format!("CONFIG GET {name}")).texts()[1].into()
}

fn is_empty(directory: &TempDir) -> bool {
    fs::read_dir(directory).unwrap().next().is_none()
}

#[test]
fn by_default_the_data_lasts_in_a_directory_that_is_named_at_start() {
    let home = tempfile::tempdir().unwrap();
    let data = home.path().canonicalize().unwrap().join("concord-data");
    for (flags, count, fsync) in [("", ":1", "no"), ("--sync", ":2", "always")] {
        let server = Running::start(server_command().current_dir(&home), flags);
        assert!(server.log().contains(&format!("the database is in {}\n", data.display())));
        assert_eq!(
            ["appendonly", "appendfsync", "dir"].map(|name| setting(&server, name)),
            ["yes", fsync, data.to_str().unwrap()]
        );
        assert_eq!(Client::new(server.tcp()).call("INCR starts").0, count);
    }
}

#[test]
fn a_temporary_database_says_so_and_goes_with_its_server() {
    let home = tempfile::tempdir().unwrap();
    let server = Running::start(leveldb().current_dir(&home), "");
    let data = PathBuf::from(setting(&server, "dir"));
    assert_eq!(setting(&server, "appendonly"), "no");
    assert!(Client::new(server.tcp()).call("INFO").0.contains("aof_enabled:0"));
    assert!(data.join("CURRENT").exists());
    assert!(server.stop().contains("is lost when the server stops"));
    assert!(!data.exists() && is_empty(&home));
    for flag in ["--sync", "--data=here"] {
        assert_eq!(output(leveldb().arg(flag).current_dir(&home)).status.code(), Some(2));
    }
}

#[test]
fn a_replay_leaves_no_directory() {
    let home = tempfile::tempdir().unwrap();
    let mut load = build::concord();
    load.args(["load", "--workload=zippydb", "--rate=500", "--duration=100ms", "--"]);
    succeed(load.arg(build::probed("concord-leveldb")).current_dir(&home));
    assert!(is_empty(&home));
}

#[test]
fn the_next_server_removes_a_killed_ones_temporary_database_and_no_other() {
    let [mut killed, living] = [(); 2].map(|()| Running::start(&mut leveldb(), ""));
    let [abandoned, in_use] = [&killed, &living].map(|one| PathBuf::from(setting(one, "dir")));
    killed.signal(Signal::KILL);
    killed.wait();
    let _next = Running::start(&mut leveldb(), "");
    // Another test's server may have got to it first, and still be at work.
    eventually("the directory to go", || (!abandoned.exists()).then_some(()));
    assert!(in_use.join("CURRENT").exists());
}

#[test]
fn a_temporary_database_is_kept_once_it_is_copied_or_opened_as_a_lasting_one() {
    let server = Running::start(&mut leveldb(), "");
    let original = PathBuf::from(setting(&server, "dir"));
    let copy = TempDir::with_prefix("concord-leveldb-temporary-").unwrap();
    succeed(Command::new("cp").arg("-r").arg(original.join(".")).arg(copy.path()));
    Running::start(&mut leveldb(), "").stop();
    assert!(copy.path().join("CURRENT").exists());

    let rescued = open(copy.path(), "");
    assert!(original.join("TEMPORARY").exists() && !copy.path().join("TEMPORARY").exists());
    rescued.stop();
}

/// A directory from `write_directory.py`, and its tables in the order in which they were made.
fn written_by_another_program(kind: &str) -> Option<(TempDir, Vec<PathBuf>)> {
    let python = || Command::new("/usr/bin/python3");
    can_run(python().args(["-c", "import plyvel"])).then_some(())?;
    let (directory, script) = (tempfile::tempdir().unwrap(), "system/redis/write_directory.py");
    succeed(python().arg(build::source(script)).arg(directory.path()).arg(kind));
    let files = fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().path());
    let mut tables: Vec<_> =
        files.filter(|file| file.extension() == Some("ldb".as_ref())).collect();
    tables.sort();
    Some((directory, tables))
}

#[test]
fn a_directory_with_snappy_and_filters_opens_whole() {
    let Some((directory, tables)) = written_by_another_program("ordinary") else { return };
    let bytes: u64 = tables.iter().map(|table| table.metadata().unwrap().len()).sum();
    assert!((1..5_000 * 450 / 4).contains(&bytes), "the tables are not compressed");
    let server = open(directory.path(), "--max-response 4MiB");
    let mut client = Client::new(server.tcp());
    let entry = |number| [format!("key{number:04}"), format!("value{number:04}").repeat(50)];
    let expected = (0..5_000).flat_map(entry).chain(["only-in-the-log".into(), "last".into()]);
    assert!(client.call("RANGE  ").texts().into_iter().eq(expected));
    assert_eq!(client.call("MGET key4321").texts(), entry(4_321)[1..]);
}

#[test]
fn a_deletion_that_is_in_another_table_than_its_value_survives_compaction() {
    let Some((directory, tables)) = written_by_another_program("split") else { return };
    let [with_deletion, _with_value] = &tables[..] else { panic!("not split: {tables:?}") };
    let server = open(directory.path(), "");
    let (mut client, mut numbers) = (Client::new(server.tcp()), 0..);
    // These keys overlap the first table alone.
    eventually("a compaction of the first table", || {
        let set = format!("SET b{} {}", numbers.next().unwrap() * 37 % 101, "x".repeat(500_000));
        assert_eq!(client.call(&set).0, "+OK");
        (!with_deletion.exists()).then_some(())
    });
    assert_eq!(client.call(&format!("GET {}", "z".repeat(8192))).0, "$-1");
}
