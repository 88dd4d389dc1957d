//! The tables that both the terminal and the web page show.

use concord_text::Table;

use super::{Figure, Percentiles, Run, Summary, SweepReport, Unit, Verdict};

pub(crate) const ALL_CLASSES: &str = "(all)";

impl Run {
    /// Each class and then, if there are several, all together; with their service times.
    pub(super) fn summaries(&self) -> impl Iterator<Item = (&str, &Summary, Option<f64>)> {
        let classes = self
            .classes
            .iter()
            .map(|(name, class)| (name.as_str(), &class.summary, class.service_us));
        classes.chain(
            (self.classes.len() > 1 || self.objectives.iter().any(|one| one.class == ALL_CLASSES))
                .then_some((ALL_CLASSES, &self.overall, self.mean_service_us)),
        )
    }

    /// Latency, the same without the requests that were not completed, its confidence intervals, and slowdown if that is known.
    pub(super) fn tables(&self) -> Vec<Table> {
        let levels = Percentiles::LEVELS.map(|(name, _)| name);
        let mut latency = Table::new(
            &[&["latency", "samples", "mean"], &levels[..], &["objective"]].concat(),
            1..8,
            [],
        );
        let mut confidence = Table::new(&[&["95% interval"], &levels[..4]].concat(), 1..5, []);
        let mut slowdown = Table::new(&[&["slowdown", "service"], &levels[..]].concat(), 1..7, []);
        let mut completed = Table::new(&[&["if completed"], &levels[..]].concat(), 1..6, []);
        for (name, summary, service_us) in self.summaries() {
            if summary.completed_latency_us.is_some() {
                completed.rows.push(
                    [
                        &[name.to_owned()][..],
                        &percentile_cells(summary.completed_latency_us, Unit::Micros),
                    ]
                    .concat(),
                );
            }
            let lead = [name.to_owned(), summary.samples.to_string(), micros_cell(summary.mean_us)];
            let cells = percentile_cells(summary.latency_us, Unit::Micros);
            latency.rows.push([&lead[..], &cells, &[objective_cell(self, name)]].concat());
            let cells = summary
                .confidence_us
                .intervals()
                .map(|one| one.map_or("too few samples".to_owned(), |one| one.to_string()));
            confidence.rows.push([&lead[..1], &cells].concat());
            if service_us.is_some() {
                let lead = [name.to_owned(), micros_cell(service_us.map(Figure))];
                slowdown.rows.push(
                    [&lead[..], &percentile_cells(summary.slowdown, Unit::Slowdown)].concat(),
                );
            }
        }
        [latency, completed, confidence, slowdown]
            .into_iter()
            .filter(|table| !table.rows.is_empty())
            .collect()
    }
}

impl SweepReport {
    pub(super) fn table(&self) -> Table {
        let rows = self.points.iter().map(|point| {
            let run = &point.run;
            let (cores, result) =
                (cores_cell(run.offered_cores), if run.met { "pass" } else { "fail" });
            vec![
                point.phase.to_string(),
                run.rate.to_string(),
                cores,
                result.into(),
                run.tightest_objective(),
            ]
        });
        Table::new(&["point", "rate", "cores", "result", "tightest objective"], 1..3, rows)
    }
}

/// The results of sweeps, a row for each label.
pub(super) fn highest_rates<'a>(
    sweeps: impl IntoIterator<Item = (&'a str, &'a SweepReport)>,
) -> Table {
    let rows = sweeps.into_iter().map(|(label, sweep)| {
        let rate =
            if sweep.interrupted { "interrupted".to_owned() } else { sweep.max_rate.to_string() };
        vec![
            label.to_owned() + sweep.setup.caveat(),
            rate,
            cores_cell(sweep.useful_cores.filter(|_| !sweep.interrupted)),
        ]
    });
    Table::new(&["label", "highest rate", "useful cores"], 1..3, rows)
}

fn cores_cell(cores: Option<f64>) -> String {
    cores.map_or("-".to_owned(), |cores| format!("{cores:.2}"))
}

pub(super) fn micros_cell(figure: Option<Figure>) -> String {
    figure.map_or("-".to_owned(), |figure| Unit::Micros.show(figure))
}

pub(super) fn percentile_cells(percentiles: Option<Percentiles>, unit: Unit) -> [String; 5] {
    match percentiles {
        Some(percentiles) => percentiles.figures().map(|figure| unit.show(figure)),
        None => ["-"; 5].map(str::to_owned),
    }
}

/// How `class` fared against its objectives, one a line.
pub(super) fn objective_cell(run: &Run, class: &str) -> String {
    let describe = |verdict: &Verdict| {
        let word = if verdict.met { "met" } else { "MISSED" };
        format!("{} {word} ({})", verdict.objective, verdict.unit.show(verdict.measured))
    };
    let verdicts = run.objectives.iter().filter(|verdict| verdict.class == class);
    verdicts.map(describe).collect::<Vec<_>>().join("\n")
}
