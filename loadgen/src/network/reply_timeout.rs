//! How long a thread waits for replies. It has no clock and no sockets, so tests step it through time.

use concord_base::Nanos;

/// How long replies are waited for once no more requests will be sent.
const LINGER: Nanos = Nanos::from_millis(1_000);
/// Over UDP, fewer unanswered requests in a row are no sign that the server has gone.
const SUSPICIOUS_LOSSES: u64 = 16;
/// If this long passes between two decisions, the client itself was paused, so the silence is not
/// held against the server.
const OWN_PAUSE: Nanos = Nanos::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Decision {
    Wait,
    /// What is unanswered is lost.
    GiveUp,
    Hung,
}

#[derive(Default)]
pub(super) struct ReplyTimeout {
    timeout: Nanos,
    cutoff: Nanos,
    linger: Nanos,
    is_lossy: bool,
    last_decided: Nanos,
    last_reply: Option<Nanos>,
    slowest: Nanos,
    /// Since when a reply has been awaited in vain, and how many requests were sent in that time.
    silent_since: Nanos,
    sent_in_silence: u64,
}

impl ReplyTimeout {
    pub(super) fn new(timeout: Nanos, cutoff: Nanos, most_work: Nanos, is_lossy: bool) -> Self {
        Self { timeout, cutoff, linger: LINGER + most_work * 2, is_lossy, ..Self::default() }
    }

    #[inline]
    pub(super) fn handle_send(&mut self, now: Nanos, was_idle: bool) {
        if was_idle {
            self.silent_since = now;
            self.sent_in_silence = 0;
        }
        self.sent_in_silence += 1;
    }

    #[inline]
    pub(super) fn handle_reply(&mut self, now: Nanos, latency: Nanos) {
        self.slowest = self.slowest.max(latency);
        self.handle_input(now);
    }

    /// Part of a reply shows that the server is alive.
    #[inline]
    pub(super) fn handle_input(&mut self, now: Nanos) {
        self.last_reply = Some(now);
        self.silent_since = now;
        self.sent_in_silence = 0;
    }

    /// Decides whether to keep waiting for unanswered requests. Once every request has been sent,
    /// the wait ends when the server has shown that it is alive but too far behind. Over UDP some
    /// replies never come, so a pause ends it too.
    #[inline]
    pub(super) fn decide(
        &mut self,
        now: Nanos,
        is_sending: bool,
        interrupted_at: Option<Nanos>,
    ) -> Decision {
        if now.since(std::mem::replace(&mut self.last_decided, now)) > OWN_PAUSE {
            self.silent_since = now;
        }
        let silence = now.since(self.silent_since);
        let may_be_loss =
            self.is_lossy && self.last_reply.is_some() && self.sent_in_silence < SUSPICIOUS_LOSSES;
        if silence > self.timeout && !may_be_loss {
            return Decision::Hung;
        }
        let is_too_late = self.last_reply.is_some_and(|at| at > self.cutoff + self.linger);
        let has_paused = may_be_loss && silence > self.timeout.min(self.linger + self.slowest);
        let is_interrupted = interrupted_at.is_some_and(|at| now > at + LINGER);
        if !is_sending && (is_too_late || has_paused || is_interrupted) {
            Decision::GiveUp
        } else {
            Decision::Wait
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After one reply and then `unanswered` requests: the first decision other than to wait, and
    /// at which millisecond. The client does not run until `resumed`.
    fn outcome(is_lossy: bool, unanswered: u64, resumed: u64) -> (Decision, u64) {
        let mut reply_timeout =
            ReplyTimeout::new(Nanos::from_millis(5_000), Nanos::ZERO, Nanos::ZERO, is_lossy);
        reply_timeout.handle_reply(Nanos::ZERO, Nanos::ZERO);
        (0..unanswered).for_each(|_| reply_timeout.handle_send(Nanos::ZERO, false));
        let mut decision = (resumed..)
            .map(|now| (reply_timeout.decide(Nanos::from_millis(now), false, None), now));
        decision.find(|&(decision, _)| decision != Decision::Wait).unwrap()
    }

    #[test]
    fn silence_is_a_hang_unless_a_few_datagrams_may_have_been_lost() {
        assert_eq!(outcome(false, 1, 0), (Decision::Hung, 5_001));
        assert_eq!(outcome(true, 1, 0), (Decision::GiveUp, 1_001));
        assert_eq!(outcome(true, 100, 0), (Decision::Hung, 5_001));
    }

    #[test]
    fn the_clients_own_pause_is_not_held_against_the_server() {
        assert_eq!(outcome(false, 1, 60_000), (Decision::Hung, 65_001));
    }
}
