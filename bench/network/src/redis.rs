//! `concord-leveldb --resp`, beside Redis.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use concord_base::Nanos;
use concord_net::resp::ReplyCutter;

use crate::load::{self, Load};
use crate::server::{Bench, Server};
use crate::table;

const KEYS: usize = 15_000;
const VALUE: &str = "0123456789abcdef0123456789abcdef";
const RUN: Nanos = Nanos::from_millis(3_000);
const CONNECTIONS: usize = 50;

pub(crate) const LEVELDB: &str = "concord-leveldb --resp 0 --temporary";

/// As `redis-benchmark -r` spells them.
fn keys() -> impl Iterator<Item = String> {
    (0..KEYS).map(|number| format!("key:{number:012}"))
}

pub(crate) fn gets() -> Vec<String> {
    keys().map(|key| format!("GET {key}")).collect()
}

/// Matches one key, and has no prefix to seek to.
pub(crate) const RARE_KEYS: &str = "KEYS *12345*";

/// Sends the command, and waits for a reply that is no error.
fn call(stream: &mut TcpStream, command: &str) -> Result<()> {
    stream.write_all(format!("{command}\r\n").as_bytes())?;
    let (mut input, mut buffer) = (Vec::new(), [0; 4096]);
    while ReplyCutter::default().cut(&input) == Ok(None) {
        let len = stream.read(&mut buffer)?;
        ensure!(len > 0, "the server hung up");
        input.extend(&buffer[..len]);
    }
    ensure!(input[0] != b'-', "{}", input.escape_ascii());
    Ok(())
}

pub(crate) fn loaded(server: Server) -> Result<Server> {
    let (keys, mut stream) = (keys().collect::<Vec<_>>(), TcpStream::connect(server.address())?);
    for keys in keys.chunks(1_000) {
        let pairs: Vec<_> = keys.iter().flat_map(|key| [key, VALUE]).collect();
        call(&mut stream, &format!("MSET {}", pairs.join(" ")))?;
    }
    Ok(server)
}

/// `None` stands for Redis.
fn start(bench: &Bench, line: &Option<&str>) -> Result<Server> {
    loaded(line.map_or_else(|| bench.redis(), |line| bench.concord(line, None))?)
}

const BOTH: [(&str, Option<&str>); 2] =
    [("`redis-server`", None), ("`concord-leveldb`", Some(LEVELDB))];

pub(crate) fn tail(bench: &Bench) -> Result<()> {
    let cases = [
        BOTH[0],
        BOTH[1],
        ("with `--quantum off`", Some("concord-leveldb --resp 0 --temporary --quantum off")),
    ];
    let titles = ["KEYS a second", "GET p50, µs", "GET p95", "GET p99", "GET p99.9", "KEYS p95"];
    let (gets, scans, mut scan_rate) = (gets(), [RARE_KEYS.to_owned()], 0.0);
    table(bench, ("Server", titles), &cases, |line, round| {
        let server = start(bench, line)?;
        if line.is_none() {
            let (mut stream, before) =
                (TcpStream::connect(server.address())?, server.processor_seconds()?);
            (0..1_000).try_for_each(|_| call(&mut stream, &scans[0]))?;
            scan_rate = 0.5 * 1_000.0 / (server.processor_seconds()? - before);
        }
        let workload = load::commands(&[("GET", 20_000.0, &gets), ("KEYS", scan_rate, &scans)])?;
        let run = Load::new("redis", server.address(), workload, CONNECTIONS, round)?
            .with_separate_classes()
            .run(20_000.0 + scan_rate, RUN)?;
        let [p50, p95, p99, p999] = load::percentiles(&run, "GET")?;
        Ok([scan_rate, p50, p95, p99, p999, load::percentiles(&run, "KEYS")?[1]])
    })
}

pub(crate) fn throughput(bench: &Bench) -> Result<()> {
    let titles = ["Depth 1, thousand GETs a second", "Depth 16"];
    let cases = [
        BOTH[0],
        BOTH[1],
        ("with `--cache 0`", Some("concord-leveldb --resp 0 --temporary --cache 0")),
    ];
    table(bench, ("Server", titles), &cases, |line, _| {
        let server = start(bench, line)?;
        let rate = |depth: usize, requests: usize| {
            let flags = format!(
                "--csv -t get -c 50 -r {KEYS} -P {depth} -n {requests} -h 127.0.0.1 -p {}",
                server.address().port()
            );
            let report = String::from_utf8(
                Command::new("redis-benchmark").args(flags.split(' ')).output()?.stdout,
            )?;
            let rate =
                report.lines().find_map(|line| line.strip_prefix("\"GET\",\"")?.split('"').next());
            anyhow::Ok(rate.context("redis-benchmark gave no rate")?.parse::<f64>()? / 1e3)
        };
        Ok([rate(1, 300_000)?, rate(16, 3_000_000)?])
    })
}

pub(crate) fn sync(bench: &Bench) -> Result<()> {
    const LASTING: &str = "concord-leveldb --resp 0";
    const SYNCED: &str = "concord-leveldb --resp 0 --sync";
    let cases = [
        ("2,000 a second, `--data`", (2_000.0, LASTING)),
        ("with `--sync`", (2_000.0, SYNCED)),
        ("10,000 a second, `--data`", (10_000.0, LASTING)),
        ("with `--sync`", (10_000.0, SYNCED)),
    ];
    let sets: Vec<_> = keys().map(|key| format!("SET {key} {VALUE}")).collect();
    let workload = load::commands(&[("GET", 9.0, &gets()), ("SET", 1.0, &sets)])?;
    let titles = ["GET p50, µs", "GET p95", "GET p99", "GET p99.9", "SET p50", "SET p95"];
    table(bench, ("Load and flags", titles), &cases, |&(rate, line), round| {
        let data = tempfile::tempdir_in(&bench.disk)?;
        let server = loaded(bench.concord(line, Some(data.path()))?)?;
        let run = Load::new("redis", server.address(), workload.clone(), CONNECTIONS, round)?
            .with_separate_classes()
            .run(rate, RUN)?;
        let ([p50, p95, p99, p999], set) =
            (load::percentiles(&run, "GET")?, load::percentiles(&run, "SET")?);
        Ok([p50, p95, p99, p999, set[0], set[1]])
    })
}

pub(crate) fn idle(bench: &Bench) -> Result<()> {
    let titles =
        ["MB resident", "MB with 10,000 connections", "% of a core", "% with 10,000 connections"];
    table(bench, ("Server", titles), &BOTH, |line, _| {
        let server = start(bench, line)?;
        let measure = || {
            let (before, start) = (server.processor_seconds()?, Instant::now());
            std::thread::sleep(Duration::from_secs(1));
            let share = (server.processor_seconds()? - before) / start.elapsed().as_secs_f64();
            anyhow::Ok([server.megabytes("VmRSS")?, 100.0 * share])
        };
        let alone = measure()?;
        let connect = |get: &String| {
            let mut stream = TcpStream::connect(server.address())?;
            // So that ten thousand ports are not left waiting afterwards.
            rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO))?;
            call(&mut stream, get).map(|()| stream)
        };
        let _connections = gets()[..10_000].iter().map(connect).collect::<Result<Vec<_>>>()?;
        let crowded = measure()?;
        Ok([alone[0], crowded[0], alone[1], crowded[1]])
    })
}
