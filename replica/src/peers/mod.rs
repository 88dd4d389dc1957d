//! Talking to other sidecars. A connection carries one request at a time.

mod channel;
mod client;
pub(crate) mod leading;
pub(crate) mod listener;
mod protocol;
mod raft_network;

pub(crate) use self::channel::Key;
pub(crate) use self::client::{CallError, Client, survey};
pub(crate) use self::protocol::{Call, Refusal, Request};
pub(crate) use self::raft_network::RaftNetwork;
