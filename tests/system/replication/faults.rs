//! Seeded faults, several at a time, under clients whose history must be linearisable.
//!
//! `CONCORD_FAULTS` and `CONCORD_SEED` choose a longer or another run. The seed fixes the faults and their timing. Which node
//! leads when, and so which one a fault strikes, is up to the cluster.

use std::collections::VecDeque;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

use super::history::{CHECKER, COUNTER, History};
use super::{CLIENT_PORT, Cluster, Id, assert_says};
use crate::namespace::{self, ip};
use crate::run::Output;
use crate::running::{Running, can_run, eventually};

const HOSTS: [Id; 5] = [1, 2, 3, 4, 5];
const SUBNET: [u8; 3] = [10, 0, 0];
/// No host has this hardware address, so packets for it vanish without an error.
const NOWHERE: &str = "02:00:00:00:00:ff";

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillServer,
    KillSidecar,
    RebootAll,
    PauseServer,
    PauseSidecar,
    IsolateLeader,
    /// Two random sides, one of which may still be heard by the other.
    Partition,
    Wipe,
    AddOrRemove,
}

const ALL_FAULTS: [Fault; 9] = {
    use Fault::*;
    [
        KillServer,
        KillSidecar,
        RebootAll,
        PauseServer,
        PauseSidecar,
        IsolateLeader,
        Partition,
        Wipe,
        AddOrRemove,
    ]
};

type Remedy = Box<dyn FnOnce(&mut Cluster)>;

struct Nemesis {
    cluster: Cluster,
    random: StdRng,
    /// For the faults in force, oldest first.
    remedies: VecDeque<Remedy>,
    /// A member that is being removed, and the command that does it.
    leaving: Option<(Id, Running)>,
}

impl Nemesis {
    fn strike(&mut self, fault: Fault) {
        // Losing a disk is safe only while the others have theirs. Later faults do strike while the cluster recovers.
        if matches!(fault, Fault::Wipe | Fault::AddOrRemove) {
            self.heal();
        }
        let (cluster, random) = (&mut self.cluster, &mut self.random);
        let (aims_at_leader, variant, mut order) =
            (random.random_bool(0.5), random.random_range(0..3), HOSTS);
        order.shuffle(random);
        let leaving = self.leaving.as_ref().map(|leaving| leaving.0);
        let running: Vec<_> = order
            .into_iter()
            .filter(|id| cluster.nodes.contains_key(id) && Some(*id) != leaving)
            .collect();
        let leader = || {
            cluster.status()["leader"].as_u64().map(|id| id as Id).filter(|id| running.contains(id))
        };
        let aims_at_leader = aims_at_leader || matches!(fault, Fault::IsolateLeader);
        let Some(victim) = aims_at_leader.then(leader).flatten().or(running.first().copied())
        else {
            return;
        };
        eprintln!("{fault:?}, variant {variant}, at node {victim} of {running:?}");
        let remedy: Remedy = match fault {
            Fault::KillServer => return cluster.signal_server(victim, Signal::KILL),
            Fault::KillSidecar => {
                kill_healthy(cluster, victim);
                Box::new(move |cluster| cluster.start(victim))
            }
            Fault::RebootAll => {
                running.iter().for_each(|&id| kill_healthy(cluster, id));
                running.iter().for_each(|&id| cluster.reboot(id));
                return running.iter().for_each(|&id| cluster.start(id));
            }
            Fault::PauseServer => {
                cluster.signal_server(victim, Signal::STOP);
                // In one variant the sidecar has to notice, and kill it.
                Box::new(move |cluster| {
                    if variant > 0 && cluster.nodes.contains_key(&victim) {
                        cluster.signal_server(victim, Signal::CONT);
                    }
                })
            }
            Fault::PauseSidecar => {
                cluster.nodes[&victim].signal(Signal::STOP);
                Box::new(move |cluster| {
                    _ = cluster.nodes.get(&victim).map(|node| node.signal(Signal::CONT))
                })
            }
            Fault::IsolateLeader => cut(cluster, &[victim], true),
            Fault::Partition => cut(cluster, &running[..running.len().div_ceil(2)], variant > 0),
            Fault::Wipe => {
                kill_healthy(cluster, victim);
                [&["log", "data"][..], &["log"], &["data"]][variant]
                    .iter()
                    .for_each(|name| cluster.wipe(victim, name));
                return cluster.start(victim);
            }
            Fault::AddOrRemove if running.len() == 3 || running.len() == 4 && variant > 0 => {
                let newcomer = order.into_iter().find(|id| !running.contains(id)).unwrap();
                cluster.peers.push(newcomer);
                return cluster.start(newcomer);
            }
            Fault::AddOrRemove => {
                self.leaving =
                    Some((victim, Running::spawn(&mut cluster.admin(&format!("remove {victim}")))));
                return;
            }
        };
        self.remedies.push_back(remedy);
    }

