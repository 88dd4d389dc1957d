//! The kernel threads that serve a group's cores, and the spares that take over from a stuck one.
//!
//! Spares never run out: a thread of its own starts another whenever few are left. The watchdog and the cores cannot do
//! that themselves, since starting a thread allocates.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicIsize};

use concord_base::Nanos;
use concord_context::arch::syscall;
use concord_context::{
    Contexts, CoreGuard, EventCount, HandoffSlot, OsThread, log, with_signal_stack,
};

use super::core_state::CoreState;
use super::panic_hook;
use super::shared::Shared;
use crate::error::Error;
use crate::plan::{Idling, Plan};
use crate::thread;

/// Requests run on their contexts' stacks, so these threads need little more than a signal stack.
const STACK_BYTES: usize = 512 << 10;
/// Starting a thread may have to wait for a request that was preempted in the allocator. This many can get stuck first.
const SPARES: usize = 8;
const PAUSE_AFTER_FAILURE: Nanos = Nanos::from_millis(100);

pub(super) struct Threads {
    pub(super) plan: Plan,
    pub(super) shared: Arc<Shared>,
    pub(super) contexts: Arc<Contexts<CoreState>>,
    /// Indexed by core.
    pub(super) slots: Box<[HandoffSlot<CoreState>]>,
    /// The kernel's number for the thread that serves each core.
    pub(super) serving: Box<[AtomicI32]>,
    /// How many threads have nothing to do. A new one may take a core before it has been counted.
    spares: AtomicIsize,
    /// What they sleep on.
    core_unowned: EventCount,
    /// What the thread that starts them sleeps on.
    spare_taken: EventCount,
}

impl Threads {
    pub(super) fn new(
        plan: Plan,
        shared: Arc<Shared>,
        contexts: Arc<Contexts<CoreState>>,
        cores: Vec<CoreState>,
    ) -> Self {
        Self {
            plan,
            shared,
            contexts,
            serving: cores.iter().map(|_| AtomicI32::new(0)).collect(),
            slots: cores.into_iter().map(HandoffSlot::new).collect(),
            spares: AtomicIsize::new(0),
            core_unowned: EventCount::default(),
            spare_taken: EventCount::default(),
        }
    }

    /// Starts the threads, and calls `on_start` once nothing can fail any more. Then it lets them serve, and calls
    /// `wait_until_stopped`.
    pub(super) fn run(
        self: &Arc<Self>,
        on_start: impl FnOnce(),
        wait_until_stopped: impl FnOnce(),
    ) -> Result<(), Error> {
        // Owning the cores keeps the threads from serving too early.
        let cores: Vec<_> = self.slots.iter().filter_map(HandoffSlot::try_adopt).collect();
        let mut threads = Vec::new();
        let started = (0..cores.len() + SPARES)
            .try_for_each(|_| self.start_spare(&mut threads))
            .and_then(|()| {
                let this = self.clone();
                OsThread::spawn(c"concord-spares", STACK_BYTES, move || this.keep_spares())
            });
        if started.is_ok() {
            on_start();
            cores.into_iter().for_each(|core| self.hand_to_spare(core));
            wait_until_stopped();
        } else {
            self.shared.stop();
        }
        self.core_unowned.notify_all();
        self.spare_taken.notify_all();
        started.map(drop).map_err(Error::system("start a thread"))
    }

    /// If there is no spare just now, the core waits for the next.
    pub(super) fn hand_to_spare(&self, core: CoreGuard<'_, CoreState>) {
        core.abandon();
        self.core_unowned.notify_one();
    }

    /// A panic of the runtime's own ends the process, where the other threads would otherwise wait for ever.
    fn start_spare(self: &Arc<Self>, started: &mut Vec<OsThread>) -> io::Result<()> {
        let this = self.clone();
        let main = move || with_signal_stack(|| this.serve_cores());
        started.push(OsThread::spawn(c"concord-core", STACK_BYTES, main)?);
        self.spares.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Returns when the group has stopped, and the threads that this has started have ended.
    fn keep_spares(self: &Arc<Self>) {
        let is_stopped = || self.shared.is_stopped();
        let mut started = Vec::new();
        let mut has_warned = false;
        loop {
            self.spare_taken
                .wait_until(|| is_stopped() || self.spares.load(Relaxed) < SPARES as isize);
            if is_stopped() {
                return;
            }
            let Err(error) = self.start_spare(&mut started) else { continue };
            if !std::mem::replace(&mut has_warned, true) {
                log::line(format_args!(
                    "warning: cannot start a spare thread, so a request that blocks may hold up its core: {error}"
                ));
            }
            thread::nap(PAUSE_AFTER_FAILURE);
        }
    }

    fn serve_cores(&self) {
        panic_hook::mark_core_thread();
        if self.plan.idling != Idling::Spin {
            concord_base::time_slice::prefer_short();
        }
        loop {
            let mut adopted = None;
            self.core_unowned.wait_until(|| {
                adopted = self.adopt_core();
                adopted.is_some() || self.shared.is_stopped()
            });
            let Some((index, core)) = adopted.filter(|_| !self.shared.is_stopped()) else {
                return;
            };
            self.spares.fetch_sub(1, Relaxed);
            self.spare_taken.notify_one();
            self.serve(index, core);
            self.spares.fetch_add(1, Relaxed);
        }
    }

    fn adopt_core(&self) -> Option<(usize, CoreGuard<'_, CoreState>)> {
        self.slots.iter().enumerate().find_map(|(index, slot)| Some((index, slot.try_adopt()?)))
    }

    fn serve(&self, index: usize, core: CoreGuard<'_, CoreState>) {
        if let Some(cpu) = self.plan.pinned_cpu(index)
            && !thread::confine(thread::SELF, &[cpu])
        {
            log::line(format_args!("warning: cannot pin a thread to core {cpu}"));
        }
        self.serving[index].store(syscall::thread_id(), Relaxed);
        CoreState::serve(core, &self.contexts);
    }
}
