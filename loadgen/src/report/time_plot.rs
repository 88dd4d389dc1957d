//! Plots of a run's timeline, as SVG.

use plotters::prelude::*;

use super::plot::{self, COLOURS, Chart, Drawn, FONT, GRID, SIZE};
use super::{Percentiles, Run, Slice, TimeSlice};

const INCOMPLETE: RGBAColor = RGBAColor(213, 60, 40, 0.18);
const DISTURBED: RGBAColor = RGBAColor(90, 90, 90, 0.55);
/// Disturbances are marked along the bottom, in this share of the height.
const MARK_HEIGHT: f64 = 0.03;
/// The legend has this share of the height to itself.
const LEGEND_ROOM: f64 = 0.3;

/// One value for each interval, or `None` for a gap.
type Curve = (&'static str, Vec<Option<f64>>);

struct TimePlot<'a> {
    title: String,
    timeline: &'a [TimeSlice],
    /// The requests that it shows, in each interval.
    slices: Vec<Option<&'a Slice>>,
    /// Whether the values are logarithms of microseconds, and not rates.
    is_latency: bool,
    curves: Vec<Curve>,
}

/// The title and the picture of a plot of the rate, and of one of latency for each class that the timeline has.
pub(super) fn all(run: &Run) -> Vec<(String, String)> {
    let timeline = &run.timeline[..];
    let overall: Vec<_> = timeline.iter().map(|slice| Some(&slice.overall)).collect();
    let rate = |count: fn(&Slice) -> u64| {
        let rates = timeline.iter().map(|slice| count(&slice.overall) as f64 / slice.length_s);
        rates.map(|rate| Some(rate).filter(|rate| rate.is_finite())).collect()
    };
    let curves = vec![
        ("due", rate(|slice| slice.counts.sent)),
        ("completed", rate(|slice| slice.counts.completed)),
    ];
    let mut plots = vec![TimePlot {
        title: "Requests over time".to_owned(),
        timeline,
        slices: overall.clone(),
        is_latency: false,
        curves,
    }];
    for name in timeline.iter().take(1).flat_map(|first| first.classes.keys()) {
        let slices = timeline.iter().map(|slice| slice.classes.get(name)).collect();
        plots.push(TimePlot::of_latency(format!("{name}: latency over time"), timeline, slices));
    }
    if plots.len() == 1 {
        plots.push(TimePlot::of_latency("Latency over time".to_owned(), timeline, overall));
    }
    let picture = |plot: TimePlot<'_>| {
        let mut svg = String::new();
        plot.draw(&mut svg).expect("memory takes any drawing");
        (plot.title, svg)
    };
    plots.into_iter().map(picture).collect()
}

impl<'a> TimePlot<'a> {
    fn of_latency(
        title: String,
        timeline: &'a [TimeSlice],
        slices: Vec<Option<&'a Slice>>,
    ) -> Self {
        let curve = |name, figure: fn(Percentiles) -> f64| {
            let exponent = |slice: &Option<&Slice>| {
                Some(figure((*slice)?.latency_us?).log10()).filter(|one| one.is_finite())
            };
            (name, slices.iter().map(exponent).collect())
        };
        let curves = vec![
            curve("p50", |all| all.p50.0),
            curve("p95", |all| all.p95.0),
            curve("p99", |all| all.p99.0),
        ];
        Self { title, timeline, slices, is_latency: true, curves }
    }

    fn draw(&self, svg: &mut String) -> Drawn<()> {
        let values = || self.curves.iter().flat_map(|(_, values)| values.iter().flatten().copied());
        let bottom =
            if self.is_latency { values().reduce(f64::min).unwrap_or(0.0).floor() } else { 0.0 };
        let top = bottom + (values().fold(bottom + 1.0, f64::max) - bottom) / (1.0 - LEGEND_ROOM);
        let top = if self.is_latency { top.ceil() } else { top };
        let right =
            self.timeline.iter().map(|slice| slice.start_s + slice.length_s).fold(1e-9, f64::max);

        let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
        let mut chart = plot::chart(&area, &self.title, right, bottom..top)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .label_style((FONT, 15))
            .x_labels(8)
            .y_labels(if self.is_latency { (top - bottom) as usize + 1 } else { 7 })
            .x_label_formatter(&|&seconds| ((seconds * 1e6).round() / 1e6).to_string())
            .y_label_formatter(&|&y| {
                if self.is_latency { plot::power_of_ten(y, false) } else { plot::rate(y) }
            })
            .x_desc("seconds")
            .y_desc(if self.is_latency { "latency" } else { "requests a second" })
            .draw()?;
        let is_incomplete = |index: usize| {
            self.slices[index].is_some_and(|slice| slice.counts.completed < slice.counts.sent)
        };
        self.shade(&mut chart, ("some not completed", INCOMPLETE), [bottom, top], is_incomplete)?;
        let mark = [bottom, bottom + (top - bottom) * MARK_HEIGHT];
        self.shade(&mut chart, ("disturbed by the machine", DISTURBED), mark, |index| {
            self.timeline[index].is_disturbed()
        })?;
        for ((name, values), colour) in self.curves.iter().zip(COLOURS) {
            let line = colour.stroke_width(2);
            let points: Vec<_> = (self.timeline.iter().zip(values))
                .map(|(slice, value)| {
                    value.map(|value| (slice.start_s + slice.length_s / 2.0, value))
                })
                .collect();
            let stretches = points
                .split(Option::is_none)
                .map(|stretch| Vec::from_iter(stretch.iter().flatten().copied()));
            let (alone, joined): (Vec<_>, Vec<_>) =
                stretches.partition(|stretch| stretch.len() < 2);
            chart.draw_series(
                alone.into_iter().flatten().map(|point| Circle::new(point, 2, colour.filled())),
            )?;
            chart
                .draw_series(joined.into_iter().map(|stretch| PathElement::new(stretch, line)))?
                .label(*name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], line));
        }
        plot::draw_legend(&mut chart)?;
        Ok(area.present()?)
    }

    /// Colours each stretch of intervals that `applies` to, between two heights.
    fn shade(
        &self,
        chart: &mut Chart<'_, '_>,
        (name, colour): (&str, RGBAColor),
        [low, high]: [f64; 2],
        applies: impl Fn(usize) -> bool,
    ) -> Drawn<()> {
        let indices: Vec<_> = (0..self.timeline.len()).filter(|&index| applies(index)).collect();
        let band = |stretch: &[usize]| {
            let (first, last) =
                (&self.timeline[stretch[0]], &self.timeline[stretch[stretch.len() - 1]]);
            Rectangle::new(
                [(first.start_s, low), (last.start_s + last.length_s, high)],
                colour.filled(),
            )
        };
        if !indices.is_empty() {
            chart.draw_series(indices.chunk_by(|a, b| a + 1 == *b).map(band))?.label(name).legend(
                move |(x, y)| Rectangle::new([(x, y - 5), (x + 18, y + 5)], colour.filled()),
            );
        }
        Ok(())
    }
}
