//! What the threads of one group have in common.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU16};

use concord_base::Nanos;
use concord_base::reactor::Registry;
use concord_context::{ContextId, EventCount, Waiters};
use concord_dispatcher::CoreId;
use crossbeam_utils::CachePadded;

use super::sleep::Beds;
use super::watchdog_timer::WatchdogTimer;
use crate::clock::Clock;
use crate::error::Error;
use crate::plan::Plan;
use crate::stats::Counters;

/// While the dispatcher has requests of its own, the time between two polls of the reactor is that of this many system
/// calls, within these bounds. So polling takes about a twelfth of the core, whether a call costs 0.1 µs or, with some
/// processors' mitigations, over 1 µs.
const CALLS_PER_POLL: u64 = 12;
const SHORTEST_POLL_INTERVAL: Nanos = Nanos::from_micros(3);
pub(super) const LONGEST_POLL_INTERVAL: Nanos = Nanos::from_micros(20);

pub(super) struct Shared {
    pub(super) clock: Clock,
    /// Each task's place in the wait table.
    pub(super) waiters: Arc<Waiters>,
    pub(super) counters: Arc<Counters>,
    pub(super) alarms: Arc<Alarms>,
    pub(super) registry: Arc<Registry>,
    pub(super) busy_poll_interval: Nanos,
    pub(super) beds: Beds,
    pub(super) watchdog_timer: WatchdogTimer,
    is_stopped: AtomicBool,
    /// Whether the dispatcher sleeps and no core has a task.
    is_idle: CachePadded<AtomicBool>,
    cores: Box<[CachePadded<SharedCore>]>,
}

/// For the thread that logs what is wrong with single requests.
#[derive(Default)]
pub(crate) struct Alarms {
    /// Notified when a request becomes overdue, and when the thread below is set.
    pub(crate) raised: EventCount,
    /// The latest that the watchdog has found computing without a probe, or zero.
    pub(crate) computing_thread: AtomicI32,
}

struct SharedCore {
    /// The context in which it starts new tasks. Only the core writes it, before it reports. So whoever has read its
    /// reports sees a value at least as new.
    own_context: AtomicU16,
    /// Whether it has been taken for stalled, and must say so when it is back. Only the baton's holder writes it.
    is_dismissed: AtomicBool,
}

impl Shared {
    pub(super) fn new(
        plan: &Plan,
        clock: Clock,
        waiters: Arc<Waiters>,
        registry: Arc<Registry>,
    ) -> Result<Self, Error> {
        // Core `n` starts out with context `n`, and the tasks have those that follow.
        let core = |core| {
            SharedCore { own_context: AtomicU16::new(core as u16), is_dismissed: false.into() }
                .into()
        };
        Ok(Self {
            clock,
            waiters,
            counters: Arc::new(Counters::new(plan.classes.len())),
            alarms: Arc::default(),
            beds: Beds::new(&plan.scheduler, registry.clone()),
            registry,
            busy_poll_interval: (system_call_cost(clock) * CALLS_PER_POLL)
                .max(plan.scheduler.thread_poll_interval())
                .clamp(SHORTEST_POLL_INTERVAL, LONGEST_POLL_INTERVAL),
            watchdog_timer: WatchdogTimer::new().map_err(Error::system("open a timer"))?,
            is_stopped: false.into(),
            is_idle: AtomicBool::new(false).into(),
            cores: (0..plan.cores()).map(core).collect(),
        })
    }

    /// Ends the threads of the group. Each core calls it again as it leaves, since it may have taken the wake-up of another,
    /// or have put the watchdog off meanwhile.
    pub(super) fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
        self.watchdog_timer.set(Nanos::ZERO);
        self.beds.wake_all();
    }

    #[inline]
    pub(super) fn is_stopped(&self) -> bool {
        self.is_stopped.load(Relaxed)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.is_idle.load(Relaxed)
    }

    pub(super) fn set_idle(&self, is_idle: bool) {
        self.is_idle.store(is_idle, Relaxed);
    }

    #[inline]
    pub(super) fn own_context(&self, core: CoreId) -> ContextId {
        ContextId(self.cores[core.0].own_context.load(Relaxed))
    }

    #[inline]
    pub(super) fn set_own_context(&self, core: CoreId, context: ContextId) {
        self.cores[core.0].own_context.store(context.0, Relaxed);
    }

    #[inline]
    pub(super) fn is_dismissed(&self, core: CoreId) -> bool {
        self.cores[core.0].is_dismissed.load(Relaxed)
    }

    pub(super) fn set_dismissed(&self, core: CoreId, is_dismissed: bool) {
        self.cores[core.0].is_dismissed.store(is_dismissed, Relaxed);
    }
}

pub(super) fn reserve_waiters(tasks: usize) -> Result<Arc<Waiters>, Error> {
    Waiters::reserve(tasks).map(Arc::new).ok_or_else(|| {
        Error::usage(format_args!(
            "the servers in one process share {} contexts: lower --contexts",
            Waiters::MAX
        ))
    })
}

fn system_call_cost(clock: Clock) -> Nanos {
    let time = |_| {
        let start = clock.now();
        std::hint::black_box(rustix::process::getppid());
        clock.now().since(start)
    };
    (0..32).map(time).min().unwrap_or_default()
}
