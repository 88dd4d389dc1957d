//! The page of `--metrics`, in Prometheus's text format.

use std::convert::Infallible;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::server::conn::http1;
use hyper::{Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::console;
use crate::node::Node;
use crate::status::{Role, ServerState};

const MAX_SCRAPES: usize = 16;
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) async fn start(node: &'static Node) -> Result<()> {
    let Some(address) = &node.options.metrics else { return Ok(()) };
    let listener = TcpListener::bind(address.as_str()).await;
    let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
    console::say(format_args!("metrics are at http://{}/metrics", listener.local_addr()?));
    let scrapes = Arc::new(Semaphore::new(MAX_SCRAPES));
    tokio::spawn(async move {
        while let Ok(permit) = scrapes.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(10)).await;
                continue;
            };
            let service = hyper::service::service_fn(move |request| async move {
                Ok::<_, Infallible>(respond(node, &request))
            });
            let scrape = http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service);
            tokio::spawn(
                async move { (tokio::time::timeout(SCRAPE_TIMEOUT, scrape).await, permit) },
            );
        }
    });
    Ok(())
}

fn respond<B>(node: &Node, request: &Request<B>) -> Response<String> {
    let (status, body) = match request.uri().path() {
        "/metrics" => (StatusCode::OK, render(node)),
        _ => (StatusCode::NOT_FOUND, "the metrics are at /metrics\n".into()),
    };
    let response = Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, "text/plain; version=0.0.4");
    response.body(body).expect("the header is valid")
}

fn render(node: &Node) -> String {
    let (status, snapshot) = (node.status(), node.snapshots.current());
    let server = status.server;
    let voters = status.members.iter().filter(|member| member.is_voter).count();
    #[rustfmt::skip]
    let metrics = [
        ("term", "Raft's term, which rises with each election.", status.term as f64),
        ("voters", "The members that have a vote.", voters as f64),
        ("committed_index", "The last entry that this node knows to be committed.", status.committed as f64),
        ("applied_index", "The last entry that the server has reported as applied.", server.applied as f64),
        ("lag_entries", "Committed entries that the server has not applied.", status.committed.saturating_sub(server.applied) as f64),
        ("server_up", "1 while the server responds.", f64::from(server.state == ServerState::Up)),
        ("server_response_seconds", "The moving average of the server's response time.", server.response_time.as_secs_f64()),
        ("server_restarts_total", "Times that the server has been started again.", server.restarts as f64),
        ("log_bytes", "The size of the log on disk.", node.log.extent().bytes as f64),
        ("snapshot_bytes", "The size of the snapshot.", snapshot.bytes as f64),
        ("snapshot_index", "The last entry that the snapshot covers.", snapshot.index() as f64),
        ("received_entries_total", "Entries that came from a leader.", node.entries_received.get() as f64),
        ("received_snapshots_total", "Snapshots that came from a leader.", node.snapshots_received.get() as f64),
    ];
    let mut page = String::new();
    let mut add = |name: &str, help: &str, samples: &[(String, f64)]| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let name = format!("concord_replica_{name}");
        let _ = writeln!(page, "# HELP {name} {help}\n# TYPE {name} {kind}");
        for (labels, value) in samples {
            let _ = writeln!(page, "{name}{labels} {value}");
        }
    };
    let role =
        |role: Role| (format!("{{role=\"{}\"}}", role.name()), f64::from(role == status.role));
    add("role", "1 for this node's role.", &Role::ALL.map(role));
    for (name, help, value) in metrics {
        add(name, help, &[(String::new(), value)]);
    }
    page
}
