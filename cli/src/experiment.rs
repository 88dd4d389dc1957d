//! The arguments that `load` and `sweep` share.

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use concord_base::Nanos;
use concord_base::flags::CoreList;
use concord_loadgen::{
    ClientOptions, Dpdk, Error, Experiment, Header, ServerCommand, Target, TlsOptions, Workload,
};

use crate::arguments::{positive_time, usage};
use crate::workload::WorkloadArgs;

pub(crate) const MAX_TARGETS: usize = 16;
const NETWORK: &str = "Over a network";
const TLS: &str = "For https:// and rediss://";

#[derive(clap::Args)]
pub(crate) struct ExperimentArgs {
    #[command(flatten)]
    workload: WorkloadArgs,

    /// Give up on a server that answers nothing for this long
    #[arg(long, value_name = "TIME", value_parser = positive_time)]
    #[arg(default_value_t = Experiment::DEFAULT_TIMEOUT)]
    timeout: Nanos,

    /// A name for the result, which reports and `concord compare` show
    #[arg(long, value_name = "NAME")]
    label: Option<String>,

    /// A URL, of http, https, redis, rediss, tcp or udp, perhaps after LABEL=; or LABEL='SERVER ARGS'
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,

    /// A server to start and to replay the load in, with its arguments
    #[arg(last = true, value_name = "SERVER")]
    server: Vec<OsString>,

    /// Connections or UDP sockets, over all threads [default: 64 for HTTP and Redis, else 16]
    #[arg(long, short, value_name = "N", help_heading = NETWORK)]
    connections: Option<usize>,

    /// Threads, each of which keeps a core busy [default: 1, or one for each of --cores]
    #[arg(long, short, value_name = "N", help_heading = NETWORK)]
    threads: Option<usize>,

    /// Pin the threads to these cores, such as 1 or 2,4-7
    #[arg(long, value_name = "LIST", help_heading = NETWORK)]
    cores: Option<CoreList>,

    /// The most unanswered requests on one connection [default: 1 for HTTP, else no limit]
    #[arg(long, value_name = "N", help_heading = NETWORK)]
    pipeline: Option<usize>,

    /// Give each class connections of its own, so that none waits behind another's requests
    #[arg(long, help_heading = NETWORK)]
    separate_classes: bool,

    /// Let a key that was written be missing, as it may be from a cache
    #[arg(long, help_heading = NETWORK)]
    allow_misses: bool,

    /// Reconnect after errors, and count them. Requests that are due while the server is away are lost
    #[arg(long, help_heading = NETWORK)]
    keep_going: bool,

    /// A header for every HTTP request; may be repeated
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE", help_heading = NETWORK)]
    headers: Vec<String>,

    /// The method for a URL without a workload [default: GET, or POST with --body]
    #[arg(long, short = 'X', value_name = "NAME", conflicts_with = "workload", help_heading = NETWORK)]
    method: Option<String>,

    /// The body for a URL without a workload, in which {key} is a number
    #[arg(long, value_name = "TEXT", conflicts_with = "workload", help_heading = NETWORK)]
    body: Option<String>,

    /// Send to udp:// through DPDK, from this IPv4 address
    #[arg(long, value_name = "IP", help_heading = NETWORK)]
    dpdk: Option<Ipv4Addr>,

    /// DPDK's own arguments, such as '--no-huge --no-pci --vdev net_memif0'
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true, requires = "dpdk", help_heading = NETWORK)]
    eal: Option<String>,

    /// Trust the certificates in this PEM file, in place of the system's
    #[arg(long, value_name = "FILE", help_heading = TLS)]
    cacert: Option<PathBuf>,

    /// The client's own certificate, in PEM
    #[arg(long, value_name = "FILE", help_heading = TLS)]
    cert: Option<PathBuf>,

    /// Its private key, in PEM [default: in the file of --cert]
    #[arg(long, value_name = "FILE", requires = "cert", help_heading = TLS)]
    key: Option<PathBuf>,

    /// Accept any server's certificate
    #[arg(long, short = 'k', conflicts_with = "cacert", help_heading = TLS)]
    insecure: bool,
}

