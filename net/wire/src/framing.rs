//! How an application's own protocol cuts a TCP stream into requests.

use std::io;

/// A protocol over TCP. The handler gets each request whole, and its response is sent as it is.
///
/// These methods run on the dispatcher, while other requests are suspended and all new ones wait.
/// They must be quick, and must not block, take a lock or allocate. They run on the stack of whichever
/// request they interrupt, so they should need little of it. A panic closes the connection, and is logged
/// without the panic hook.
pub trait Framing: Send + Sync + 'static {
    /// Says what `input`, which is never empty, starts with.
    ///
    /// After [`Frame::Partial`] it is called again with more of the same input. `progress` starts at
    /// zero for each request and is kept between those calls, so that nothing need be read twice.
    fn frame(&self, input: &[u8], progress: &mut Progress) -> Frame;

    /// Writes the response for a request that the handler has not answered. There is room for 4 KiB.
    /// An error closes the connection instead.
    fn refuse(&self, refusal: &Refusal<'_>, response: &mut dyn io::Write) -> io::Result<()>;

    /// Whether each request of a connection starts only when the one before has finished. If not,
    /// they run concurrently and their responses can overtake each other, so each response needs to carry an id.
    fn is_in_order(&self) -> bool {
        true
    }

    /// Whether `request`, which has waited past `--max-queue-delay`, may be refused for that. If not, it
    /// goes on waiting, and so do the TCP requests behind it. This is for requests that later ones rely on,
    /// or that clients never send again.
    fn may_shed(&self, _request: &[u8]) -> bool {
        true
    }
}

/// Two numbers in which a [`Framing`] can record how far it has parsed the request that is arriving.
pub type Progress = [usize; 2];

/// What some input starts with. A length may reach past what has arrived, and must not be zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Frame {
    /// More input is needed to tell.
    Partial,
    /// A request of this length.
    Request(usize),
    /// This many bytes that get no response.
    Skip(usize),
    /// Something that breaks the protocol. It is refused with this message, and the connection closed.
    Invalid(&'static str),
}

/// An error for a [`Framing`] to send.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Refusal<'a> {
    /// The cause, from which to choose an error code.
    pub reason: Reason,
    /// A description for people, of at most 1 KiB. A handler's own message may hold any character, including line ends.
    pub message: &'a str,
    /// As much of the request as there is, which may be nothing.
    pub request: &'a [u8],
}

/// Why there is no response from the handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The handler failed or panicked, or its response was too large.
    Failed,
    /// The request did not run, and may be sent again later.
    Overloaded,
    /// The request is larger than `--max-request`.
    TooLarge,
    /// The input breaks the protocol.
    Invalid,
    /// The connection is new, and there is no room for it.
    TooManyConnections,
}

impl<'a> Refusal<'a> {
    const MAX_MESSAGE: usize = 1024;

    /// Cuts `message` at 1 KiB, or at the first byte that is not UTF-8.
    #[inline]
    pub fn new(reason: Reason, message: &'a [u8], request: &'a [u8]) -> Self {
        let mut texts = message[..message.len().min(Self::MAX_MESSAGE)].utf8_chunks();
        Self { reason, message: texts.next().map_or("", |text| text.valid()), request }
    }
}
