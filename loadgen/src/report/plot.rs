//! Plots of latency, as SVG.

use std::ops::Range;

use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::element::DashedPathElement;
use plotters::prelude::*;

use crate::Rate;

pub(super) const SIZE: (u32, u32) = (560, 360);
pub(super) const FONT: &str = "sans-serif";
/// Okabe and Ito's palette, whose colours stay distinct to the colour-blind.
pub(super) const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];
pub(super) const GRID: RGBColor = RGBColor(228, 228, 228);
const LIMIT: RGBColor = RGBColor(90, 90, 90);
/// The scale ends this many times above the objective, so that overload does not flatten the rest.
const HEADROOM: f64 = 20.0;
/// Runs whose rates are within this factor count as repeats, and the line goes through their median.
const SAME_LOAD: f64 = 1.04;
const MAX_NAME_CHARS: usize = 40;

pub(super) type Drawn<T> = Result<T, Box<dyn std::error::Error>>;
pub(super) type Chart<'a, 's> =
    ChartContext<'a, SVGBackend<'s>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Axis {
    /// Requests a second. Each point is a run, and gets a mark.
    Load,
    /// How many nines a percentile has: 1 for p90, 2 for p99.
    Nines,
}

/// Values are on a logarithmic scale. One that is off it shows as a cross at the top.
pub(super) struct Plot {
    pub(super) title: String,
    pub(super) axis: Axis,
    /// Whether values are slowdowns, and not microseconds.
    pub(super) is_slowdown: bool,
    /// Each curve's name and points. Its index decides its colour.
    pub(super) curves: Vec<(String, Vec<(f64, f64)>)>,
    /// The objective, and the value that it allows.
    pub(super) limit: Option<(String, f64)>,
}

impl Plot {
    pub(super) fn svg(&self) -> String {
        let mut svg = String::new();
        self.draw(&mut svg).expect("memory takes any drawing");
        svg
    }

    fn draw(&self, svg: &mut String) -> Drawn<()> {
        let points = || self.curves.iter().flat_map(|(_, points)| points.iter().copied());
        let values = || {
            points()
                .map(|(_, y)| y)
                .chain(self.limit.iter().map(|&(_, y)| y))
                .filter(|y| y.is_normal())
        };
        let bottom = values().reduce(f64::min).unwrap_or(1.0).log10().floor();
        let highest = values().reduce(f64::max).unwrap_or(1.0);
        let highest =
            self.limit.as_ref().map_or(highest, |(_, limit)| highest.min(limit * HEADROOM));
        let top = (highest * 1.2).log10().ceil().max(bottom + 1.0);
        let right = points().map(|(x, _)| x).fold(1.0, f64::max) * 1.04;
        let place = |(x, y): (f64, f64)| (x, y.log10().clamp(bottom, top));

        let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
        let mut chart = chart(&area, &self.title, right, bottom..top)?;
        let is_load = self.axis == Axis::Load;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .label_style((FONT, 15))
            .x_labels(if is_load { 7 } else { right as usize + 1 })
            .y_labels((top - bottom) as usize + 1)
            .x_label_formatter(&|&x| {
                if is_load { rate(x) } else { percentile(x) }
            })
            .y_label_formatter(&|&exponent| power_of_ten(exponent, self.is_slowdown))
            .x_desc(if is_load { "requests a second" } else { "percentile" })
            .y_desc(if self.is_slowdown { "slowdown" } else { "latency" })
            .draw()?;

        for ((name, points), colour) in self.curves.iter().zip(COLOURS.into_iter().cycle()) {
            let line = colour.stroke_width(2);
            let series = LineSeries::new(
                if is_load { medians(points) } else { points.clone() }.into_iter().map(place),
                line,
            );
            chart
                .draw_series(series)?
                .label(shortened(name))
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], line));
            let (finite, infinite): (Vec<_>, Vec<_>) =
                points.iter().copied().partition(|(_, y)| y.log10() <= top);
            chart.draw_series(
                finite
                    .into_iter()
                    .filter(|_| is_load)
                    .map(|point| Circle::new(place(point), 3, colour.filled())),
            )?;
            let marked = if is_load { infinite.len() } else { 1 };
            chart.draw_series(
                infinite.into_iter().take(marked).map(|point| Cross::new(place(point), 4, line)),
            )?;
        }
        if let Some((name, limit)) = &self.limit {
            let series = DashedLineSeries::new(
                [(0.0, *limit), (right, *limit)].map(place),
                6,
                4,
                LIMIT.into(),
            );
            chart
                .draw_series(series)?
                .label(format!("objective: {name}"))
                .legend(|(x, y)| DashedPathElement::new([(x, y), (x + 18, y)], 6, 4, LIMIT));
        }
        draw_legend(&mut chart)?;
        Ok(area.present()?)
    }
}

/// An empty chart, whose horizontal axis runs from zero to `right`.
pub(super) fn chart<'a, 's>(
    area: &'a DrawingArea<SVGBackend<'s>, Shift>,
    title: &str,
    right: f64,
    values: Range<f64>,
) -> Drawn<Chart<'a, 's>> {
    area.fill(&WHITE)?;
    let mut builder = ChartBuilder::on(area);
    builder
        .caption(title, (FONT, 19))
        .margin(14)
        .margin_right(30)
        .x_label_area_size(42)
        .y_label_area_size(66);
    Ok(builder.build_cartesian_2d(0.0..right, values)?)
}

pub(super) fn draw_legend<'a, 's: 'a>(chart: &mut Chart<'a, 's>) -> Drawn<()> {
    let mut legend = chart.configure_series_labels();
    legend
        .position(SeriesLabelPosition::UpperLeft)
        .background_style(WHITE.mix(0.8))
        .label_font((FONT, 15));
    Ok(legend.draw()?)
}

pub(super) fn rate(per_second: f64) -> String {
    Rate(per_second).to_string().replace("/s", "")
}

/// The label for that power of ten, of a slowdown or of microseconds.
pub(super) fn power_of_ten(exponent: f64, is_slowdown: bool) -> String {
    let (unit, scale) = match exponent {
        _ if is_slowdown => ("×", 0.0),
        6.0.. => (" s", 6.0),
        3.0.. => (" ms", 3.0),
        _ => (" µs", 0.0),
    };
    format!("{}{unit}", (10_f64.powf(exponent - scale) * 1e3).round() / 1e3)
}

/// `points` are in order of rate.
fn medians(mut points: &[(f64, f64)]) -> Vec<(f64, f64)> {
    let mut medians = Vec::new();
    while let Some(&(first, _)) = points.first() {
        let (repeats, rest) =
            points.split_at(points.partition_point(|&(rate, _)| rate <= first * SAME_LOAD).max(1));
        let mut by_value = repeats.to_vec();
        by_value.sort_by(|a, b| a.1.total_cmp(&b.1));
        medians.push(by_value[(repeats.len() - 1) / 2]);
        points = rest;
    }
    medians
}

fn percentile(nines: f64) -> String {
    format!("{:.*}%", (nines - 2.0).max(0.0).ceil() as usize, 100.0 - 10_f64.powf(2.0 - nines))
}

/// A long name, such as a command line, differs from others at its end.
fn shortened(name: &str) -> String {
    match name.chars().count().checked_sub(MAX_NAME_CHARS) {
        Some(excess @ 1..) => std::iter::once('…').chain(name.chars().skip(excess + 1)).collect(),
        _ => name.to_owned(),
    }
}
