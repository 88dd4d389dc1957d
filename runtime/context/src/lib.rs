//! Contexts: where application code runs, and how it gives up its core. This is the runtime's unsafe core.
//!
//! A context is a real thread, its *home thread*, that sleeps while cores borrow its stack and its thread-local
//! storage. A core enters a context by switching both. To the code inside, thread-locals, `errno`, panics and lock
//! ownership therefore behave as on one thread of a pool, whichever core runs it. For anything that needs
//! the kernel thread itself, the context *goes home*: the home thread wakes up and runs it.
//!
//! ```text
//! high   +--------------------------+  <- the thread pointer while a core is inside
//!        | control block, TLS       |
//!        +--------------------------+
//!        | the home thread's frames |  hold the handler's `Local` and the coroutine
//!        | 256 KiB kept free        |  for the signal handlers of an idle context
//!        +--------------------------+
//!        | the coroutine's stack    |  `state::run`, and above that each body in turn
//!        +--------------------------+
//! low    | guard page               |
//! ```
//!
//! Home threads are either started for the purpose, as a pool whose contexts run one request after another, or *adopted*:
//! they are the program's own, and each runs its start routine.
//!
//! There are two ways in:
//!
//! - A scheduler implements [`Core`], starts [`Contexts`], and enters them with the [`CoreGuard`] of a [`HandoffSlot`].
//! - Code that runs in a context finds it as [`Current`], and can [`wait`] without holding its core.
//!
//! Read `state.rs` first, then `handoff.rs`, and then `home/`. Nothing here knows of requests, queues or transports.
//!
//! This crate's Rust API is internal, but for what `concord-runtime` re-exports.

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu")))]
compile_error!("Concord runs only on x86-64 Linux with glibc");
#[cfg(target_feature = "crt-static")]
compile_error!("Concord needs glibc linked dynamically: remove `-C target-feature=+crt-static`");

pub mod arch;
mod call_stack;
mod contexts;
mod cpu_clock;
mod current;
mod cxx;
pub mod errno;
mod event_count;
mod eviction;
pub mod failure;
mod follower;
mod growth;
mod handlers;
mod handoff;
mod holds;
mod home;
mod lent_stack;
mod linger;
pub mod log;
mod mailbox;
mod os_thread;
mod overflow;
mod pool;
mod preemption;
mod sampling;
mod set_id;
mod signal_mask;
mod state;
mod stay;
mod summons;
mod suspension;
mod thread_exit;
mod visitors;
pub mod wait;
mod waiters;
pub mod waker;

pub use arch::foreign::ThreadExit;
use concord_base::sync;
pub use contexts::{Contexts, Sizes, Whereabouts};
pub use current::{Current, Observer};
pub use event_count::EventCount;
pub use follower::{FOLLOWER_FOR_THREAD, Follower};
pub use growth::{Main, StartError};
pub use handlers::run_handler;
pub use handoff::{ContextId, CoreGuard, HandoffSlot, Lease, Progress};
pub use holds::Hold;
pub use home::HomeThread;
pub use os_thread::{Create, OsThread, Start, without_signals};
pub use overflow::with_signal_stack;
pub use preemption::{NoPreemptGuard, blocking, no_preempt};
pub use sampling::address_of_evicted;
pub use signal_mask::Interruption;
pub use state::{Core, Exit, NextStep};
pub use stay::note_rescheduling;
pub use suspension::{ParkedFor, Suspension};
pub use waiters::{Waiter, Waiters};
