//! `concord-leveldb --resp`, beside Redis.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::client::{self, Class};
use crate::server::{Bench, Server};
use crate::table;
use crate::wire::{Wire, command};

const KEYS: usize = 15_000;
const VALUE: &str = "0123456789abcdef0123456789abcdef";
const RUN: Duration = Duration::from_secs(3);

pub(crate) const LEVELDB: &str = "concord-leveldb --resp 0";

/// As `redis-benchmark -r` spells them.
fn keys() -> impl Iterator<Item = String> {
    (0..KEYS).map(|number| format!("key:{number:012}"))
}

pub(crate) fn gets() -> Vec<Vec<u8>> {
    keys().map(|key| command(&["GET", &key])).collect()
}

/// Matches one key, and has no prefix to seek to.
pub(crate) fn rare_keys() -> Vec<u8> {
    command(&["KEYS", "*12345*"])
}

/// Sends the request, and waits for a reply that is no error.
fn call(stream: &mut TcpStream, request: &[u8]) -> Result<()> {
    stream.write_all(request)?;
    let (mut input, mut buffer) = (Vec::new(), [0; 4096]);
    while Wire::Resp.read_reply(&input).is_none() {
        let len = stream.read(&mut buffer)?;
        ensure!(len > 0, "the server hung up");
        input.extend(&buffer[..len]);
    }
    ensure!(input[0] != b'-', "{}", input.escape_ascii());
    Ok(())
}

pub(crate) fn loaded(server: Server) -> Result<Server> {
    let (keys, mut stream) = (keys().collect::<Vec<_>>(), TcpStream::connect(server.address)?);
    for keys in keys.chunks(1_000) {
        let pairs = keys.iter().flat_map(|key| [key, VALUE]);
        call(&mut stream, &command(&["MSET"].into_iter().chain(pairs).collect::<Vec<_>>()))?;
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
        ("with `--quantum off`", Some("concord-leveldb --resp 0 --quantum off")),
    ];
    let titles = ["KEYS a second", "GET p50, µs", "GET p95", "GET p99", "GET p99.9", "KEYS p95"];
    let (gets, scans, mut scan_rate) = (gets(), [rare_keys()], 0.0);
    table(bench, ("Server", titles), &cases, |line, round| {
        let server = start(bench, line)?;
        if line.is_none() {
            let (mut stream, before) =
                (TcpStream::connect(server.address)?, server.processor_seconds()?);
            (0..1_000).try_for_each(|_| call(&mut stream, &scans[0]))?;
            scan_rate = 0.5 * 1_000.0 / (server.processor_seconds()? - before);
        }
        let classes = [
            Class { rate: 20_000.0, connections: 25, payloads: &gets },
            Class { rate: scan_rate, connections: 25, payloads: &scans },
        ];
        let results = client::run(server.address, Wire::Resp, &classes, RUN, round)?;
        let [p50, p95, p99, p999] =
            [50.0, 95.0, 99.0, 99.9].map(|percent| results[0].percentile(percent));
        Ok([scan_rate, p50, p95, p99, p999, results[1].percentile(95.0)])
    })
}

pub(crate) fn throughput(bench: &Bench) -> Result<()> {
    let titles = ["Depth 1, thousand GETs a second", "Depth 16"];
    let cases =
        [BOTH[0], BOTH[1], ("with `--cache 0`", Some("concord-leveldb --resp 0 --cache 0"))];
    table(bench, ("Server", titles), &cases, |line, _| {
        let server = start(bench, line)?;
        let rate = |depth: usize, requests: usize| {
            let flags = format!(
                "--csv -t get -c 50 -r {KEYS} -P {depth} -n {requests} -h 127.0.0.1 -p {}",
                server.address.port()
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
    let cases = [("`--data`", LEVELDB), ("`--data --sync`", "concord-leveldb --resp 0 --sync")];
    let (gets, sets) =
        (gets(), keys().map(|key| command(&["SET", &key, VALUE])).collect::<Vec<_>>());
    let titles = ["GET p50, µs", "GET p95", "GET p99", "GET p99.9", "SET p50", "SET p95"];
    table(bench, ("Flags", titles), &cases, |line, round| {
        let data = tempfile::tempdir_in(&bench.disk)?;
        let server = loaded(bench.concord(line, Some(data.path()))?)?;
        let classes = [
            Class { rate: 9_000.0, connections: 25, payloads: &gets },
            Class { rate: 1_000.0, connections: 25, payloads: &sets },
        ];
        let results = client::run(server.address, Wire::Resp, &classes, RUN, round)?;
        let wanted = [(0, 50.0), (0, 95.0), (0, 99.0), (0, 99.9), (1, 50.0), (1, 95.0)];
        Ok(wanted.map(|(class, percent)| results[class].percentile(percent)))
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
        let connect = |get: &Vec<u8>| {
            let mut stream = TcpStream::connect(server.address)?;
            // So that ten thousand ports are not left waiting afterwards.
            rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO))?;
            call(&mut stream, get).map(|()| stream)
        };
        let _connections = gets()[..10_000].iter().map(connect).collect::<Result<Vec<_>>>()?;
        let crowded = measure()?;
        Ok([alone[0], crowded[0], alone[1], crowded[1]])
    })
}
