//! The server: starting it, feeding it the log, carrying its requests, and watching its health.

mod health;
mod process;
mod requests;
mod session;
mod snapshots;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustix::process::Signal;
use tokio::time::sleep;

use self::process::Process;
use self::session::{Ending, Session};
use self::snapshots::SaveRequests;
pub(crate) use self::snapshots::{Saves, saves};
use crate::console;
use crate::node::Node;
use crate::status::ServerState;

/// A run of the server has gone well if it lasted this long, and applied all that it was given.
const GOOD_RUN: Duration = Duration::from_secs(1);
/// The node gives up after this many bad runs in a row. With the delays between them, that takes about 10 s.
const MAX_BAD_RUNS: u32 = 10;
/// A server that has never run well most likely has a wrong flag. But the last sidecar's server may still be dying.
const MAX_BAD_FIRST_RUNS: u32 = 3;
/// The delay doubles with each bad run.
const RESTART_DELAY: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(2));
/// What a Concord server exits with when its flags are wrong.
const USAGE_ERROR: i32 = 2;

/// Keeps the server running until the node is told to stop. Returns the status to exit with.
pub(crate) async fn supervise(node: &'static Node, mut saves: SaveRequests) -> Result<u8> {
    let (mut bad_runs, mut max_bad_runs) = (0, MAX_BAD_FIRST_RUNS);
    let mut hang_timeout = node.options.hang_timeout;
    loop {
        let (mut process, link) = Process::start(&node.options.server)?;
        let started = Instant::now();
        let mut session = Session::new(node, link, hang_timeout);
        let pid = process.id();
        let pass_on_stop = async {
            node.stop_request.wait().await;
            node.server.send_modify(|server| server.state = ServerState::Stopping);
            process::signal(pid, Signal::TERM);
            std::future::pending().await
        };
        let ending = tokio::select! {
            ending = session.run(&mut saves) => ending?,
            _ = process.exit() => Ending::Closed,
            never = pass_on_stop => never,
        };
        if ending == Ending::Hung {
            console::say(format_args!(
                "warning: the server has been silent for {hang_timeout:?}, so it is killed"
            ));
            process::signal(pid, Signal::KILL);
        }
        let has_caught_up = session.has_caught_up();
        drop(session);
        let status = process.finish(hang_timeout).await?;
        if node.stop_request.initialized() {
            return Ok(u8::from(!status.success()));
        }
        node.server.send_modify(|server| {
            server.state = ServerState::Starting;
            server.restarts += 1;
        });
        if has_caught_up && started.elapsed() >= GOOD_RUN {
            (bad_runs, max_bad_runs) = (0, MAX_BAD_RUNS);
            hang_timeout = node.options.hang_timeout;
        } else {
            bad_runs += 1;
            // One write may just take that long, and then it does on every node.
            hang_timeout *= if ending == Ending::Hung { 2 } else { 1 };
        }
        if status.code() == Some(USAGE_ERROR) && !has_caught_up {
            return Ok(USAGE_ERROR as u8);
        }
        // A signal is no sign of a wrong flag.
        if bad_runs >= if status.code().is_some() { max_bad_runs } else { MAX_BAD_RUNS } {
            bail!("the server has failed {bad_runs} times in a row, lastly with {status}");
        }
        console::say(format_args!(
            "warning: the server has ended with {status}, and is started again"
        ));
        if bad_runs > 0 {
            tokio::select! {
                () = sleep(RESTART_DELAY.1.min(RESTART_DELAY.0 * (1 << (bad_runs - 1)))) => {}
                _ = node.stop_request.wait() => return Ok(0),
            }
        }
    }
}
