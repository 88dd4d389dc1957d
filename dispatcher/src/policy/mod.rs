//! The central queue: who runs next, and for how long.

mod new_first;
mod round_robin;

use std::fmt;
use std::str::FromStr;

use crate::Nanos;
use crate::task::Task;

/// The order of the central queue, and when its first task may claim a busy core.
pub(crate) trait Policy: Send {
    fn push(&mut self, task: Task);

    fn pop(&mut self) -> Option<Task>;

    /// When the task that has waited longest was queued.
    fn oldest(&self) -> Option<Nanos>;

    /// Some task waits for a lock, whose holder may be among the preempted.
    fn hurry_preempted(&mut self) {}

    /// Some task has got stuck, perhaps on a lock that another started task holds.
    fn favour_started(&mut self) {}

    /// When `turn` should end for the sake of the tasks waiting here. Never less than a quantum
    /// after it started. Only called while some task waits.
    fn turn_ends(&self, turn: Turn) -> Nanos;

    /// Whether the next task may join a worker's queue behind `turn` before that turn ends.
    fn may_queue_behind(&self, turn: Turn, now: Nanos) -> bool;
}

/// One task's present stay on a core.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Turn {
    pub(crate) started: Nanos,
    /// The task's time on cores in earlier turns.
    pub(crate) attained_before: Nanos,
    /// Whether the core is a worker's and the dispatcher serves requests too.
    pub(crate) dispatcher_helps: bool,
}

/// The policies to choose from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PolicyName {
    /// New requests go before preempted ones, which still get one turn in every 33.
    #[default]
    NewFirst,
    /// One first-in first-out queue that preempted requests rejoin at the back, as in the paper.
    RoundRobin,
}

impl PolicyName {
    /// Every policy.
    pub const ALL: &[Self] = &[Self::NewFirst, Self::RoundRobin];

    /// The name that users type.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::NewFirst => "new-first",
            Self::RoundRobin => "round-robin",
        }
    }

    pub(crate) fn build(self, quantum: Nanos, max_tasks: usize) -> Box<dyn Policy> {
        match self {
            Self::NewFirst => Box::new(new_first::NewFirst::new(quantum, max_tasks)),
            Self::RoundRobin => Box::new(round_robin::RoundRobin::new(quantum, max_tasks)),
        }
    }
}

impl fmt::Display for PolicyName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Some text is not the name of a policy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "there is no policy `{0}`: choose from {names}",
    names = PolicyName::ALL.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(", ")
)]
pub struct UnknownPolicy(String);

impl FromStr for PolicyName {
    type Err = UnknownPolicy;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let known = Self::ALL.iter().find(|name| name.as_str() == text);
        known.copied().ok_or_else(|| UnknownPolicy(text.to_owned()))
    }
}
