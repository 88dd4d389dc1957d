//! Measures servers over loopback, each on one core with this client on another, and prints Markdown.
//! `scripts/bench network` runs this.

mod load;
mod overload;
mod redis;
mod server;
mod soak;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use crate::server::Bench;

#[derive(Parser)]
struct Arguments {
    /// The directory of the servers with probes
    #[arg(long)]
    servers: PathBuf,
    /// A directory on a real disk
    #[arg(long)]
    disk: PathBuf,
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// In place of any section, try to wear LevelDB out for this many minutes
    #[arg(long)]
    soak: Option<u64>,
    /// What to measure [default: all]
    sections: Vec<Section>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Section {
    Tail,
    Throughput,
    Sync,
    Overload,
    Idle,
}

fn main() -> Result<()> {
    let Arguments { servers, disk, rounds, soak, sections } = Arguments::parse();
    let bench = Bench::new(servers, disk, rounds).context("cannot set up")?;
    if let Some(minutes) = soak {
        return soak::run(&bench, minutes);
    }
    for section in if sections.is_empty() { Section::value_variants() } else { &sections } {
        match section {
            Section::Tail => redis::tail(&bench),
            Section::Throughput => redis::throughput(&bench),
            Section::Sync => redis::sync(&bench),
            Section::Overload => overload::goodput(&bench),
            Section::Idle => redis::idle(&bench),
        }?;
        println!();
    }
    Ok(())
}

/// Measures each case in turn, round after round, and prints the median and range of each figure.
fn table<Case, const COLUMNS: usize>(
    bench: &Bench,
    titles: (&str, [&str; COLUMNS]),
    cases: &[(&str, Case)],
    mut measure: impl FnMut(&Case, u64) -> Result<[f64; COLUMNS]>,
) -> Result<()> {
    let mut results = vec![Vec::new(); cases.len()];
    for round in 0..bench.rounds {
        for ((_, case), results) in cases.iter().zip(&mut results) {
            results.push(measure(case, round as u64)?);
        }
    }
    println!("| {} | {} |\n|---|{}", titles.0, titles.1.join(" | "), "---|".repeat(COLUMNS));
    for ((name, _), results) in cases.iter().zip(results) {
        let cells: [String; COLUMNS] = std::array::from_fn(|column| {
            let mut figures: Vec<_> = results.iter().map(|row| row[column]).collect();
            figures.sort_by(f64::total_cmp);
            let [least, median, most] =
                [0, figures.len() / 2, figures.len() - 1].map(|index| figures[index]);
            let digits = usize::from(median < 10.0);
            format!("{median:.digits$} ({least:.digits$}-{most:.digits$})")
        });
        println!("| {name} | {} |", cells.join(" | "));
    }
    Ok(())
}
