//! The arguments that say what to measure.

use std::ffi::OsString;
use std::path::Path;

use concord_analysis_interface::Metric;
use concord_analysis_measured::{LiveTraffic, Study, Traffic};
use concord_base::Nanos;
use concord_base::flags::within;
use concord_loadgen::{Error, Experiment, ServerCommand, Workload};

use crate::arguments::{positive_time, usage};
use crate::endpoint;
use crate::workload::workload_help;

/// The flags that apply only to a workload.
const REPLAYING: [&str; 7] =
    ["workload", "requests", "baseline", "seed", "timeout", "overwrite", "server"];
/// For both halves.
const LONGEST_DURATION: Nanos = Nanos::from_millis(3_600_000);

#[derive(clap::Args)]
#[group(id = "study")]
pub(super) struct StudyArgs {
    #[arg(long, value_name = "NAME|FILE", help = workload_help(), display_order = 0)]
    workload: Option<String>,

    /// Sample the real traffic of the server that has this --metrics address, in place of a workload
    #[arg(long, value_name = "ADDR", conflicts_with_all = REPLAYING)]
    live: Option<String>,

    /// How long to sample for, up to an hour
    #[arg(long, value_name = "TIME", value_parser = positive_time, default_value = "10s", requires = "live")]
    duration: Nanos,

    /// instructions, accesses or time, which needs no Valgrind; with --live, time or latency [default: instructions, or time]
    #[arg(long, value_name = "NAME")]
    metric: Option<Metric>,

    /// The most requests of each class to record; a dear class gets fewer
    #[arg(long, value_name = "N", default_value_t = Study::DEFAULT_SAMPLES)]
    samples: u64,

    /// The most requests to send between those, to take the server through its states
    #[arg(long, value_name = "N", default_value_t = Study::DEFAULT_REQUESTS)]
    requests: u64,

    /// The ordinary build of the server, to take costs from instead
    #[arg(long, value_name = "COMMAND")]
    baseline: Option<ServerCommand>,

    /// Decides the requests
    #[arg(long, value_name = "N", default_value_t = Experiment::DEFAULT_SEED)]
    seed: u64,

    /// Give up on a server that answers nothing for this long
    #[arg(long, value_name = "TIME", value_parser = positive_time, default_value_t = Study::DEFAULT_TIMEOUT)]
    timeout: Nanos,

    /// Let the workload change or delete values on the server that Concord did not write
    #[arg(long)]
    overwrite: bool,

    /// A server that was built with CONCORD_COUNT=1, and its arguments
    #[arg(last = true, value_name = "SERVER")]
    server: Vec<OsString>,
}

impl StudyArgs {
    /// The arguments that may be paths of input files.
    pub(super) fn inputs(&self) -> impl Iterator<Item = &Path> {
        self.workload.iter().map(Path::new).chain(self.server.iter().map(Path::new))
    }

    /// What follows `--`.
    pub(super) fn trailing(&self) -> &[OsString] {
        &self.server
    }

    /// With `--live`, this takes the sample.
    pub(super) fn traffic(&self, usual_metric: Metric) -> anyhow::Result<Traffic> {
        let Some(address) = &self.live else {
            return Ok(Traffic::Replayed(self.study(usual_metric)?.into()));
        };
        let metric = self.metric.unwrap_or(if usual_metric.is_timed() {
            usual_metric
        } else {
            Metric::Time
        });
        anyhow::ensure!(
            metric.is_timed(),
            usage("live traffic can only be timed: choose --metric time or latency")
        );
        within("--duration", self.duration, Nanos::from_millis(2)..=LONGEST_DURATION)
            .and(within("--samples", self.samples, Study::SAMPLES))
            .map_err(usage)?;
        let half = Nanos(self.duration.0 / 2);
        let sample = |more| {
            endpoint::get(
                address,
                &format!("/sample?duration={}ns&requests={}{more}", half.0, self.samples),
                half,
            )
        };
        Ok(Traffic::Live(
            LiveTraffic::new(address.clone(), metric, &sample("&counts")?, &sample("")?)?.into(),
        ))
    }

    fn study(&self, usual_metric: Metric) -> Result<Study, Error> {
        let workload = self.workload.as_ref().ok_or_else(|| {
            usage("no requests are given: add --workload NAME or FILE, or --live ADDR")
        })?;
        let server = ServerCommand::from_words(&self.server)
            .ok_or_else(|| usage("no server is given: end the command with `-- SERVER ARGS`"))?;
        let mut study = Study::new(Workload::find(workload)?, server);
        (study.metric, study.baseline) =
            (self.metric.unwrap_or(usual_metric), self.baseline.clone());
        (study.samples, study.requests, study.seed, study.timeout) =
            (self.samples, self.requests, self.seed, self.timeout);
        study.overwrite = self.overwrite;
        Ok(study)
    }
}

/// Parses a percentile, written as `99` or `p99`.
pub(super) fn percentile(text: &str) -> Result<f64, &'static str> {
    let level = text.strip_prefix('p').unwrap_or(text).parse().ok();
    level
        .filter(|&level| level > 0.0 && level <= 100.0)
        .ok_or("write a number above 0 and up to 100, such as 99")
}
