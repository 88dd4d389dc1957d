//! Runs commands and servers, and never waits for one for ever.

use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::{PoisonError, RwLock, RwLockWriteGuard};
use std::time::{Duration, Instant};

use concord_base::Nanos;
use concord_net::Status;
use concord_net::replay::{Schedule, ScheduleBuilder};

const BUILD_LIMIT: Duration = Duration::from_secs(900);
const SERVER_LIMIT: Duration = Duration::from_secs(60);

pub(crate) struct Output {
    pub(crate) status: ExitStatus,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// Servers spin on every core, and builds use them all too, so each would slow the other manyfold.
static MACHINE: RwLock<()> = RwLock::new(());

fn take_the_machine() -> RwLockWriteGuard<'static, ()> {
    MACHINE.write().unwrap_or_else(PoisonError::into_inner)
}

/// For a command that needs one core, and so may run beside others like it.
pub(crate) fn output_beside_others(command: &mut Command) -> Output {
    let _machine = MACHINE.read().unwrap_or_else(PoisonError::into_inner);
    wait_for(command, BUILD_LIMIT)
}

fn output_within(command: &mut Command, limit: Duration) -> Output {
    let _machine = take_the_machine();
    wait_for(command, limit)
}

fn wait_for(command: &mut Command, limit: Duration) -> Output {
    let files = [(); 2].map(|()| tempfile::tempfile().unwrap());
    command.stdout(files[0].try_clone().unwrap()).stderr(files[1].try_clone().unwrap());
    let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let start = Instant::now();
    let status = loop {
        if let Some(status) = child.try_wait().unwrap() {
            break status;
        }
        if start.elapsed() > limit {
            child.kill().and_then(|()| child.wait()).unwrap();
            panic!("{command:?} hung");
        }
        std::thread::sleep(Duration::from_millis(5));
    };
    let [stdout, stderr] = files.map(|mut file| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    });
    Output { status, stdout, stderr }
}

pub(crate) fn output(command: &mut Command) -> Output {
    output_within(command, BUILD_LIMIT)
}

/// For a program that serves a few requests and ends.
pub(crate) fn server_output(command: &mut Command) -> Output {
    output_within(command, SERVER_LIMIT)
}

/// For a command that only asks a running server something. It does not wait for the machine, which
/// another test's build can hold for longer than that server's test has.
pub(crate) fn query(command: &mut Command) -> Output {
    wait_for(command, SERVER_LIMIT)
}

/// What such a command prints, if it must succeed.
pub(crate) fn answer(command: &mut Command) -> String {
    successful(query(command), command).stdout
}

pub(crate) fn succeed(command: &mut Command) -> Output {
    successful(output(command), command)
}

pub(crate) fn succeed_beside_others(command: &mut Command) -> Output {
    successful(output_beside_others(command), command)
}

fn successful(output: Output, command: &Command) -> Output {
    assert!(
        output.status.success(),
        "{command:?}: {}\n{}{}",
        output.status,
        output.stdout,
        output.stderr
    );
    output
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: Status,
    pub(crate) text: String,
    pub(crate) preemptions: u16,
}

pub(crate) struct Served {
    pub(crate) replies: Vec<Reply>,
    pub(crate) output: Output,
}

/// Sends all `requests` at once to a fresh server.
pub(crate) fn attempt(
    server: &Path,
    flags: &str,
    requests: &[impl AsRef<str>],
) -> (Schedule, Output) {
    let mut builder = ScheduleBuilder::default();
    for request in requests {
        builder.push_timed(Nanos::ZERO, request.as_ref().as_bytes(), 256).unwrap();
    }
    let schedule = builder.finish(Nanos::MAX).unwrap();
    let mut command = Command::new(server);
    schedule.attach_to(command.args(flags.split_whitespace()).env("RUST_BACKTRACE", "0"));
    let output = server_output(&mut command);
    (schedule, output)
}

/// The same, for a server that must answer them all and exit cleanly.
pub(crate) fn serve(server: &Path, flags: &str, requests: &[impl AsRef<str>]) -> Served {
    let (schedule, output) = attempt(server, flags, requests);
    assert!(output.status.success(), "{server:?} {flags}: {}\n{}", output.status, output.stderr);
    let reply = |index| {
        let outcome = schedule.outcome(index).expect("every request is answered");
        let text = String::from_utf8_lossy(outcome.reply).into_owned();
        Reply { status: outcome.status, text, preemptions: outcome.preemptions }
    };
    Served { replies: (0..requests.len()).map(reply).collect(), output }
}