    fn end_oldest_fault(&mut self) {
        if let Some(remedy) = self.remedies.pop_front() {
            remedy(&mut self.cluster);
        }
    }

    fn heal(&mut self) {
        (0..self.remedies.len()).for_each(|_| self.end_oldest_fault());
        let cluster = &mut self.cluster;
        if let Some((id, mut removal)) = self.leaving.take() {
            removal.wait();
            eventually("the member to be removed", || {
                let output = cluster.admin(&format!("remove {id}")).output().unwrap();
                String::from_utf8_lossy(&output.stderr).contains("is not a member").then_some(())
            });
            let mut node = cluster.nodes.remove(&id).unwrap();
            node.wait();
            assert_says(&node.log(), "has been removed from the cluster");
            ["log", "data"].iter().for_each(|name| cluster.wipe(id, name));
            cluster.peers.retain(|&peer| peer != id);
        }
        cluster.settle();
    }
}

/// No fault may make a sidecar end by itself.
fn kill_healthy(cluster: &mut Cluster, id: Id) {
    let node = cluster.nodes.get_mut(&id).unwrap();
    assert!(node.exit_status().is_none(), "node {id} has ended: {}", node.log());
    cluster.kill(id);
}

/// Drops the packets from `side` to the other hosts, and perhaps those that come back. Clients still reach every host.
fn cut(cluster: &Cluster, side: &[Id], is_both_ways: bool) -> Remedy {
    let others = HOSTS.into_iter().filter(|id| !side.contains(id));
    let outward = others.flat_map(|other| side.iter().map(move |&id| (id, other)));
    let links: Vec<_> = outward
        .flat_map(|(a, b)| [Some((a, b)), is_both_ways.then_some((b, a))])
        .flatten()
        .collect();
    links.iter().for_each(|&(from, to)| set_neighbour(cluster, from, to, NOWHERE));
    Box::new(move |cluster| {
        links.iter().for_each(|&(from, to)| set_neighbour(cluster, from, to, &hardware_address(to)))
    })
}

fn hardware_address(id: Id) -> String {
    format!("02:00:00:00:00:{id:02x}")
}

fn set_neighbour(cluster: &Cluster, from: Id, to: Id, hardware: &str) {
    let (enter, host) = (&cluster.wrappers[&from][1], cluster.address(to, 0).ip());
    namespace::tool(
        "nsenter",
        &format!("{enter} ip neighbour replace {host} lladdr {hardware} dev own"),
    );
}

/// Gives each host a network namespace on one bridge. They last as long as the files.
fn make_hosts(cluster: &mut Cluster) -> [std::fs::File; 5] {
    cluster.subnet = SUBNET;
    ip("link add switch type bridge");
    ip(&format!("address add {}/24 dev switch", cluster.address(254, 0).ip()));
    ip("link set switch up");
    let here = rustix::thread::gettid().as_raw_nonzero();
    HOSTS.map(|id| {
        let host = namespace::within_new(|| {
            ip(&format!(
                "link add own address {} type veth peer name port{id} netns {here}",
                hardware_address(id)
            ));
            ip(&format!("address add {}/24 dev own", cluster.address(id, 0).ip()));
            ip("link set own up");
            std::fs::File::open("/proc/thread-self/ns/net").unwrap()
        });
        ip(&format!("link set port{id} master switch up"));
        let enter = format!("--net=/proc/{}/fd/{}", std::process::id(), host.as_raw_fd());
        cluster.wrappers.insert(id, vec!["nsenter".into(), enter]);
        host
    })
}

