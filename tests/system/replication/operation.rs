//! What an operator does with a cluster, and what happens to one.

use std::process::Command;

use rustix::process::Signal;

use super::{CLIENT_PORT, Cluster, Id, assert_says, failure_of};
use crate::build::{self, Project};
use crate::redis::Client;
use crate::running::{Running, eventually};

impl Cluster {
    /// A node's server, without its sidecar.
    pub(super) fn alone(&self, id: Id) -> Command {
        let mut command = Command::new("env");
        command.args(self.server_words(id));
        command
    }

    pub(super) fn give_own_data(&self, id: Id) {
        let server = Running::spawn(&mut self.alone(id));
        assert_eq!(self.call(id, &format!("mset own {id} other x")).0, "+OK");
        server.stop();
    }
}

#[test]
fn every_command_works_at_every_node_and_survives_a_restart_of_all() {
    let mut cluster = Cluster::new().started();
    for (id, line, reply) in [
        (1, "mset a 1 b 2", "+OK"),
        (2, "incrby a 41", ":42"),
        (3, "set a x nx", "$-1"),
        (1, "set b text get", "\"2"),
        (2, "incr b", "-ERR value is not an integer or out of range"),
        (3, "del b c b", ":1"),
        (1, "dbsize", ":1"),
        (2, "get a", "\"42"),
    ] {
        assert_eq!(cluster.call(id, line).0, reply, "{line}");
    }
    assert_eq!(cluster.call(3, "keys *").texts(), ["a"]);
    let leader = cluster.leader();
    assert_eq!(cluster.metric(leader, "role{role=\"leader\"}"), 1.0);
    assert_says(
        &String::from_utf8(cluster.admin("status").output().unwrap().stdout).unwrap(),
        "follower",
    );

    assert_says(&cluster.stop(leader), "handing leadership");
    cluster.nodes.clear();
    assert_eq!(cluster.started().assert_replicas_agree().texts(), ["a", "42"]);
}

#[test]
fn the_key_that_holds_the_position_can_be_neither_seen_nor_written() {
    let mut cluster = Cluster::new();
    cluster.peers = vec![1];
    let cluster = cluster.started();
    cluster.call(1, "set a 1");
    let mut client = cluster.client(1);
    let mut call = |words: &[&[u8]]| {
        std::io::Write::write_all(client.0.get_mut(), &crate::redis::encode(words)).unwrap();
        client.receive().unwrap()
    };
    let key = b"\xff\xffconcord-replica position";
    assert_says(&call(&[b"mset", b"b", b"2", key, b"x"]).0, "kept for replication");
    assert_eq!(call(&[b"get", key]).0, "$-1");
    assert_eq!(call(&[b"set", b"\xff\xff\xff", b"later"]).0, "+OK");
    assert_eq!(call(&[b"keys", b"*"]).texts(), ["a", "\\xff\\xff\\xff"]);
}

#[test]
fn a_database_founds_a_cluster_and_can_be_taken_out_again() {
    let cluster = Cluster::new();
    cluster.give_own_data(2);
    let mut cluster = cluster.started();
    assert_eq!(cluster.assert_replicas_agree().texts(), ["other", "x", "own", "2"]);
    cluster.nodes.clear();

    assert_says(
        &failure_of(Running::spawn(&mut cluster.alone(3))),
        "concord-replica must start this server",
    );
    assert!(cluster.alone(3).arg("--detach").status().unwrap().success());
    let server = Running::spawn(&mut cluster.alone(3));
    assert_eq!(cluster.call(3, "keys *").texts(), ["other", "own"]);
    server.stop();
    assert_says(&cluster.refusal(3), "the server has data of its own");
}

#[test]
fn a_node_that_was_away_or_wiped_or_new_catches_up_from_a_snapshot() {
    let mut cluster = Cluster::new().started();
    cluster.fill(1, "old-");
    cluster.assert_replicas_agree();
    cluster.kill(3);
    // The snapshot then lacks some keys that node 3 has, and has others with new values.
    cluster.call(1, "del old-0 old-50 old-99");
    cluster.call(1, "set old-7 changed");
    cluster.fill(1, "new-");
    cluster.start(3);
    assert_eq!(cluster.assert_replicas_agree().1.len(), 2 * 197);
    assert!(cluster.metric(3, "received_snapshots_total") > 0.0);

    cluster.kill(1);
    cluster.wipe(1, "log");
    cluster.wipe(1, "data");
    cluster.start(1);
    cluster.settle();
    cluster.peers.push(4);
    cluster.start(4);
    cluster.settle();
    assert_eq!(cluster.assert_replicas_agree().1.len(), 2 * 197);
    eventually("four voters and a short log", || {
        (cluster.metric(2, "voters") == 4.0 && cluster.metric(2, "log_bytes") < 100e3).then_some(())
    });
}

