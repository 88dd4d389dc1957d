//! A server that does as much work as each request asks for.
//!
//! The work is a number of steps, never a wait for the clock: time spent preempted would count as
//! progress, and probes would look free.

use std::hint::black_box;
use std::process::ExitCode;
use std::time::Instant;

use concord::{Handler, Response};
use concord_net::synthetic::{FIRST_STATE, Reply, Request, advance};

struct Synthetic {
    steps_per_nanosecond: f64,
}

concord::no_probes! {
    /// Service times are those of the code without probes, so that probes count against Concord.
    fn advance_without_probes(steps: u64) -> u64 {
        advance(FIRST_STATE, steps)
    }
}

impl Synthetic {
    /// Takes the fastest of many short runs, as the one least disturbed.
    fn calibrate() -> Self {
        const STEPS: u64 = 30_000;
        let run = |_| {
            let start = Instant::now();
            black_box(advance_without_probes(black_box(STEPS)));
            start.elapsed()
        };
        let fastest = (0..300).map(run).min().expect("there are runs");
        Self { steps_per_nanosecond: STEPS as f64 / fastest.as_nanos() as f64 }
    }
}

impl Handler for Synthetic {
    type Local = ();

    fn setup_worker(&self) {}

    fn handle(&self, _: &mut (), request: &[u8], response: &mut Response<'_>) {
        let Some(Request { work, nonce }) = Request::decode(request) else {
            return response.fail("not a synthetic request: use a workload such as bimodal-ycsb");
        };
        let steps = (work.0 as f64 * self.steps_per_nanosecond + 0.5) as u64;
        response.append(&Reply { steps, digest: advance(FIRST_STATE, steps) ^ nonce }.encode());
    }
}

fn main() -> ExitCode {
    concord::main(Synthetic::calibrate)
}
