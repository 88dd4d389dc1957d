//! Clusters of `concord-replica`.

mod api;
mod faults;
mod history;
mod mistakes;
mod operation;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};

use rustix::process::{Pid, Signal};
use serde_json::Value as Json;

use crate::build;
use crate::redis::{Client, Value};
use crate::running::{Running, eventually};

type Id = u8;

const PEER_PORT: u16 = 17_000;
const CLIENT_PORT: u16 = 17_001;
const METRICS_PORT: u16 = 17_002;

/// `CONCORD_PREFIX` names an installation to test, in place of this checkout's build.
fn program(name: &str) -> PathBuf {
    match std::env::var_os("CONCORD_PREFIX") {
        Some(prefix) => PathBuf::from(prefix).join("bin").join(name),
        None if name == "concord-leveldb" => build::probed(name),
        None => build::plain(name),
    }
}

/// Node N has the address N of the subnet, so that all can have the same ports.
struct Cluster {
    nodes: BTreeMap<Id, Running>,
    subnet: [u8; 3],
    /// The nodes that `--peers` lists.
    peers: Vec<Id>,
    /// For the sidecars.
    flags: Vec<String>,
    /// The servers' command, in which `{address}` and `{data}` stand for each one's own.
    server: Vec<String>,
    /// What starts each node's sidecar, if anything does.
    wrappers: BTreeMap<Id, Vec<String>>,
    directory: tempfile::TempDir,
}

impl Cluster {
    /// Three nodes of `concord-leveldb` on loopback, which have not been started.
    fn new() -> Self {
        static CLUSTERS: AtomicU8 = AtomicU8::new(0);
        let directory =
            tempfile::TempDir::with_prefix_in("a cluster ", build::scratch("")).unwrap();
        std::fs::write(directory.path().join("secret"), "sixteen letters or more\n").unwrap();
        let leveldb = program("concord-leveldb").display().to_string();
        program("concord-replica");
        Self {
            nodes: BTreeMap::new(),
            subnet: [
                127,
                1 + (std::process::id() % 250) as u8,
                CLUSTERS.fetch_add(1, Ordering::Relaxed),
            ],
            peers: vec![1, 2, 3],
            flags: vec!["--log-size=64KiB".into()],
            server: [&leveldb, "--resp={address}", "--data={data}", "--max-queue-delay=off"]
                .map(Into::into)
                .into(),
            wrappers: BTreeMap::new(),
            directory,
        }
    }

    fn started(mut self) -> Self {
        self.peers.clone().into_iter().for_each(|id| self.start(id));
        self.settle();
        self
    }

    fn address(&self, id: Id, port: u16) -> SocketAddr {
        let [a, b, c] = self.subnet;
        (Ipv4Addr::new(a, b, c, id), port).into()
    }

    /// A node's `log` or `data`.
    fn path(&self, id: Id, name: &str) -> PathBuf {
        self.directory.path().join(format!("{name}-{id}"))
    }

    fn add_cluster_flags(&self, command: &mut Command) {
        let peers: Vec<_> =
            self.peers.iter().map(|&id| format!("{id}={}", self.address(id, PEER_PORT))).collect();
        command.args(["--peers", &peers.join(",")]);
        command.arg("--secret-file").arg(self.directory.path().join("secret"));
    }

    fn server_words(&self, id: Id) -> impl Iterator<Item = String> {
        self.server.iter().map(move |word| {
            word.replace("{address}", &self.address(id, CLIENT_PORT).to_string())
                .replace("{data}", self.path(id, "data").to_str().unwrap())
        })
    }

    fn spawn(&self, id: Id) -> Running {
        let mut command = Command::new("env");
        command.args(self.wrappers.get(&id).into_iter().flatten()).arg(program("concord-replica"));
        self.add_cluster_flags(
            command.arg(format!("--id={id}")).arg("--log").arg(self.path(id, "log")),
        );
        command.arg(format!("--metrics={}", self.address(id, METRICS_PORT))).args(&self.flags);
        Running::spawn(command.arg("--").args(self.server_words(id)))
    }

    fn start(&mut self, id: Id) {
        let node = self.spawn(id);
        assert!(self.nodes.insert(id, node).is_none());
    }

    /// Starts a node that must refuse to run, and returns what it says.
    fn refusal(&self, id: Id) -> String {
        failure_of(self.spawn(id))
    }

    /// Returns its log.
    fn stop(&mut self, id: Id) -> String {
        self.nodes.remove(&id).unwrap().stop()
    }

