//! The sidecar that replicates a server. It keeps the log and runs Raft, starts the server, and gives that the committed
//! writes in order. `docs/architecture.md` follows a write and a read through it.

mod address;
mod admin;
mod cluster;
mod compaction;
mod consensus;
mod console;
mod metrics;
mod node;
mod options;
mod peers;
mod server;
mod status;
mod storage;

use std::convert::Infallible;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::node::Node;
use crate::options::{Arguments, NodeOptions};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = match Arguments::parse() {
        Arguments { command: Some(command), .. } => admin::run(command).await,
        Arguments { node, .. } => run(node.expect("clap requires one or the other")).await,
    };
    // Returning would wait for whatever the runtime's threads are doing on a slow disk.
    std::process::exit(outcome.unwrap_or_else(|error| console::exit(error)).into())
}

/// Returns the status to exit with, once the server has stopped.
async fn run(options: NodeOptions) -> Result<u8> {
    options.check();
    // Every request waits for this thread, also while the server has a long one on the same CPU.
    concord_base::time_slice::prefer_short();
    let node = Node::open(options)?;
    let listener = peers::listener::bind(node).await?;
    metrics::start(node).await?;
    stop_on_signals(node)?;
    let (mut saves, save_requests) = server::saves();
    spawn(peers::listener::serve(node, listener));
    spawn(async move {
        cluster::founding::find_or_found(node, &mut saves).await?;
        node.start_raft().await?;
        spawn(cluster::joining::keep_place(node));
        spawn(cluster::members::settle(node));
        spawn(cluster::handover::watch(node));
        spawn(compaction::run(node, saves));
        node.watch_raft().await
    });
    let status = server::supervise(node, save_requests).await?;
    cluster::handover::hand_over(node).await;
    Ok(status)
}

/// Runs a task that the node cannot do without.
fn spawn(task: impl Future<Output = Result<Infallible>> + Send + 'static) {
    let task = tokio::spawn(task);
    tokio::spawn(async {
        let Err(error) = task.await.unwrap_or_else(|panic| Err(panic.into()));
        console::exit(error)
    });
}

fn stop_on_signals(node: &'static Node) -> Result<()> {
    // This makes a second signal end the process.
    concord_base::stop_signals::handle(&Default::default())?;
    for number in concord_base::stop_signals::SIGNALS {
        let mut signals = signal(SignalKind::from_raw(number))?;
        tokio::spawn(async move {
            signals.recv().await;
            let _ = node.stop_request.set(());
        });
    }
    Ok(())
}
