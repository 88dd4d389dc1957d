//! Wire formats and transports, shared by servers and the load generator.
//!
//! A [`Transport`] carries opaque payloads to a server and replies back. [`kv`] and [`synthetic`]
//! say what the payloads of the two bundled servers mean.

pub mod kv;
pub mod replay;
pub mod synthetic;
mod transport;

pub use transport::{Incoming, Reply, ServerFacts, Status, Token, Transport};
