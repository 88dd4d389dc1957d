//! One place in a pool of TCP connections, which a new socket takes over when the last has closed.
//!
//! ```text
//! Closed ──connect──▶ Connecting ──▶ Greeting (TLS's handshake, then the codec's) ──▶ Open
//!    ▲                    └──────────────┴─────────────────close───────────────────────┘
//! ```

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Instant;

use concord_base::Nanos;
use concord_net::Status;

use super::lanes::Socket;
use super::outbox::Outbox;
use super::poller::Poller;
use super::stream::Stream;
use super::tls::Tls;
use super::{Activity, Clock, Listener, News};
use crate::network::codec::{Codec, Decoder, Reply};
use crate::network::fault::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Closed,
    Connecting,
    Greeting,
    Open,
}

pub(super) struct Connection {
    pub(super) state: State,
    /// There is one unless the state is `Closed`.
    stream: Option<Stream>,
    pub(super) began: Instant,
    /// The index of its socket's address, among the server's.
    pub(super) address: usize,
    /// Whether a fault closed it, and it has not been open since.
    pub(super) has_failed: bool,
    /// Whether this socket has had a reply.
    pub(super) has_served: bool,
    pub(super) outbox: Outbox,
    /// The due times of the requests that have not been offered to the kernel.
    pub(super) gathered: Vec<Option<Nanos>>,
    /// The greetings that await their replies.
    greetings: VecDeque<&'static str>,
    /// What the decoder has not used yet.
    input: Vec<u8>,
    decoder: Box<dyn Decoder>,
    pipeline: usize,
}

/// What all of a thread's connections share. Each has memory of its own only for a reply that comes in pieces.
#[derive(Default)]
pub(super) struct Scratch {
    input: Vec<u8>,
    records: Vec<u8>,
    pub(super) activity: Activity,
}

/// Why a connection cannot go on.
pub(super) enum End {
    /// The server has said that it serves no further request.
    Announced,
    Fault(Fault),
}

impl Socket for Connection {
    #[inline]
    fn has_room(&self) -> bool {
        self.state == State::Open && self.outbox.len() < self.pipeline && self.outbox.has_room()
    }

    #[inline]
    fn is_gathering(&self) -> bool {
        !self.gathered.is_empty()
    }
}

impl Connection {
    pub(super) fn new(codec: &dyn Codec, pipeline: Option<usize>) -> Self {
        Self {
            state: State::Closed,
            stream: None,
            began: Instant::now(),
            address: 0,
            has_failed: false,
            has_served: false,
            outbox: Outbox::new(codec.conventions().closes_routinely),
            gathered: Vec::new(),
            greetings: VecDeque::new(),
            input: Vec::new(),
            decoder: codec.decoder(),
            pipeline: pipeline.unwrap_or(usize::MAX),
        }
    }

    pub(super) fn stream(&self) -> Option<&Stream> {
        self.stream.as_ref()
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.state == State::Open && self.outbox.len() == 0
    }

    #[inline]
    pub(super) fn has_output(&self) -> bool {
        matches!(self.state, State::Greeting | State::Open)
            && (!self.outbox.unwritten().is_empty()
                || self.stream.as_ref().is_some_and(Stream::wants_write))
    }

