//! How other threads look into a group. They borrow its state for a few microseconds, as a core does for a round.

use std::sync::{Arc, OnceLock, Weak};

use concord_base::Nanos;
use concord_context::{ContextId, Contexts, Whereabouts};
use concord_dispatcher::{Account, Ledger, Phase, RunningTurn, TaskId, TracedTurn, WAKE_COST};

use super::baton::Baton;
use super::core_state::CoreState;
use super::dispatcher::Dispatcher;
use super::shared::{Alarms, Shared};
use crate::class::Classes;
use crate::clock::Clock;
use crate::plan::Plan;
use crate::stats::Counters;
use crate::thread;

/// Every method finds nothing before the group has started, and after it has stopped.
pub(crate) struct Window {
    pub(crate) counters: Arc<Counters>,
    pub(crate) classes: Arc<Classes>,
    pub(crate) clock: Clock,
    pub(crate) alarms: Arc<Alarms>,
    inside: OnceLock<Inside>,
}

struct Inside {
    baton: Weak<Baton<Dispatcher>>,
    contexts: Weak<Contexts<CoreState>>,
}

/// A request in progress.
#[derive(Clone, Copy)]
pub(crate) struct InProgress {
    /// It is booked until the moment of the look.
    pub(crate) account: Account,
    /// `None` if it has not started.
    pub(crate) context: Option<ContextId>,
}

impl Window {
    pub(super) fn new(plan: &Plan, shared: &Shared) -> Arc<Self> {
        Arc::new(Self {
            counters: shared.counters.clone(),
            classes: plan.classes.clone(),
            clock: shared.clock,
            alarms: shared.alarms.clone(),
            inside: OnceLock::new(),
        })
    }

    pub(super) fn open(&self, baton: &Arc<Baton<Dispatcher>>, contexts: &Arc<Contexts<CoreState>>) {
        self.inside.get_or_init(|| Inside {
            baton: Arc::downgrade(baton),
            contexts: Arc::downgrade(contexts),
        });
    }

    /// No round can run during `look`, so it must not allocate or lock.
    fn look<R>(&self, look: impl FnOnce(&mut Dispatcher) -> R) -> Option<R> {
        let baton = self.inside.get()?.baton.upgrade()?;
        loop {
            match baton.try_hold() {
                Some(mut held) => return Some(look(&mut held)),
                None => thread::nap(WAKE_COST),
            }
        }
    }

    /// See [`Ledger::slowest`].
    pub(crate) fn slowest(&self) -> Vec<Account> {
        let mut accounts = Vec::with_capacity(self.classes.len() * Ledger::SLOWEST_PER_CLASS);
        self.look(|dispatcher| accounts.extend(dispatcher.group.ledger().slowest()));
        accounts
    }

    /// Records turns in `trace` until that is full, and returns the last trace.
    pub(crate) fn replace_trace(&self, mut trace: Vec<TracedTurn>) -> Vec<TracedTurn> {
        self.look(|dispatcher| dispatcher.group.swap_trace(&mut trace));
        trace
    }

    /// Those that this group serves.
    pub(crate) fn in_progress(&self) -> Vec<InProgress> {
        let mut found = Vec::with_capacity(
            self.look(|dispatcher| dispatcher.machine.task_count()).unwrap_or(0),
        );
        self.look(|dispatcher| {
            let now = self.clock.now();
            let accounts = dispatcher
                .group
                .ledger()
                .in_progress()
                .filter(|(_, account)| account.phase != Phase::Lent);
            found.extend(accounts.map(|(task, &account)| describe(dispatcher, task, account, now)));
        });
        found
    }

    /// See [`Contexts::ask_whereabouts`].
    pub(crate) fn ask_whereabouts(&self, context: ContextId) {
        self.contexts().inspect(|contexts| contexts.ask_whereabouts(context));
    }

    /// See [`Contexts::whereabouts`].
    pub(crate) fn whereabouts(&self, context: ContextId) -> Option<Whereabouts> {
        Some(self.contexts()?.whereabouts(context))
    }

    fn contexts(&self) -> Option<Arc<Contexts<CoreState>>> {
        self.inside.get()?.contexts.upgrade()
    }
}

fn describe(dispatcher: &Dispatcher, task: TaskId, mut account: Account, now: Nanos) -> InProgress {
    let Dispatcher { group, machine, .. } = dispatcher;
    let context = match group.turns().find(|turn| turn.assignment.task == task) {
        Some(RunningTurn { core, assignment, started, .. }) => {
            account.begin(Phase::Running, started);
            Some(machine.context_on(core, task, assignment.is_new))
        }
        None => (!group.is_new(task)).then(|| machine.context_of(task)),
    };
    account.begin(account.phase, now);
    InProgress { account, context }
}
