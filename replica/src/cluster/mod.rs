//! Who is in the cluster, and who leads it.

pub(crate) mod founding;
pub(crate) mod handover;
pub(crate) mod joining;
pub(crate) mod members;
pub(crate) mod recovery;

use std::time::Duration;

/// How often a node looks at what it waits for.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
