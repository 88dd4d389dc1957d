//! Open-loop load, from the load generator.

use std::fmt::Write;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use concord_base::Nanos;
use concord_loadgen::report::Run;
use concord_loadgen::{Experiment, Observer, Target, Workload};

/// Each class is its name, its weight, and the Redis commands that it draws from.
pub(crate) fn commands(classes: &[(&str, f64, &[String])]) -> Result<Workload> {
    let mut text = "version = 1\n".to_owned();
    for (name, weight, commands) in classes {
        let payloads: Vec<_> =
            commands.iter().map(|command| format!("{{ text = '{command}' }}")).collect();
        writeln!(
            text,
            "[[class]]\nname = '{name}'\nweight = {weight:?}\npayloads = [{}]",
            payloads.join(",\n")
        )?;
    }
    let file = tempfile::Builder::new().suffix(".toml").tempfile()?;
    std::fs::write(&file, text)?;
    Ok(Workload::find(&file.path().to_string_lossy())?)
}

/// A workload, and where it goes.
pub(crate) struct Load(Experiment);

impl Load {
    pub(crate) fn new(
        scheme: &str,
        address: SocketAddr,
        workload: Workload,
        connections: usize,
        seed: u64,
    ) -> Result<Self> {
        let mut experiment =
            Experiment::new(workload, Target::Network(format!("{scheme}://{address}").parse()?));
        (experiment.client.connections, experiment.seed) = (Some(connections), seed);
        Ok(Self(experiment))
    }

    pub(crate) fn with_separate_classes(mut self) -> Self {
        self.0.client.separate_classes = true;
        self
    }

    pub(crate) fn run(&self, rate: f64, duration: Nanos) -> Result<Run> {
        let run = self.0.load(rate.to_string().parse()?, duration, &mut Observer::default())?.run;
        ensure!(run.first_failure.is_none(), "{:?}", run.first_failure);
        Ok(run)
    }
}

/// A class's p50, p95, p99 and p99.9, in microseconds.
pub(crate) fn percentiles(run: &Run, class: &str) -> Result<[f64; 4]> {
    let latency = run.classes[class].summary.latency_us.context("no samples")?;
    Ok([latency.p50.0, latency.p95.0, latency.p99.0, latency.p99_9.0])
}
