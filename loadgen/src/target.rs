//! Where requests go.

use std::fmt;

use crate::network::Scheme;
use crate::{Endpoint, ServerCommand};

/// The server under load.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// A server built on the runtime, which is started afresh for every run and handed a schedule.
    Replay(ServerCommand),
    /// A server that is listening already.
    Network(Endpoint),
}

impl Target {
    pub(crate) fn reports_service_time(&self) -> bool {
        !matches!(self, Self::Network(endpoint) if endpoint.scheme == Scheme::Redis)
    }

    pub(crate) fn mode(&self) -> String {
        match self {
            Self::Replay(_) => "replay: no network".to_owned(),
            Self::Network(endpoint) => format!("network: {}", endpoint.scheme.name()),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Replay(command) => command.fmt(f),
            Self::Network(endpoint) => endpoint.fmt(f),
        }
    }
}
