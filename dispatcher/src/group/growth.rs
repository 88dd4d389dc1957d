//! How many contexts a group should have, and how fast to add them.
//!
//! Setting one up takes a core for about as long as a long request does, and is asked for just when the load rises. Done
//! at once, it would make a backlog that asks for yet more. So only tasks that wait get contexts at once, since they leave
//! cores idle. The others get them one at a time from idle cores, or in steps once a backlog has lasted and taken nearly all.

use concord_base::Nanos;

/// Contexts are set up ahead of need: at least this many, or the tasks in progress over the divisor. Each may cost the
/// application a connection to its database.
const LEAST_SPARE: usize = 8;
const SPARE_DIVISOR: usize = 4;

/// Long requests that have piled up during a stall each keep a context, and short ones must get past them. So there are
/// also as many spare as long ones come in this time. It is two of the kernel's ticks, and all cores are rarely away for longer.
const LONGEST_STALL: Nanos = Nanos::from_millis(8);
/// Long requests are counted for this long at a time, and a backlog must last as long to get more contexts.
const WINDOW: Nanos = Nanos::from_millis(25);

/// A request that takes less gives its context back almost at once. Many are preempted only because an interrupt fell into them.
const SHORTEST_LONG_SERVICE: Nanos = Nanos::from_micros(50);

/// What a group has now.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    pub(super) ready: usize,
    pub(super) in_progress: usize,
    /// Those in progress that need no core.
    pub(super) waiting: usize,
    pub(super) has_idle_core: bool,
}

#[derive(Default)]
pub(super) struct Growth {
    most: usize,
    /// How many have been asked for so far.
    asked: usize,
    /// When a step may follow, unless a core is idle before then.
    next_step: Nanos,
    /// How many should be ready for a stall, and the long requests that count towards the next such figure, until when.
    for_stall: usize,
    recent_long: usize,
    recent_until: Nanos,
}

impl Growth {
    pub(super) fn new(most: usize) -> Self {
        Self { most, ..Self::default() }
    }

    /// How many contexts to ask for, if that is more than are ready.
    #[inline]
    pub(super) fn wanted(&mut self, demand: Demand, now: Nanos) -> Option<usize> {
        let Demand { ready, in_progress, .. } = demand;
        let has_enough = ready >= (in_progress + spare_for(in_progress)).max(self.for_stall);
        if has_enough || ready == self.most { None } else { self.pace(demand, now) }
    }

    #[cold]
    fn pace(
        &mut self,
        Demand { ready, in_progress, waiting, has_idle_core }: Demand,
        now: Nanos,
    ) -> Option<usize> {
        // With none left there is no telling how many requests wait for one.
        let ahead_of = |tasks: usize| {
            tasks + spare_for(tasks).max(if in_progress == ready { tasks } else { 0 })
        };
        let mut step = 0;
        if has_idle_core || now >= self.next_step && ready < in_progress + LEAST_SPARE {
            step = if has_idle_core { 1 } else { spare_for(ready) };
            self.next_step = now + WINDOW;
        }
        let goal = ahead_of(in_progress).max(self.for_stall).min(self.most);
        self.asked = self.asked.max(ready + step).max(ahead_of(waiting)).min(goal);
        Some(self.asked).filter(|&asked| asked > ready)
    }

    /// A request that had to be preempted has finished, after that much `service`. No more than `most` can be runnable.
    pub(super) fn handle_preempted(&mut self, service: Nanos, now: Nanos, most: usize) {
        if service < SHORTEST_LONG_SERVICE {
            return;
        }
        if now >= self.recent_until {
            // The count varies by chance. Following each new record would go on adding contexts for seconds.
            let in_stall = self.recent_long * LONGEST_STALL.0 as usize / WINDOW.0 as usize;
            if in_stall > self.for_stall + self.for_stall / 2 {
                self.for_stall = in_stall.min(most);
            }
            self.recent_long = 0;
            self.recent_until = now + WINDOW;
        }
        self.recent_long += 1;
    }
}

#[inline]
fn spare_for(tasks: usize) -> usize {
    LEAST_SPARE.max(tasks / SPARE_DIVISOR)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FULL: Demand = Demand { ready: 100, in_progress: 100, waiting: 0, has_idle_core: false };

    #[test]
    fn tasks_that_wait_get_contexts_at_once() {
        assert_eq!(
            Growth::new(500)
                .wanted(Demand { waiting: 100, has_idle_core: true, ..FULL }, Nanos::ZERO),
            Some(200)
        );
    }

    #[test]
    fn contexts_for_a_stall_take_only_idle_time_until_a_backlog_lasts() {
        let mut growth = Growth { for_stall: 400, ..Growth::new(500) };
        let idle = Demand { in_progress: 1, has_idle_core: true, ..FULL };
        assert_eq!(growth.wanted(idle, Nanos::ZERO), Some(101));
        let busy = Demand { ready: 101, in_progress: 101, ..FULL };
        assert_eq!(growth.wanted(busy, Nanos::from_millis(24)), None);
        assert_eq!(growth.wanted(busy, Nanos::from_millis(25)), Some(126));
    }

    #[test]
    fn only_a_real_rise_in_long_requests_asks_for_more() {
        let for_stall = |micros, counts: &[usize]| {
            let mut growth = Growth::new(500);
            for (window, &count) in (1..).zip(counts) {
                let (service, now) = (Nanos::from_micros(micros), WINDOW * window);
                (0..count).for_each(|_| growth.handle_preempted(service, now, 500));
            }
            growth.for_stall
        };
        assert_eq!(for_stall(100, &[200, 190, 240, 1]), 64);
        assert_eq!(for_stall(100, &[200, 400, 1]), 128);
        assert_eq!(for_stall(20, &[200, 400, 1]), 0);
    }
}