#[test]
fn a_member_is_removed_unless_that_would_leave_no_majority() {
    let mut cluster = Cluster::new().started();
    let (leader, follower) = (cluster.leader(), cluster.follower());
    let remove = |cluster: &Cluster, id| {
        String::from_utf8(cluster.admin(&format!("remove {id}")).output().unwrap().stderr).unwrap()
    };
    assert_says(&remove(&cluster, 9), "not a member");
    cluster.kill(follower);
    // The leader takes a follower for alive until it has been silent for a while.
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_says(&remove(&cluster, leader), "no majority");
    cluster.start(follower);
    cluster.settle();

    eventually("the removal", || remove(&cluster, leader).contains("not a member").then_some(()));
    assert_says(&failure_of(cluster.nodes.remove(&leader).unwrap()), "has been removed");
    assert_says(&cluster.refusal(leader), "has been removed");
    cluster.settle();
    assert_eq!(cluster.call(follower, "incr a").0, ":1");
}

#[test]
fn a_survivor_is_recovered_with_writes_that_its_server_never_applied() {
    let mut cluster = Cluster::new();
    cluster.flags = vec!["--hang-timeout=100s".into()];
    let mut cluster = cluster.started();
    cluster.signal_server(3, Signal::STOP);
    cluster.fill(1, "key-");
    eventually("node 3's log", || (cluster.metric(3, "lag_entries") >= 100.0).then_some(()));
    let recover = |cluster: &Cluster| {
        let mut command = Command::new(super::program("concord-replica"));
        command.args(["recover", "--log"]).arg(cluster.path(3, "log")).status().unwrap().success()
    };
    assert!(!recover(&cluster), "it is running");
    (1..=3).for_each(|id| _ = cluster.kill(id));
    assert!(recover(&cluster));
    cluster.start(3);
    assert_eq!(cluster.call(3, "dbsize").0, ":100");
    assert_says(&cluster.refusal(1), "has been removed");
    for id in [1, 2] {
        cluster.wipe(id, "log");
        cluster.start(id);
    }
    cluster.settle();
    assert_eq!(cluster.assert_replicas_agree().1.len(), 200);
}

#[test]
fn a_recovered_log_that_ends_before_its_servers_data_prevails() {
    let mut cluster = Cluster::new();
    cluster.peers = vec![1];
    let mut cluster = cluster.started();
    cluster.stop(1);
    super::copy(&cluster.path(1, "log"), &cluster.path(9, "log"));
    cluster.start(1);
    (0..10).for_each(|_| _ = cluster.call(1, "incr unlogged"));
    cluster.stop(1);
    super::copy(&cluster.path(9, "log"), &cluster.path(1, "log"));
    let mut recover = Command::new(super::program("concord-replica"));
    assert!(
        recover
            .args(["recover", "--log"])
            .arg(cluster.path(1, "log"))
            .output()
            .unwrap()
            .status
            .success()
    );
    cluster.start(1);
    assert_eq!(cluster.call(1, "set new 1").0, "+OK");
    assert_eq!(cluster.assert_replicas_agree().texts(), ["new", "1"]);
}

