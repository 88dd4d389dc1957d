//! Each mistake and each accident gets a clear error, and loses nothing.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Cluster, Id, assert_says, copy, failure_of};
use crate::running::{Running, can_run, eventually};

fn files_in(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| {
        if path.is_dir() {
            files_in(&path)
        } else {
            [(path.clone(), fs::read(path).unwrap())].into()
        }
    };
    paths.flat_map(read).collect()
}

fn start_afresh(cluster: &mut Cluster, id: Id) {
    cluster.wipe(id, "log");
    cluster.start(id);
    cluster.settle();
}

#[test]
fn the_directories_of_another_cluster_or_node_are_refused() {
    let mut cluster = Cluster::new().started();
    cluster.call(1, "set owner first");
    cluster.assert_replicas_agree();
    cluster.nodes.clear();
    for name in ["log", "data"] {
        copy(&cluster.path(3, name), &cluster.path(9, name));
    }
    (1..=3).for_each(|id| cluster.wipe(id, "log"));
    (1..=3).for_each(|id| cluster.start(id));
    let refusal = eventually("some node to end", || {
        cluster.nodes.values_mut().find_map(|node| node.exit_status().map(|_| node.log()))
    });
    assert_says(&refusal, "no node has that cluster's log");
    cluster.nodes.clear();

    (1..=3).for_each(|id| cluster.wipe(id, "data"));
    let mut cluster = cluster.started();
    cluster.call(1, "set owner second");
    cluster.stop(3);
    copy(&cluster.path(9, "data"), &cluster.path(3, "data"));
    assert_says(&cluster.refusal(3), "the server's data belongs to another cluster");
    copy(&cluster.path(9, "log"), &cluster.path(3, "log"));
    assert_says(&cluster.refusal(3), "belongs to another cluster than the peers do");
    copy(&cluster.path(1, "log"), &cluster.path(3, "log"));
    assert_says(&cluster.refusal(3), "is the log of node 1");
    assert_eq!(cluster.assert_replicas_agree().texts(), ["owner", "second"]);

    assert!(cluster.alone(3).arg("--detach").status().unwrap().success());
    let _server = Running::spawn(&mut cluster.alone(3));
    assert_eq!(cluster.call(3, "get owner").0, "\"first");
}

#[test]
fn a_duplicate_id_and_a_wrong_secret_leave_the_cluster_as_it_is() {
    let mut cluster = Cluster::new().started();
    assert_says(&cluster.refusal(2), "another process has it open");
    let impostor = |cluster: &Cluster, own_host: Id, secret: &str, listens_elsewhere: bool| {
        let address = |id| cluster.address(id, super::PEER_PORT);
        let secret_file = cluster.path(9, "secret");
        fs::write(&secret_file, secret).unwrap();
        cluster.wipe(9, "log");
        let mut command = Command::new(super::program("concord-replica"));
        command.args(["--id=2", &format!("--peers=1={},2={}", address(1), address(own_host))]);
        command.args(listens_elsewhere.then(|| format!("--listen={}", address(9))));
        command.arg("--secret-file").arg(secret_file).arg("--log").arg(cluster.path(9, "log"));
        Running::spawn(command.arg("--").args(cluster.server_words(9)))
    };
    // The same secret, as Windows saves it.
    let secret = "\u{feff}sixteen letters or more\r\n";
    assert_says(&failure_of(impostor(&cluster, 2, secret, false)), "Is node 2 running already");
    assert_says(&failure_of(impostor(&cluster, 2, secret, true)), "duplicate id");
    assert_says(&failure_of(impostor(&cluster, 9, secret, false)), "the cluster has node 2 at");
    // The mistake can be corrected without emptying the directory.
    cluster.peers.push(9);
    cluster.start(9);
    cluster.settle();
    cluster.stop(9);
    cluster.wipe(9, "data");
    assert_says(&failure_of(impostor(&cluster, 9, "short", false)), "at least 16 characters");
    let stranger = impostor(&cluster, 9, "sixteen other letters", false);
    for node in [&stranger, &cluster.nodes[&1]] {
        eventually("a warning", || node.log().contains("another secret").then_some(()));
    }
    assert_eq!(cluster.metric(2, "voters"), 4.0);
}

