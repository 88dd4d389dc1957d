//! Concord schedules a server's requests at microsecond scale, so that short ones do not wait
//! behind long ones.
//!
//! Implement [`Handler`], call [`main`], and build with `concord cargo build`, which adds the
//! probes that let a request be preempted:
//!
//! ```no_run
#![doc = include_str!("../../examples/echo.rs")]
//! ```
//!
//! A server that keeps its own `main` and sockets starts a [`Runtime`] instead, and gives it closures.

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu")))]
compile_error!("Concord runs only on x86-64 Linux with glibc");
#[cfg(target_feature = "crt-static")]
compile_error!("Concord needs glibc linked dynamically: remove `-C target-feature=+crt-static`");

mod arch;
mod bell;
mod buffers;
mod clock;
mod context;
mod cores;
mod embed;
mod error;
mod handler;
mod histogram;
mod interpose;
mod log;
mod metrics;
mod network;
mod options;
mod plan;
mod preemption;
mod recording;
mod server;
mod stats;
mod sync;
mod thread;
mod wait;

pub use concord_net::{Connection, Frame, Framing, Progress, Reason, Refusal};
pub use embed::{Job, JobError, QueueFull, Runtime};
pub use error::Error;
pub use handler::{Handler, Response};
pub use network::Address;
pub use options::Options;
pub use preemption::{NoPreempt, NoPreemptGuard, blocking, hint_service_time, no_preempt};
pub use recording::Fields;
pub use server::{main, serve};
pub use stats::Stats;
