//! The server: starting it, feeding it the log, carrying its requests, and watching its health.

mod health;
mod process;
mod requests;
mod restarts;
mod session;
mod snapshots;

use std::os::unix::process::ExitStatusExt;
use std::time::Instant;

use anyhow::{Result, anyhow};
use rustix::process::Signal;
use tokio::time::sleep;

use self::process::Process;
use self::restarts::{Restarts, Run};
use self::session::{Ending, Session};
use self::snapshots::SaveRequests;
pub(crate) use self::snapshots::{Saves, saves};
use crate::console;
use crate::node::Node;
use crate::status::ServerState;

/// What a Concord server exits with when its flags are wrong.
const USAGE_ERROR: i32 = 2;

/// Keeps the server running until the node is told to stop. Returns the status to exit with.
pub(crate) async fn supervise(node: &'static Node, mut saves: SaveRequests) -> Result<u8> {
    let mut restarts = Restarts::default();
    loop {
        let (mut process, link) = Process::start(&node.options.server)?;
        let hang_timeout = restarts.hang_timeout(node.options.hang_timeout);
        let started = Instant::now();
        let pid = link.server;
        let mut session = Session::new(node, link, hang_timeout);
        let pass_on_stop = async {
            node.stop_request.wait().await;
            node.server.send_modify(|server| server.state = ServerState::Stopping);
            process::signal(pid, Signal::TERM);
            std::future::pending().await
        };
        let exit = async {
            let _ = process.exit().await;
            // The signal ends a script at once, while the server that it has started is still draining.
            if node.stop_request.initialized() {
                std::future::pending().await
            }
        };
        let ending = tokio::select! {
            ending = session.run(&mut saves) => ending?,
            () = exit => Ending::Closed,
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
            return Ok(u8::from(
                !status.success() && status.signal() != Some(Signal::TERM.as_raw()),
            ));
        }
        node.server.send_modify(|server| {
            server.state = ServerState::Starting;
            server.restarts += 1;
        });
        if status.code() == Some(USAGE_ERROR) && !has_caught_up {
            return Ok(USAGE_ERROR as u8);
        }
        let (has_hung, has_exited) = (ending == Ending::Hung, status.code().is_some());
        let hint = if status.success() { ". It must stay in the foreground" } else { "" };
        let delay = restarts
            .handle_run(Run { length: started.elapsed(), has_caught_up, has_hung, has_exited })
            .map_err(|runs| {
                anyhow!("the server has failed {runs} times in a row, lastly with {status}{hint}")
            })?;
        console::say(format_args!(
            "warning: the server has ended with {status}, and is started again"
        ));
        tokio::select! {
            () = sleep(delay) => {}
            _ = node.stop_request.wait() => return Ok(0),
        }
    }
}
