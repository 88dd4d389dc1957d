//! `concord inspect`

use std::path::PathBuf;
use std::process::ExitCode;

use concord_base::Nanos;

use crate::endpoint;
use crate::output::{self, Output};

/// Look inside a server that runs with --metrics
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  concord inspect slow 9100")]
pub(crate) enum Command {
    /// List each class's slowest recent requests, and where their time went
    #[command(after_help = "Example:\n  concord inspect slow 9100")]
    Slow(Server),
    /// List the requests in progress, with their stacks
    #[command(after_help = "Example:\n  concord inspect requests 9100")]
    Requests(Server),
    /// Record every turn for a few seconds, for Perfetto
    #[command(after_help = "Example:\n  concord inspect trace 9100 --duration 2s -o trace.json")]
    Trace {
        #[command(flatten)]
        server: Server,

        /// How long to record, up to a minute
        #[arg(long, value_name = "TIME", default_value = "3s")]
        duration: Nanos,

        /// Where to write the trace
        #[arg(short, long, value_name = "FILE", default_value = "trace.json")]
        output: PathBuf,
    },
}

#[derive(clap::Args)]
pub(crate) struct Server {
    /// The server's --metrics: PORT on loopback, or HOST:PORT
    #[arg(value_name = "ADDR")]
    address: String,
}

pub(crate) fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Slow(server) => output::print(server.get("/slow", Nanos::ZERO)?)?,
        Command::Requests(server) => output::print(server.get("/requests", Nanos::ZERO)?)?,
        Command::Trace { server, duration, output } => {
            let file = Output::beside(std::iter::empty()).reserve(output.clone())?;
            let trace = server.get(&format!("/trace?duration={}ns", duration.0), duration)?;
            file.write(&trace)?;
            if trace.lines().next().is_some_and(|head| head.contains(r#""is_complete":false"#)) {
                eprintln!(
                    "warning: the trace ends early, since there were too many turns: use a shorter --duration"
                );
            }
            eprintln!("wrote {}: open it at https://ui.perfetto.dev", output.display());
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Server {
    fn get(&self, target: &str, time: Nanos) -> anyhow::Result<String> {
        Ok(String::from_utf8_lossy(&endpoint::get(&self.address, target, time)?).into_owned())
    }
}