    /// Kills the sidecar, and waits until the server has died with it.
    fn kill(&mut self, id: Id) -> String {
        let server = self.server_of(id);
        let mut node = self.nodes.remove(&id).unwrap();
        if node.exit_status().is_none() {
            node.signal(Signal::KILL);
            node.wait();
        }
        if let Some(server) = server {
            let is_alive = || {
                let threads = std::fs::read_dir(format!("/proc/{}/task", server.as_raw_nonzero()));
                let is_running = |thread: std::fs::DirEntry| {
                    std::fs::read_to_string(thread.path().join("stat"))
                        .is_ok_and(|it| !it.contains(") Z "))
                };
                threads.into_iter().flatten().flatten().any(is_running)
            };
            eventually("the server to die with its sidecar", || (!is_alive()).then_some(()));
        }
        node.log()
    }

    fn wipe(&self, id: Id, name: &str) {
        let _ = std::fs::remove_dir_all(self.path(id, name));
    }

    /// Makes a stopped node believe that its machine has been restarted.
    fn reboot(&self, id: Id) {
        let path = self.path(id, "log").join("identity.json");
        let Ok(text) = std::fs::read(&path) else { return };
        let mut identity: Json = serde_json::from_slice(&text).unwrap();
        identity["restored_in_boot"] = "an earlier one".into();
        std::fs::write(path, identity.to_string()).unwrap();
    }

    fn server_of(&self, id: Id) -> Option<Pid> {
        let sidecar = self.nodes[&id].pid().as_raw_nonzero();
        let children = std::fs::read_to_string(format!("/proc/{sidecar}/task/{sidecar}/children"));
        Pid::from_raw(children.ok()?.trim().parse().ok()?)
    }

    fn signal_server(&self, id: Id, signal: Signal) {
        let _ = self.server_of(id).map(|server| rustix::process::kill_process(server, signal));
    }

    fn admin(&self, words: &str) -> Command {
        let mut command = Command::new(program("concord-replica"));
        self.add_cluster_flags(command.args(words.split(' ')));
        command
    }

    fn status(&self) -> Json {
        serde_json::from_slice(&self.admin("status --json").output().unwrap().stdout)
            .unwrap_or_default()
    }

    fn leader(&self) -> Id {
        eventually("a leader", || self.status()["leader"].as_u64()) as Id
    }

    fn follower(&self) -> Id {
        let leader = self.leader();
        *self.nodes.keys().find(|&&id| id != leader).unwrap()
    }

    /// Waits until the running nodes are the members, each has a vote, and each server has applied something.
    fn settle(&mut self) {
        eventually("the cluster to settle", || {
            for (id, node) in &mut self.nodes {
                assert!(node.exit_status().is_none(), "node {id} has ended: {}", node.log());
            }
            let status = self.status();
            let is_well = |node: &Json| {
                (node["role"] == "leader" || node["role"] == "follower")
                    && node["server"] == "up"
                    && node["applied"] != 0
            };
            let well = status["nodes"]
                .as_array()?
                .iter()
                .map(|node| is_well(node).then(|| node["id"].clone()));
            well.eq(self.nodes.keys().map(|&id| Some(id.into()))).then_some(())
        });
    }

    fn client(&self, id: Id) -> Client {
        let address = self.address(id, CLIENT_PORT);
        eventually("the server to listen", || TcpStream::connect(address).ok());
        Client::new(address)
    }

    /// Sends a command until it is not told to try again. Tests share the machine, so a leader may be lost at any time.
    fn call(&self, id: Id, line: &str) -> Value {
        let mut client = self.client(id);
        eventually("a reply", || {
            Some(client.call(line)).filter(|reply| !reply.0.starts_with("-TRYAGAIN"))
        })
    }

    /// Writes enough that every log is cut.
    fn fill(&self, id: Id, prefix: &str) {
        for key in 0..100 {
            let line = format!("set {prefix}{key} {}", "v".repeat(2000));
            eventually("a write", || (self.call(id, &line).0 == "+OK").then_some(()));
        }
    }

    /// Each replica reads from its own database. Returns the keys and values.
    fn assert_replicas_agree(&self) -> Value {
        let mut all: Vec<_> = self.nodes.keys().map(|&id| self.call(id, "range  ")).collect();
        all.dedup();
        assert!(all.len() == 1 && all[0].0 == "*", "the replicas differ: {all:?}");
        all.remove(0)
    }

    fn metric(&self, id: Id, name: &str) -> f64 {
        let (page, prefix) = (
            crate::running::scrape(self.address(id, METRICS_PORT)),
            format!("concord_replica_{name} "),
        );
        page.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok()).expect(name)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{:#}", self.status());
            self.nodes.iter().for_each(|(id, node)| eprintln!("Node {id}:\n{}", node.log()));
        }
    }
}

fn copy(from: &Path, to: &Path) {
    let _ = std::fs::remove_dir_all(to);
    assert!(Command::new("cp").arg("-r").args([from, to]).status().unwrap().success());
}

fn failure_of(mut process: Running) -> String {
    assert!(matches!(process.wait().code(), Some(1 | 2)), "{}", process.log());
    process.log()
}

#[track_caller]
fn assert_says(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is not in: {text}");
}