    /// What the server has yet to do for it to be open.
    pub(super) fn awaited_step(&self) -> &'static str {
        match &self.stream {
            Some(stream) if self.state == State::Greeting && stream.is_handshaking() => {
                "finish TLS's handshake"
            }
            _ if self.state == State::Greeting => "answer on a new connection",
            _ => "accept a connection",
        }
    }

    pub(super) fn connect(
        &mut self,
        address: SocketAddr,
        tls: Option<&Tls>,
        codec: &dyn Codec,
    ) -> Result<&Stream, Fault> {
        self.began = Instant::now();
        let stream = Stream::connect(address, tls)?;
        self.state = State::Connecting;
        self.has_served = false;
        self.decoder = codec.decoder();
        self.greetings = self.outbox.push_greeting(|output| codec.greet(output)).into();
        Ok(self.stream.insert(stream))
    }

    /// Its unanswered requests stay.
    pub(super) fn close(&mut self) {
        self.state = State::Closed;
        self.stream = None;
        self.input = Vec::new();
    }

    /// Sends what it can. Says whether to try again: a fault is left for `advance` to find, after any reply before it.
    #[inline]
    pub(super) fn flush(&mut self, activity: &mut Activity) -> bool {
        while self.has_output() {
            let stream = self.stream.as_mut().expect("it is not closed");
            match stream.write(self.outbox.unwritten()) {
                Ok(0) => return self.has_output(),
                Ok(count) => {
                    self.outbox.handle_written(count);
                    activity.bytes_written += count as u64;
                }
                Err(_) => break,
            }
        }
        false
    }

    /// Takes one step with a socket that may be ready. It fails only if the listener does, or the protocol is broken.
    #[inline]
    pub(super) fn advance(
        &mut self,
        (poller, index): (&Poller, usize),
        codec: &dyn Codec,
        scratch: &mut Scratch,
        clock: Clock,
        listener: Listener<'_>,
    ) -> Result<Option<End>, Fault> {
        let Some(stream) = &mut self.stream else { return Ok(None) };
        scratch.activity.openings += u64::from(self.state != State::Open);
        if self.state == State::Connecting {
            match stream.is_connected() {
                Ok(true) => poller.handle_connected(&stream.socket, index)?,
                unready => return Ok(unready.err().map(End::Fault)),
            }
            self.state = State::Greeting;
        } else {
            let is_continued = !self.input.is_empty();
            let mut input =
                std::mem::take(if is_continued { &mut self.input } else { &mut scratch.input });
            let held = input.len();
            let fault = stream.read(&mut input, &mut scratch.records).err();
            scratch.activity.bytes_read += (input.len() - held) as u64;
            let (used, end) = if input.len() > held {
                self.decode(&input, codec, clock.now(), listener)?
            } else {
                (0, None)
            };
            if is_continued && used == 0 {
                self.input = input;
            } else {
                self.input = input[used..].to_vec();
                input.clear();
                if !is_continued {
                    scratch.input = input;
                }
            }
            match (end, fault) {
                (Some(end), _) => return Ok(Some(end)),
                (None, Some(fault)) => return self.finish(fault, clock.now(), listener).map(Some),
                (None, None) => {}
            }
        }
        if self.state == State::Greeting
            && self.greetings.is_empty()
            && !self.stream.as_ref().is_some_and(Stream::is_handshaking)
        {
            self.state = State::Open;
        }
        Ok(None)
    }

    /// Passes on each whole reply in `input`, and returns how much of that it has used.
    #[inline]
    fn decode(
        &mut self,
        input: &[u8],
        codec: &dyn Codec,
        at: Nanos,
        listener: Listener<'_>,
    ) -> Result<(usize, Option<End>), Fault> {
        let mut used = 0;
        while used < input.len() {
            let (len, reply) = self.decoder.decode(&input[used..], self.outbox.oldest())?;
            used += len;
            let Some(reply) = reply else { break };
            if let Some(greeting) = self.greetings.pop_front() {
                if reply.status != Status::Ok {
                    return Ok((used, Some(End::Fault(refusal(greeting, &reply, codec)))));
                }
                continue;
            }
            // Some servers answer an idle connection as they close it.
            if reply.is_last && self.outbox.len() == 0 {
                return Ok((used, Some(End::Announced)));
            }
            self.has_served = true;
            let can_go_on = self.outbox.handle_reply(reply.id) && !reply.is_last;
            listener(News::Reply(reply, at))?;
            if !can_go_on {
                return Ok((used, Some(End::Announced)));
            }
        }
        Ok((used, None))
    }

    #[cold]
    fn finish(&mut self, fault: Fault, at: Nanos, listener: Listener<'_>) -> Result<End, Fault> {
        let has_ended = matches!(fault, Fault::Closed) && self.outbox.len() > 0;
        match self.decoder.finish(self.outbox.oldest()).filter(|_| has_ended) {
            Some(reply) => {
                self.has_served = true;
                self.outbox.handle_reply(reply.id);
                listener(News::Reply(reply, at)).map(|()| End::Announced)
            }
            None => Ok(End::Fault(fault)),
        }
    }
}

fn refusal(greeting: &str, reply: &Reply<'_>, codec: &dyn Codec) -> Fault {
    Fault::Refused(format!(
        "refused {greeting}: {}{}",
        reply.body.escape_ascii(),
        codec.advice(reply)
    ))
}
