//! A server that listens on loopback for as long as a test holds it.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(60);

pub(crate) fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(result) = attempt() {
            return result;
        }
        assert!(start.elapsed() < TIME_LIMIT, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// If not, the test is skipped.
pub(crate) fn can_run(command: &mut Command) -> bool {
    let can = command.output().is_ok_and(|output| output.status.success());
    if !can {
        skip(&format!("{command:?} failed"));
    }
    can
}

/// Says that a test is skipped. CI must run them all.
pub(crate) fn skip(reason: &str) {
    assert!(std::env::var_os("CONCORD_TEST_EVERYTHING").is_none(), "{reason}");
    // The test harness would hide what `eprintln!` prints.
    let _ = writeln!(std::io::stderr(), "SKIPPED a test, because {reason}");
}

pub(crate) fn connect(address: SocketAddr) -> BufReader<TcpStream> {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.set_read_timeout(Some(TIME_LIMIT)).unwrap();
    stream.set_write_timeout(Some(TIME_LIMIT)).unwrap();
    BufReader::new(stream)
}

/// All that arrives until the server closes the connection.
pub(crate) fn rest(stream: &mut impl BufRead) -> String {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

pub(crate) fn scrape(address: SocketAddr) -> String {
    let mut stream = connect(address);
    stream.get_mut().write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
    rest(&mut stream).split_once("\r\n\r\n").unwrap().1.into()
}

pub(crate) struct Running {
    child: Child,
    log: std::fs::File,
}

impl Running {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let log = tempfile::tempfile().unwrap();
        command
            .env("RUST_BACKTRACE", "0")
            .stdout(log.try_clone().unwrap())
            .stderr(log.try_clone().unwrap());
        Self { child: command.spawn().unwrap(), log }
    }

    /// Waits until it is ready. Unless `flags` say otherwise, it sheds nothing: tests share the machine.
    pub(crate) fn start(command: &mut Command, flags: &str) -> Self {
        command.args(flags.split_whitespace()).arg("--metrics=0");
        command.args((!flags.contains("--max-queue-delay")).then_some("--max-queue-delay=off"));
        let mut server = Self::spawn(command);
        eventually("the server to listen", || {
            assert!(server.child.try_wait().unwrap().is_none(), "{}", server.log());
            server.log().contains("/metrics\n").then_some(())
        });
        server
    }

    pub(crate) fn log(&self) -> String {
        let mut bytes = vec![0; self.log.metadata().unwrap().len() as usize];
        self.log.read_exact_at(&mut bytes, 0).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub(crate) fn addresses(&self, scheme: &str) -> Vec<SocketAddr> {
        let prefix = format!("listening on {scheme}://");
        let address =
            |line: &str| line.strip_prefix(&prefix)?.trim_end_matches("/metrics").parse().ok();
        self.log().lines().filter_map(address).collect()
    }

    pub(crate) fn tcp(&self) -> SocketAddr {
        self.addresses("tcp")[0]
    }

    pub(crate) fn scrape(&self) -> String {
        scrape(self.addresses("http")[0])
    }

    pub(crate) fn metric(&self, name: &str) -> f64 {
        let prefix = format!("concord_{name} ");
        self.scrape().lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok()).expect(name)
    }

    pub(crate) fn wait_for_metric(&self, name: &str, value: u32) {
        eventually(&format!("{name} to be {value}"), || {
            (self.metric(name) == f64::from(value)).then_some(())
        });
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        rustix::process::kill_process(self.pid(), signal).unwrap();
    }

    pub(crate) fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub(crate) fn wait(&mut self) -> ExitStatus {
        eventually("the server to exit", || self.exit_status())
    }

    /// Returns its whole log.
    pub(crate) fn stop(mut self) -> String {
        self.signal(Signal::TERM);
        assert!(self.wait().success(), "{}", self.log());
        self.log()
    }
}

impl Drop for Running {
    /// A clean stop comes first, as that removes a temporary database.
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            self.signal(Signal::TERM);
        }
        for _ in 0..200 {
            if self.child.try_wait().unwrap().is_none() {
                std::thread::sleep(Duration::from_millis(5));
            }
        }
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}
