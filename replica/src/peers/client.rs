//! Making requests of a peer.

use std::io;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;

use super::channel::{Channel, End, Key};
use super::protocol::{IDLE_TIMEOUT, Refusal, Request};
use crate::address::Address;
use crate::status::Status;

/// The time for connecting, and for a small request. Giving up soon also leaves behind TCP's ever longer waits in a partition.
pub(super) const SHORT_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    /// The request was not sent.
    #[error("{0}")]
    Unreachable(io::Error),
    #[error("{0}")]
    Refused(#[from] Refusal),
    /// The request may have had its effect.
    #[error("{0}")]
    NoReply(io::Error),
}

/// Keeps a connection between calls. A call that is dropped closes it.
pub(crate) struct Client {
    key: Key,
    idle: Option<(Address, Channel, Instant)>,
}

impl Client {
    pub(crate) fn new(key: Key) -> Self {
        Self { key, idle: None }
    }

    pub(crate) async fn call<T: DeserializeOwned>(
        &mut self,
        address: &Address,
        request: &Request,
    ) -> Result<T, CallError> {
        self.call_within(Duration::ZERO, address, request).await
    }

    /// The same for a request that may take `more_time`, besides a second and a microsecond for each of its bytes.
    pub(crate) async fn call_within<T: DeserializeOwned>(
        &mut self,
        more_time: Duration,
        address: &Address,
        request: &Request,
    ) -> Result<T, CallError> {
        let mut channel = self.connect(address).await.map_err(CallError::Unreachable)?;
        let bytes = postcard::to_stdvec(request).expect("a vector takes any request");
        let limit = SHORT_WAIT + more_time + Duration::from_micros(bytes.len() as u64);
        let exchange = async {
            channel.send_bytes(&bytes).await?;
            channel.receive::<Result<T, Refusal>>().await
        };
        let reply = within(limit, exchange).await.map_err(CallError::NoReply)?;
        self.idle = Some((address.clone(), channel, Instant::now()));
        Ok(reply?)
    }

    pub(super) async fn connect(&mut self, address: &Address) -> io::Result<Channel> {
        match self.idle.take() {
            Some((to, channel, since)) if to == *address && since.elapsed() < IDLE_TIMEOUT / 2 => {
                Ok(channel)
            }
            _ => {
                let open = async {
                    let stream = TcpStream::connect(address.as_str()).await?;
                    Channel::open(stream, &self.key, End::Caller).await
                };
                within(SHORT_WAIT, open).await
            }
        }
    }
}

pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let silent = |_| io::Error::new(io::ErrorKind::TimedOut, "it does not answer");
    tokio::time::timeout(limit, work).await.map_err(silent)?
}

/// Asks all of these for their status, at once.
pub(crate) async fn survey(
    key: Key,
    addresses: impl IntoIterator<Item = Address>,
) -> Vec<(Address, Result<Status, CallError>)> {
    let ask = async |address| {
        let status = Client::new(key).call(&address, &Request::Status).await;
        (address, status)
    };
    join_all(addresses.into_iter().map(ask)).await
}
