//! How tasks are placed on cores, apart from their order in the central queue.

/// The choices in which Concord's scheduler differs from the paper's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Placement {
    /// Whether a turn ends with its quantum even though no task waits.
    pub(crate) always_preempts: bool,
    /// The most tasks that a worker holds, unless its last task finished quickly. More would only wait behind
    /// slow ones.
    pub(crate) slow_depth: usize,
    /// Whether the dispatcher takes a task only when every worker's queue is full. If not, the shortest queue
    /// gets the task, and a worker is preferred only in a tie.
    pub(crate) dispatcher_works_last: bool,
    /// Whether a task resumes on its last core if that is idle, where the cache still has its data.
    pub(crate) prefers_last_core: bool,
    /// Whether tasks are taken back from a stalled core, and from behind a slow one for an idle core. Only then does
    /// another core take over from a stalled dispatcher.
    pub(crate) recalls: bool,
}

impl Placement {
    pub(crate) const DEFAULT: Self = Self {
        always_preempts: false,
        slow_depth: 2,
        dispatcher_works_last: false,
        prefers_last_core: true,
        recalls: true,
    };

    pub(crate) const AS_PUBLISHED: Self = Self {
        always_preempts: true,
        slow_depth: usize::MAX,
        dispatcher_works_last: true,
        prefers_last_core: false,
        recalls: false,
    };
}
