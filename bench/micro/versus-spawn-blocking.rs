//! Short jobs beside long ones, awaited from Tokio: through Concord, or through `spawn_blocking`.
//! Prints the short jobs' p95 and p99 and the long jobs' p95, in microseconds.
//!
//! The executor has core 0 and the jobs have core 1. Arrivals are Poisson, and latency runs from a
//! job's planned start until its task holds the result.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use concord::{Options, Runtime};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

const RUN: Duration = Duration::from_secs(4);
const PER_SECOND: f64 = 3_000.0;
/// With the rate above, this keeps the jobs' core 60% busy.
const LONG_SHARE: f64 = 0.1;
const SHORT: Duration = Duration::from_micros(2);
const LONG: Duration = Duration::from_millis(2);

fn work(steps: u64) -> u64 {
    concord::wire::synthetic::advance(black_box(1), steps)
}

fn pin(core: usize) {
    assert!(
        core_affinity::set_for_current(core_affinity::CoreId { id: core }),
        "this needs cores 0 and 1"
    );
}

fn main() -> anyhow::Result<()> {
    let concord = match std::env::args().nth(1).as_deref() {
        Some("concord") => Some(Arc::new(Runtime::start(&Options::default().cores([1]))?)),
        Some("spawn_blocking") => None,
        _ => anyhow::bail!("give `concord` or `spawn_blocking`"),
    };
    let time = |_| {
        let start = Instant::now();
        black_box(work(black_box(100_000)));
        start.elapsed()
    };
    let steps_per_second = 1e5 / (0..100).map(time).min().expect("there are runs").as_secs_f64();
    pin(0);
    let executor =
        tokio::runtime::Builder::new_current_thread().on_thread_start(|| pin(1)).build()?;
    let [short, long] = executor.block_on(run(concord, steps_per_second))?;
    let percentile = |sorted: &[Duration], share: f64| {
        sorted[(sorted.len() as f64 * share) as usize].as_micros()
    };
    println!(
        "{} {} {}",
        percentile(&short, 0.95),
        percentile(&short, 0.99),
        percentile(&long, 0.95)
    );
    Ok(())
}

/// The sorted latencies of the short jobs and of the long ones, without the first tenth, which is warm-up.
async fn run(
    concord: Option<Arc<Runtime>>,
    steps_per_second: f64,
) -> anyhow::Result<[Vec<Duration>; 2]> {
    let (mut rng, start, mut tasks) = (SmallRng::seed_from_u64(1), Instant::now(), Vec::new());
    let mut planned = start;
    while planned < start + RUN {
        planned += Duration::from_secs_f64(-(1.0 - rng.random::<f64>()).ln() / PER_SECOND);
        // Spin, because Tokio's timer is accurate only to a millisecond.
        while Instant::now() < planned {
            tokio::task::yield_now().await;
        }
        let (is_long, concord) = (rng.random_bool(LONG_SHARE), concord.clone());
        let steps = (if is_long { LONG } else { SHORT }.as_secs_f64() * steps_per_second) as u64;
        tasks.push(tokio::spawn(async move {
            black_box(match concord {
                Some(runtime) => runtime.spawn(move || work(steps)).await?,
                None => tokio::task::spawn_blocking(move || work(steps)).await?,
            });
            anyhow::Ok((is_long, planned.elapsed()))
        }));
    }
    let mut latencies = [Vec::new(), Vec::new()];
    for task in tasks.drain(tasks.len() / 10..) {
        let (is_long, latency) = task.await??;
        latencies[usize::from(is_long)].push(latency);
    }
    latencies.iter_mut().for_each(|class| class.sort_unstable());
    Ok(latencies)
}
