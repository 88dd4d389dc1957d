//! Starting the servers under test.

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Resource, Rlimit, Signal};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

pub(crate) struct Bench {
    servers: PathBuf,
    pub(crate) disk: PathBuf,
    pub(crate) rounds: usize,
    /// The server's, then the client's.
    cores: [CpuSet; 2],
    allowed: CpuSet,
}

pub(crate) struct Server {
    child: Child,
    /// In the order in which it announced them.
    pub(crate) addresses: Vec<SocketAddr>,
    /// Kept open, so that the server can go on logging.
    _log: BufReader<std::io::PipeReader>,
}

impl Bench {
    pub(crate) fn new(servers: PathBuf, disk: PathBuf, rounds: usize) -> Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let mut cores = [CpuSet::new(); 2];
        let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
        for core in &mut cores {
            core.set(cpus.next().context("this needs two cores")?);
        }
        sched_setaffinity(None, &cores[1])?;
        let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
        rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
        Ok(Self { servers, disk, rounds, cores, allowed })
    }

    /// `line` is a server's name and its flags, which must have it listen on one address.
    pub(crate) fn concord(&self, line: &str, data: Option<&Path>) -> Result<Server> {
        self.start(self.command(line, data)?, &self.cores[0], |log| {
            Some(announced(log)).filter(|all| !all.is_empty())
        })
    }

    /// The same, but it shares the client's core too, and has `--metrics` among any number of addresses.
    pub(crate) fn concord_on_all_cores(&self, line: &str, data: &Path) -> Result<Server> {
        self.start(self.command(line, Some(data))?, &self.allowed, |log| {
            log.contains("/metrics").then(|| announced(log))
        })
    }

    fn command(&self, line: &str, data: Option<&Path>) -> Result<Command> {
        let mut words = line.split(' ');
        let mut command = Command::new(self.servers.join(words.next().context("no server")?));
        command
            .args(words)
            .args(data.iter().flat_map(|data| ["--data".as_ref(), data.as_os_str()]));
        Ok(command)
    }

    pub(crate) fn redis(&self) -> Result<Server> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        // Debian's `redis-server` is a link to this program. Its own package would start a service.
        let mut command = Command::new("redis-check-rdb");
        command.arg0("redis-server").args([
            "--bind",
            "127.0.0.1",
            "--port",
            &address.port().to_string(),
        ]);
        command.args(["--save", "", "--maxclients", "11000"]).current_dir(&self.disk);
        self.start(command, &self.cores[0], |log| {
            log.contains("Ready to accept").then(|| vec![address])
        })
    }

    /// Every thread of the server stays on `cores`.
    fn start(
        &self,
        mut command: Command,
        cores: &CpuSet,
        ready: impl Fn(&str) -> Option<Vec<SocketAddr>>,
    ) -> Result<Server> {
        let (log, writer) = std::io::pipe()?;
        sched_setaffinity(None, cores)?;
        let child = command.stdout(writer.try_clone()?).stderr(writer).spawn();
        sched_setaffinity(None, &self.cores[1])?;
        let child = child.with_context(|| format!("cannot run {command:?}"))?;
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let (mut log, mut text) = (BufReader::new(log), String::new());
        while log.read_line(&mut text)? > 0 {
            if let Some(addresses) = ready(&text) {
                return Ok(Server { child, addresses, _log: log });
            }
        }
        bail!("{command:?} did not start:\n{text}")
    }
}

fn announced(log: &str) -> Vec<SocketAddr> {
    let address = |line: &str| line.strip_prefix("listening on ")?.split('/').nth(2)?.parse().ok();
    log.lines().filter_map(address).collect()
}

impl Server {
    pub(crate) fn address(&self) -> SocketAddr {
        self.addresses[0]
    }

    pub(crate) fn stop(&mut self) -> Result<ExitStatus> {
        if self.child.try_wait()?.is_none() {
            rustix::process::kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        }
        Ok(self.child.wait()?)
    }

    /// A figure from `/proc/PID/status`, such as `VmRSS`.
    pub(crate) fn megabytes(&self, name: &str) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let figure =
            status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().nth(1));
        Ok(figure.context("no such figure")?.parse::<f64>()? * 1024.0 / 1e6)
    }

    pub(crate) fn processor_seconds(&self) -> Result<f64> {
        let mut nanos = 0.0;
        for thread in std::fs::read_dir(format!("/proc/{}/task", self.child.id()))? {
            let times = std::fs::read_to_string(thread?.path().join("schedstat"))?;
            nanos += times.split(' ').next().unwrap_or_default().parse::<f64>()?;
        }
        Ok(nanos / 1e9)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
