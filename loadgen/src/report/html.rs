//! Results as one web page, which needs no other file and has no script.

use concord_text::Table;
use indexmap::IndexMap;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::plot::{Axis, Plot};
use super::results::{Labelled, group};
use super::sentences::Remark;
use super::time_plot;
use super::{ALL_CLASSES, ClassResult, Results, Run, Unit, Verdict, compare};

/// What a class's curve shows if it has no objective.
const USUAL_PERCENTILE: f64 = 95.0;
const STEPS_PER_NINE: f64 = 20.0;

impl Results {
    /// The contents of an HTML file.
    pub fn html(&self) -> String {
        let workloads = self.by_workload();
        let names: Vec<_> = workloads.keys().copied().collect();
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (names.join(", ")) ": latency under load" }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body { @for (name, results) in &workloads { (workload(name, results)) } }
            }
        };
        page.into_string()
    }
}

fn workload(name: &str, results: &[&Labelled]) -> Markup {
    let against_load = against_load(results);
    html! {
        h1 { (name) ": latency under load" (caveat(results)) }
        @for one in compare::tables(results) { (table(&one)) }
        @if !against_load.is_empty() {
            h2 { "Latency against load" }
            p { "Each dot is one run, and a line goes through the median of those at about one rate. A cross is off the scale." }
            (plots(&against_load))
        }
        h2 { "Percentiles" }
        p { "Of each sweep at its highest rate, or in its last run if it found none; and of each single run." }
        (plots(&percentiles(results)))
        @for result in results { (details(result)) }
    }
}

fn caveat(results: &[&Labelled]) -> &'static str {
    results.iter().map(|result| result.report.setup().caveat()).max().unwrap_or_default()
}

fn details(result: &Labelled) -> Markup {
    let setup = result.report.setup();
    let mut heading = setup.heading();
    heading.extend(setup.baseline.clone().map(|command| ("baseline", command)));
    heading.extend([("machine", setup.machine.clone()), ("result", result.report.conclusion())]);
    html! {
        h2 { (result.label) }
        (remarks(&heading))
        @if let Some((_, sweep)) = result.sweep() { (table(&sweep.table())) }
        @if let Some(run) = result.report.main_run() {
            (remarks(&run.overview()))
            @for one in run.tables() { (table(&one)) }
            (remarks(&run.checks()))
            @if !run.timeline.is_empty() {
                p { "Requests count at the time when they were due. A line has a gap where its percentile includes some that were not completed." }
                div.plots { @for (title, svg) in time_plot::all(run) { (figure(&title, svg)) } }
            }
        }
        (remarks(&setup.caveats()))
    }
}

fn remarks(remarks: &[Remark]) -> Markup {
    html! { dl { @for (topic, text) in remarks { dt { (topic) } dd { (text) } } } }
}

fn table(table: &Table) -> Markup {
    let is_number = |column| table.numeric.contains(&column);
    html! {
        div.table { table {
            tr { @for (column, title) in table.header.iter().enumerate() { th.number[is_number(column)] { (title) } } }
            @for row in &table.rows {
                tr { @for (column, cell) in row.iter().enumerate() { td.number[is_number(column)] { (cell) } } }
            }
        } }
    }
}

fn plots(plots: &[Plot]) -> Markup {
    html! { div.plots { @for plot in plots { (figure(&plot.title, plot.svg())) } } }
}

fn figure(title: &str, svg: String) -> Markup {
    html! { div role="img" aria-label=(title) { (PreEscaped(svg)) } }
}

fn classes<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Vec<&'a String> {
    group(runs.into_iter().flat_map(|run| run.classes.keys()), |name| name).into_keys().collect()
}

/// A plot for each objective of each class, if there are several rates. Results with one label share a curve.
fn against_load(results: &[&Labelled]) -> Vec<Plot> {
    let mut by_label: IndexMap<&str, Vec<&Run>> = IndexMap::new();
    results
        .iter()
        .for_each(|result| by_label.entry(&result.label).or_default().extend(result.report.runs()));
    by_label.values_mut().for_each(|runs| runs.sort_by(|a, b| a.rate.0.total_cmp(&b.rate.0)));
    let runs = || by_label.values().flatten().copied();
    if group(runs(), |run| run.rate.0.to_bits()).len() < 2 {
        return Vec::new();
    }
    let plot = |class: &String, objective: Option<&Verdict>| {
        let percentile = objective.map_or(USUAL_PERCENTILE, |objective| objective.percentile);
        let is_slowdown = objective.is_some_and(|objective| objective.unit == Unit::Slowdown);
        let point = |run: &&Run| {
            let is_alike = |one: &Verdict, unit| {
                (&one.class, one.percentile, one.unit) == (class, percentile, unit)
            };
            let value = match run.classes.get(class) {
                _ if is_slowdown => {
                    run.objectives.iter().find(|one| is_alike(one, Unit::Slowdown))?.measured
                }
                Some(result) => (result.summary.samples > 0)
                    .then(|| result.histogram.decode().at(percentile))?,
                None => run.objectives.iter().find(|one| is_alike(one, Unit::Micros))?.measured,
            };
            Some((run.rate.0, value.0))
        };
        Plot {
            title: format!("{class}: p{percentile}{}", caveat(results)),
            axis: Axis::Load,
            is_slowdown,
            curves: by_label
                .iter()
                .map(|(&label, runs)| (label.to_owned(), runs.iter().filter_map(point).collect()))
                .collect(),
            limit: objective.map(|objective| (objective.objective.clone(), objective.limit)),
        }
    };
    let of_class = |class: &String| {
        let verdicts =
            runs().flat_map(|run| &run.objectives).filter(|verdict| verdict.class == *class);
        let objectives = group(verdicts, |verdict| &verdict.objective);
        let plots: Vec<_> =
            objectives.values().map(|verdicts| plot(class, Some(verdicts[0]))).collect();
        if plots.is_empty() { vec![plot(class, None)] } else { plots }
    };
    let pooled = runs()
        .flat_map(|run| &run.objectives)
        .map(|verdict| &verdict.class)
        .find(|class| *class == ALL_CLASSES);
    pooled.into_iter().chain(classes(runs())).flat_map(of_class).collect()
}

/// A plot for each class.
fn percentiles(results: &[&Labelled]) -> Vec<Plot> {
    let runs: Vec<_> = results
        .iter()
        .filter_map(|result| Some((&result.label, result.report.main_run()?)))
        .collect();
    let points = |class: &ClassResult| {
        let steps = ((class.summary.samples as f64).log10() * STEPS_PER_NINE).ceil() as u32;
        let nines = (0..=steps)
            .filter(|_| class.summary.samples > 0)
            .map(|step| f64::from(step) / STEPS_PER_NINE);
        let latency = class.histogram.decode();
        nines.map(|nines| (nines, latency.at(100.0 - 10_f64.powf(2.0 - nines)).0)).collect()
    };
    let plot = |class: &String| {
        let curve = |(label, run): &(&String, &Run)| {
            (
                format!("{label} at {}", run.rate),
                run.classes.get(class).map(points).unwrap_or_default(),
            )
        };
        Plot {
            title: format!("{class}{}", caveat(results)),
            axis: Axis::Nines,
            is_slowdown: false,
            curves: runs.iter().map(curve).collect(),
            limit: None,
        }
    };
    classes(runs.iter().map(|&(_, run)| run)).into_iter().map(plot).collect()
}
