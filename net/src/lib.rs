//! Wire formats and transports, shared by servers and the load generator.
//!
//! A [`Transport`] carries opaque payloads to a server and replies back: [`sockets`] over a network,
//! in the [`native`] protocol or any [`Framing`], and [`replay`] through shared memory. [`dpdk`] can take the
//! place of a UDP socket. [`kv`], [`resp`] and [`synthetic`] say what the payloads of the bundled servers mean.
//!
//! The formats are stable. This crate's Rust API is internal, but for what `concord-runtime` re-exports.

pub mod dpdk;
mod framing;
pub mod kv;
pub mod native;
pub mod recording;
pub mod replay;
pub mod resp;
pub mod sockets;
pub mod synthetic;
mod transport;

pub use framing::{Frame, Framing, Progress, Reason, Refusal};
pub use transport::{
    Connection, Incoming, Reply, ServerFacts, Status, TOO_LARGE, Token, Transport,
};
