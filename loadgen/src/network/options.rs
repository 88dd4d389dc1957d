//! How a client is laid out.

use super::codec::Conventions;
use super::transport::dpdk;
use super::{Dpdk, TlsOptions};
use crate::measure::every_core;
use crate::{Error, Header, report};

const MAX_THREADS: usize = 256;
const MAX_CONNECTIONS: usize = 65_000;
const USUAL_CONNECTIONS: usize = 16;
/// Where replies come in order there are more, because a slow request holds up the others on its connection.
const ORDERED_CONNECTIONS: usize = 64;

/// How to reach a server over a network. Start from the default, and set the fields that differ.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClientOptions {
    /// Connections, or UDP sockets, of all threads together.
    pub connections: Option<usize>,
    /// By default one, or one for each of `cores`.
    pub threads: Option<usize>,
    /// The cores that the threads are pinned to, in turn. If there are none, the system places them.
    pub cores: Vec<usize>,
    /// The most unanswered requests on one connection. By default there is no limit, except for HTTP.
    pub pipeline: Option<usize>,
    /// Whether each class has connections of its own, in equal numbers.
    pub separate_classes: bool,
    /// Whether a key that was written may be found missing, as in a cache.
    pub allow_misses: bool,
    /// Whether a connection that fails during a run is replaced, and the error counted.
    pub keep_going: bool,
    /// What every HTTP request has.
    pub headers: Vec<Header>,
    /// Whom to trust.
    pub tls: TlsOptions,
    /// What carries UDP in place of sockets. A connection is then a port that requests come from.
    pub dpdk: Option<Dpdk>,
}

impl ClientOptions {
    pub(super) fn resolve(
        &self,
        conventions: Conventions,
        is_lossy: bool,
        classes: usize,
    ) -> Result<report::Client, Error> {
        let threads = self.threads.unwrap_or(self.cores.len().max(1));
        let usual = if conventions.is_ordered { ORDERED_CONNECTIONS } else { USUAL_CONNECTIONS };
        let fewest = threads.saturating_mul(if self.separate_classes { classes } else { 1 });
        let connections = self.connections.unwrap_or(usual.max(fewest));
        let allowed = every_core();
        let problem = if !(1..=MAX_THREADS).contains(&threads) {
            format!("--threads is from 1 to {MAX_THREADS}")
        } else if !(fewest..=MAX_CONNECTIONS).contains(&connections) {
            format!(
                "--connections is from {fewest}, which is one for each thread (and class, if they are separate), to {MAX_CONNECTIONS}"
            )
        } else if self.pipeline == Some(0) {
            "--pipeline is at least 1".to_owned()
        } else if self.pipeline.is_some() && is_lossy {
            "--pipeline is not for UDP, where a reply may never come".to_owned()
        } else if self.dpdk.is_some() && !is_lossy {
            "--dpdk is for udp:// only".to_owned()
        } else if self.dpdk.is_some()
            && (threads > 1 || connections > dpdk::MAX_CONNECTIONS || self.separate_classes)
        {
            format!(
                "--dpdk has one thread and one queue, for all classes, and at most {} --connections",
                dpdk::MAX_CONNECTIONS
            )
        } else if let Some(core) = self.cores.iter().find(|&&core| !allowed.contains(&Some(core))) {
            format!("--cores names core {core}, which this process may not use")
        } else {
            return Ok(report::Client {
                connections,
                threads,
                cores: self.cores.clone(),
                pipeline: self.pipeline.or(conventions.usual_pipeline),
                separate_classes: self.separate_classes,
                dpdk: self.dpdk.is_some(),
            });
        };
        Err(Error::Usage(problem))
    }
}

impl report::Client {
    /// Each thread's core, if it has one.
    pub(crate) fn placement(&self) -> Vec<Option<usize>> {
        (0..self.threads)
            .map(|thread| self.cores.get(thread % self.cores.len().max(1)).copied())
            .collect()
    }
}
