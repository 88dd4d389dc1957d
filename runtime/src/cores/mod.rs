//! The cores of one group, a dispatcher and its workers, and the threads that serve them.
//!
//! Every core runs the same loop, in `core_state.rs`, and gets its orders over a link. Whichever is the dispatcher also
//! makes the orders, by running rounds: see `role.rs`.

mod adopted;
mod baton;
mod contention;
mod core_state;
mod dispatcher;
mod intake;
mod link;
mod loans;
mod lull;
mod machine;
mod pacer;
pub(crate) mod panic_hook;
mod role;
mod shared;
mod sleep;
mod spin;
mod threads;
mod watchdog;
mod watchdog_timer;
mod window;
mod worker;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};

use concord_base::reactor::{Reactor, Registry};
use concord_context::waker::{Waker, wake_dispatchers};
use concord_context::{Contexts, HomeThread, Sizes, StartError, wait};
use concord_dispatcher::CoreId;

pub(crate) use self::adopted::{AdoptedContexts, UntilLastThread};
use self::baton::Baton;
use self::core_state::CoreState;
use self::dispatcher::Dispatcher;
pub(crate) use self::intake::{Activity, Intake};
use self::loans::Loans;
use self::lull::Lull;
use self::machine::{Loan, RealMachine};
use self::role::Role;
pub(crate) use self::shared::Alarms;
use self::shared::Shared;
use self::threads::Threads;
use self::watchdog::Watchdog;
pub(crate) use self::window::{InProgress, Window};
use self::worker::Worker;
use crate::clock::Clock;
use crate::error::Error;
use crate::handler::Handle;
use crate::plan::Plan;
use crate::stats::Counters;

/// One group's cores, with their contexts set up, before they serve.
pub(crate) struct Cores {
    plan: Plan,
    shared: Arc<Shared>,
    window: Arc<Window>,
    contexts: Arc<Contexts<CoreState>>,
    waker: &'static Waker,
    reactor: Reactor,
}

impl Cores {
    /// Each context's home thread calls `set_up`, which calls [`NewContext::serve`].
    pub(crate) fn new(
        plan: Plan,
        clock: Clock,
        set_up: impl Fn(NewContext<'_>) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let (waker, reactor) = open_reactor()?;
        let waiters = shared::reserve_waiters(plan.scheduler.max_tasks)?;
        let shared = Arc::new(Shared::new(&plan, clock, waiters, reactor.registry().clone())?);
        let main = Arc::new(move |thread: HomeThread<'_, CoreState>| set_up(NewContext(thread)));
        // Each core has a context too, to start the next request in.
        let sizes = Sizes {
            first: plan.cores() + plan.first_tasks(),
            most: plan.cores() + plan.scheduler.max_tasks,
            stack_bytes: plan.stack_bytes,
        };
        let contexts = Contexts::start(sizes, reactor.registry(), main);
        let contexts = contexts.map_err(|error| match error {
            StartError::Spawn(error) => Error::system("start the threads for contexts")(error),
            StartError::SetUp => Error::setup(error),
        })?;
        Ok(Self {
            window: Window::new(&plan, &shared),
            plan,
            shared,
            contexts: Arc::new(contexts),
            waker,
            reactor,
        })
    }

    pub(crate) fn for_threads(
        plan: Plan,
        clock: Clock,
        adopted: &AdoptedContexts,
    ) -> Result<Self, Error> {
        let (waker, reactor) = open_reactor()?;
        let shared = Arc::new(Shared::new(
            &plan,
            clock,
            adopted.waiters.clone(),
            reactor.registry().clone(),
        )?);
        Ok(Self {
            window: Window::new(&plan, &shared),
            plan,
            shared,
            contexts: adopted.contexts.clone(),
            waker,
            reactor,
        })
    }

    pub(crate) fn plan(&self) -> &Plan {
        &self.plan
    }

    pub(crate) fn counters(&self) -> &Arc<Counters> {
        &self.shared.counters
    }

    pub(crate) fn window(&self) -> &Arc<Window> {
        &self.window
    }

    pub(crate) fn clock(&self) -> Clock {
        self.shared.clock
    }

    /// Where a transport registers its sockets.
    pub(crate) fn registry(&self) -> &Arc<Registry> {
        self.reactor.registry()
    }

    pub(crate) fn membership(&self) -> Membership {
        Membership(Arc::downgrade(&self.contexts))
    }

    /// Serves until `intake` is exhausted, with the calling thread as the watchdog. Calls `on_start` once nothing can
    /// fail any more.
    pub(crate) fn run(
        self,
        intake: Box<dyn Intake>,
        loans: Option<Loans<Loan>>,
        on_start: impl FnOnce(),
    ) -> Result<(), Error> {
        let Self { plan, shared, window, contexts, waker, reactor } = self;
        let config = &plan.scheduler;
        let (links, worker_ends): (Vec<_>, Vec<_>) =
            (0..plan.cores()).map(|_| link::link(config.depth.get())).unzip();
        let lull = Lull::new(&links, waker);
        let machine = RealMachine::new(
            shared.clone(),
            contexts.clone(),
            intake,
            loans,
            reactor,
            links,
            &plan,
        );
        let dispatcher = Dispatcher::new(&plan, machine, lull.clone());
        let baton = Arc::new(Baton::new(dispatcher, config.takeover_after()));
        window.open(&baton, &contexts);
        let core = |(id, link)| {
            let role = Role::new(
                id,
                &plan,
                shared.clone(),
                contexts.clone(),
                baton.clone(),
                lull.clone(),
                waker,
            );
            let worker = Worker::new(id, &plan, shared.clone(), link, role);
            CoreState::new(id, &plan, shared.clone(), Box::new(worker))
        };
        let cores = (0..).map(CoreId).zip(worker_ends).map(core).collect();
        let threads = Arc::new(Threads::new(plan, shared, contexts, cores));
        let mut watchdog = Watchdog::new(&threads);
        threads.run(on_start, || watchdog.run())
    }
}

fn open_reactor() -> Result<(&'static Waker, Reactor), Error> {
    let waker = Waker::of_dispatchers().map_err(Error::system("open an eventfd"))?;
    let reactor = waker.new_reactor(wait::descriptors::wake);
    Ok((waker, reactor.map_err(Error::system("open an epoll instance"))?))
}

/// A context's home thread, while it sets itself up.
pub(crate) struct NewContext<'a>(HomeThread<'a, CoreState>);

impl NewContext<'_> {
    /// Lets the cores use this context, with `handle` for its requests. Returns when they have stopped.
    pub(crate) fn serve(self, handle: Handle<'_>) {
        self.0.lend(
            #[inline(always)]
            |body| {
                // SAFETY: a body is in only the order for its task's first turn, which one core takes. The dispatcher
                // leaves the task's buffers alone until the report that it has finished.
                unsafe { body.run(handle) }
            },
        );
    }
}