#[test]
fn a_server_behind_a_script_stops_cleanly_and_a_write_that_is_too_large_is_refused_for_good() {
    let mut cluster = Cluster::new();
    cluster.peers = vec![1];
    cluster
        .server
        .splice(..0, ["sh", "-c", r#""$@" --max-request=20MiB; true"#, "sh"].map(Into::into));
    let mut cluster = cluster.started();
    let too_large = format!("set a {}", "v".repeat(16 << 20));
    assert_says(&cluster.call(1, &too_large).0, "-ERR a replicated write can have at most");
    assert!(!cluster.stop(1).contains("error"));
}

#[test]
fn a_hung_server_loses_the_leadership_and_is_replaced_from_the_local_log() {
    let mut cluster = Cluster::new();
    cluster.flags = vec!["--hang-timeout=3s".into()];
    let cluster = cluster.started();
    let (leader, follower) = (cluster.leader(), cluster.follower());
    cluster.signal_server(leader, Signal::STOP);
    eventually("another leader", || (cluster.leader() != leader).then_some(()));
    cluster.fill(follower, "key-");
    eventually("a restart", || {
        (cluster.metric(leader, "server_restarts_total") == 1.0).then_some(())
    });
    assert_eq!(cluster.assert_replicas_agree().1.len(), 200);
    assert_says(&cluster.nodes[&leader].log(), "so it is killed");
}

#[test]
fn without_a_majority_an_error_says_whether_the_write_may_have_been_done() {
    let mut cluster = Cluster::new();
    // The leader takes writes until it misses its followers, which must be after this test has sent one.
    cluster.flags = vec!["--election-timeout=2s".into()];
    let mut cluster = cluster.started();
    let leader = cluster.leader();
    let (mut client, followers) =
        (cluster.client(leader), [1, 2, 3].map(|id| Some(id).filter(|&id| id != leader)));
    followers.iter().flatten().for_each(|id| cluster.nodes[id].signal(Signal::STOP));
    assert_says(&client.call("set first 1").0, "-UNCERTAIN may have been done");
    assert_says(&client.call("set second 2").0, "-TRYAGAIN not done");
    assert_says(&client.call("get first").0, "-TRYAGAIN not done");
    followers.iter().flatten().for_each(|id| cluster.nodes[id].signal(Signal::CONT));
    cluster.settle();
    assert_eq!(cluster.call(leader, "exists second").0, ":0");
}

#[test]
fn after_a_reboot_the_data_is_restored_since_it_was_never_synced() {
    let mut cluster = Cluster::new().started();
    cluster.call(1, "mset a 1 b 2");
    cluster.assert_replicas_agree();
    cluster.stop(3);
    // A loss of power can keep the position and lose an earlier write.
    let script = "import plyvel, sys; plyvel.DB(sys.argv[1]).delete(b'a')";
    if crate::running::can_run(
        Command::new("/usr/bin/python3").args(["-c", script]).arg(cluster.path(3, "data")),
    ) {
        cluster.reboot(3);
        cluster.start(3);
        assert_eq!(cluster.assert_replicas_agree().texts(), ["a", "1", "b", "2"]);
    }
}

/// The sample has a snapshot, and each kind of update in the log after that.
#[test]
fn a_saved_log_opens_whole_with_its_database_and_without() {
    for names in [&["log"][..], &["log", "data"]] {
        let (project, mut cluster) = (Project::copy_of("released/replica-v1"), Cluster::new());
        cluster.subnet = [127, 0, 0];
        cluster.peers = vec![1];
        names.iter().for_each(|name| super::copy(&project.path(name), &cluster.path(1, name)));
        let expected =
            ["count", "3", "put", "in the log", "saved", "in the snapshot", "swapped", "new"];
        // The log names its node's address.
        crate::namespace::run(|| {
            assert_eq!(cluster.started().assert_replicas_agree().texts(), expected)
        });
    }
}

#[test]
fn the_script_runs_three_nodes_until_it_is_stopped() {
    let (project, cluster) = (Project::empty(), Cluster::new());
    for name in ["concord-leveldb", "concord-replica"] {
        std::os::unix::fs::symlink(super::program(name), project.path("bin").join(name)).unwrap();
    }
    crate::namespace::run(|| {
        let mut script = project.command(build::source("../scripts/cluster").to_str().unwrap());
        let script =
            Running::spawn(script.arg(cluster.directory.path()).arg(CLIENT_PORT.to_string()));
        eventually("the cluster", || script.log().contains("The cluster is up").then_some(()));
        let client = |port| {
            eventually("a node", || {
                let mut client = Client(std::io::BufReader::new(
                    std::net::TcpStream::connect(("127.0.0.1", port)).ok()?,
                ));
                client.call("dbsize").0.starts_with(':').then_some(client)
            })
        };
        client(CLIENT_PORT).call("set a 1");
        assert_eq!(client(CLIENT_PORT + 2).call("get a").0, "\"1");
        script.stop();
        assert!(std::net::TcpStream::connect(("127.0.0.1", CLIENT_PORT)).is_err());
    });
}
