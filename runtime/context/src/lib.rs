//! Contexts: where application code runs, and how it gives up its core. This is the runtime's unsafe core.
//!
//! A context is a real thread, its *home thread*, that sleeps while cores borrow its stack and its thread-local
//! storage. A core enters a context by switching both. To the code inside, thread-locals, `errno`, panics and lock
//! ownership therefore behave as on one thread of a pool, whichever core runs it.
//!
//! ```text
//! high   +--------------------------+  <- the thread pointer while a core is inside
//!        | control block, TLS       |
//!        +--------------------------+
//!        | the home thread's frames |  hold the handler's `Local` and the coroutine
//!        | 32 KiB kept free         |  for glibc's own signals to the home thread
//!        +--------------------------+
//!        | the coroutine's stack    |  `state::run`, and above that each body in turn
//!        +--------------------------+
//! low    | guard page               |
//! ```
//!
//! There are two ways in:
//!
//! - A scheduler implements [`Core`], starts [`Contexts`], and enters them with the [`CoreGuard`] of a [`HandoffSlot`].
//! - Code that runs in a context finds it as [`Current`], and can [`wait`] without holding its core.
//!
//! Read `state.rs` first, and then `handoff.rs`. Nothing here knows of requests, queues or transports.
//!
//! This crate's Rust API is internal, but for what `concord-runtime` re-exports.

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu")))]
compile_error!("Concord runs only on x86-64 Linux with glibc");
#[cfg(target_feature = "crt-static")]
compile_error!("Concord needs glibc linked dynamically: remove `-C target-feature=+crt-static`");

pub mod arch;
mod contexts;
mod current;
mod cxx;
pub mod errno;
mod event_count;
pub mod failure;
mod handoff;
mod holds;
mod home;
pub mod log;
mod overflow;
mod preemption;
mod state;
pub mod wait;
mod waiters;
pub mod waker;

use concord_base::sync;
pub use contexts::{Contexts, StartError};
pub use current::{Current, Observer, Suspension};
pub use event_count::EventCount;
pub use handoff::{ContextId, CoreGuard, HandoffSlot, Lease, Progress};
pub use holds::Hold;
pub use home::HomeThread;
pub use overflow::with_signal_stack;
pub use preemption::{NoPreemptGuard, blocking, no_preempt};
pub use state::{Core, Exit};
pub use waiters::{Waiter, Waiters};
