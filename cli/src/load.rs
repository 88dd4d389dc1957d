//! `concord load`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use concord_base::Nanos;
use concord_loadgen::{Rate, Stages, parse_duration};

use crate::arguments::usage;
use crate::experiment::ExperimentArgs;
use crate::output::{OUTPUT, OutputArgs};
use crate::{INTERRUPTED, progress};

const DEFAULT_DURATION: Nanos = Nanos::from_millis(2_000);

/// Measure a server's latency at one rate or on a ramp, and check every reply
#[derive(clap::Args)]
#[command(
    override_usage = "concord load [OPTIONS] [--workload <NAME|FILE>] --rate <RATE> <URL | -- SERVER...>",
    after_help = AFTER_HELP
)]
pub(crate) struct Args {
    /// Requests per second, such as 800 or 50k; a ramp, such as 1k..50k; or stages, such as 1k:10s,1k..50k:30s
    /// [default: a trace's own]
    #[arg(long, short = 'R')]
    rate: Option<Stages>,

    /// How long requests arrive for; the first tenth is warm-up [default: 2s, or once through a trace]
    #[arg(long, short, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Nanos>,

    #[command(flatten)]
    experiment: ExperimentArgs,

    #[command(flatten)]
    output: OutputArgs,

    /// Write an HdrHistogram log, which `concord merge` joins with those of other clients
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    hdr: Option<PathBuf>,
}

const AFTER_HELP: &str = "\
Examples:
  concord load 'http://127.0.0.1:8080/users/{key}' --rate 1k..20k --duration 30s --report ramp.html
  concord load --workload bimodal-ycsb --rate 15k -- concord-synthetic --workers 1
  concord load redis://127.0.0.1:6379 --workload ./workloada --rate 20k --slo 'p99<=1ms'

A key-value workload writes its keys to the server first. It is refused if one of them has
a value that Concord did not write, unless you pass --overwrite.

Exits with 1 if a reply is wrong, no request is completed, an objective given with --slo
is missed or, without --keep-going, a request fails or the server dies or hangs.
Ctrl-C shows what was measured, and exits with 130.";

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Ok([mut experiment]) = <[_; 1]>::try_from(args.experiment.experiments()?) else {
        bail!(usage("`load` takes one target: `concord sweep` takes several"));
    };
    let recorded = experiment.workload.recorded_pace();
    let rate = args.rate.as_ref().map(Stages::mean_rate).or(recorded.map(|(rate, _)| rate));
    let rate =
        rate.ok_or_else(|| usage("say how many requests to send a second, as in --rate 10k"))?;
    let once_through = |(own, span): (Rate, Nanos)| {
        Nanos((span.0 as f64 * own.per_second() / rate.per_second()) as u64)
    };
    let staged = args.rate.as_ref().and_then(Stages::duration);
    if staged.is_some() && args.duration.is_some() {
        bail!(usage("the stages of --rate have their own times: leave out --duration"));
    }
    let duration =
        args.duration.or(staged).or(recorded.map(once_through)).unwrap_or(DEFAULT_DURATION);
    if let Some(stages) = args.rate {
        experiment.workload = experiment.workload.with_stages(stages);
    }

    let mut output = args.output.open(args.experiment.inputs())?;
    let log = args.hdr.map(|path| output.reserve(path)).transpose()?;
    let report = experiment.load(rate, duration, &mut progress::observer()?)?;
    let written = output.write(&report, &std::slice::from_ref(&report).into());
    log.map(|file| file.write(&report.hdr_log())).transpose()?;
    written?;

    let run = &report.run;
    if run.interrupted {
        return Ok(INTERRUPTED.into());
    }
    let counts = run.overall.counts;
    if let Some(first) = run.first_failure.as_ref().filter(|_| !experiment.client.keep_going) {
        bail!("{} of {} requests failed, the first being {first}", counts.failed, counts.sent);
    }
    if counts.completed == 0 && counts.sent > 0 {
        bail!("no request was completed");
    }
    if !experiment.objectives.is_empty() && !run.met {
        bail!(run.conclusion());
    }
    Ok(ExitCode::SUCCESS)
}
