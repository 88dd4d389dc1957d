//! Protocols: the bytes of each request, and what those of a reply mean. Nothing here does I/O.

mod http;
mod memcached;
mod native;
pub(super) mod redis;

use concord_base::Nanos;
use concord_net::Status;

use super::Endpoint;
use super::endpoint::Protocol;
use super::fault::Fault;
use super::in_flight::Pending;
use crate::check::OnlineChecker;
use crate::spelling::quote;
use crate::workload::Request;
use crate::{Error, Experiment};

/// The limit for a reply that must be held whole.
const MAX_REPLY_MIB: usize = 128;

/// Refuses a workload that the endpoint's protocol cannot carry.
pub(super) fn new<'a>(
    experiment: &'a Experiment,
    endpoint: &'a Endpoint,
) -> Result<Box<dyn Codec + 'a>, Error> {
    let Experiment { workload, client, .. } = experiment;
    Ok(match endpoint.scheme.protocol {
        Protocol::Native => Box::new(native::Native(workload)),
        Protocol::Redis => Box::new(redis::Redis::new(workload, endpoint).map_err(Error::Usage)?),
        Protocol::Memcached => Box::new(memcached::Memcached::new(workload).map_err(Error::Usage)?),
        Protocol::Http => {
            Box::new(http::Http::new(workload, endpoint, &client.headers).map_err(Error::Usage)?)
        }
    })
}

pub(super) trait Codec: Sync {
    fn conventions(&self) -> Conventions;

    /// Appends what each new connection sends first, and names those requests. None of them may fail.
    fn greet(&self, _output: &mut Vec<u8>) -> Vec<&'static str> {
        Vec::new()
    }

    /// What to add to the message for a greeting that was refused.
    fn advice(&self, _refusal: &Reply<'_>) -> &'static str {
        ""
    }

    /// Appends a request. `value` is what it writes, if anything.
    fn encode(&self, id: u64, request: &Request<'_>, value: &[u8], output: &mut Vec<u8>)
    -> Awaited;

    /// A reader for the replies of one connection.
    fn decoder(&self) -> Box<dyn Decoder>;

    /// Checks a reply against its request, and says how that ended.
    fn judge(
        &self,
        checker: &OnlineChecker<'_>,
        pending: &Pending,
        reply: &Reply<'_>,
    ) -> Result<Status, Objection>;

    /// What a completed read of a key found, once it has been judged.
    fn value_read<'r>(&self, _reply: &'r [u8]) -> Option<&'r [u8]> {
        None
    }
}

/// How a protocol uses connections.
#[derive(Clone, Copy)]
pub(super) struct Conventions {
    /// As it follows "speaks".
    pub(super) name: &'static str,
    /// Whether replies come in the order of their requests, so that a slow one holds up its connection.
    pub(super) is_ordered: bool,
    /// Whether a healthy server may close a connection.
    pub(super) closes_routinely: bool,
    pub(super) usual_pipeline: Option<usize>,
}

/// What must be remembered of a request, to read its reply or to send it again.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Awaited {
    pub(super) id: u64,
    /// Whether it does no harm if the server gets it twice.
    pub(super) is_idempotent: bool,
    /// Whether it asks the server to close the connection.
    pub(super) is_last: bool,
    pub(super) has_no_body: bool,
    pub(super) needs_whole_body: bool,
}

pub(super) trait Decoder {
    /// Reads at most one reply, to `oldest` if they come in order. Returns how much of `input` it has used. The next
    /// call must start with the rest.
    fn decode<'a>(
        &'a mut self,
        input: &'a [u8],
        oldest: Awaited,
    ) -> Result<(usize, Option<Reply<'a>>), Fault>;

    /// The connection has closed. Returns the reply that this completes, if there is one.
    fn finish(&mut self, _oldest: Awaited) -> Option<Reply<'_>> {
        None
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reply<'a> {
    /// The id of its request, or zero if it has none.
    pub(super) id: u64,
    /// As far as it can be told without the request.
    pub(super) status: Status,
    /// HTTP's status code.
    pub(super) code: Option<u16>,
    pub(super) body: &'a [u8],
    pub(super) service: Option<Nanos>,
    /// Whether the server serves no later request of this connection.
    pub(super) is_last: bool,
}

impl Reply<'_> {
    pub(super) fn quoted(&self) -> String {
        let code = self.code.map_or(String::new(), |code| format!("status {code}, "));
        code + &quote(self.body, self.body.len())
    }
}

/// Why a reply ends the run.
pub(super) enum Objection {
    Wrong(String),
    /// The server cannot run the workload at all.
    Unsuitable(&'static str),
}

#[cold]
fn foreign(Conventions { name, .. }: Conventions, bytes: &[u8]) -> Fault {
    Fault::Foreign(format!("does not speak {name}: it sent {}", quote(bytes, bytes.len())))
}

/// Fails if that much of one reply is too much to hold.
#[inline]
fn check_held(bytes: usize) -> Result<(), Fault> {
    if bytes > MAX_REPLY_MIB << 20 {
        return Err(Fault::Foreign(format!("sent a reply past the limit of {MAX_REPLY_MIB} MiB")));
    }
    Ok(())
}

/// A datagram holds one reply, and nothing else.
#[inline]
pub(super) fn decode_datagram<'a>(
    codec: &dyn Codec,
    decoder: &'a mut dyn Decoder,
    datagram: &'a [u8],
) -> Result<Reply<'a>, Fault> {
    match decoder.decode(datagram, Awaited::default())? {
        (used, Some(reply)) if used == datagram.len() => Ok(reply),
        _ => Err(foreign(codec.conventions(), datagram)),
    }
}
