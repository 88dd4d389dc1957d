//! Makes a server one replica of several. Consensus runs in the sidecar `concord-replica`, which starts the server. This
//! crate only talks to that.
//!
//! Keep the server's data in a [`StateMachine`], and give that to [`Replica::join`]. Handlers then call
//! [`Replica::write`] for the requests that change the data, and [`Replica::read`] for the others:
//!
//! ```ignore
#![doc = include_str!("../../../examples/timestamps.rs")]
//! ```

mod applier;
mod error;
#[doc(hidden)]
pub mod link;
mod replica;
mod sidecar;
mod snapshot;
mod state_machine;
mod waiters;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use error::Error;
pub use link::MAX_WRITE;
pub use replica::{Replica, has_sidecar};
pub use snapshot::SnapshotWriter;
pub use state_machine::{Entry, Position, StateMachine, Stored};

/// No lock of this crate's is held across a panic that could leave its data half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
