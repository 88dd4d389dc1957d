//! Goodput at three times the load that a server can take.

use anyhow::Result;
use concord_base::Nanos;
use concord_loadgen::Workload;

use crate::load::{self, Load};
use crate::server::Bench;
use crate::{redis, table};

const DEADLINE_US: f64 = 100_000.0;
const STEP: Nanos = Nanos::from_millis(700);

pub(crate) fn goodput(bench: &Bench) -> Result<()> {
    let bimodal = Workload::find("bimodal-ycsb")?;
    let mixed = load::commands(&[
        ("GET", 97.0, &redis::gets()),
        ("KEYS", 3.0, &[redis::RARE_KEYS.to_owned()]),
    ])?;
    let cases = [
        ("`bimodal-ycsb` over TCP", ("concord-synthetic --tcp 0", "tcp", &bimodal)),
        ("`bimodal-ycsb` over UDP", ("concord-synthetic --udp 0", "udp", &bimodal)),
        ("97% GET, 3% KEYS, no deadline", (redis::LEVELDB, "redis", &mixed)),
    ];
    let titles = [
        "Peak, thousand a second",
        "Goodput at 3×, % of peak",
        "MB after 1 s",
        "MB after 5 s more",
    ];
    table(bench, ("Load", titles), &cases, |&(line, scheme, workload), round| {
        let server = bench.concord(line, None)?;
        let server = if scheme == "redis" { redis::loaded(server)? } else { server };
        let load = Load::new(scheme, server.address(), workload.clone(), 16, round)?;
        let offer = |rate, duration| {
            let run = load.run(rate, duration)?;
            let timely: u64 =
                run.classes.values().map(|class| class.samples_within(DEADLINE_US)).sum();
            // A connection whose requests run in order is slowed, not shed, so its queue grows in the client.
            anyhow::Ok(match scheme {
                "redis" => run.completed_rate.per_second(),
                _ => timely as f64 / (run.duration_s - run.warm_up_s),
            })
        };
        let (mut rate, mut peak) = (10_000.0, 0.0_f64);
        while rate == 10_000.0 || rate < 1.8 * peak {
            peak = peak.max(offer(rate, STEP)?);
            rate *= 1.15;
        }
        offer(3.0 * peak, Nanos::from_millis(1_000))?;
        let before = server.megabytes("VmRSS")?;
        let overloaded = offer(3.0 * peak, Nanos::from_millis(5_000))?;
        Ok([peak / 1e3, 100.0 * overloaded / peak, before, server.megabytes("VmRSS")?])
    })
}
