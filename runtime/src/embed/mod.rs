//! The runtime as a part of someone else's server.

mod inbox;
mod job;
mod queue;

use std::convert::Infallible;
use std::fmt;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

pub use self::job::{Job, JobError};
use self::queue::{Closures, Queue};
use crate::clock::Clock;
use crate::cores::{Cores, Membership};
use crate::error::Error;
use crate::options::Options;
use crate::plan::{Plan, Processors};
use crate::stats::{Counters, Stats};

/// Runs closures preemptively, for a server that keeps its own `main`, sockets and executor. It
/// takes the place of a thread pool, such as Tokio's `spawn_blocking`.
///
/// Only the closures are preempted. Async tasks are not: they run on their executor as before.
///
/// ```
/// # pollster::block_on(async {
/// let runtime = concord::Runtime::start(&concord::Options::default().workers(0))?;
/// let sum = runtime.spawn(|| (1..=100).sum::<u32>()).await?;
/// assert_eq!(sum, 5050);
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
///
/// Dropping it waits for every closure that is in its queue.
pub struct Runtime {
    queue: Arc<Queue>,
    counters: Arc<Counters>,
    membership: Membership,
    watchdog: Option<JoinHandle<()>>,
}

/// As many jobs as [`Options::queue`] allows are waiting to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the runtime's queue is full")]
#[non_exhaustive]
pub struct QueueFull;

impl Runtime {
    /// Starts the runtime's threads. They sleep while there is nothing to run.
    pub fn start(options: &Options) -> Result<Self, Error> {
        Self::start_with(options, || Ok::<_, Infallible>(|| ()))
    }

    /// The same, for closures that keep something in thread-locals, such as a connection. It checks `options` and calls
    /// `setup` once. Each context calls the function that this returns before its first closure, as it would
    /// [`Handler::setup_worker`](crate::Handler::setup_worker).
    pub fn start_with<F: Fn() + Send + Sync + 'static, E: fmt::Display>(
        options: &Options,
        setup: impl FnOnce() -> Result<F, E>,
    ) -> Result<Self, Error> {
        if options.network.is_used() {
            return Err(Error::usage(
                "an embedded runtime has no sockets: drop --udp, --tcp, --dpdk and --metrics",
            ));
        }
        if options.fast_path.is_some() {
            return Err(Error::usage("an embedded runtime has no requests for a fast path to see"));
        }
        if options.dispatchers.is_some_and(|count| count != 1) {
            return Err(Error::usage(
                "an embedded runtime has one dispatcher: for more, start several runtimes",
            ));
        }
        let plan = Plan::new(&options.clone().dispatchers(1), &Processors::detect()?)?;
        plan.prepare_process()?;
        let setup_worker = setup().map_err(Error::setup)?;
        let queue = Arc::new(Queue::new(plan.queue));
        let clock = Clock::for_cpus(plan.cpus());
        let cores = Cores::new(plan, clock, move |context| {
            setup_worker();
            context.serve(&mut |_, _| unreachable!("an embedded runtime runs only closures"));
        })?;
        let counters = cores.counters().clone();
        let membership = cores.membership();
        let closures = Box::new(Closures::new(queue.clone()));
        let (report, started) = mpsc::channel();
        let serve = move || {
            if let Err(error) = cores.run(closures, None, || drop(report.send(Ok(())))) {
                let _ = report.send(Err(error));
            }
        };
        let watchdog = std::thread::Builder::new().name("concord-watch".into()).spawn(serve);
        let watchdog = Some(watchdog.map_err(Error::system("start a thread"))?);
        started.recv().expect("the thread reports either way")?;
        Ok(Self { queue, counters, membership, watchdog })
    }

    /// Queues `closure`, and returns a future for its result.
    ///
    /// If the queue is full, the closure stays in the future, and is queued when there is room and
    /// the future is polled. So callers that await are slowed to the runtime's pace.
    pub fn spawn<T: Send + 'static>(&self, closure: impl FnOnce() -> T + Send + 'static) -> Job<T> {
        Job::new(&self.queue, closure)
    }

    /// Queues `closure`, which delivers its own result and cannot be cancelled. If the queue is
    /// full, drops it instead.
    pub fn try_execute(&self, closure: impl FnOnce() + Send + 'static) -> Result<(), QueueFull> {
        let permit = self.queue.permits.try_acquire_arc().ok_or(QueueFull)?;
        let work = move || {
            closure();
            true
        };
        self.queue.submit(work, permit);
        Ok(())
    }

    /// The totals so far. A job counts a moment after its result is delivered.
    pub fn stats(&self) -> Stats {
        self.counters.snapshot()
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.queue.close();
        // A job that held the last reference would wait for itself.
        if let Some(watchdog) = self.watchdog.take().filter(|_| !self.membership.includes_caller())
        {
            let _ = watchdog.join();
        }
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").finish_non_exhaustive()
    }
}
