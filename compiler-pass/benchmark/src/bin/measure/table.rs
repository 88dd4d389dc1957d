//! The results, as Markdown.

use concord_dispatcher::Nanos;

use crate::build::Built;

/// One program. Each array is for the builds without probes, with Concord's, and with the paper's.
pub(crate) struct Row<'a> {
    pub(crate) program: &'a str,
    pub(crate) builds: [Built; 3],
    instructions: [u64; 3],
    pub(crate) on_worker: [Nanos; 3],
    pub(crate) self_timed: [Nanos; 3],
    /// The median and the 99th percentile, from each of several processes.
    pub(crate) lateness: [Vec<[Nanos; 2]>; 3],
}

impl<'a> Row<'a> {
    pub(crate) fn new(program: &'a str, builds: [Built; 3], instructions: [u64; 3]) -> Self {
        let never = [Nanos::MAX; 3];
        Self {
            program,
            builds,
            instructions,
            on_worker: never,
            self_timed: never,
            lateness: Default::default(),
        }
    }

    /// How many times larger each figure is for `build` than without probes.
    fn ratios(&self, build: usize) -> [f64; 5] {
        let figures = |build: usize| {
            let Built { compile_seconds, code_bytes, .. } = self.builds[build];
            let (on_worker, self_timed) = (self.on_worker[build].0, self.self_timed[build].0);
            [
                on_worker as f64,
                self.instructions[build] as f64,
                self_timed as f64,
                compile_seconds,
                code_bytes as f64,
            ]
        };
        std::array::from_fn(|column| figures(build)[column] / figures(0)[column])
    }

    /// The middle one among the processes, in microseconds.
    fn lateness(&self, build: usize, percentile: usize) -> f64 {
        let mut values: Vec<_> = self.lateness[build].iter().map(|both| both[percentile]).collect();
        values.sort_unstable();
        values[values.len() / 2].0 as f64 / 1e3
    }
}

/// Concord's figures, with the paper's placement in brackets.
fn print_line(
    name: &str,
    ratios: impl Fn(usize) -> [f64; 5],
    lateness: impl Fn(usize, usize) -> f64,
) {
    let percent = |build: usize, column: usize| (ratios(build)[column] - 1.0) * 100.0;
    let costs =
        (0..5).map(|column| format!("{:+.1} ({:+.0})", percent(1, column), percent(2, column)));
    let delays =
        (0..2).map(|column| format!("{:.2} ({:.2})", lateness(1, column), lateness(2, column)));
    println!("| {name} | {} |", costs.chain(delays).collect::<Vec<_>>().join(" | "));
}

fn geometric_mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    (values.map(f64::ln).sum::<f64>() / count).exp()
}

pub(crate) fn print(rows: &[Row<'_>], is_real: impl Fn(&Row<'_>) -> bool) {
    println!(
        "| Program | Run time, % | Instructions, % | Self-timed, % | Compile time, % | Code size, % | Median, µs | p99, µs |"
    );
    println!("|---|{}", "--:|".repeat(7));
    for row in rows {
        print_line(
            row.program,
            |build| row.ratios(build),
            |build, percentile| row.lateness(build, percentile),
        );
    }
    let (real, all): (Vec<_>, Vec<_>) =
        (rows.iter().filter(|row| is_real(row)).collect(), rows.iter().collect());
    for (name, group) in
        [("**Geometric mean, real programs**", real), ("**Geometric mean, all**", all)]
    {
        print_line(
            name,
            |build| {
                std::array::from_fn(|column| {
                    geometric_mean(group.iter().map(|row| row.ratios(build)[column]))
                })
            },
            |build, percentile| {
                geometric_mean(group.iter().map(|row| row.lateness(build, percentile)))
            },
        );
    }
}
