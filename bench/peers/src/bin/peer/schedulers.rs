//! The ways of running requests. None spends a core on taking them in, and each spins while it has an idle
//! core, as Concord does in a replay. So a core is woken only for a pool's further threads.

use std::num::NonZeroU64;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use concord_net::replay::Injector;
use core_affinity::CoreId;

use crate::handler::Handler;
use crate::source::{Desk, Request, Source};

const THREADS_PER_CORE: usize = 32;
/// How long a Tokio worker stays parked while blocking threads have its core.
const PARKED: Duration = Duration::from_micros(200);

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Scheduler {
    /// Run to completion: a pinned thread on each core, and one queue
    SingleQueue,
    /// Run to completion, with requests hashed to a queue for each core
    Partitioned,
    /// Many threads, which the kernel schedules
    ThreadPool,
    /// Tokio's multi-threaded runtime, with requests handled in the tasks that read them
    Tokio,
    /// The same, with long requests in `spawn_blocking`
    TokioBlocking,
}

impl Scheduler {
    pub(crate) fn run(
        self,
        injector: Injector,
        handler: Arc<Handler>,
        cores: &[CoreId],
    ) -> Result<()> {
        // Threads inherit this. The usual slack would make every wait for a request 50 µs too long.
        rustix::thread::set_current_timer_slack(Some(NonZeroU64::MIN))?;
        let (queues, epoch) =
            (if let Self::Partitioned = self { cores.len() } else { 1 }, Instant::now());
        let source = |injector| Arc::new(Source::new(injector, handler.clone(), epoch));
        let sources: Vec<_> = injector.split(queues)?.into_iter().map(source).collect();
        match self {
            Self::SingleQueue | Self::Partitioned => run_to_completion(&sources, cores),
            Self::ThreadPool => thread_pool(&sources[0], cores.len()),
            Self::Tokio => tokio(cores.len(), |_| inline(sources[0].clone()))?,
            Self::TokioBlocking => {
                let offloaded = Arc::<AtomicUsize>::default();
                tokio(cores.len(), |place| {
                    offloading(sources[0].clone(), offloaded.clone(), place, cores.len())
                })?
            }
        }
        Ok(())
    }
}

fn run_to_completion(sources: &[Arc<Source>], cores: &[CoreId]) {
    thread::scope(|scope| {
        for (&core, source) in cores.iter().zip(sources.iter().cycle()) {
            scope.spawn(move || {
                core_affinity::set_for_current(core);
                let mut desk = Desk::new();
                while !source.is_exhausted() {
                    source
                        .take(&mut desk)
                        .map_or_else(std::hint::spin_loop, |request| source.serve(request));
                }
            });
        }
    });
}

/// Leader and followers: one idle thread waits for a request, and wakes the next before it serves it.
fn thread_pool(source: &Source, cores: usize) {
    let (leadership, busy) = (Mutex::new(()), AtomicUsize::new(0));
    let work = || {
        let mut desk = Desk::new();
        while !source.is_exhausted() {
            let leader = leadership.lock().expect("nothing panics under the lock");
            while !source.is_due() && !source.is_exhausted() {
                if busy.load(Relaxed) < cores { thread::yield_now() } else { source.sleep() }
            }
            if let Some(request) = source.take(&mut desk) {
                busy.fetch_add(1, Relaxed);
                drop(leader);
                source.serve(request);
                busy.fetch_sub(1, Relaxed);
            }
        }
    };
    thread::scope(|scope| (0..cores * THREADS_PER_CORE).for_each(|_| drop(scope.spawn(work))));
}

fn tokio<F: Future<Output = ()> + Send + 'static>(
    cores: usize,
    task: impl Fn(usize) -> F,
) -> Result<()> {
    // Tokio's docs advise limiting how many computations run at once.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(cores)
        .max_blocking_threads(cores)
        .build()?;
    let tasks: Vec<_> = (0..cores).map(|place| runtime.spawn(task(place))).collect();
    tasks.into_iter().try_for_each(|task| Ok(runtime.block_on(task)?))
}

async fn inline(source: Arc<Source>) {
    let mut desk = Desk::new();
    while !source.is_exhausted() {
        match source.take(&mut desk) {
            Some(request) => source.serve(request),
            None => tokio::task::yield_now().await,
        }
    }
}

/// The first reader stands for the worker that waits on the sockets. The others help while they have a core.
async fn offloading(source: Arc<Source>, offloaded: Arc<AtomicUsize>, place: usize, cores: usize) {
    let mut desk = Desk::new();
    while !source.is_exhausted() || offloaded.load(Relaxed) > 0 {
        match source.take(&mut desk) {
            Some(Request { token, payload, .. }) if source.handler.is_long(payload) => {
                let (payload, source, offloaded) =
                    (payload.to_vec(), source.clone(), offloaded.clone());
                offloaded.fetch_add(1, Relaxed);
                tokio::task::spawn_blocking(move || {
                    source.serve(Request { token, payload: &payload, response: &mut Vec::new() });
                    offloaded.fetch_sub(1, Relaxed);
                });
            }
            Some(request) => source.serve(request),
            // Nothing else runs on Tokio's workers, so this blocks no task.
            None if place > 0 && place + offloaded.load(Relaxed) >= cores => thread::sleep(PARKED),
            None if offloaded.load(Relaxed) >= cores => source.sleep(),
            None => thread::yield_now(),
        }
    }
}
