//! Judging the server by its response times, as DYAD does.

use std::time::{Duration, Instant};

/// The weight that the average keeps at each response, which is DYAD's and TCP's.
const MEMORY: f64 = 0.8;
/// A server is unresponsive once it has been silent for this many times its average response time,
const MULTIPLIER: u32 = 10;
/// and for at least this long. LevelDB stalls its writes for some hundred milliseconds when compactions fall behind.
const SHORTEST_SUSPICION: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Health {
    average: Duration,
    /// When the ping that is still unanswered was sent.
    pinged: Option<Instant>,
    /// The ticks since then, as a time. So a pause of the sidecar itself is not held against the server.
    silence: Duration,
}

impl Health {
    /// Returns whether to send a ping.
    pub(super) fn handle_tick(&mut self, now: Instant, interval: Duration) -> bool {
        if self.pinged.is_some() {
            self.silence += interval;
            return false;
        }
        self.pinged = Some(now);
        true
    }

    pub(super) fn handle_response(&mut self, now: Instant) {
        if let Some(pinged) = self.pinged.take() {
            self.average = self.average.mul_f64(MEMORY) + (now - pinged).mul_f64(1.0 - MEMORY);
        }
        self.silence = Duration::ZERO;
    }

    pub(super) fn response_time(&self) -> Duration {
        self.average
    }

    pub(super) fn silence(&self) -> Duration {
        self.silence
    }

    pub(super) fn is_responsive(&self) -> bool {
        self.silence < SHORTEST_SUSPICION.max(self.average * MULTIPLIER)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Duration = Duration::from_millis(50);

    fn ticks_until_suspected(response_time: Duration) -> usize {
        let (mut health, now) = (Health::default(), Instant::now());
        for _ in 0..50 {
            assert!(health.handle_tick(now, TICK));
            health.handle_response(now + response_time);
        }
        // However late a tick comes, it counts as one.
        let is_suspected = |_: &usize| {
            health.handle_tick(now + Duration::from_secs(100), TICK);
            !health.is_responsive()
        };
        (0..).find(is_suspected).unwrap()
    }

    #[test]
    fn a_server_that_is_always_slow_gets_more_time() {
        assert_eq!(ticks_until_suspected(Duration::from_micros(100)), 10);
        assert_eq!(ticks_until_suspected(Duration::from_millis(200)), 40);
    }
}
