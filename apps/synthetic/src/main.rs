//! A server that does as much work as each request asks for.
//!
//! The work is a number of steps, not a wait until some time. With a wait, time spent preempted would count
//! as progress, and probes would seem to cost nothing.

use std::convert::Infallible;
use std::process::ExitCode;

use concord::wire::synthetic::{FIRST_STATE, Pace, Request, advance};
use concord::{Handler, Response};

/// Does as much work as each request asks for.
#[derive(clap::Parser)]
#[command(
    version,
    after_help = "Example:\n  concord load --workload bimodal-ycsb --rate 15k -- concord-synthetic"
)]
struct Arguments {
    #[command(flatten)]
    runtime: concord::Options,
}

struct Synthetic(Pace);

concord::no_probes! {
    /// The work is calibrated without probes, so that their cost shows in the results as Concord's overhead.
    fn advance_without_probes(steps: u64) -> u64 {
        advance(FIRST_STATE, steps)
    }
}

impl Handler for Synthetic {
    type Local = ();

    fn setup_worker(&self) {}

    fn handle(&self, _: &mut (), request: &[u8], response: &mut Response<'_>) {
        let Some(request) = Request::decode(request) else {
            return response.fail("not a synthetic request: use a workload such as bimodal-ycsb");
        };
        concord::hint_service_time(request.work.into());
        response.append(&self.0.serve(request).encode());
    }
}

fn main() -> ExitCode {
    let Arguments { runtime } = clap::Parser::parse();
    let setup = || Ok::<_, Infallible>(Synthetic(Pace::measure(advance_without_probes)));
    concord::serve(&runtime, setup).map_or_else(|error| error.report(), |_| ExitCode::SUCCESS)
}
