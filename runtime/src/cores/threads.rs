//! The kernel threads of a group: one for each core, spares that take over from a stuck one, and those that make
//! blocking calls. All start with the server, since starting one allocates.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicUsize};
use std::thread::Scope;

use concord_base::Nanos;
use concord_context::arch::syscall;
use concord_context::{Contexts, CoreGuard, EventCount, HandoffSlot, log, with_signal_stack};

use super::core_state::CoreState;
use super::panic_hook;
use super::shared::Shared;
use crate::error::Error;
use crate::plan::Plan;
use crate::thread;

/// Requests run on their contexts' stacks, so these threads need little more than a signal stack.
const STACK_BYTES: usize = 512 << 10;

pub(super) struct Threads<'a> {
    pub(super) plan: &'a Plan,
    pub(super) shared: &'a Shared,
    pub(super) contexts: &'a Contexts<CoreState>,
    /// Indexed by core.
    pub(super) slots: Box<[HandoffSlot<CoreState>]>,
    /// The kernel's number for the thread that serves each core.
    pub(super) serving: Box<[AtomicI32]>,
    /// How many threads neither serve a core nor are stuck.
    pub(super) spares: AtomicUsize,
    /// What those sleep on.
    unowned_cores: EventCount,
}

impl<'a> Threads<'a> {
    pub(super) fn new(
        plan: &'a Plan,
        shared: &'a Shared,
        contexts: &'a Contexts<CoreState>,
        cores: Vec<CoreState>,
    ) -> Self {
        Self {
            plan,
            shared,
            contexts,
            serving: cores.iter().map(|_| AtomicI32::new(0)).collect(),
            slots: cores.into_iter().map(HandoffSlot::new).collect(),
            spares: AtomicUsize::new(plan.spare_threads),
            unowned_cores: EventCount::default(),
        }
    }

    /// Starts the threads, and calls `on_start` once nothing can fail any more. Then it lets them serve, and calls
    /// `wait_until_stopped`.
    pub(super) fn run(
        &self,
        on_start: impl FnOnce(),
        wait_until_stopped: impl FnOnce(),
    ) -> Result<(), Error> {
        // Owning the cores keeps the threads from serving too early.
        let cores: Vec<_> = self.slots.iter().filter_map(HandoffSlot::try_adopt).collect();
        std::thread::scope(|scope| {
            let for_cores = self.slots.len() + self.plan.spare_threads;
            let started =
                spawn(scope, "concord-core", for_cores, || self.serve_cores()).and_then(|()| {
                    spawn(scope, "concord-block", self.plan.blocking_threads, || {
                        self.make_blocking_calls()
                    })
                });
            if started.is_ok() {
                on_start();
                cores.into_iter().for_each(|core| self.hand_to_spare(core));
                wait_until_stopped();
            } else {
                self.shared.phase.stop();
            }
            self.unowned_cores.notify_all();
            self.shared.blocking_calls.pushed.notify_all();
            started
        })
    }

    pub(super) fn hand_to_spare(&self, core: CoreGuard<'_, CoreState>) {
        core.abandon();
        self.unowned_cores.notify_one();
    }

    fn serve_cores(&self) {
        panic_hook::mark_core_thread();
        let adopt =
            || (0..).zip(&self.slots).find_map(|(index, slot)| Some((index, slot.try_adopt()?)));
        while let Some((index, core)) = self.wait_for(&self.unowned_cores, adopt) {
            let cpu: usize = self.plan.cpus[index];
            if !thread::confine(thread::SELF, &[cpu]) {
                log::line(format_args!("warning: cannot pin a thread to core {cpu}"));
            }
            self.serving[index].store(syscall::thread_id(), Relaxed);
            CoreState::serve(core, self.contexts);
            self.spares.fetch_add(1, Relaxed);
        }
    }

    fn make_blocking_calls(&self) {
        let calls = &self.shared.blocking_calls;
        while let Some(context) = self.wait_for(&calls.pushed, || calls.pop()) {
            // SAFETY: a core pushes a context after it has left, and no core gets it again until it has returned.
            unsafe { self.contexts.enter_for_blocking_call(context) };
        }
    }

    /// Sleeps on `event` until `take` gives something. `None` means that the group has stopped.
    fn wait_for<T>(&self, event: &EventCount, take: impl Fn() -> Option<T>) -> Option<T> {
        let mut taken = None;
        while taken.is_none() && !self.shared.phase.is_stopped() {
            event.wait(|| {
                taken = take();
                if taken.is_some() || self.shared.phase.is_stopped() {
                    Nanos::ZERO
                } else {
                    Nanos::MAX
                }
            });
        }
        taken
    }
}

fn spawn<'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    count: usize,
    body: impl Fn() + Copy + Send + 'scope,
) -> Result<(), Error> {
    // Handlers' panics stay in their contexts. After one of the runtime's own, the other threads would wait for ever.
    let guarded = move || {
        if panic::catch_unwind(AssertUnwindSafe(|| with_signal_stack(body))).is_err() {
            std::process::abort();
        }
    };
    let builder = || std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES);
    (0..count)
        .try_for_each(|_| builder().spawn_scoped(scope, guarded).map(drop))
        .map_err(Error::system("start a thread"))
}
