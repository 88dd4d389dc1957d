//! What a scheduler is told at start-up.

use std::num::NonZeroUsize;

use crate::{Nanos, PolicyName};

/// The shape of the machine and the rules to schedule by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// Workers besides the dispatcher.
    pub workers: usize,
    /// Whether the dispatcher serves requests too. It must if there are no workers.
    pub dispatcher_works: bool,
    /// The k of JBSQ(k): how many tasks a worker holds, counting the one it runs.
    pub depth: NonZeroUsize,
    /// How long a task runs before it may be preempted; `None` runs every task to completion.
    pub quantum: Option<Nanos>,
    /// The order of the central queue.
    pub policy: PolicyName,
    /// For stress tests: whether to move tasks between cores as often as possible.
    pub restless: bool,
    /// How many tasks exist at once. Task numbers are below this.
    pub max_tasks: usize,
}
