//! The command line.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser, Subcommand};
use concord_base::Nanos;

use crate::address::{Address, Id, Peers};

const EXAMPLES: &str = "Examples:
  concord-replica --id 1 --peers 1=a:7000,2=b:7000,3=c:7000 --log ./log --secret-file ./secret \\
      -- concord-leveldb --resp 6379 --data ./db
  concord-replica status --peers 1=a:7000 --secret-file ./secret";

/// Runs a server as one node of a cluster, which survives the loss of any minority of its machines.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
#[command(args_conflicts_with_subcommands = true, arg_required_else_help = true)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Option<Command>,
    #[command(flatten)]
    pub(crate) node: Option<NodeOptions>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show each member's role, term and lag. Exits with 1 if there is no leader
    Status {
        #[command(flatten)]
        cluster: ClusterOptions,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Take a member out of the cluster for good. To add one, just start it
    Remove {
        /// The member's id
        id: Id,
        #[command(flatten)]
        cluster: ClusterOptions,
    },
    /// Make a stopped node the only member, with all of its log. Use it only if a majority is lost for good
    Recover {
        /// The node's directory
        #[arg(long, value_name = "DIR")]
        log: PathBuf,
    },
}

#[derive(Args)]
pub(crate) struct ClusterOptions {
    /// Some or all of the nodes
    #[arg(long, value_name = "ID=ADDR,...")]
    pub(crate) peers: Peers,
    /// The file that holds the cluster's secret
    #[arg(long, value_name = "FILE")]
    pub(crate) secret_file: PathBuf,
}

#[derive(Args)]
pub(crate) struct NodeOptions {
    /// This node's id in --peers
    #[arg(long)]
    pub(crate) id: Id,
    /// The nodes, with this one, and where their sidecars listen: HOST:PORT, or a PORT on loopback
    #[arg(long, value_name = "ID=ADDR,...")]
    pub(crate) peers: Peers,
    /// This node's own directory for the log and the snapshot, made if missing
    #[arg(long, value_name = "DIR")]
    pub(crate) log: PathBuf,
    /// A file with one line of at least 16 characters, which is the same on all nodes. Make it with `openssl rand -hex 32`
    #[arg(long, value_name = "FILE")]
    pub(crate) secret_file: PathBuf,
    /// Listen here, if not at this node's address in --peers
    #[arg(long, value_name = "ADDR")]
    pub(crate) listen: Option<Address>,
    /// Serve Prometheus's metrics at /metrics
    #[arg(long, value_name = "ADDR")]
    pub(crate) metrics: Option<Address>,
    /// A leader that has been silent for 1.5 to 2 times this long is replaced
    #[arg(long, value_name = "TIME", default_value = "300ms", value_parser = time(50..=60_000))]
    pub(crate) election_timeout: Duration,
    /// A server that has been silent for this long is killed, and started again
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = time(500..=86_400_000))]
    pub(crate) hang_timeout: Duration,
    /// Save a snapshot and cut the log once that has this size [default: half of the last snapshot's, from 64MiB to 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = log_size)]
    pub(crate) log_size: Option<u64>,
    /// Lets reads skip the check of leadership. Only debug builds have it, to show that the fault test notices.
    #[cfg(debug_assertions)]
    #[arg(long, hide = true)]
    pub(crate) stale_reads: bool,
    /// The server's command
    #[arg(last = true, required = true, value_name = "SERVER ARGS")]
    pub(crate) server: Vec<OsString>,
}

impl NodeOptions {
    /// Exits if the flags contradict each other.
    pub(crate) fn check(&self) {
        if !self.peers.0.contains_key(&self.id) {
            let message = format!("--peers must list this node too, as {}=ADDR", self.id);
            Arguments::command().error(ErrorKind::ValueValidation, message).exit();
        }
    }

    pub(crate) fn address(&self) -> &Address {
        &self.peers.0[&self.id]
    }
}

fn time(millis: RangeInclusive<u64>) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    let range = Duration::from_millis(*millis.start())..=Duration::from_millis(*millis.end());
    move |text| {
        let time = text.parse::<Nanos>().map_err(|error| error.to_string())?.into();
        let out_of_range = || format!("it must be from {:?} to {:?}", range.start(), range.end());
        Some(time).filter(|time| range.contains(time)).ok_or_else(out_of_range)
    }
}

fn log_size(text: &str) -> Result<u64, String> {
    match text.parse::<ByteSize>()?.0 {
        bytes @ 0x1_0000..=0x10_0000_0000 => Ok(bytes),
        _ => Err("it must be from 64KiB to 64GiB".into()),
    }
}
