//! The kernel threads that serve a group's cores, and the spares that take over from a stuck one.
//!
//! Spares never run out: one of them starts another whenever few are left. The watchdog and the cores cannot do that
//! themselves, since starting a thread allocates.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};

use concord_context::arch::syscall;
use concord_context::{
    Contexts, CoreGuard, EventCount, HandoffSlot, OsThread, log, with_signal_stack,
};

use super::core_state::CoreState;
use super::panic_hook;
use super::shared::Shared;
use crate::error::Error;
use crate::plan::Plan;
use crate::thread;

/// Requests run on their contexts' stacks, so these threads need little more than a signal stack.
const STACK_BYTES: usize = 512 << 10;
/// Starting a thread may have to wait for a request that was preempted in the allocator. This many can get stuck first.
const SPARES: usize = 8;

pub(super) struct Threads {
    pub(super) plan: Plan,
    pub(super) shared: Arc<Shared>,
    pub(super) contexts: Arc<Contexts<CoreState>>,
    /// Indexed by core.
    pub(super) slots: Box<[HandoffSlot<CoreState>]>,
    /// The kernel's number for the thread that serves each core.
    pub(super) serving: Box<[AtomicI32]>,
    /// How many threads have nothing to do.
    spares: AtomicUsize,
    /// Whether one of them should start another.
    needs_spare: AtomicBool,
    /// What they sleep on.
    work: EventCount,
    has_warned: AtomicBool,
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
            spares: AtomicUsize::new(0),
            needs_spare: AtomicBool::new(false),
            work: EventCount::default(),
            has_warned: AtomicBool::new(false),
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
        let started = (0..cores.len() + SPARES).try_for_each(|_| self.start_spare(&mut threads));
        if started.is_ok() {
            on_start();
            cores.into_iter().for_each(|core| self.hand_to_spare(core));
            wait_until_stopped();
        } else {
            self.shared.stop();
        }
        self.work.notify_all();
        started.map_err(Error::system("start a thread"))
    }

    /// If there is no spare just now, the core waits for the next.
    pub(super) fn hand_to_spare(&self, core: CoreGuard<'_, CoreState>) {
        core.abandon();
        self.work.notify_one();
    }

    /// A panic of the runtime's own ends the process, where the other threads would otherwise wait for ever.
    fn start_spare(self: &Arc<Self>, started: &mut Vec<OsThread>) -> io::Result<()> {
        let this = self.clone();
        let main = move || with_signal_stack(|| this.work_until_stopped());
        self.spares.fetch_add(1, Relaxed);
        let thread = OsThread::spawn(c"concord-core", STACK_BYTES, main);
        thread
            .map(|thread| started.push(thread))
            .inspect_err(|_| _ = self.spares.fetch_sub(1, Relaxed))
    }

    fn work_until_stopped(self: &Arc<Self>) {
        panic_hook::mark_core_thread();
        // Dropping these waits for them, so the group's first threads end last.
        let mut started = Vec::new();
        loop {
            let mut adopted = None;
            self.work.wait_until(|| {
                adopted = self.adopt_core();
                adopted.is_some()
                    || self.shared.phase.is_stopped()
                    || self.needs_spare.swap(false, Relaxed)
            });
            if self.shared.phase.is_stopped() {
                return;
            }
            let left = self.spares.fetch_sub(1, Relaxed) - 1;
            if adopted.is_none() || left == 0 {
                self.replenish(&mut started);
            } else if left < SPARES {
                self.needs_spare.store(true, Relaxed);
                self.work.notify_one();
            }
            if let Some((index, core)) = adopted {
                self.serve(index, core);
            }
            self.spares.fetch_add(1, Relaxed);
        }
    }

    fn adopt_core(&self) -> Option<(usize, CoreGuard<'_, CoreState>)> {
        self.slots.iter().enumerate().find_map(|(index, slot)| Some((index, slot.try_adopt()?)))
    }

    fn replenish(self: &Arc<Self>, started: &mut Vec<OsThread>) {
        if let Err(error) = self.start_spare(started)
            && !self.has_warned.swap(true, Relaxed)
        {
            let code = error.raw_os_error().unwrap_or_default();
            log::line(format_args!(
                "warning: cannot start a spare thread (error {code}), so a request that blocks may hold up its core"
            ));
        }
    }

    fn serve(&self, index: usize, core: CoreGuard<'_, CoreState>) {
        let cpu = self.plan.cpus[index];
        if !thread::confine(thread::SELF, &[cpu]) {
            log::line(format_args!("warning: cannot pin a thread to core {cpu}"));
        }
        self.serving[index].store(syscall::thread_id(), Relaxed);
        CoreState::serve(core, &self.contexts);
    }
}
