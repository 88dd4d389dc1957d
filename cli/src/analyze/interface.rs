//! `concord analyze interface`

use std::path::PathBuf;

use anyhow::ensure;
use concord_analysis::{Interface, Metric};

use super::study::{StudyArgs, percentile};
use crate::experiment::usage;
use crate::output::{Output, print};
use crate::progress;

/// Write a small Python program that says what each request costs
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Args {
    /// Write the program here, and its JSON beside it as FILE.json [default: only print it]
    #[arg(short, long, value_name = "FILE.py")]
    output: Option<PathBuf>,

    /// Merge whatever differs by less than this, in the metric's unit (for time, nanoseconds)
    #[arg(long, value_name = "R", default_value_t = 0)]
    resolution: u64,

    /// Give the costs at this percentile of this very workload, instead of formulas
    #[arg(long, value_name = "P", value_parser = percentile)]
    percentile: Option<f64>,

    /// Measure nothing, and show a saved interface at another resolution
    #[arg(long, value_name = "FILE", conflicts_with_all = ["study", "percentile"])]
    from: Option<PathBuf>,

    /// Print the JSON instead of the program
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    study: StudyArgs,
}

const AFTER_HELP: &str = "\
Examples:
  CONCORD_COUNT=1 concord-cc -O2 server.c -lconcord -o server
  concord analyze interface --workload requests.toml -o server.py -- ./server
  concord analyze interface --from server.py --resolution 500";

pub(super) fn run(args: Args) -> anyhow::Result<()> {
    let (mut output, mut files) = (Output::beside(args.study.inputs()), None);
    if let Some(path) = args.output {
        ensure!(
            path.extension().is_some_and(|extension| extension == "py"),
            usage("--output must end in .py, as the JSON goes beside it")
        );
        let json = path.with_extension("json");
        ensure!(
            json.metadata().map_or(true, |file| file.len() == 0) || Interface::read(&json).is_ok(),
            usage(format!(
                "{} would be replaced, and is no interface: choose another --output",
                json.display()
            ))
        );
        files = Some((output.reserve(json)?, output.reserve(path)?));
    }
    let interface = match &args.from {
        Some(path) => Interface::read(path)?.at_resolution(args.resolution),
        None => args.study.study(Metric::Instructions)?.interface(
            args.resolution,
            args.percentile,
            &mut progress::observer()?,
        )?,
    };
    let (json, python) = (interface.to_json(), interface.to_python());
    let saved = files.map_or(Ok(()), |files| files.0.write(&json).and(files.1.write(&python)));
    let printed = print(if args.json { json } else { python });
    eprint!("{interface}");
    saved.and(printed)
}
