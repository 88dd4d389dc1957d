//! Redis itself, on loopback.

use std::net::{SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::running::{Running, can_run, eventually};

pub(crate) struct Redis {
    pub(crate) address: SocketAddr,
    _server: Running,
    _directory: tempfile::TempDir,
}

impl Redis {
    /// `None` if it is not installed.
    pub(crate) fn start(more_flags: &[&str]) -> Option<Self> {
        can_run(redis_server().arg("--version")).then_some(())?;
        let directory = tempfile::tempdir().unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let flags = ["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""];
        let server =
            Running::spawn(redis_server().args(flags).args(more_flags).current_dir(&directory));
        eventually("Redis to listen", || server.log().contains("Ready to accept").then_some(()));
        Some(Self { address, _server: server, _directory: directory })
    }
}

/// Debian's `redis-server` is a link to this program. Its own package would also start a service.
pub(crate) fn redis_server() -> Command {
    if Command::new("redis-server").arg("--version").output().is_ok() {
        return Command::new("redis-server");
    }
    let mut command = Command::new("redis-check-rdb");
    command.arg0("redis-server");
    command
}
