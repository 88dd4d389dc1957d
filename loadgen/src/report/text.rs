//! Reports as people read them.

use std::fmt::{self, Display, Formatter};

use super::table::{self, objective_cell, percentile_cells};
use super::{
    Counts, Figure, LoadReport, Percentiles, Phase, Point, Run, Server, ServiceSource, Setup,
    StallFloor, SweepReport, Unit, Verdict,
};

impl Display for LoadReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_heading(f, &self.setup)?;
        write_run(f, &self.run)?;
        write_caveats(f, &self.setup)?;
        writeln!(f, "result:   {}", self.run.conclusion())
    }
}

impl Display for SweepReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_heading(f, &self.setup)?;
        writeln!(f)?;
        let header = ["point", "rate", "cores", "result", "tightest objective"];
        table::write(f, &header, 1..3, self.points.iter().map(|point| point.cells().to_vec()))?;
        writeln!(f)?;
        if let Some(last) = self.points.last() {
            write_run(f, &last.run)?;
        }
        write_caveats(f, &self.setup)?;
        match self.confirmation() {
            Some(run) => {
                let label = if run.service_source == ServiceSource::Instrumented {
                    " (instrumented)"
                } else {
                    ""
                };
                writeln!(
                    f,
                    "result:   {}, {:.2} useful cores{label}",
                    self.max_rate, self.useful_cores
                )
            }
            None => writeln!(f, "result:   no rate met the objectives"),
        }
    }
}

impl Point {
    fn cells(&self) -> [String; 5] {
        let run = &self.run;
        let phase = match self.phase {
            Phase::Search => "search",
            Phase::Repeat => "repeat",
            Phase::Confirm => "confirm",
        };
        let strain = |verdict: &Verdict| verdict.measured.0 / verdict.limit;
        let tightest = run.objectives.iter().max_by(|a, b| strain(a).total_cmp(&strain(b)));
        let mut reason = tightest.map_or("no samples".to_owned(), |verdict| {
            let Verdict { class, objective, measured, unit, .. } = verdict;
            format!("{class}:{objective} at {}", unit.show(*measured))
        });
        if run.backlog.growing {
            reason += ", backlog growing";
        }
        let result = if run.met { "pass" } else { "fail" };
        [
            phase.into(),
            run.rate.to_string(),
            format!("{:.2}", run.offered_cores),
            result.into(),
            reason,
        ]
    }
}

impl Display for Point {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let [phase, rate, _, result, reason] = self.cells();
        write!(f, "{phase} {rate}: {result}, {reason}")
    }
}

impl Run {
    /// Whether the run met its objectives, and if not, why, in a few words.
    pub fn conclusion(&self) -> String {
        let missed = self.objectives.iter().filter(|verdict| !verdict.met);
        let mut reasons: Vec<_> =
            missed.map(|one| format!("{}:{}", one.class, one.objective)).collect();
        if self.backlog.growing {
            reasons.push("the backlog was still growing".to_owned());
        }
        match (self.met, reasons.is_empty()) {
            (true, _) => "objectives met".to_owned(),
            (false, true) => "objectives not met (no samples to judge by)".to_owned(),
            (false, false) => format!("objectives not met ({})", reasons.join(", ")),
        }
    }
}

fn write_heading(f: &mut Formatter<'_>, setup: &Setup) -> fmt::Result {
    if let Some(label) = &setup.label {
        writeln!(f, "label:    {label}")?;
    }
    writeln!(f, "workload: {}, seed {} ({})", setup.workload, setup.seed, setup.mode)?;
    writeln!(f, "server:   {}\n          {}", setup.server.command, setup.server)
}

fn write_run(f: &mut Formatter<'_>, run: &Run) -> fmt::Result {
    let Run { rate, duration_s, offered_cores, .. } = run;
    writeln!(f, "load:     {rate} for {duration_s}s, {offered_cores:.2} cores of work")?;
    writeln!(f, "requests: {}", run.overall.counts)?;
    if let Some(failure) = &run.first_failure {
        writeln!(f, "          the first to fail was {failure}")?;
    }
    writeln!(f)?;

    let classes = run.classes.iter().map(|(name, c)| (name.as_str(), &c.summary, c.service_us));
    let overall = (run.classes.len() > 1).then_some(("(all)", &run.overall, run.mean_service_us));
    let (mut latency, mut slowdown) = (Vec::new(), Vec::new());
    for (name, summary, service_us) in classes.chain(overall) {
        let lead = [name.to_owned(), summary.samples.to_string()];
        let cells = percentile_cells(summary.latency_us, Unit::Micros);
        latency.push([&lead[..], &cells, &[objective_cell(run, name)]].concat());
        let lead = [name.to_owned(), Unit::Micros.show(Figure(service_us))];
        slowdown.push([&lead[..], &percentile_cells(summary.slowdown, Unit::Slowdown)].concat());
    }
    let levels = Percentiles::LEVELS.map(|(name, _)| name);
    table::write(
        f,
        &[&["latency", "samples"], &levels[..], &["objective"]].concat(),
        1..7,
        latency,
    )?;
    writeln!(f)?;
    table::write(f, &[&["slowdown", "service"], &levels[..]].concat(), 1..7, slowdown)?;
    writeln!(f, "\nservice:  {}", run.service_source)
}

fn write_caveats(f: &mut Formatter<'_>, setup: &Setup) -> fmt::Result {
    writeln!(f, "stalls:   {}", setup.stall_floor)?;
    setup.notes.iter().try_for_each(|note| writeln!(f, "note:     {note}"))
}

impl Display for Counts {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { sent, completed, rejected, failed, lost, preemptions } = self;
        write!(
            f,
            "{sent} sent, {completed} completed, {rejected} rejected, {failed} failed, \
             {lost} lost; {preemptions} preemptions"
        )
    }
}

impl Display for Server {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let plural = if self.workers == 1 { "" } else { "s" };
        let dispatcher = if self.dispatcher_works { " and the dispatcher" } else { "" };
        let quantum = self.quantum_us.map_or("off".to_owned(), |quantum| format!("{quantum}us"));
        let probes = if self.has_probes { "probes" } else { "no probes" };
        write!(f, "{} worker{plural}{dispatcher}, quantum {quantum}, {probes}", self.workers)
    }
}

impl Display for ServiceSource {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Work => "each request's stated work",
            Self::Baseline => "medians of an unloaded run of the baseline",
            Self::File => "as given in the workload file",
            Self::Instrumented => {
                "instrumented: the server's own unloaded medians (--baseline leaves probes out)"
            }
        })
    }
}

impl Display for StallFloor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let spoiled =
            if self.spoils.is_empty() { "no percentile".into() } else { self.spoils.join(", ") };
        write!(
            f,
            "{:.0} a second on each core; {:.2}% of arrivals would wait over {}us, \
             which spoils {spoiled}",
            self.stalls_per_second,
            self.delayed_share * 100.0,
            self.threshold_us,
        )
    }
}
