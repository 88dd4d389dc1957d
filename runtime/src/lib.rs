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

mod body;
mod buffers;
mod class;
mod clock;
mod cores;
mod drain;
mod embed;
mod error;
mod fields;
mod handler;
mod histogram;
mod inspect;
mod metrics;
mod metrics_page;
mod network;
mod options;
mod plan;
mod preemption;
#[doc(hidden)]
pub mod program;
mod recording;
mod requests;
mod server;
mod source;
mod stats;
mod stress;
mod thread;
mod wanted;

pub mod fast_path {
    //! Small handlers that answer, drop, pass on or reset a request before it is queued. They run on the
    //! dispatcher, and with `--xdp` in the kernel too.
    //!
    //! ```
    //! use concord::fast_path::{FastPath, Key, Rule, Verdict};
    //!
    //! let fast_path = FastPath::new();
    //! let cache = fast_path.map(1_000)?;
    //! fast_path.set("ping", Rule::always(Verdict::Answer(b"PONG")).when(0, b"PING"))?;
    //! fast_path.set("get", Rule::look_up(&cache, Key::Rest { offset: 4 }, Verdict::Pass).when(0, b"GET "))?;
    //! let options = concord::Options::default().fast_path(&fast_path);
    //!
    //! // At any time, such as from the handler:
    //! cache.insert(b"greeting", Verdict::Answer(b"hello"))?;
    //! assert_eq!(cache.hits(b"greeting"), Some(0));
    //! # Ok::<(), concord::fast_path::Error>(())
    //! ```

    pub use concord_fast_path::{Call, Error, FastPath, Hits, Key, Map, Rule, Verdict};
}

pub mod wire {
    //! The codecs and the framing that the bundled servers use. They work on slices of bytes, and do no I/O.
    //!
    //! A server that accepts [`kv`] or [`synthetic`] payloads can be driven by the built-in workloads of `concord load`.

    pub use concord_wire::{kv, synthetic};

    pub mod resp {
        //! The server's side of Redis's protocol. Pass [`Resp`] to [`Options::listen`](crate::Options::listen) as the
        //! framing. The handler then reads each request as a [`Command`], and answers with a [`Writer`].
        //!
        //! ```
        //! use concord::wire::resp::{Command, Writer};
        //!
        //! let command = Command::new(b"*2\r\n$4\r\nECHO\r\n$2\r\nhi\r\n")?;
        //! let mut response = Vec::new();
        //! Writer::new(|bytes| response.extend_from_slice(bytes)).bulk(command.words().last().unwrap());
        //! assert_eq!(response, b"$2\r\nhi\r\n");
        //! # Ok::<(), concord::wire::resp::UnbalancedQuotes>(())
        //! ```

        pub use concord_wire::resp::{
            Arguments, Command, Pattern, Resp, UnbalancedQuotes, Writer, integer,
        };
    }
}

pub use class::Class;
#[doc(hidden)]
pub use concord_abi::no_probes_section;
use concord_base::sync;
/// It belongs to its request:
///
/// ```compile_fail
/// let guard = concord::no_preempt();
/// std::thread::spawn(move || drop(guard));
/// ```
pub use concord_context::NoPreemptGuard;
pub use concord_context::{blocking, no_preempt};
pub use concord_dispatcher::Priority;
pub use concord_net::Connection;
pub use concord_wire::{Frame, Framing, Progress, Reason, Refusal};
pub use embed::{Job, JobError, JobOptions, QueueFull, Runtime};
pub use error::Error;
pub use fields::Fields;
pub use handler::{Handler, Response};
pub use metrics_page::MetricsPage;
pub use network::Address;
pub use options::Options;
pub use preemption::{NoPreempt, hint_service_time};
pub use recording::live::describe;
pub use server::{main, serve};
pub use stats::Stats;
pub use wanted::is_wanted;

#[cfg(doctest)]
#[doc = concat!(include_str!("../../docs/servers.md"), include_str!("../../docs/embedding.md"), include_str!("../../docs/fast-path.md"), include_str!("../../docs/overload.md"))]
struct Manual;
