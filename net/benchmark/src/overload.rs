//! Goodput at three times the load that a server can take.

use std::time::Duration;

use anyhow::Result;
use concord_dispatcher::Nanos;
use concord_net::synthetic;

use crate::client::{self, Class};
use crate::server::{Bench, Server};
use crate::wire::Wire;
use crate::{redis, table};

const DEADLINE: Duration = Duration::from_millis(100);
const STEP: Duration = Duration::from_millis(700);

pub(crate) fn goodput(bench: &Bench) -> Result<()> {
    let work = |micros| {
        synthetic::Request { work: Nanos::from_micros(micros), nonce: 0 }.encode().to_vec()
    };
    let bimodal = [work(1), work(100)];
    let mut mixed = redis::gets();
    mixed.iter_mut().step_by(33).for_each(|request| *request = redis::rare_keys());
    let cases = [
        ("`bimodal-ycsb` over TCP", ("concord-synthetic --tcp 0", Wire::Tcp, &bimodal[..])),
        ("`bimodal-ycsb` over UDP", ("concord-synthetic --udp 0", Wire::Udp, &bimodal[..])),
        ("97% GET, 3% KEYS, no deadline", (redis::LEVELDB, Wire::Resp, &mixed[..])),
    ];
    let titles = [
        "Peak, thousand a second",
        "Goodput at 3×, % of peak",
        "MB after 1 s",
        "MB after 5 s more",
    ];
    table(bench, ("Load", titles), &cases, |&(line, wire, payloads), round| {
        let server = bench.concord(line, None)?;
        let server = if wire == Wire::Resp { redis::loaded(server)? } else { server };
        let offer = |rate, duration| {
            offer(&server, wire, Class { rate, connections: 16, payloads }, duration, round)
        };
        let (mut rate, mut peak) = (10_000.0, 0.0_f64);
        while rate == 10_000.0 || rate < 1.8 * peak {
            peak = peak.max(offer(rate, STEP)?);
            rate *= 1.15;
        }
        offer(3.0 * peak, Duration::from_secs(1))?;
        let before = server.megabytes("VmRSS")?;
        let overloaded = offer(3.0 * peak, Duration::from_secs(5))?;
        Ok([peak / 1e3, 100.0 * overloaded / peak, before, server.megabytes("VmRSS")?])
    })
}

fn offer(
    server: &Server,
    wire: Wire,
    class: Class<'_>,
    duration: Duration,
    seed: u64,
) -> Result<f64> {
    let result = &client::run(server.address, wire, &[class], duration, seed)?[0];
    // A connection whose requests run in order is slowed, not shed, so its queue grows in the client.
    Ok(if wire == Wire::Resp { result.throughput } else { result.goodput(DEADLINE) })
}
