//! What the runtime's dispatcher needs from a source of requests.

use concord_dispatcher::Nanos;

/// A source of requests and sink of replies.
///
/// The dispatcher calls [`receive`](Self::receive), [`reply`](Self::reply) and
/// [`is_exhausted`](Self::is_exhausted) between scheduling decisions, while a suspended request
/// may be inside the allocator or hold any lock. They must not allocate, lock or block.
pub trait Transport: Send {
    /// Called once, when the server is ready to serve.
    fn open(&mut self, facts: &ServerFacts);

    /// The next request that has arrived by `now`. It gets exactly one [`reply`](Self::reply).
    fn receive(&mut self, now: Nanos) -> Option<Incoming<'_>>;

    /// Sends the reply to the request that was received with `token`.
    fn reply(&mut self, token: Token, reply: &Reply<'_>, now: Nanos);

    /// Whether no request will ever be received again.
    fn is_exhausted(&self) -> bool;
}

/// Ties a reply to its request. Only the transport that issued it knows what it means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Token(pub u64);

/// A request as it comes off a transport.
#[derive(Clone, Copy, Debug)]
pub struct Incoming<'a> {
    /// To be passed back with the reply.
    pub token: Token,
    /// The bytes for the handler.
    pub payload: &'a [u8],
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Status {
    /// The handler answered.
    Ok = 1,
    /// The handler reported an error or panicked. The body is a message.
    Failed = 2,
    /// The handler never saw the request. The body is a message.
    Rejected = 3,
}

impl Status {
    /// The status that is stored or sent as `code`.
    pub fn from_code(code: u8) -> Option<Self> {
        [Self::Ok, Self::Failed, Self::Rejected].into_iter().find(|&status| status as u8 == code)
    }
}

/// The answer to one request.
#[derive(Clone, Copy, Debug)]
pub struct Reply<'a> {
    /// How the request ended.
    pub status: Status,
    /// What the handler wrote, or a message.
    pub body: &'a [u8],
    /// Time spent on a core, not counting time queued or preempted.
    pub service: Nanos,
    /// How often the request was preempted.
    pub preemptions: u32,
}

/// How a server is set up, for labelling results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ServerFacts {
    /// Workers besides the dispatcher.
    pub workers: u32,
    /// Whether the dispatcher serves requests too.
    pub dispatcher_works: bool,
    /// `None` when requests run to completion.
    pub quantum: Option<Nanos>,
    /// Whether any of the server's code was compiled with probes.
    pub has_probes: bool,
}