/// Tells whether code runs in one of a group's contexts.
pub(crate) struct Membership(Weak<Contexts<CoreState>>);

impl Membership {
    pub(crate) fn includes_caller(&self) -> bool {
        self.0.upgrade().is_some_and(|contexts| contexts.contains_caller())
    }
}

/// The calling thread watches the first group. If one cannot start, the others are drained.
pub(crate) fn run_groups(
    groups: Vec<Cores>,
    intakes: Vec<Box<dyn Intake>>,
    drain_request: &AtomicBool,
    on_start: impl Fn() + Sync,
) -> Result<(), Error> {
    let starting = AtomicUsize::new(groups.len());
    let give_up = |_: &Error| {
        drain_request.store(true, Relaxed);
        wake_dispatchers();
    };
    let (count, tasks) = (groups.len(), groups[0].plan.scheduler.max_tasks);
    // Threads are never lent, since each has started.
    let lends = count > 1 && !groups[0].plan.scheduler.runs_threads;
    let mut loans = lends.then(|| Loans::for_groups(count, tasks));
    let loans = std::iter::repeat_with(move || loans.as_mut().and_then(Iterator::next));
    let run = &|((group, intake), loans): ((Cores, Box<dyn Intake>), _)| {
        let on_start = || {
            if starting.fetch_sub(1, Relaxed) == 1 {
                on_start();
            }
        };
        group.run(intake, loans, on_start).inspect_err(give_up)
    };
    std::thread::scope(|scope| {
        let mut groups = groups.into_iter().zip(intakes).zip(loans);
        let first = groups.next().expect("there is a dispatcher");
        let spawn = |group| {
            std::thread::Builder::new()
                .name("concord-watch".into())
                .spawn_scoped(scope, move || run(group))
        };
        let others = groups.map(spawn).collect::<Result<Vec<_>, _>>();
        let others = others.map_err(Error::system("start a thread")).inspect_err(give_up)?;
        run(first)?;
        others.into_iter().try_for_each(|other| other.join().expect("a watchdog does not panic"))
    })
}
