//! `concord analyze interface`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use concord_analysis_interface::{Interface, Metric};
use concord_analysis_symbolic::{Capture, FunctionInterface};

use super::study::{StudyArgs, percentile};
use super::subject::{FUNCTION, PARTIAL, SubjectArgs};
use crate::arguments::usage;
use crate::output::{Output, print};
use crate::progress;

/// Write a small Python program that says what each request of a server, or each call of a function, costs
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
#[command(mut_arg("server", |arg| arg.value_name("SERVER|FLAGS").help(TRAILING)))]
#[command(mut_group("subject", |group| group.conflicts_with_all(MEASURING)))]
pub(crate) struct Args {
    /// Write the program here, and its JSON beside it as FILE.json [default: only print it]
    #[arg(short, long, value_name = "FILE.py")]
    output: Option<PathBuf>,

    /// Merge whatever differs by less than this, in the metric's unit (for time, nanoseconds)
    #[arg(long, value_name = "R", default_value_t = 0)]
    resolution: u64,

    /// Give the costs at this percentile of this very workload or capture, instead of formulas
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

    #[command(flatten)]
    subject: SubjectArgs,

    /// Give the costs of the packets in this capture, at --percentile or else the median
    #[arg(long, value_name = "FILE", requires = "entry", help_heading = FUNCTION)]
    pcap: Option<PathBuf>,

    /// A function to call before the capture's first packet
    #[arg(long, value_name = "FUNCTION", requires = "pcap", help_heading = FUNCTION)]
    setup: Option<String>,

    /// The argument that gets each packet's time, in nanoseconds
    #[arg(long, value_name = "ARG", requires = "pcap", help_heading = FUNCTION)]
    clock: Option<String>,
}

/// A program with this many lines is not printed if it is also saved to a file.
const MANY_LINES: usize = 200;
/// The flags that apply only to a server, and so conflict with analysing a function in a FILE.
const MEASURING: [&str; 11] = [
    "from",
    "live",
    "duration",
    "workload",
    "metric",
    "samples",
    "requests",
    "baseline",
    "seed",
    "timeout",
    "overwrite",
];
const TRAILING: &str = "A server that was built with CONCORD_COUNT=1, and its arguments; or with a FILE, flags for the compiler";

const AFTER_HELP: &str = "\
Examples:
  CONCORD_COUNT=1 concord-cc -O2 server.c -lconcord -o server
  concord analyze interface --workload requests.toml -o server.py -- ./server
  concord analyze interface --live 9100 --duration 30s -o server.py
  concord analyze interface --from server.py --resolution 500
  concord analyze interface router.c --entry route --resolution 10 -o router.py -- -O3

Exits with 3 if a function's interface does not cover every input.";

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let inputs = args.study.inputs().chain(args.subject.inputs()).chain(args.pcap.as_deref());
    let (mut output, mut files) = (Output::beside(inputs), None);
    if let Some(path) = args.output.clone() {
        ensure!(
            path.extension().is_some_and(|extension| extension == "py"),
            usage("--output must end in .py, as the JSON goes beside it")
        );
        let json = path.with_extension("json");
        ensure!(
            json.metadata().map_or(true, |file| file.len() == 0)
                || Interface::read(&json).is_ok()
                || FunctionInterface::is_in(&json),
            usage(format!(
                "{} would be replaced, and is no interface: choose another --output",
                json.display()
            ))
        );
        files = Some((output.reserve(json)?, output.reserve(path)?));
    }
    let (json, python, summary, is_complete) = if args.subject.is_given() {
        let interface = of_function(&args)?;
        (
            interface.to_json(),
            interface.python().to_owned(),
            interface.to_string(),
            interface.is_complete(),
        )
    } else {
        let interface = of_server(&args)?;
        (interface.to_json(), interface.to_python(), interface.to_string(), true)
    };
    let saved = files.map_or(Ok(()), |files| files.0.write(&json).and(files.1.write(&python)));
    let printed = match (&args.output, python.lines().count()) {
        _ if args.json => print(json),
        (Some(path), lines @ MANY_LINES..) => print(format!(
            "# The program has {lines} lines: see {}, or try --assume or --resolution.\n",
            path.display()
        )),
        _ => print(python),
    };
    eprint!("{summary}");
    saved.and(printed)?;
    Ok(if is_complete { ExitCode::SUCCESS } else { PARTIAL.into() })
}

fn of_server(args: &Args) -> anyhow::Result<Interface> {
    Ok(match &args.from {
        Some(path) => Interface::read(path)?.at_resolution(args.resolution),
        None => args.study.traffic(Metric::Instructions)?.interface(
            args.resolution,
            args.percentile,
            &mut progress::observer()?,
        )?,
    })
}

fn of_function(args: &Args) -> anyhow::Result<FunctionInterface> {
    ensure!(
        args.percentile.is_none() || args.pcap.is_some(),
        usage("--percentile needs traffic: add --pcap FILE")
    );
    let capture = args.pcap.clone().map(|path| {
        let mut capture = Capture::new(path);
        (capture.setup, capture.clock) = (args.setup.clone(), args.clock.clone());
        capture.percentile = args.percentile.unwrap_or(capture.percentile);
        capture
    });
    Ok(args.subject.subject(args.study.trailing())?.interface(args.resolution, capture.as_ref())?)
}
