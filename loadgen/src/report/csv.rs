//! Results as a spreadsheet: a row for each class of each run.

use super::results::Labelled;
use super::{Counts, Figure, Results, Run, Summary, VERSION};

const HEADER: &str = "version,label,workload,mode,phase,rate,duration_s,completed_rate,met,client_was_bottleneck,class,\
    sent,completed,rejected,failed,lost,samples,service_us,mean_us,p50_us,p95_us,p99_us,p99.9_us,max_us,\
    p50_low_us,p50_high_us,p95_low_us,p95_high_us,p99_low_us,p99_high_us,p99.9_low_us,p99.9_high_us";

impl Results {
    /// The contents of a CSV file.
    pub fn csv(&self) -> String {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let rows = self.0.iter().flat_map(rows);
        for row in [HEADER.split(',').map(str::to_owned).collect()].into_iter().chain(rows) {
            writer.write_record(row).expect("every row has the header's columns");
        }
        String::from_utf8(writer.into_inner().expect("memory takes any write"))
            .expect("every cell is text")
    }
}

fn rows(result: &Labelled) -> Vec<Vec<String>> {
    let (setup, mut rows) = (result.report.setup(), Vec::new());
    for (index, run) in result.report.runs().into_iter().enumerate() {
        let phase = result
            .sweep()
            .map_or("load".to_owned(), |(_, sweep)| sweep.points[index].phase.to_string());
        let lead = [
            VERSION.to_string(),
            text(&result.label),
            text(&setup.workload),
            text(&setup.mode),
            phase,
        ];
        for (class, summary, service_us) in run.summaries() {
            rows.push(
                [&lead[..], &of_run(run), &[text(class)], &of_class(summary, service_us)].concat(),
            );
        }
    }
    rows
}

fn of_run(run: &Run) -> [String; 5] {
    let was_bottleneck = run.client_check.as_ref().map(|client| client.was_bottleneck.to_string());
    let [rate, duration, completed] =
        [run.rate.0, run.duration_s, run.completed_rate.0].map(|number| number.to_string());
    [rate, duration, completed, run.met.to_string(), was_bottleneck.unwrap_or_default()]
}

fn of_class(summary: &Summary, service_us: Option<f64>) -> Vec<String> {
    let Counts { sent, completed, rejected, failed, lost, .. } = summary.counts;
    let counts =
        [sent, completed, rejected, failed, lost, summary.samples].map(|count| count.to_string());
    let percentiles =
        summary.latency_us.map_or([None; 5], |percentiles| percentiles.figures().map(Some));
    let bounds = summary
        .confidence_us
        .intervals()
        .map(|one| [one.map(|one| one.low), one.map(|one| one.high)]);
    let figures = [service_us.map(Figure), summary.mean_us]
        .into_iter()
        .chain(percentiles)
        .chain(bounds.concat());
    counts
        .into_iter()
        .chain(figures.map(|figure| figure.map_or(String::new(), |figure| figure.0.to_string())))
        .collect()
}

/// Keeps a spreadsheet from running the user's text as a formula.
fn text(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{guard}{text}")
}
