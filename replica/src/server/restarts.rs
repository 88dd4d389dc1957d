//! When to start the server again, and when to give up.

use std::time::Duration;

/// A run has gone well if it lasted this long, and applied all that was committed when it began.
const GOOD_RUN: Duration = Duration::from_secs(1);
/// The node gives up after this many bad runs in a row. With the delays between them, that takes about 10 s.
const MAX_BAD_RUNS: u32 = 10;
/// A server that exits without ever having run well most likely has a wrong flag. But the last sidecar's server may still be dying.
const MAX_BAD_FIRST_RUNS: u32 = 3;
/// The delay doubles with each bad run.
const FIRST_DELAY: Duration = Duration::from_millis(50);
const LONGEST_DELAY: Duration = Duration::from_secs(2);

/// How one run of the server has gone.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub(super) length: Duration,
    pub(super) has_caught_up: bool,
    pub(super) has_hung: bool,
    /// Whether it ended by itself, and not by a signal.
    pub(super) has_exited: bool,
}

#[derive(Default)]
pub(super) struct Restarts {
    bad_runs: u32,
    /// Those of the bad runs that hung.
    hangs: u32,
    has_run_well: bool,
}

impl Restarts {
    /// One write may just take longer than `usual`, and then it does on every node. So each hang doubles the time.
    pub(super) fn hang_timeout(&self, usual: Duration) -> Duration {
        usual * (1 << self.hangs)
    }

    /// Returns the delay before the next run, or else how many have failed.
    pub(super) fn handle_run(&mut self, run: Run) -> Result<Duration, u32> {
        if run.has_caught_up && run.length >= GOOD_RUN {
            *self = Self { has_run_well: true, ..Self::default() };
            return Ok(Duration::ZERO);
        }
        self.bad_runs += 1;
        self.hangs += u32::from(run.has_hung);
        let limit =
            if run.has_exited && !self.has_run_well { MAX_BAD_FIRST_RUNS } else { MAX_BAD_RUNS };
        if self.bad_runs >= limit {
            return Err(self.bad_runs);
        }
        Ok(LONGEST_DELAY.min(FIRST_DELAY * (1 << (self.bad_runs - 1))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_that_takes_too_long_gets_more_time_until_it_is_applied() {
        let (mut restarts, usual) = (Restarts::default(), Duration::from_secs(10));
        let hang = Run { length: usual, has_caught_up: false, has_hung: true, has_exited: false };
        (0..4).for_each(|_| _ = restarts.handle_run(hang).unwrap());
        assert_eq!(restarts.hang_timeout(usual), 16 * usual);
        assert_eq!(restarts.handle_run(Run { has_caught_up: true, ..hang }), Ok(Duration::ZERO));
        assert_eq!(restarts.hang_timeout(usual), usual);
        let failure = Run { has_hung: false, has_exited: true, ..hang };
        assert_eq!((0..).find_map(|_| restarts.handle_run(failure).err()), Some(MAX_BAD_RUNS));
    }
}
