//! `concord load`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use concord_base::Nanos;
use concord_loadgen::Rate;

use crate::arguments::{positive_time, usage};
use crate::experiment::ExperimentArgs;
use crate::output::{OUTPUT, OutputArgs};
use crate::{INTERRUPTED, progress};

const DEFAULT_DURATION: Nanos = Nanos::from_millis(2_000);

/// Measure a server's latency at one rate, and check every reply
#[derive(clap::Args)]
#[command(
    override_usage = "concord load [OPTIONS] --workload <NAME|FILE> --rate <RATE> <URL | -- SERVER...>",
    after_help = AFTER_HELP
)]
pub(crate) struct Args {
    /// Requests per second, such as 800, 50k or 1.2M [default: a trace's own]
    #[arg(long)]
    rate: Option<Rate>,

    /// How long requests arrive for; the first tenth is warm-up [default: 2s, or once through a trace]
    #[arg(long, value_name = "TIME", value_parser = positive_time)]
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
  concord load --workload bimodal-ycsb --rate 15k -- concord-synthetic --workers 1
  concord load redis://127.0.0.1:6379 --workload ./workloada --rate 20k --slo 'p99<=1ms'

A key-value workload writes its keys to the server first. It is refused if one of them has
a value that Concord did not write, unless you pass --overwrite.

Exits with 1 if a reply is wrong, a request fails, the server dies or hangs, or an
objective given with --slo is missed. Ctrl-C shows what was measured, and exits with 130.";

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let [experiment] = &args.experiment.experiments()?[..] else {
        bail!(usage("`load` takes one target: `concord sweep` takes several"));
    };
    let recorded = experiment.workload.recorded_pace();
    let rate = args.rate.or(recorded.map(|(rate, _)| rate));
    let rate =
        rate.ok_or_else(|| usage("say how many requests to send a second, as in --rate 10k"))?;
    let once_through = |(own, span): (Rate, Nanos)| {
        Nanos((span.0 as f64 * own.per_second() / rate.per_second()) as u64)
    };
    let duration = args.duration.or(recorded.map(once_through)).unwrap_or(DEFAULT_DURATION);

    let mut output = args.output.open(args.experiment.workload.inputs())?;
    let log = args.hdr.map(|path| output.reserve(path)).transpose()?;
    let report = experiment.load(rate, duration, &mut progress::observer()?)?;
    let written = output.write(&report, &std::slice::from_ref(&report).into());
    log.map(|file| file.write(&report.hdr_log())).transpose()?;
    written?;

    let run = &report.run;
    if run.interrupted {
        return Ok(INTERRUPTED.into());
    }
    if let Some(first) = &run.first_failure {
        let counts = run.overall.counts;
        bail!("{} of {} requests failed, the first being {first}", counts.failed, counts.sent);
    }
    if !experiment.objectives.is_empty() && !run.met {
        bail!(run.conclusion());
    }
    Ok(ExitCode::SUCCESS)
}
