//! The ways of running one build of one program.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use concord_base::Nanos;
use concord_net::Status;
use concord_net::replay::{Schedule, ScheduleBuilder};
use concord_probe_benchmark::CHECK;

use crate::build::stdout_of;

/// The first run in each process prepares the input, and never counts.
const RUNS_PER_PROCESS: usize = 9;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Mode {
    /// On a worker that is never signalled.
    Worker,
    /// On the dispatcher, which dispatches from the probes' slow path meanwhile.
    SelfTimed,
    YieldingAtEveryProbe,
}

impl Mode {
    fn flags(self) -> &'static [&'static str] {
        match self {
            Self::Worker => &["--workers=1", "--no-dispatcher-work"],
            Self::SelfTimed => &["--workers=0"],
            Self::YieldingAtEveryProbe => &["--workers=1", "--stress=every"],
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Server<'a> {
    pub(crate) program: &'a str,
    pub(crate) path: &'a Path,
}

impl Server<'_> {
    pub(crate) fn digest(self, mode: Mode) -> Result<Vec<u8>> {
        let (schedule, _) = self.play(mode.flags(), CHECK, 1, 0)?;
        Ok(schedule.outcome(0).context("no reply")?.reply.to_vec())
    }

    pub(crate) fn fastest_run(self, mode: Mode) -> Result<Nanos> {
        let (schedule, _) = self.play(mode.flags(), b"", RUNS_PER_PROCESS, 0)?;
        let times = (1..RUNS_PER_PROCESS).filter_map(|run| Some(schedule.outcome(run)?.service));
        times.min().context("no reply")
    }

    /// The median and 99th percentile from signal to yield, with two runs taking turns on a worker.
    pub(crate) fn lateness(self) -> Result<[Nanos; 2]> {
        let flags = [Mode::Worker.flags(), &["--policy=round-robin"]].concat();
        let (_, stdout) = self.play(&flags, b"", 0, 80)?;
        let (median, tail) =
            stdout.trim().split_once(' ').context("the server printed no lateness")?;
        Ok([Nanos(median.parse()?), Nanos(tail.parse()?)])
    }

    /// In one run, as Valgrind counts them. The runtime is left out, since at that speed it would take the core for stalled.
    pub(crate) fn instructions(self) -> Result<u64> {
        let count = |runs: usize| {
            let profile = tempfile::NamedTempFile::new()?;
            let mut valgrind = Command::new("valgrind");
            valgrind
                .arg("--tool=callgrind")
                .arg(format!("--callgrind-out-file={}", profile.path().display()));
            stdout_of(valgrind.arg(self.path).arg(self.program).arg(format!("--alone={runs}")))?;
            let profile = std::fs::read_to_string(profile.path())?;
            let total = profile.lines().find_map(|line| line.strip_prefix("totals: "));
            anyhow::Ok(total.context("Valgrind wrote no total")?.trim().parse::<u64>()?)
        };
        count(2)?.checked_sub(count(1)?).context("two runs took fewer instructions than one")
    }

    /// Sends `request` so many times one by one, then so many times at once.
    fn play(
        self,
        flags: &[&str],
        request: &[u8],
        one_by_one: usize,
        at_once: usize,
    ) -> Result<(Schedule, String)> {
        let mut builder = ScheduleBuilder::default();
        (0..one_by_one).try_for_each(|_| builder.push_sequential(request, 256))?;
        (0..at_once).try_for_each(|_| builder.push_timed(Nanos::ZERO, request, 256))?;
        let schedule = builder.finish(Nanos::MAX)?;
        let mut command = Command::new(self.path);
        // The watchdog would take a build without probes for stuck, and disturb it.
        schedule
            .attach_to(command.args([self.program, "--contexts=2", "--watchdog=off"]).args(flags));
        let stdout = stdout_of(&mut command)?;
        for index in 0..one_by_one + at_once {
            let outcome = schedule.outcome(index).context("no reply")?;
            ensure!(
                outcome.status == Status::Ok,
                "{self:?}: {}",
                String::from_utf8_lossy(outcome.reply)
            );
        }
        Ok((schedule, stdout))
    }
}
