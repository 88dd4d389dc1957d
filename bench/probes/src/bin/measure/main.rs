//! Builds each program with and without probes, checks that the outputs agree, and prints what the
//! probes cost as Markdown. `scripts/bench probes` runs this.

mod build;
mod run;
mod table;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use concord_base::Nanos;

use crate::build::{Builder, Built};
use crate::run::{Mode, Server};
use crate::table::Row;

const REAL_PROGRAMS: [&str; 12] = [
    "leveldb",
    "sqlite",
    "lua",
    "zstd",
    "zlib",
    "bzip2",
    "lz4",
    "xz",
    "miniz_oxide",
    "regex",
    "serde_json",
    "pulldown-cmark",
];
const KERNELS: [&str; 6] =
    ["histogram", "matrix-product", "k-means", "byte-scan", "pointer-chase", "recursion"];
const UNTUNED_PROGRAMS: [&str; 4] = ["quickjs", "pcre2", "brotli", "roxmltree"];
const GROUPS: [(&str, &[&str]); 3] = [
    ("real programs", &REAL_PROGRAMS),
    ("kernels", &KERNELS),
    ("untuned programs", &UNTUNED_PROGRAMS),
];

#[derive(Parser)]
struct Arguments {
    /// The `concord` command
    #[arg(long)]
    concord: PathBuf,
    /// Where to build. Compile times are only right if it starts empty
    #[arg(long)]
    scratch: PathBuf,
    /// How often each build of each program is started
    #[arg(long, default_value_t = 30)]
    rounds: usize,
    /// Measure only the time that probes add on a worker, and print only its mean
    #[arg(long)]
    headline: bool,
    /// The programs to measure [default: all]
    programs: Vec<String>,
}

fn main() -> Result<()> {
    let mut arguments = Arguments::parse();
    if arguments.programs.is_empty() {
        let all = GROUPS.iter().flat_map(|(_, programs)| *programs);
        arguments.programs = all.map(ToString::to_string).collect();
    }
    let builder = Builder::new(arguments.concord, arguments.scratch)?;
    if arguments.headline {
        return headline(&builder, &arguments.programs, arguments.rounds);
    }
    let mut rows = Vec::new();
    for program in &arguments.programs {
        eprintln!("Building and checking {program}");
        rows.push(check_and_count(program, builder.build(program)?)?);
    }
    // Every round visits every program, so that each meets the machine's quiet moments.
    for round in 1..=arguments.rounds {
        eprintln!("Timing, round {round} of {}", arguments.rounds);
        rows.iter_mut().try_for_each(|row| time_once(row, round))?;
    }
    table::print(&rows, &GROUPS);
    Ok(())
}

fn headline(builder: &Builder, programs: &[String], rounds: usize) -> Result<()> {
    let builds =
        programs.iter().map(|program| builder.build(program)).collect::<Result<Vec<_>>>()?;
    let mut times = vec![Vec::new(); programs.len()];
    for _ in 0..rounds {
        for ((program, builds), times) in programs.iter().zip(&builds).zip(&mut times) {
            times.push(time_each(program, builds, Mode::Worker)?);
        }
    }
    table::print_headline(&times);
    Ok(())
}

fn time_each(program: &str, builds: &[Built; 3], mode: Mode) -> Result<[Nanos; 3]> {
    let [plain, concord, paper] =
        builds.each_ref().map(|build| Server { program, path: &build.path }.fastest_run(mode));
    Ok([plain?, concord?, paper?])
}

fn check_and_count(program: &str, builds: [Built; 3]) -> Result<Row<'_>> {
    let [plain, concord, paper] =
        builds.each_ref().map(|build| Server { program, path: &build.path });
    let expected = plain.digest(Mode::Worker)?;
    for (server, mode) in
        [(concord, Mode::Worker), (concord, Mode::YieldingAtEveryProbe), (paper, Mode::SelfTimed)]
    {
        ensure!(
            server.digest(mode)? == expected,
            "{server:?} gives another output in mode {mode:?}"
        );
    }
    let instructions = [plain.instructions()?, concord.instructions()?, paper.instructions()?];
    Ok(Row::new(program, builds, instructions))
}

fn time_once(row: &mut Row<'_>, round: usize) -> Result<()> {
    let servers =
        row.builds.each_ref().map(|build| Server { program: row.program, path: &build.path });
    row.on_worker.push(time_each(row.program, &row.builds, Mode::Worker)?);
    row.self_timed.push(time_each(row.program, &row.builds, Mode::SelfTimed)?);
    if round % 8 == 1 {
        for (lateness, server) in row.lateness.iter_mut().zip(servers).skip(1) {
            lateness.push(server.lateness()?);
        }
    }
    Ok(())
}
