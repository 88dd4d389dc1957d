//! Runs a server process and sleeps until it is done: the cores are the server's.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use concord_base::Nanos;
use concord_net::ServerFacts;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{self, Pid, PidfdFlags, Signal};

use super::output::Output;
use super::{RequestList, ServerCommand};
use crate::measure::{CpuLoss, CpuWatch, every_core};
use crate::observer::{Observer, TICK};
use crate::{Error, Event};

/// The longest wait between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
/// The exit status of a server that refuses its flags.
const BAD_USAGE: i32 = 2;

pub(super) struct Supervisor<'a, 'o> {
    /// How long a server may go without answering.
    timeout: Duration,
    observer: &'a mut Observer<'o>,
    pub(super) cpu_losses: Vec<CpuLoss>,
}

enum Ending {
    Exited(ExitStatus),
    Hung,
    Interrupted,
}

impl<'a, 'o> Supervisor<'a, 'o> {
    pub(super) fn new(timeout: Nanos, observer: &'a mut Observer<'o>) -> Self {
        Self { timeout: timeout.into(), observer, cpu_losses: Vec::new() }
    }

    /// Has a fresh server play `list`: to its end, unless the experiment is interrupted.
    pub(super) fn run(
        &mut self,
        command: &ServerCommand,
        list: &RequestList,
    ) -> Result<ServerFacts, Error> {
        self.observer.check_interrupted()?;
        let mut output = Output::new()?;
        let mut spawner = command.to_command();
        spawner.stdin(Stdio::null()).stdout(output.stdio()?).stderr(output.stdio()?);
        list.schedule.attach_to(&mut spawner);
        let started = Instant::now();
        let mut server = Process::spawn(spawner).map_err(|why| cannot_start(command, &why))?;

        let ending = self.watch(&mut server, list, &mut output)?;
        if !matches!(ending, Ending::Exited(_)) {
            server.stop(GRACE.min(self.timeout))?;
        }
        let Observer { callback, lines_shown, .. } = self.observer;
        output.finish(lines_shown, |line| callback(Event::ServerOutput(line)))?;
        // Ctrl-C reaches the server too, which may have ended in any way.
        if let Err(interrupted) = self.observer.check_interrupted() {
            return list.schedule.server_facts().ok_or(interrupted);
        }
        self.interpret_ending(command, list, ending, started.elapsed())
    }

    fn watch(
        &mut self,
        server: &mut Process,
        list: &RequestList,
        output: &mut Output,
    ) -> io::Result<Ending> {
        let (mut answered, mut last_answer) = (0, Instant::now());
        let mut watch = CpuWatch::new(every_core());
        loop {
            if let Some(status) = server.wait(TICK)? {
                return Ok(Ending::Exited(status));
            }
            if self.observer.check_interrupted().is_err() {
                return Ok(Ending::Interrupted);
            }
            if list.schedule.answered() > answered {
                answered = list.schedule.answered();
                last_answer = Instant::now();
            } else if last_answer.elapsed() > self.timeout + list.longest_gap {
                return Ok(Ending::Hung);
            }
            self.cpu_losses.extend(watch.sample(list.progress(), list.schedule.process_id()));
            let latest = self.observer.follows_latency.then(|| list.latest()).flatten();
            let Observer { callback, lines_shown, .. } = self.observer;
            output.forward(lines_shown, |line| callback(Event::ServerOutput(line)))?;
            callback(Event::Progress { answered, total: list.len() as u64, latest });
        }
    }

    fn interpret_ending(
        &self,
        command: &ServerCommand,
        list: &RequestList,
        ending: Ending,
        lifetime: Duration,
    ) -> Result<ServerFacts, Error> {
        const ADVICE: &str = "only a server built on Concord's runtime can replay a schedule";
        let (answered, total) = (list.schedule.answered(), list.len() as u64);
        let progress = format!("after answering {answered} of {total} requests");
        let timeout = Nanos::from(self.timeout);
        let problem = match (ending, list.schedule.server_facts()) {
            (Ending::Exited(status), Some(facts)) if status.success() => {
                // Only a server that has passed the cutoff may leave requests unanswered.
                if answered == total || lifetime > list.cutoff.into() {
                    return Ok(facts);
                }
                format!("exited early, {progress}")
            }
            (Ending::Exited(status), Some(_)) => format!("died ({status}) {progress}"),
            (Ending::Exited(status), None) if status.code() == Some(BAD_USAGE) => {
                return Err(Error::Usage(format!("`{command}` refused its arguments ({status})")));
            }
            (Ending::Exited(status), None) if status.success() => {
                format!("exited without replaying anything: {ADVICE}")
            }
            (Ending::Exited(status), None) => format!("died ({status}) before it began to serve"),
            (Ending::Hung, Some(_)) => format!(
                "made no progress for {timeout} {progress}, and was stopped: \
                 if it is only slow, raise --timeout"
            ),
            (Ending::Hung, None) => {
                format!("did not begin to serve within {timeout}, and was stopped: {ADVICE}")
            }
            (Ending::Interrupted, _) => return Err(Error::Interrupted),
        };
        Err(Error::Server { target: command.to_string(), problem })
    }
}

fn cannot_start(command: &ServerCommand, why: &io::Error) -> Error {
    Error::Usage(match why.kind() {
        io::ErrorKind::NotFound => format!(
            "cannot start `{command}`: the program was not found; build it, or give its path"
        ),
        _ => format!("cannot start `{command}`: {why}"),
    })
}

/// A child that outlives neither this value nor this thread.
struct Process {
    child: Child,
    /// Readable once the child has exited. Where the kernel offers none, the exit is seen late.
    pidfd: Option<OwnedFd>,
}

impl Process {
    fn spawn(mut command: Command) -> io::Result<Self> {
        let parent = process::getpid();
        let die_with_parent = move || {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            // The parent may have died before the signal was asked for.
            if process::getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH.into()) }
        };
        // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
        let child = unsafe { command.pre_exec(die_with_parent) }.spawn()?;
        let pidfd = process::pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).ok();
        Ok(Self { child, pidfd })
    }

    /// Sleeps until the child exits, or for `limit`.
    fn wait(&mut self, limit: Duration) -> io::Result<Option<ExitStatus>> {
        let mut exit = self.pidfd.as_ref().map(|pidfd| PollFd::new(pidfd, PollFlags::IN));
        let limit = Timespec::try_from(limit).map_err(io::Error::other)?;
        match poll(exit.as_mut_slice(), Some(&limit)) {
            Ok(_) | Err(Errno::INTR) => self.child.try_wait(),
            Err(errno) => Err(errno.into()),
        }
    }

    fn stop(&mut self, grace: Duration) -> io::Result<()> {
        process::kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        if self.wait(grace)?.is_none() {
            self.child.kill()?;
        }
        self.child.wait().map(drop)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both do nothing once the child has been waited for.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
