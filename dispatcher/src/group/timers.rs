//! When each parked task is due.

use concord_base::Nanos;

use crate::TaskId;

/// A heap in which every task has a leaf of its own, and each inner node holds the earlier of its two children. So
/// a timer is set or cancelled in logarithmic time, and nothing is ever allocated.
pub(super) struct Timers {
    /// The root is at 1, and the leaves are the second half.
    nodes: Box<[(Nanos, TaskId)]>,
}

impl Timers {
    pub(super) fn new(tasks: usize) -> Self {
        Self { nodes: vec![(Nanos::MAX, TaskId(0)); 2 * tasks.max(1)].into() }
    }

    /// The timer that is due first. [`Nanos::MAX`] means that none is set.
    #[inline]
    pub(super) fn earliest(&self) -> (Nanos, TaskId) {
        self.nodes[1]
    }

    /// [`Nanos::MAX`] cancels the task's timer.
    pub(super) fn set(&mut self, task: TaskId, due: Nanos) {
        let mut node = self.nodes.len() / 2 + task.index();
        if self.nodes[node].0 == due {
            return;
        }
        self.nodes[node] = (due, task);
        while node > 1 {
            node /= 2;
            let (left, right) = (self.nodes[2 * node], self.nodes[2 * node + 1]);
            self.nodes[node] = if left.0 <= right.0 { left } else { right };
        }
    }
}
