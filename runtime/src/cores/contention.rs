//! Whether a rival or a quota keeps a core's thread from its CPU.

use concord_base::Nanos;

/// A sample is bad if the thread went without its CPU for over a sixth of its time awake. The CPU is contended once the bad
/// ones lead by this many. A host's stall or a daemon's burst of work spoils one or two.
const BAD_SAMPLES: u32 = 3;
const SAMPLE: Nanos = Nanos::from_millis(30);
/// For how long that is then assumed. A core that makes way loses little time, and so cannot tell when the rival has gone.
const CONTENDED_FOR: Nanos = Nanos::from_millis(5_000);

#[derive(Default)]
pub(super) struct Contention {
    bad_samples: u32,
    /// When the sample began, moved forward by the time spent asleep, and the thread's CPU time then.
    sample_began: Nanos,
    cpu_before: Nanos,
}

impl Contention {
    pub(super) fn start_sample(&mut self, now: Nanos, cpu_time: Nanos) {
        self.sample_began = now;
        self.cpu_before = cpu_time;
    }

    pub(super) fn handle_sleep(&mut self, slept: Nanos) {
        self.sample_began += slept;
    }

    #[inline]
    pub(super) fn is_sample_due(&self, now: Nanos) -> bool {
        now.since(self.sample_began) >= SAMPLE
    }

    /// If that shows the CPU to be contended, returns until when.
    pub(super) fn end_sample(&mut self, now: Nanos, cpu_time: Nanos) -> Option<Nanos> {
        let awake = now.since(self.sample_began);
        let is_bad = awake.since(cpu_time.since(self.cpu_before)) * 6 > awake;
        self.bad_samples = match is_bad {
            true => BAD_SAMPLES.min(self.bad_samples + 1),
            false => self.bad_samples.saturating_sub(1),
        };
        self.start_sample(now, cpu_time);
        (self.bad_samples == BAD_SAMPLES).then(|| now + CONTENDED_FOR)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it was ever contended. Each step is awake for a millisecond, of which it loses `lost`, and then sleeps.
    fn is_noticed(mut lost: impl FnMut(u64) -> Nanos) -> bool {
        let (mut contention, mut now, mut cpu_time) =
            (Contention::default(), Nanos::ZERO, Nanos::ZERO);
        (0..1_000).any(|step| {
            let awake = Nanos::from_millis(1);
            cpu_time += awake.since(lost(step));
            now += awake * 5;
            contention.handle_sleep(awake * 4);
            contention.is_sample_due(now) && contention.end_sample(now, cpu_time).is_some()
        })
    }

    #[test]
    fn a_rival_is_noticed_but_not_sleep_a_daemon_or_one_long_stall() {
        assert!(is_noticed(|_| Nanos::from_micros(400)));
        assert!(!is_noticed(|_| Nanos::from_micros(50)));
        assert!(!is_noticed(|step| if (100..140).contains(&step) {
            Nanos::MAX
        } else {
            Nanos::ZERO
        }));
    }
}
