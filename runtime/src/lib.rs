//! Concord schedules a server's requests at microsecond scale, so that short ones do not wait
//! behind long ones.
//!
//! Implement [`Handler`], call [`main`], and build with `concord cargo build`, which adds the
//! probes that let a request be preempted:
//!
//! ```no_run
#![doc = include_str!("../examples/echo.rs")]
//! ```

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu")))]
compile_error!("Concord runs only on x86-64 Linux with glibc");
#[cfg(target_feature = "crt-static")]
compile_error!("Concord needs glibc linked dynamically: remove `-C target-feature=+crt-static`");

mod arch;
mod buffers;
mod clock;
mod context;
mod cores;
mod error;
mod handler;
mod interpose;
mod options;
mod plan;
mod server;
mod stats;
mod sync;
mod wait;

pub use error::Error;
pub use handler::{Handler, Response};
pub use options::Options;
pub use server::{main, serve};
pub use stats::Stats;

/// Keeps probes out of the functions inside, so that they are never preempted. What they call is
/// still preemptible, unless it is inlined into them.
///
/// ```
/// concord::no_probes! {
///     fn checksum(bytes: &[u8]) -> u8 {
///         bytes.iter().fold(0, |sum, byte| sum ^ byte)
///     }
/// }
/// assert_eq!(checksum(&[1, 2, 4]), 7);
/// ```
#[macro_export]
macro_rules! no_probes {
    ($($function:item)*) => {$(
        #[inline(never)]
        #[unsafe(link_section = ".text.concord_no_probes")]
        $function
    )*};
}
