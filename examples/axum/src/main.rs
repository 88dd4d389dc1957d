//! An axum server that keeps its sockets and its executor, and gives its CPU work to Concord where
//! it would have used `spawn_blocking`.
//!
//! ```sh
//! concord cargo run --release -p concord-axum-example -- 127.0.0.1:3000
//! curl localhost:3000/primes/1000
//! ```

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use concord::{Options, Runtime};

fn count_primes(limit: u32) -> usize {
    (2..limit).filter(|n| (2..=n.isqrt()).all(|divisor| n % divisor != 0)).count()
}

async fn primes(
    State(runtime): State<Arc<Runtime>>,
    Path(limit): Path<u32>,
) -> Result<String, (StatusCode, String)> {
    let count = runtime.spawn(move || count_primes(limit)).await;
    count
        .map(|count| format!("{count}\n"))
        .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // Concord's threads spin while it has work, so it gets only half of the cores.
    let threads = std::thread::available_parallelism()?.get().div_ceil(2);
    let runtime = Arc::new(Runtime::start(&Options::default().workers(threads - 1))?);
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:3000".into());
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("{}", listener.local_addr()?);
    Ok(axum::serve(
        listener,
        Router::new().route("/primes/{limit}", get(primes)).with_state(runtime),
    )
    .await?)
}
