//! The results, as Markdown.

use concord_base::Nanos;

use crate::build::Built;

const RATIOS: usize = 7;

/// One program. Each array is for the builds without probes, with Concord's, and with the paper's.
pub(crate) struct Row<'a> {
    pub(crate) program: &'a str,
    pub(crate) builds: [Built; 3],
    instructions: [u64; 3],
    /// The fastest run in each round.
    pub(crate) on_worker: Vec<[Nanos; 3]>,
    pub(crate) self_timed: Vec<[Nanos; 3]>,
    /// The median and the 99th percentile, from each of several processes.
    pub(crate) lateness: [Vec<[Nanos; 2]>; 3],
}

impl<'a> Row<'a> {
    pub(crate) fn new(program: &'a str, builds: [Built; 3], instructions: [u64; 3]) -> Self {
        let (on_worker, self_timed, lateness) = Default::default();
        Self { program, builds, instructions, on_worker, self_timed, lateness }
    }

    /// How many times larger each figure is for `build` than without probes.
    fn ratios(&self, build: usize) -> [f64; RATIOS] {
        let ratio = |figure: &dyn Fn(usize) -> f64| figure(build) / figure(0);
        let fastest = |rounds: &[[Nanos; 3]]| {
            ratio(&|build| rounds.iter().map(|round| round[build].0).min().unwrap_or(0) as f64)
        };
        [
            fastest(&self.on_worker),
            paired(&self.on_worker, build),
            ratio(&|build| self.instructions[build] as f64),
            fastest(&self.self_timed),
            paired(&self.self_timed, build),
            ratio(&|build| self.builds[build].compile_seconds),
            ratio(&|build| self.builds[build].code_bytes as f64),
        ]
    }

    /// The middle one among the processes, in microseconds.
    fn lateness(&self, build: usize, percentile: usize) -> f64 {
        median(self.lateness[build].iter().map(|both| both[percentile].0 as f64 / 1e3))
    }
}

/// The median, over the rounds, of how many times longer `build` took than the one without probes.
fn paired(rounds: &[[Nanos; 3]], build: usize) -> f64 {
    median(rounds.iter().map(|round| round[build].0 as f64 / round[0].0 as f64))
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The geometric means of Concord's figures, with the paper's placement in brackets.
fn print_line(name: &str, rows: &[&Row<'_>]) {
    if rows.is_empty() {
        return;
    }
    let percent = |build: usize, column: usize| {
        (geometric_mean(rows.iter().map(|row| row.ratios(build)[column])) - 1.0) * 100.0
    };
    let lateness =
        |build, percentile| geometric_mean(rows.iter().map(|row| row.lateness(build, percentile)));
    let costs = (0..RATIOS)
        .map(|column| format!("{:+.1} ({:+.0})", percent(1, column), percent(2, column)));
    let delays =
        (0..2).map(|column| format!("{:.2} ({:.2})", lateness(1, column), lateness(2, column)));
    println!("| {name} | {} |", costs.chain(delays).collect::<Vec<_>>().join(" | "));
}

fn geometric_mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    (values.map(f64::ln).sum::<f64>() / count).exp()
}

/// Takes each program's rounds on a worker.
pub(crate) fn print_headline(programs: &[Vec<[Nanos; 3]>]) {
    let [concord, paper] = [1, 2].map(|build| {
        (geometric_mean(programs.iter().map(|rounds| paired(rounds, build))) - 1.0) * 100.0
    });
    println!("| Run time that probes add, % | Concord | The paper's placement |\n|---|---|---|");
    println!("| Geometric mean of {} programs | {concord:.1} | {paper:.0} |", programs.len());
}

/// Each group has a name and the names of its programs.
pub(crate) fn print(rows: &[Row<'_>], groups: &[(&str, &[&str])]) {
    println!(
        "| Program | Time, fastest | Time, paired | Instructions | Self-timed, fastest | Self-timed, paired | Compile time | Code size | Late, median | Late, p99 |"
    );
    println!("|---|{}", "--:|".repeat(RATIOS + 2));
    for (name, programs) in groups {
        let group: Vec<_> = rows.iter().filter(|row| programs.contains(&row.program)).collect();
        group.iter().for_each(|&row| print_line(row.program, &[row]));
        print_line(&format!("**Geometric mean, {name}**"), &group);
    }
    print_line("**Geometric mean, all**", &rows.iter().collect::<Vec<_>>());
}
