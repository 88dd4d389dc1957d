//! Why a request got no result.

use serde::{Deserialize, Serialize};

/// Why a read or a write got no result. The strings give the cause, in words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    /// It has had no effect, and never will. It may be sent again, to any node.
    #[error("not done: {0}")]
    NotDone(String),
    /// The write may have taken effect, or may yet do so. A read never fails in this way.
    #[error("may have been done: {0}")]
    Uncertain(String),
    /// The write has more than [`MAX_WRITE`](crate::MAX_WRITE) bytes, so no node would take it.
    #[error("a replicated write can have at most {} bytes", crate::MAX_WRITE)]
    TooLarge,
}