/// Sets a flag when it is dropped, so that the clients also stop if the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Each of the `kinds` comes once before any comes again. Returns what the checker says, unless the test is skipped.
fn run(kinds: &[Fault], count: usize, seed: u64, flags: &[&str]) -> Option<Output> {
    can_run(Command::new("go").arg("version")).then(|| LazyLock::force(&CHECKER))?;
    let (mut cluster, mut verdict) = (Cluster::new(), None);
    cluster.flags.extend(["--hang-timeout=2s"].iter().chain(flags).map(|&flag| flag.into()));
    namespace::run(|| {
        let _hosts = make_hosts(&mut cluster);
        let addresses = HOSTS.map(|id| cluster.address(id, CLIENT_PORT));
        let random = StdRng::seed_from_u64(seed);
        let mut nemesis = Nemesis {
            cluster: cluster.started(),
            random,
            remedies: VecDeque::new(),
            leaving: None,
        };
        let (start, stop) = (Instant::now(), &AtomicBool::new(false));
        let mut history = std::thread::scope(|scope| {
            let stopper = Stop(stop);
            let roles = addresses
                .into_iter()
                .flat_map(|address| [true, true, false].map(|writes| (address, writes)));
            let clients = roles.zip(seed << 8..).map(|((address, writes), seed)| {
                scope.spawn(move || History::record(address, writes, seed, start, stop))
            });
            let (clients, mut deck): (Vec<_>, _) = (clients.collect(), Vec::new());
            for _ in 0..count {
                if deck.is_empty() {
                    deck.extend(kinds);
                    deck.shuffle(&mut nemesis.random);
                }
                nemesis.strike(deck.pop().unwrap());
                sleep(Duration::from_millis(nemesis.random.random_range(100..1500)));
                let staying = nemesis.random.random_range(0..=2);
                (staying..nemesis.remedies.len()).for_each(|_| nemesis.end_oldest_fault());
                sleep(Duration::from_millis(nemesis.random.random_range(0..700)));
            }
            nemesis.heal();
            drop(stopper);
            clients.into_iter().map(|client| client.join().unwrap()).reduce(History::merge).unwrap()
        });
        let (cluster, leader) = (&nemesis.cluster, nemesis.cluster.leader());
        cluster.fill(leader, "last-");
        history.add_final_reads(start, |key| cluster.call(leader, &format!("get {key}")).0);
        assert_counted_once_each(
            &mut history,
            cluster.call(leader, &format!("get {COUNTER}")).0[1..].parse().unwrap(),
        );
        cluster.assert_replicas_agree();
        let output = history.check(&crate::build::scratch(&format!("history-{seed}-{count}.json")));
        eprintln!(
            "After {count} faults and {} terms, with {} requests not done and {} writes uncertain: {}",
            cluster.metric(leader, "term"),
            history.not_done,
            history.uncertain_writes() as u64 + history.uncertain_counts,
            output.stdout
        );
        verdict = Some(output);
    });
    verdict
}

fn assert_counted_once_each(history: &mut History, total: u64) {
    let acknowledged = history.counts.len() as u64;
    assert!(acknowledged > 20, "the cluster has done almost nothing");
    assert!((acknowledged..=acknowledged + history.uncertain_counts).contains(&total));
    history.counts.sort_unstable();
    assert!(history.counts.is_sorted_by(|earlier, later| earlier < later), "an INCR was lost");
}

fn setting<T: std::str::FromStr<Err: std::fmt::Debug>>(name: &str, default: T) -> T {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn every_history_is_linearisable_and_the_replicas_end_alike() {
    let (count, seed) =
        (setting("CONCORD_FAULTS", 2 * ALL_FAULTS.len()), setting("CONCORD_SEED", 1));
    let flags = setting("CONCORD_REPLICA_FLAGS", String::new());
    if let Some(verdict) =
        run(&ALL_FAULTS, count, seed, &flags.split_whitespace().collect::<Vec<_>>())
    {
        assert!(verdict.status.success(), "{}{}", verdict.stdout, verdict.stderr);
    }
}

#[test]
fn the_check_fails_if_reads_skip_their_check_of_leadership() {
    // A run shows it only if the others elect a leader, and write, while the old one is cut off.
    let is_caught = |seed| {
        let verdict = run(&[Fault::IsolateLeader], 4, seed, &["--stale-reads"]);
        verdict.is_none_or(|verdict| verdict.stdout.contains("is not linearisable"))
    };
    assert!((1..=5).any(is_caught));
}
