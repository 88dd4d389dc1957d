//! The kernel threads of a server: one for each core, spares that take over from a stuck one, and
//! those that make blocking calls. All start with the server, since starting one allocates.

use std::cell::UnsafeCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::Scope;

use concord_net::Transport;

use super::pool::Pool;
use super::watchdog::Watchdog;
use super::{Seat, Shared, panic_hook, seats};
use crate::context::{self, ContextId, Entry};
use crate::plan::Plan;
use crate::{Error, log, thread};

pub(super) struct Crew<'a> {
    pub(super) plan: &'a Plan,
    pub(super) shared: &'a Shared,
    seats: Box<[UnsafeCell<Seat<'a>>]>,
    /// The cores that lack a thread.
    pub(super) vacancies: Pool,
    /// Threads that neither serve a core nor are stuck.
    pub(super) spares: AtomicUsize,
}

// SAFETY: a seat is used only by the thread that took its vacancy, or by the context that this
// thread runs, and a vacancy is posted only at the start or by whoever took the seat from its post.
unsafe impl Sync for Crew<'_> {}

/// Serves until the server stops, with the calling thread as the watchdog. Calls `on_start` once
/// nothing can fail any more.
pub(crate) fn run(
    plan: &Plan,
    shared: &Shared,
    transport: Box<dyn Transport>,
    on_start: impl FnOnce(),
) -> Result<(), Error> {
    let crew = &Crew {
        plan,
        shared,
        seats: seats(plan, shared, transport).into_iter().map(UnsafeCell::new).collect(),
        vacancies: Pool::new(plan.cpus.len()),
        spares: AtomicUsize::new(plan.spare_threads),
    };
    let mut watchdog = Watchdog::new(crew);
    std::thread::scope(|scope| {
        let started = start(scope, "concord-core", plan.cpus.len() + plan.spare_threads, || {
            crew.serve_cores()
        })
        .and_then(|()| {
            start(scope, "concord-block", plan.blocking_threads, || crew.make_blocking_calls())
        });
        if started.is_ok() {
            on_start();
            (0..plan.cpus.len()).for_each(|core| crew.vacancies.post(core));
            watchdog.run();
        }
        crew.vacancies.close();
        shared.blocking_calls.close();
        started
    })
}

fn start<'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    count: usize,
    body: impl Fn() + Copy + Send + 'scope,
) -> Result<(), Error> {
    // Handlers' panics stay in their contexts. After one of the runtime's own, the other threads
    // would wait for ever.
    let guarded = move || {
        if panic::catch_unwind(AssertUnwindSafe(|| context::with_signal_stack(body))).is_err() {
            std::process::abort();
        }
    };
    // Requests run on their contexts' stacks, so these need little more than a signal stack.
    let builder = || std::thread::Builder::new().name(name.into()).stack_size(512 << 10);
    (0..count)
        .try_for_each(|_| builder().spawn_scoped(scope, guarded).map(drop))
        .map_err(Error::system("start a thread"))
}

impl Crew<'_> {
    fn serve_cores(&self) {
        panic_hook::mark_core_thread();
        while let Some(core) = self.vacancies.next() {
            let cpu = self.plan.cpus[core];
            if !thread::confine(thread::SELF, &[cpu]) {
                log::line(format_args!("warning: cannot pin a thread to core {cpu}"));
            }
            self.shared.posts[core].thread.store(thread::id(), Relaxed);
            // SAFETY: this thread took the vacancy.
            unsafe { Seat::run(self.seats[core].get()) };
            self.spares.fetch_add(1, Relaxed);
        }
    }

    fn make_blocking_calls(&self) {
        while let Some(context) = self.shared.blocking_calls.next() {
            // SAFETY: the context was posted after it left its core, and is away until it returns.
            unsafe { self.shared.contexts.enter(ContextId(context as u16), Entry::Away) };
        }
    }
}
