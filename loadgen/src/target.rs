//! Where requests go.

use std::fmt;
use std::sync::Arc;

use crate::model::Model;
use crate::{Endpoint, ServerCommand};

pub(crate) const SIMULATED: &str = "simulated";

/// The server under load.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Target {
    /// A server built on the runtime, which is started afresh for every run and handed a schedule.
    Replay(ServerCommand),
    /// A server that is listening already.
    Network(Endpoint),
    /// A simulated one.
    Model(Arc<dyn Model>),
}

impl Target {
    /// Whether it takes workloads for HTTP, and no others.
    pub fn is_http(&self) -> bool {
        matches!(self, Self::Network(endpoint) if endpoint.is_http())
    }

    pub(crate) fn reports_service_time(&self) -> bool {
        match self {
            Self::Replay(_) => true,
            Self::Network(endpoint) => endpoint.reports_service_time(),
            Self::Model(_) => false,
        }
    }

    pub(crate) fn mode(&self) -> String {
        match self {
            Self::Replay(_) => "replay: no network".to_owned(),
            Self::Network(endpoint) => format!("network: {}", endpoint.scheme_name()),
            Self::Model(_) => SIMULATED.to_owned(),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Replay(command) => command.fmt(f),
            Self::Network(endpoint) => endpoint.fmt(f),
            Self::Model(model) => fmt::Display::fmt(model, f),
        }
    }
}
