//! The runtime as a part of someone else's server.

mod inbox;
mod job;
mod options;
mod queue;

use std::convert::Infallible;
use std::fmt;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use concord_context::log;

pub use self::job::{Job, JobError};
pub use self::options::JobOptions;
use self::queue::{Closures, Queue};
use crate::clock::Clock;
use crate::cores::{Cores, Membership, Window};
use crate::error::Error;
use crate::handler::Answer;
use crate::inspect::Warnings;
use crate::metrics::{self, Metrics};
use crate::options::Options;
use crate::plan::{Plan, Processors};
use crate::stats::Stats;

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
    window: Arc<Window>,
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
        if options.network.has_listeners() {
            return Err(Error::usage(
                "an embedded runtime has no sockets: drop --udp, --tcp and --dpdk",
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
        let plan = Plan::for_jobs(options, &Processors::detect()?)?;
        let endpoint = options.network.metrics.map(Metrics::bind).transpose()?;
        plan.prepare_process()?;
        let setup_worker = setup().map_err(Error::setup)?;
        let clock = Clock::for_cpus(plan.cpus());
        let queue = Arc::new(Queue::new(&plan, clock));
        let cores = Cores::new(plan, clock, move |context| {
            setup_worker();
            context.serve(&mut |_, _| unreachable!("an embedded runtime runs only closures"));
        })?;
        let window = cores.window().clone();
        let announcement = endpoint.as_ref().map(|endpoint| endpoint.announcement.clone());
        let serve_metrics = |endpoint: Metrics| endpoint.serve(vec![window.clone()], None, |_| ());
        let observers = (Warnings::start(&window)?, endpoint.map(serve_metrics).transpose()?);
        let membership = cores.membership();
        let closures = Box::new(Closures::new(queue.clone()));
        let (report, started) = mpsc::channel();
        let serve = move || {
            let _observers = observers;
            if let Err(error) = cores.run(closures, None, || drop(report.send(Ok(())))) {
                let _ = report.send(Err(error));
            }
        };
        let watchdog = std::thread::Builder::new().name("concord-watch".into()).spawn(serve);
        let watchdog = Some(watchdog.map_err(Error::system("start a thread"))?);
        started.recv().expect("the thread reports either way")?;
        announcement.inspect(|line| log::line(format_args!("{line}")));
        Ok(Self { queue, window, membership, watchdog })
    }

    /// Queues `closure`, and returns a future for its result.
    ///
    /// If the queue is full, the closure stays in the future, and is queued when there is room and
    /// the future is polled. So callers that await are slowed to the runtime's pace.
    pub fn spawn<T: Send + 'static>(&self, closure: impl FnOnce() -> T + Send + 'static) -> Job<T> {
        self.spawn_with(JobOptions::default(), closure)
    }

    /// The same for a job with a class, a priority or a deadline.
    pub fn spawn_with<T: Send + 'static>(
        &self,
        options: JobOptions,
        closure: impl FnOnce() -> T + Send + 'static,
    ) -> Job<T> {
        Job::new(&self.queue, options, closure)
    }

    /// Queues `closure`, which delivers its own result and cannot be cancelled. If the queue is
    /// full, drops it instead.
    pub fn try_execute(&self, closure: impl FnOnce() + Send + 'static) -> Result<(), QueueFull> {
        self.try_execute_with(JobOptions::default().deadline(Duration::MAX), |_| {
            closure();
            true
        })
    }

    /// The same for a job with a class, a priority or a deadline. If that passes first, the closure gets an error, and should do no
    /// more than report it. It returns whether it has succeeded, for the metrics.
    pub fn try_execute_with(
        &self,
        options: JobOptions,
        closure: impl FnOnce(Result<(), JobError>) -> bool + Send + 'static,
    ) -> Result<(), QueueFull> {
        let permit = self.queue.permits.try_acquire_arc().ok_or(QueueFull)?;
        let work = move |has_expired| {
            let start = if has_expired { Err(JobError::expired()) } else { Ok(()) };
            if closure(start) { Answer::EMPTY } else { Answer::FAILED }
        };
        self.queue.submit(self.queue.offer(options), None, work, permit);
        Ok(())
    }

    /// The totals so far. A job counts a moment after its result is delivered.
    pub fn stats(&self) -> Stats {
        self.window.counters.snapshot()
    }

    /// The runtime's metrics in Prometheus's text format, for a server that has a page of its own.
    pub fn metrics(&self) -> String {
        metrics::render(std::slice::from_ref(&self.window), None)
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