impl ExperimentArgs {
    /// The arguments that may be paths of input files.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = &Path> {
        let pem = [&self.cacert, &self.cert, &self.key].into_iter().flatten();
        self.workload.inputs().chain(pem.map(PathBuf::as_path))
    }

    /// An experiment for each target. There is always at least one.
    pub(crate) fn experiments(&self) -> Result<Vec<Experiment>, Error> {
        let targets = self.targets()?;
        let mut client = ClientOptions::default();
        client.connections = self.connections;
        client.threads = self.threads;
        client.pipeline = self.pipeline;
        client.cores = self.cores.clone().unwrap_or_default().0;
        client.separate_classes = self.separate_classes;
        client.allow_misses = self.allow_misses;
        client.keep_going = self.keep_going;
        // These are parsed here, because clap's message would repeat a secret.
        let headers = self.headers.iter().map(|header| header.parse::<Header>().map_err(usage));
        client.headers = headers.collect::<Result<_, _>>()?;
        client.tls.authorities = self.cacert.clone();
        client.tls.certificate = self.cert.clone();
        client.tls.key = self.key.clone();
        client.tls.is_insecure = self.insecure;
        let is_any = |is: fn(&Target) -> bool| targets.iter().any(|(_, target)| is(target));
        if !self.workload.is_given() && is_any(|target| !target.is_http()) {
            return Err(usage("say what to send with --workload: only an HTTP URL needs none"));
        }
        if !self.headers.is_empty() && !is_any(Target::is_http) {
            return Err(usage("--header is for an http:// or https:// URL"));
        }
        if client.tls != TlsOptions::default()
            && !is_any(|target| matches!(target, Target::Network(url) if url.is_secure()))
        {
            return Err(usage(
                "--cacert, --cert and --insecure are for an https:// or rediss:// URL",
            ));
        }
        if (client != ClientOptions::default() || self.dpdk.is_some())
            && targets.iter().all(|(_, target)| matches!(target, Target::Replay(_)))
        {
            return Err(usage(
                "--connections, --threads, --cores, --pipeline and the like are for a URL: \
                 a replay has no client, and the server's own flags go after its name",
            ));
        }
        let workload = if self.workload.is_given() {
            self.workload.read()?
        } else {
            self.workload
                .with_arrivals(Workload::of_url(self.method.as_deref(), self.body.as_deref())?)?
        };
        let eal = self.eal.as_deref().unwrap_or_default();
        client.dpdk = self.dpdk.map(|address| Dpdk::start(address, eal)).transpose()?;
        let experiment = |(label, target)| {
            let mut experiment = self.workload.experiment(&workload, target);
            experiment.label = label;
            experiment.client = client.clone();
            experiment.timeout = self.timeout;
            experiment
        };
        Ok(targets.into_iter().map(experiment).collect())
    }

    fn targets(&self) -> Result<Vec<(Option<String>, Target)>, Error> {
        let mut targets =
            self.targets.iter().map(|text| target(text)).collect::<Result<Vec<_>, _>>()?;
        targets.extend(
            ServerCommand::from_words(&self.server).map(|server| (None, Target::Replay(server))),
        );
        if let Some(label) = &self.label {
            let mut unlabelled = targets.iter_mut().filter(|(label, _)| label.is_none());
            let (Some((only, _)), None) = (unlabelled.next(), unlabelled.next()) else {
                return Err(usage(
                    "--label needs one target without a label: write others as LABEL=TARGET",
                ));
            };
            *only = Some(label.clone());
        }
        let names: Vec<_> = targets
            .iter()
            .map(|(label, target)| label.clone().unwrap_or(target.to_string()))
            .collect();
        if let Some((_, name)) =
            names.iter().enumerate().find(|(place, name)| names[..*place].contains(name))
        {
            return Err(usage(format!("two targets are called `{name}`: give each its own label")));
        }
        match targets.len() {
            0 => Err(usage(format!("no server is given: {ADVICE}"))),
            1..=MAX_TARGETS => Ok(targets),
            _ => Err(usage(format!("a sweep has at most {MAX_TARGETS} targets"))),
        }
    }
}

const ADVICE: &str =
    "give a URL such as http://127.0.0.1:8080/, or end the command with `-- SERVER ARGS`";

fn target(text: &str) -> Result<(Option<String>, Target), Error> {
    let (label, rest) = match text.split_once('=').filter(|(label, _)| !label.contains("://")) {
        Some((label, rest)) => (Some(label.to_owned()).filter(|label| !label.is_empty()), rest),
        None => (None, text),
    };
    let target = match rest.split_whitespace().next() {
        Some(word) if word.contains("://") => rest.parse().map(Target::Network),
        _ if label.is_some() => rest.parse().map(Target::Replay),
        _ => {
            // The text before an `@` may be the password of a mistyped URL.
            let shown =
                text.rsplit_once('@').map_or(text.to_owned(), |(_, rest)| format!("...@{rest}"));
            return Err(usage(format!("unexpected argument `{shown}`: {ADVICE}")));
        }
    };
    Ok((label, target.map_err(usage)?))
}