#[test]
fn damage_anywhere_in_the_log_is_found_and_left_as_it_is() {
    let mut cluster = Cluster::new();
    cluster.flags.clear();
    let mut cluster = cluster.started();
    (0..20).for_each(|key| _ = cluster.call(3, &format!("set {key} value")));
    cluster.stop(3);
    let log = cluster.path(3, "log");
    let files = files_in(&log);
    let (chunk, whole) = files
        .iter()
        .filter(|(path, _)| path.extension() == Some("wal".as_ref()))
        .max_by_key(|file| file.1.len())
        .unwrap();
    // This span covers each field of a record, with the lengths that could make the rest look cut short.
    let in_chunk = (whole.len() / 2..).take(130).map(|offset| (chunk.clone(), offset));
    for (path, offset) in
        in_chunk.chain([(log.join("snapshot"), 12), (log.join("identity.json"), 0)])
    {
        let mut bytes = files[&path].clone();
        bytes[offset] ^= 0x10;
        fs::write(&path, bytes).unwrap();
        let before = files_in(&log);
        assert_says(&cluster.refusal(3), "is damaged");
        assert!(files_in(&log) == before, "{offset} of {path:?}");
        fs::write(&path, &files[&path]).unwrap();
    }

    // The server's part of a snapshot is read only when it is needed.
    let mut bytes = files[&log.join("snapshot")].clone();
    *bytes.iter_mut().nth_back(8).unwrap() ^= 1;
    fs::write(log.join("snapshot"), bytes).unwrap();
    cluster.wipe(3, "data");
    assert_says(&cluster.refusal(3), "cannot read its snapshot");

    fs::remove_dir_all(log.join("entries")).unwrap();
    assert_says(&cluster.refusal(3), "its entries are missing");

    let identity = String::from_utf8_lossy(&files[&log.join("identity.json")])
        .replace("\"format\": 1", "\"format\": 2");
    fs::write(log.join("identity.json"), identity).unwrap();
    assert_says(&cluster.refusal(3), "has format 2");
    fs::remove_file(log.join("identity.json")).unwrap();
    assert_says(&cluster.refusal(3), "no replica's log or a damaged one");

    start_afresh(&mut cluster, 3);
    assert_eq!(cluster.assert_replicas_agree().1.len(), 40);
}

#[test]
fn an_old_copy_of_a_log_is_refused() {
    let mut cluster = Cluster::new();
    // Only the leader that was told of the entries can miss them, so it must stay.
    cluster.flags = vec!["--election-timeout=2s".into()];
    let mut cluster = cluster.started();
    let follower = cluster.follower();
    cluster.stop(follower);
    copy(&cluster.path(follower, "log"), &cluster.path(9, "log"));
    cluster.start(follower);
    cluster.fill(follower, "key-");
    cluster.stop(follower);
    copy(&cluster.path(9, "log"), &cluster.path(follower, "log"));
    assert_says(&cluster.refusal(follower), "it is an old copy");
}

/// A file system of its own for one of a node's directories.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(path: PathBuf) -> Option<Self> {
        fs::create_dir(&path).unwrap();
        can_run(Command::new("mount").args(["-t", "tmpfs", "-o", "size=128k", "none"]).arg(&path))
            .then(|| Self(path))
    }

    fn enlarge(&self) {
        assert!(
            Command::new("mount")
                .args(["-o", "remount,size=32m"])
                .arg(&self.0)
                .status()
                .unwrap()
                .success()
        );
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[test]
fn a_full_disk_stops_only_its_node_and_loses_nothing() {
    for (name, error) in [("log", "cannot write the log"), ("data", "cannot apply")] {
        let mut cluster = Cluster::new();
        cluster.flags.clear();
        let Some(disk) = SmallDisk::mount(cluster.path(3, name)) else { return };
        cluster.peers.clone().into_iter().for_each(|id| cluster.start(id));
        cluster.settle();
        cluster.fill(1, "key-");
        let log = failure_of(cluster.nodes.remove(&3).unwrap());
        assert_says(&log, error);
        assert_says(&log, "No space left on device");
        disk.enlarge();
        cluster.start(3);
        assert_eq!(cluster.assert_replicas_agree().1.len(), 200);
        cluster.nodes.clear();
    }
}

#[test]
fn a_server_that_cannot_run_as_a_replica_ends_its_sidecar() {
    let mut cluster = Cluster::new();
    cluster.server.push("--hot-keys=10".into());
    assert_says(&cluster.refusal(1), "--hot-keys");
    cluster.server.pop();
    cluster.server.splice(..0, ["env", "-i"].map(Into::into));
    assert_says(&cluster.refusal(1), "any wrapper must pass on CONCORD_REPLICA");
    cluster.server = vec!["false".into()];
    assert_says(&cluster.refusal(1), "failed 3 times in a row");
    cluster.server = vec!["no-such-server".into()];
    assert_says(&cluster.refusal(1), "cannot start \"no-such-server\"");
}

#[test]
fn a_wiped_founder_whose_flags_list_only_itself_does_not_found_again() {
    let mut cluster = Cluster::new();
    // The founder listens for three times this long, which must be enough on a busy machine.
    cluster.flags = vec!["--election-timeout=1s".into()];
    cluster.peers = vec![1];
    cluster.start(1);
    cluster.call(1, "set a 1");
    cluster.peers = vec![1, 2, 3];
    cluster.start(2);
    cluster.start(3);
    cluster.settle();
    cluster.kill(1);
    cluster.wipe(1, "log");
    cluster.wipe(1, "data");
    cluster.peers = vec![1];
    assert_says(&cluster.refusal(1), "has a member at this address");
    cluster.peers = vec![1, 2, 3];
    cluster.start(1);
    cluster.settle();
    assert_eq!(cluster.assert_replicas_agree().texts(), ["a", "1"]);
}

#[test]
fn a_founding_that_is_interrupted_starts_again_with_the_data() {
    let mut cluster = Cluster::new();
    cluster.peers = vec![1];
    cluster.give_own_data(1);
    cluster.start(1);
    let snapshot = cluster.path(1, "log").join("snapshot");
    eventually("the first snapshot", || snapshot.exists().then_some(()));
    cluster.kill(1);
    assert_eq!(cluster.started().assert_replicas_agree().texts(), ["other", "x", "own", "1"]);
}
