//! A blocking Redis client from crates.io. The request's number is the server's port.

use redis::Commands;

pub(crate) fn run(scenario: &str, port: u64) -> Option<u64> {
    let connect = || redis::Client::open(format!("redis://localhost:{port}"))?.get_connection();
    match scenario {
        "redis-pop" => Some(connect().unwrap().blpop::<_, (String, u64)>("queue", 0.0).unwrap().1),
        "redis-push" => connect().unwrap().rpush("queue", 42).map(|()| Some(42)).unwrap(),
        _ => None,
    }
}
