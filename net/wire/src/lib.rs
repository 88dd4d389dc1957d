//! Codecs and framings. They work on slices of bytes, and do no I/O.
//!
//! A [`Framing`] finds the requests in a TCP stream. [`native`] is Concord's own protocol, and [`resp`] is Redis's.
//! [`kv`] and [`synthetic`] are the payloads that the bundled servers exchange in the native protocol. [`http`] reads
//! responses, for the load generator.
//!
//! The formats are stable. This crate's Rust API is internal, except for what `concord-runtime` re-exports.
//!
//! The functions on a server's hot path are generic or `#[inline]`, so that other crates can inline them without LTO.

mod framing;
pub mod http;
pub mod kv;
pub mod native;
pub mod resp;
mod status;
pub mod synthetic;

pub use framing::{Frame, Framing, Progress, Reason, Refusal};
pub use status::Status;
