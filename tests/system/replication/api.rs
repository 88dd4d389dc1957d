//! Other servers than `concord-leveldb`, in Rust and in C.

use std::io::{Read, Write};

use rustix::process::Signal;

use super::{CLIENT_PORT, Cluster, Id, assert_says, failure_of};
use crate::build;
use crate::running::{Running, connect, eventually};

fn cluster_of(server: &std::path::Path) -> Cluster {
    let mut cluster = Cluster::new();
    cluster.server = vec![
        server.display().to_string(),
        "--tcp={address}".into(),
        "--max-queue-delay=off".into(),
    ];
    cluster.started()
}

/// The reply in the native protocol, or else the failure.
fn try_ask(cluster: &Cluster, id: Id, request: &[u8]) -> Result<String, String> {
    drop(cluster.client(id));
    let mut stream = connect(cluster.address(id, CLIENT_PORT));
    let mut header =
        [&[0xc0, 1, 0, 0][..], &(request.len() as u32).to_le_bytes(), &[0; 24]].concat();
    let mut exchange = || {
        stream.get_mut().write_all(&[&header[..16], request].concat())?;
        stream.read_exact(&mut header)?;
        std::io::read_to_string(
            (&mut stream).take(u32::from_le_bytes(header[4..8].try_into().unwrap()).into()),
        )
    };
    let reply = exchange().map_err(|error| error.to_string())?;
    if header[2] == 1 { Ok(reply) } else { Err(reply) }
}

fn ask(cluster: &Cluster, id: Id, request: &[u8]) -> String {
    eventually("a reply", || try_ask(cluster, id, request).ok())
}

#[test]
fn timestamps_never_go_back_although_their_server_keeps_nothing() {
    let server = build::plain("timestamps");
    assert_says(
        &failure_of(Running::spawn(std::process::Command::new(&server).arg("--tcp=0"))),
        "concord-replica must start it",
    );
    let mut cluster = cluster_of(&server);
    let next = |id| ask(&cluster, id, b"next").parse::<u64>().unwrap();
    let timestamps: Vec<_> = [1, 2, 3].into_iter().cycle().take(900).map(next).collect();
    assert!(timestamps.is_sorted_by(|earlier, later| earlier < later));
    eventually("a snapshot", || (cluster.metric(1, "snapshot_index") > 1.0).then_some(()));
    (1..=3).for_each(|id| _ = cluster.kill(id));
    assert_eq!(ask(&cluster.started(), 2, b"last"), timestamps[899].to_string());
}

#[test]
fn the_c_example_counts() {
    let cluster = cluster_of(&build::server("../examples/counter.c"));
    assert_eq!(
        [ask(&cluster, 1, b"add"), ask(&cluster, 2, b"add"), ask(&cluster, 3, b"")],
        ["1", "2", "2"]
    );
}

#[test]
fn a_server_that_hangs_while_it_saves_is_killed_and_the_log_stays_bounded() {
    let mut cluster = Cluster::new();
    let mark = cluster.path(0, "hang");
    cluster.flags.push("--hang-timeout=2s".into());
    cluster.peers = vec![1];
    let server = build::server("servers/replicated.c");
    cluster.server = vec![
        "env".into(),
        format!("HANG_IF={}", mark.display()),
        server.display().to_string(),
        "--tcp={address}".into(),
    ];
    let cluster = cluster.started();
    std::fs::write(&mark, "").unwrap();
    eventually("a full log", || {
        try_ask(&cluster, 1, &[0; 30_000]).err().filter(|error| error.contains("log is full"))
    });
    assert!(cluster.metric(1, "log_bytes") < 300e3);
    std::fs::remove_file(mark).unwrap();
    ask(&cluster, 1, b"a write");
    assert_says(&cluster.nodes[&1].log(), "has given none of it");
}

#[test]
fn a_server_in_c_sees_the_same_entries_everywhere_and_a_failure_to_apply_stops_it() {
    let mut cluster = cluster_of(&build::server("servers/replicated.c"));
    let large = vec![b'x'; 100_000];
    let digests = [1, 2, 3].map(|id| ask(&cluster, id, &large));
    assert!(digests[0] != digests[1] && digests[1] != digests[2]);
    eventually("a snapshot", || (cluster.metric(2, "snapshot_index") > 1.0).then_some(()));
    cluster.signal_server(2, Signal::KILL);
    assert_eq!([1, 2, 3].map(|id| ask(&cluster, id, b"")), [(); 3].map(|()| digests[2].clone()));

    assert!(try_ask(&cluster, 1, b"fail").is_err());
    assert_says(
        &failure_of(cluster.nodes.remove(&3).unwrap()),
        "concord_state_machine.apply returned 7",
    );
}
