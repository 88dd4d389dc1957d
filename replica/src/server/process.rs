//! The server's process.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream as StdUnixStream;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use concord_replication::link::{VARIABLE, VERSION};
use rustix::io::FdFlags;
use rustix::process::{Pid, Signal};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};

/// The sidecar's ends of the two sockets.
pub(super) struct Link {
    pub(super) server: Pid,
    pub(super) messages: UnixStream,
    pub(super) snapshots: UnixStream,
}

pub(super) struct Process {
    child: Child,
    id: Pid,
}

impl Process {
    /// Call it on the main thread. The kernel kills the server when the thread that started it ends.
    pub(super) fn start(words: &[OsString]) -> Result<(Self, Link)> {
        let ((messages, their_messages), (snapshots, their_snapshots)) = (pair()?, pair()?);
        let mut command = Command::new(&words[0]);
        let variable = format!("{VERSION} {} {}", name(&their_messages)?, name(&their_snapshots)?);
        // In a group of its own, it gets no Ctrl-C before the sidecar has seen that.
        command.args(&words[1..]).env(VARIABLE, variable).stdin(Stdio::null()).process_group(0);
        let inherited = [their_messages.as_raw_fd(), their_snapshots.as_raw_fd()];
        let prepare = move || {
            for descriptor in inherited {
                // SAFETY: both sockets stay open until `spawn` has returned.
                let socket = unsafe { BorrowedFd::borrow_raw(descriptor) };
                rustix::io::fcntl_setfd(socket, FdFlags::empty())?;
            }
            Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)
        };
        // SAFETY: the closure makes only system calls.
        let child = unsafe { command.pre_exec(prepare) }.spawn();
        let child = child.with_context(|| format!("cannot start {:?}", words[0]))?;
        let id =
            child.id().and_then(|id| Pid::from_raw(id as i32)).expect("nothing has waited for it");
        Ok((Self { child, id }, Link { server: id, messages, snapshots }))
    }

    pub(super) async fn exit(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// Waits for it to end, and kills it if it does not in time.
    pub(super) async fn finish(mut self, limit: Duration) -> io::Result<ExitStatus> {
        if tokio::time::timeout(limit, self.exit()).await.is_err() {
            signal(self.id, Signal::KILL);
        }
        self.exit().await
    }
}

/// Signals the server's whole group, so that a script that has started it does not hide it.
pub(super) fn signal(server: Pid, signal: Signal) {
    let _ = rustix::process::kill_process_group(server, signal);
}

fn pair() -> io::Result<(UnixStream, StdUnixStream)> {
    let (ours, theirs) = StdUnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((UnixStream::from_std(ours)?, theirs))
}

fn name(socket: &StdUnixStream) -> io::Result<String> {
    Ok(format!("{}:{}", socket.as_raw_fd(), rustix::fs::fstat(socket)?.st_ino))
}
