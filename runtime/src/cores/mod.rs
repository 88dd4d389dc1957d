//! The threads that run requests: the dispatcher and the workers.
//!
//! Both run the same loop, [`Seat::run`]. They differ in their [`Feed`]: a worker gets its
//! assignments over a [`link`], while the dispatcher makes them itself.

mod crew;
mod dispatcher;
mod idle;
mod intake;
mod link;
mod pacer;
pub(crate) mod panic_hook;
mod phase;
mod pool;
mod post;
mod seat;
mod stress;
mod tasks;
mod watchdog;
mod worker;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use concord_base::Nanos;
use concord_dispatcher::{CoreId, TaskId};
use concord_net::{Connection, Transport};

pub(crate) use self::crew::run;
use self::phase::Phase;
use self::pool::Pool;
pub(crate) use self::post::Claim;
use self::post::Post;
pub(crate) use self::seat::Seat;
pub(crate) use self::stress::Stress;
use crate::arch::ThreadPointer;
use crate::arch::probe::ProbeBlock;
use crate::bell::Bell;
use crate::buffers::Buffers;
use crate::clock::Clock;
use crate::context::{ContextId, Contexts};
use crate::handler::Answer;
use crate::plan::Plan;
use crate::stats::Counters;
use crate::{Error, Handler, interpose};

/// What the cores of one server have in common.
pub(crate) struct Shared {
    pub(crate) clock: Clock,
    pub(crate) contexts: Contexts,
    pub(crate) buffers: Buffers,
    pub(crate) counters: Arc<Counters>,
    /// Set from outside: admit nothing more, and finish what was admitted.
    pub(crate) draining: Arc<AtomicBool>,
    phase: Phase,
    posts: Box<[Post]>,
    /// The contexts that wait for a thread to block on.
    blocking_calls: Pool,
    /// One for each core if threads share CPUs, and otherwise none.
    nap_bells: Box<[Bell]>,
}

impl Shared {
    pub(crate) fn new<H: Handler>(
        plan: &Plan,
        clock: Clock,
        handler: &Arc<H>,
        draining: Arc<AtomicBool>,
    ) -> Result<Self, Error> {
        if !interpose::is_in_effect() {
            interpose::bypass::expect();
        }
        Ok(Self {
            clock,
            contexts: Contexts::new(handler, plan.contexts(), plan)?,
            buffers: Buffers::new(plan.scheduler.max_tasks, plan.max_request, plan.max_response)
                .map_err(Error::system(
                    "reserve --max-request and --max-response for each of --contexts",
                ))?,
            counters: Default::default(),
            draining,
            phase: Phase::new(),
            posts: plan.cpus.iter().map(|_| Post::default()).collect(),
            blocking_calls: Pool::new(plan.contexts()),
            nap_bells: plan.cpus.iter().filter(|_| plan.crowded).map(|_| Bell::new()).collect(),
        })
    }
}

/// One seat for each of the plan's threads, the dispatcher's first.
fn seats<'a>(plan: &Plan, shared: &'a Shared, transport: Box<dyn Transport>) -> Vec<Seat<'a>> {
    let config = &plan.scheduler;
    let (links, worker_ends): (Vec<_>, Vec<_>) =
        (0..config.workers).map(|_| link::link(config.depth.get())).unzip();
    let mut feeds: Vec<Box<dyn Feed + 'a>> =
        vec![Box::new(dispatcher::Dispatcher::new(plan, shared, transport, links))];
    for (core, end) in (1..).map(CoreId).zip(worker_ends) {
        feeds.push(Box::new(worker::Worker::new(plan, shared, core, end)));
    }
    let seat = |(core, feed)| {
        let stress = plan.stress.map(|stress| stress.for_core(core));
        Seat::new(shared, &shared.posts[core], feed, tasks::first_home(config, core), stress)
    };
    feeds.into_iter().enumerate().map(seat).collect()
}

/// Where a core's work comes from. Every method may be called on a context's stack, while other
/// requests are suspended inside the allocator or hold locks: none may allocate or lock.
///
/// Link-time optimisation would put probes into them, which are harmless but slow. So the busy ones are in the
/// section of [`no_probes`](crate::no_probes).
trait Feed: Send {
    /// The calling thread, whose storage is at `thread`, serves the core from now on.
    fn adopt(&mut self, _thread: ThreadPointer) {}

    /// Waits for the next assignment. `None` means that the server has stopped.
    fn next(&mut self) -> Option<Assignment>;

    /// A turn starts at `now`, in the context that owns `probe`.
    fn begin_turn(&mut self, probe: &ProbeBlock, now: Nanos);

    /// A probe has taken the slow path. Sets when the next one will, and says whether to yield.
    fn should_yield(&mut self, probe: &ProbeBlock) -> bool;

    /// The turn is over. Goes on as [`next`](Self::next) does.
    fn report(&mut self, report: Report) -> Option<Assignment>;
}

/// An order to run a task for one turn.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Assignment {
    pub(crate) task: TaskId,
    /// The context that the task is suspended in or, if it has not started, an idle one.
    context: ContextId,
    started: bool,
    pub(crate) request_len: u32,
    pub(crate) connection: Option<Connection>,
}

/// How a turn went.
#[derive(Clone, Copy, Debug)]
struct Report {
    end: TurnEnd,
    /// The context that the task is suspended in or, if it has finished, an idle one.
    context: ContextId,
    /// The context in which the core will start its next new task.
    home: ContextId,
    ran: Nanos,
    at: Nanos,
}

/// Why a turn ended.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TurnEnd {
    Finished(Answer),
    /// With the application's hint, or zero.
    Preempted {
        expected: Nanos,
    },
    /// The task waits to be woken, or for a time to come.
    Parked {
        until: Nanos,
        on_lock: bool,
    },
    /// The task is away to make a blocking call.
    Blocking,
    /// The task is away because the watchdog took its seat.
    Stuck,
}
