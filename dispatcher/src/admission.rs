//! Which requests are answered with "overloaded", so that the others are served in time.
//!
//! The signal is queueing delay, as in CoDel (Nichols and Jacobson, 2012): a burst or a stall makes a
//! queue that soon drains, while overload makes one that stays.

use concord_base::Nanos;

/// How much longer than the limit a request may wait, unless one was shed within this same time.
const GRACE: Nanos = Nanos::from_millis(100);
/// Late requests that all arrived within this time are one burst, as opposed to overload.
const LONGEST_BURST: Nanos = Nanos::from_millis(250);
/// How much longer than the limit the requests of a burst may wait.
const BURST_GRACE: Nanos = Nanos::from_millis(1_000);

/// Decides how long a request may wait before it starts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Admission {
    limit: Nanos,
    overloaded_until: Nanos,
    /// The arrival of the first in an unbroken run of late requests.
    first_late: Option<Nanos>,
    /// When the server last gained contexts, unless it was overloaded then.
    grew_at: Nanos,
}

impl Admission {
    /// Holds waits to `limit` for as long as the server is overloaded.
    pub(crate) fn new(limit: Nanos) -> Self {
        Self { limit, overloaded_until: Nanos::ZERO, first_late: None, grew_at: Nanos::ZERO }
    }

    /// Requests that began to wait before this instant are to be shed. While the central queue has
    /// a task that old, none is to be admitted either. The next request has waited since `next`.
    #[inline]
    pub(crate) fn cutoff(&mut self, now: Nanos, next: Option<Nanos>) -> Nanos {
        let late = next.filter(|&since| now.since(since) > self.limit);
        self.first_late = late.map(|since| self.first_late.unwrap_or(since));
        let grace = match late.zip(self.first_late) {
            _ if now < self.overloaded_until => Nanos::ZERO,
            Some((since, first)) if since.since(first) < LONGEST_BURST => BURST_GRACE,
            _ => GRACE,
        };
        let cutoff = now.since(self.limit + grace);
        if cutoff < self.grew_at { Nanos::ZERO } else { cutoff }
    }

    /// More contexts have become ready. The requests that have waited for them get the whole grace again.
    pub(crate) fn handle_growth(&mut self, now: Nanos) {
        if now >= self.overloaded_until {
            self.grew_at = now;
        }
    }

    /// A request has been shed.
    pub(crate) fn handle_shed(&mut self, now: Nanos) {
        self.overloaded_until = now + GRACE;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const LIMIT: Nanos = Nanos::from_millis(5);

    /// One request is served each millisecond. Returns each one's wait, or `None` if it was shed.
    fn serve(arrivals_each_milli: impl Iterator<Item = usize>) -> Vec<Option<Nanos>> {
        let (mut admission, mut queue, mut waits) =
            (Admission::new(LIMIT), VecDeque::new(), Vec::new());
        for (millis, arrivals) in arrivals_each_milli.enumerate() {
            let now = Nanos::from_millis(1_000 + millis as u64);
            queue.extend(std::iter::repeat_n(now, arrivals));
            while queue.pop_front_if(|&mut at| at < admission.cutoff(now, Some(at))).is_some() {
                admission.handle_shed(now);
                waits.push(None);
            }
            waits.extend(queue.pop_front().map(|since| Some(now.since(since))));
        }
        waits
    }

    #[test]
    fn nothing_is_shed_while_contexts_keep_coming() {
        let (mut admission, arrival) = (Admission::new(LIMIT), Nanos::from_millis(1_000));
        for millis in (1_050..2_000).step_by(50) {
            assert!(admission.cutoff(Nanos::from_millis(millis), None) <= arrival);
            admission.handle_growth(Nanos::from_millis(millis));
        }
        assert!(admission.cutoff(Nanos::from_millis(2_100), None) > arrival);
    }

    #[test]
    fn a_burst_is_shed_only_if_it_would_take_over_a_second() {
        let burst = |size| serve([size].into_iter().chain([0; 2_000]));
        assert_eq!(burst(900).iter().flatten().count(), 900);
        assert!(burst(1_500).contains(&None));
    }

    #[test]
    fn overload_is_shed_down_to_the_limit_and_a_later_burst_is_not() {
        let overload = serve([3; 1_000].into_iter());
        let first_shed = overload.iter().position(Option::is_none).unwrap();
        assert!(first_shed < 800, "overload is no burst");
        assert!(overload[first_shed..].iter().flatten().all(|&wait| wait <= LIMIT));
        assert_eq!(overload.iter().flatten().count(), 1_000, "the server is never idle");

        let then_a_burst =
            serve([3; 1_000].into_iter().chain([0; 200]).chain([100]).chain([0; 100]));
        assert!(then_a_burst.iter().rev().take(100).all(Option::is_some));
    }
}
