//! What was measured, and on what.

use concord_net::ServerFacts;
use serde::{Deserialize, Serialize};

use super::Kind;
use crate::target::SIMULATED;

/// What was measured, and on what.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Setup {
    /// See [`VERSION`](super::VERSION).
    pub version: u32,
    /// Which report this is.
    pub kind: Kind,
    /// The user's name for it.
    pub label: Option<String>,
    /// The workload's name.
    pub workload: String,
    /// How requests were spread over time.
    pub arrivals: String,
    /// How requests reached the server.
    pub mode: String,
    /// The server's command line or URL.
    pub target: String,
    /// The server's settings. A server on a network does not report them.
    pub server: Option<Server>,
    /// The client's settings, for a run over a network.
    pub client: Option<Client>,
    /// The baseline's command line.
    pub baseline: Option<String>,
    /// What decided the arrivals and the requests.
    pub seed: u64,
    /// Where the load generator ran.
    pub machine: String,
    /// When it began, in seconds since 1970.
    pub started_unix_s: u64,
    /// What the machine adds to any server's latency.
    pub stall_floor: StallFloor,
    /// What a reader of the figures should know.
    pub notes: Vec<String>,
}

impl Setup {
    /// What must follow any figure that is quoted by itself.
    pub(super) fn caveat(&self) -> &'static str {
        if self.mode == SIMULATED { " (simulated)" } else { "" }
    }

    /// Its label, or else its target.
    pub(super) fn name(&self) -> &str {
        self.label.as_deref().unwrap_or(&self.target)
    }
}

/// A server, as it described itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Server {
    /// Zero for a server that is not built on the runtime.
    pub dispatchers: u32,
    /// Workers besides the dispatchers.
    pub workers: u32,
    /// Whether the dispatcher serves requests too.
    pub dispatcher_works: bool,
    /// `None` when requests run to completion.
    pub quantum_us: Option<f64>,
    /// Whether it was compiled with probes.
    pub has_probes: bool,
}

impl Server {
    pub(crate) fn new(facts: ServerFacts) -> Self {
        let ServerFacts { dispatchers, workers, dispatcher_works, quantum, has_probes } = facts;
        let quantum_us = quantum.map(|quantum| quantum.0 as f64 / 1e3);
        Self { dispatchers, workers, dispatcher_works, quantum_us, has_probes }
    }
}

/// How the load was sent over a network.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Client {
    /// The number of connections, over all threads.
    pub connections: usize,
    /// The number of threads, each of which keeps a core busy.
    pub threads: usize,
    /// The cores that the threads were pinned to, if any.
    pub cores: Vec<usize>,
    /// The limit on a connection's unanswered requests, if there was one.
    pub pipeline: Option<usize>,
    /// Whether each class had connections of its own.
    pub separate_classes: bool,
    /// Whether it sent through DPDK.
    #[serde(default)]
    pub dpdk: bool,
}

/// How often the machine took a core away from a thread that was only reading the clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StallFloor {
    /// Shorter pauses are not counted.
    pub threshold_us: f64,
    /// The mean rate of stalls on each core.
    pub stalls_per_second: f64,
    /// The share of arrivals at a core, from 0 to 1, that would wait longer than the threshold.
    pub delayed_share: f64,
    /// The same for stalls of all cores at once, which no scheduler can avoid. `None` unless several were measured.
    #[serde(default)]
    pub joint_share: Option<f64>,
    /// The longest stall seen.
    pub longest_us: f64,
    /// The percentiles that the delayed share is large enough to affect.
    pub spoils: Vec<String>,
}
