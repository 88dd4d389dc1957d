//! What a [`Group`](super::Group) needs from the world: a real machine's cores and sockets, or a simulated one's.

use concord_base::Nanos;

use crate::{CoreId, Stop, TaskId};

/// The cores of one group, and the source of its tasks. The methods are in the order in which a round calls them.
pub trait Machine {
    /// Takes in news from outside, such as sockets that have become readable.
    fn poll(&mut self, _now: Nanos) {}

    /// The core's report on `task`, the first in its queue, if that turn has ended.
    fn take_report(&mut self, core: CoreId, task: TaskId) -> Option<Report>;

    /// A task has been preempted. If it was on a worker that was signalled, it left that long after it should have.
    fn note_preemption(&mut self, _lateness: Option<Nanos>) {}

    /// A thread has to wait, that long after it was last woken.
    fn note_request(&mut self, _latency: Nanos, _service: Nanos) {}

    /// Passes on each wake-up of the first `ready` tasks since the last call. One may come before the report that its task has stopped.
    fn take_wakes(&mut self, _ready: usize, _handle: impl FnMut(TaskId, Wake)) {}

    /// Asks for contexts for `wanted` tasks, and returns how many tasks have one by now. That is at least `known`.
    fn grow(&mut self, wanted: usize, _known: usize) -> usize {
        wanted
    }

    /// Since when the next request has waited, if one is known to.
    fn waiting_since(&self) -> Option<Nanos> {
        None
    }

    /// Refuses the next request if it has waited since before `cutoff`. Says whether it did.
    fn shed(&mut self, _now: Nanos, _cutoff: Nanos) -> bool {
        false
    }

    /// Takes the next request, if one has arrived, as `task`.
    fn receive(&mut self, task: TaskId, now: Nanos) -> Arrival;

    /// Offers a task that has just been admitted to the groups with an idle core. Says whether one has taken it. A
    /// [`Wake::Returned`] then follows when it has finished there.
    fn lend(&mut self, _task: TaskId) -> bool {
        false
    }

    /// Appends a task to the core's queue.
    fn assign(&mut self, core: CoreId, assignment: Assignment);

    /// Takes the last task out of the core's queue, unless it has started. Says whether it did.
    fn recall(&mut self, core: CoreId) -> bool;

    /// Asks `task`, the first in the core's queue, to end its turn. `is_new` is as in its [`Assignment`].
    fn preempt(&mut self, core: CoreId, task: TaskId, is_new: bool);

    /// Wakes the core, or another that sleeps and takes tasks.
    fn wake(&mut self, _core: CoreId) {}

    /// The time, which has moved on since the round began.
    fn now(&mut self) -> Nanos;

    /// Takes the result of a finished task. Its number may be used again after this.
    fn reply(&mut self, task: TaskId, usage: Usage, now: Nanos);

    /// Sends replies. If `more_soon`, some may be held back briefly, to go out together.
    fn flush(&mut self, _now: Nanos, _more_soon: bool) {}
}

/// How a turn went.
#[derive(Clone, Copy, Debug)]
pub struct Report {
    /// Why it ended.
    pub stop: Stop,
    /// How long it took.
    pub ran: Nanos,
    /// When it ended.
    pub at: Nanos,
}

/// Why a task that is off the cores can go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    /// What it waits for may have happened. This ends its present [`Stop::Parked`], or else its next.
    Woken,
    /// It is back from [`Stop::WentHome`], [`Stop::SentHome`], [`Stop::Stuck`] or a loan. This comes exactly once for each of those.
    Returned,
}

/// What came of asking for the next request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// There is none.
    Nothing,
    /// It has become the task.
    Admitted,
    /// The same for one that another group has [lent](Machine::lend).
    Borrowed,
    /// It could not become one, and has been answered.
    Refused,
}

/// One turn for a task.
#[derive(Clone, Copy, Debug)]
pub struct Assignment {
    /// Whose turn it is.
    pub task: TaskId,
    /// Whether it is the task's first.
    pub is_new: bool,
    /// See [`Scheduler::home_after`](crate::Scheduler::home_after). It is under 255 µs.
    pub home_after: Option<Nanos>,
}

/// What a finished task took.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// Its time on cores, and stuck.
    pub service: Nanos,
    /// How often it was preempted.
    pub preemptions: u32,
}
