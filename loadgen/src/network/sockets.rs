//! One thread's sockets: which of them takes the next request, and moving bytes through them.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::time::Duration;

use concord_base::Nanos;
use concord_net::resp::ReplyCutter;
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::Scheme;
use super::datagrams::{self, Datagrams};
use super::transport::{Clock, Fault, Received};

/// A connection with this much that the kernel has not taken gets no further request.
const MAX_UNSENT_BYTES: usize = 64 << 10;
pub(super) const MAX_REPLY_MIB: usize = 128;
const READ_BYTES: usize = 256 << 10;
/// Up to this many sockets are read directly, since an empty read of each costs less than asking
/// epoll.
const POLLED_DIRECTLY: usize = 2;
const EVENTS_AT_ONCE: usize = 64;

struct Connection {
    socket: OwnedFd,
    output: Vec<u8>,
    /// The requests in `output` that have not been offered to the kernel.
    queued: VecDeque<Queued>,
    /// The start of a reply.
    input: Vec<u8>,
    replies: Replies,
}

struct Queued {
    bytes: usize,
    due: Option<Nanos>,
}

/// The replies that one socket waits for.
#[derive(Default)]
struct Replies {
    /// How many there are. Over UDP it never falls: any reply may be a duplicate, so another may
    /// always be to come.
    count: usize,
    /// Their ids, where the protocol has none.
    order: VecDeque<u64>,
    cutter: ReplyCutter,
}

/// The sockets for some classes: with `n` lanes, every `n`th.
struct Lane {
    /// The sockets that await no reply. Kept only for Redis, whose replies come in order.
    idle: VecDeque<usize>,
    /// The socket that took the latest request.
    current: usize,
}

pub(super) struct Sockets {
    scheme: Scheme,
    pipeline: usize,
    connections: Vec<Connection>,
    /// The connections that have output to send.
    unsent: Vec<usize>,
    lanes: Vec<Lane>,
    epoll: Option<OwnedFd>,
    events: Vec<epoll::Event>,
    scratch: Vec<u8>,
    datagrams: Datagrams,
}

impl Sockets {
    pub(super) fn new(
        scheme: Scheme,
        sockets: Vec<OwnedFd>,
        pipeline: Option<usize>,
        lanes: usize,
    ) -> io::Result<Self> {
        let epoll = (sockets.len() > POLLED_DIRECTLY)
            .then(|| epoll::create(epoll::CreateFlags::CLOEXEC))
            .transpose()?;
        for (epoll, (index, socket)) in epoll.iter().cycle().zip((0..).zip(&sockets)) {
            epoll::add(epoll, socket, epoll::EventData::new_u64(index), epoll::EventFlags::IN)?;
        }
        let connection = |socket| Connection {
            socket,
            output: Vec::new(),
            queued: VecDeque::new(),
            input: Vec::new(),
            replies: Replies::default(),
        };
        let lane = |first| Lane {
            idle: (first..sockets.len())
                .step_by(lanes)
                .filter(|_| scheme == Scheme::Redis)
                .collect(),
            current: first,
        };
        Ok(Self {
            scheme,
            pipeline: pipeline.unwrap_or(usize::MAX),
            lanes: (0..lanes).map(lane).collect(),
            connections: sockets.into_iter().map(connection).collect(),
            unsent: Vec::new(),
            epoll,
            events: Vec::with_capacity(EVENTS_AT_ONCE),
            scratch: Vec::with_capacity(READ_BYTES),
            datagrams: Datagrams::new(),
        })
    }

    /// Whether a request of any class could be queued.
    #[inline]
    pub(super) fn has_room(&self) -> bool {
        (0..self.lanes.len()).all(|lane| self.next_with_room(lane).is_some())
    }

    /// Requests that are due together share a system call, and otherwise the sockets take turns.
    #[inline]
    fn next_with_room(&self, lane: usize) -> Option<usize> {
        let has_room = |&index: &usize| {
            self.connections[index].replies.count < self.pipeline
                && self.connections[index].output.len() < MAX_UNSENT_BYTES
        };
        let (current, step) = (self.lanes[lane].current, self.lanes.len());
        let first =
            if self.connections[current].queued.is_empty() { current + step } else { current };
        (first..self.connections.len())
            .step_by(step)
            .chain((lane..first).step_by(step))
            .find(has_room)
    }

    /// Has `encode` append a request to some socket's output. An idle one comes first, so that the request
    /// is not stuck behind another.
    #[inline]
    pub(super) fn queue(
        &mut self,
        id: u64,
        class: usize,
        due: Option<Nanos>,
        encode: impl FnOnce(&mut Vec<u8>),
    ) {
        let lane = class.min(self.lanes.len() - 1);
        let index = self.lanes[lane]
            .idle
            .pop_front()
            .or_else(|| self.next_with_room(lane))
            .expect("there is room");
        self.lanes[lane].current = index;
        let connection = &mut self.connections[index];
        let before = connection.output.len();
        self.unsent.extend((before == 0).then_some(index));
        encode(&mut connection.output);
        connection.queued.push_back(Queued { bytes: connection.output.len() - before, due });
        connection.replies.count += 1;
        connection.replies.order.extend((self.scheme == Scheme::Redis).then_some(id));
    }

    /// Tells `offered` how late each request that has a due time was, as its system call began.
    #[inline]
    pub(super) fn flush(
        &mut self,
        clock: Clock,
        mut offered: impl FnMut(Nanos),
    ) -> Result<(), Fault> {
        for &index in &self.unsent {
            let Connection { socket, output, queued, .. } = &mut self.connections[index];
            while !output.is_empty() {
                let start = clock.now();
                let (requests, bytes) = if self.scheme == Scheme::Udp {
                    let sizes = || queued.iter().map(|request| request.bytes);
                    let count =
                        unless_blocked(self.datagrams.send(socket, output, sizes()))?.unwrap_or(0);
                    (count, sizes().take(count).sum())
                } else {
                    (
                        queued.len(),
                        unless_blocked(send(&*socket, output, SendFlags::NOSIGNAL))?.unwrap_or(0),
                    )
                };
                queued
                    .drain(..requests)
                    .filter_map(|request| request.due)
                    .for_each(|due| offered(start.since(due)));
                output.drain(..bytes);
                if bytes == 0 {
                    break;
                }
            }
        }
        self.unsent.retain(|&index| !self.connections[index].output.is_empty());
        Ok(())
    }

    /// Reads once from each socket that has something, and passes `visit` every whole reply.
    #[inline]
    pub(super) fn receive(
        &mut self,
        clock: Clock,
        mut visit: impl FnMut(Received<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let Some(epoll) = &self.epoll else {
            for index in 0..self.connections.len() {
                if self.connections[index].replies.count > 0 {
                    self.read(index, clock, &mut visit)?;
                }
            }
            return Ok(());
        };
        unless_blocked(epoll::wait(
            epoll,
            spare_capacity(&mut self.events),
            Some(&Timespec::default()),
        ))?;
        while let Some(event) = self.events.pop() {
            self.read(event.data.u64() as usize, clock, &mut visit)?;
        }
        Ok(())
    }

    fn read(
        &mut self,
        index: usize,
        clock: Clock,
        visit: &mut impl FnMut(Received<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let (scheme, Connection { socket, input, replies, .. }) =
            (self.scheme, &mut self.connections[index]);
        if scheme == Scheme::Udp {
            let (datagrams, at) = (unless_blocked(self.datagrams.receive(socket))?, clock.now());
            let mut datagrams = datagrams.into_iter().flatten();
            return datagrams.try_for_each(|datagram| visit(Received::of_datagram(datagram, at)?));
        }
        // A socket has memory of its own only for a reply that comes in pieces.
        let is_continued = !input.is_empty();
        self.scratch.clear();
        let buffer = if is_continued { &mut *input } else { &mut self.scratch };
        buffer.reserve(READ_BYTES);
        match unless_blocked(recv(&*socket, spare_capacity(buffer), RecvFlags::empty()))? {
            None => return Ok(()),
            Some((0, _)) => return Err(Fault::Closed),
            Some(_) => {}
        }
        let (at, mut rest) = (clock.now(), &buffer[..]);
        while let Some((reply, after)) = replies.cut(scheme, rest, at)? {
            visit(reply)?;
            rest = after;
            if scheme == Scheme::Redis && replies.count == 0 {
                let lane = index % self.lanes.len();
                self.lanes[lane].idle.push_back(index);
            }
        }
        if rest.len() > MAX_REPLY_MIB << 20 {
            return Err(Fault::TooLarge);
        }
        if !is_continued || rest.len() < buffer.len() {
            *input = rest.to_vec();
        }
        Ok(())
    }

    /// Sleeps until some socket is ready, or for `limit`.
    pub(super) fn wait(&self, limit: Duration) {
        let wanted = |connection: &Connection| {
            if connection.output.is_empty() {
                PollFlags::IN
            } else {
                PollFlags::IN | PollFlags::OUT
            }
        };
        let busy = self.connections.iter().filter(|connection| connection.replies.count > 0);
        let mut sockets: Vec<_> =
            busy.map(|connection| PollFd::new(&connection.socket, wanted(connection))).collect();
        // Whatever is wrong shows when the sockets are used.
        let _ = poll(&mut sockets, Timespec::try_from(limit).ok().as_ref());
    }

    pub(super) fn dropped_replies(&self) -> u64 {
        let sockets = self.connections.iter().filter(|_| self.scheme == Scheme::Udp);
        sockets.map(|connection| datagrams::dropped(&connection.socket)).sum()
    }
}

impl Replies {
    /// The reply that `bytes` start with and what follows it, if it is whole.
    #[inline]
    fn cut<'a>(
        &mut self,
        scheme: Scheme,
        bytes: &'a [u8],
        at: Nanos,
    ) -> Result<Option<(Received<'a>, &'a [u8])>, Fault> {
        let cut = if scheme == Scheme::Redis {
            self.cutter.cut(bytes).map_err(|_| Fault::Foreign(bytes.to_vec()))?.map(|len| {
                let (id, (body, rest)) = (self.order.pop_front().unwrap_or(0), bytes.split_at(len));
                (Received { id, header: None, body, at }, rest)
            })
        } else {
            Received::cut(bytes, at)?
        };
        self.count = self.count.saturating_sub(cut.is_some().into());
        Ok(cut)
    }
}

/// `None` if the call is to be made again later.
#[inline]
fn unless_blocked<T>(result: Result<T, impl Into<io::Error>>) -> Result<Option<T>, Fault> {
    match result.map_err(Into::into) {
        Ok(value) => Ok(Some(value)),
        Err(why) if matches!(why.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(None)
        }
        Err(why) if matches!(Errno::from_io_error(&why), Some(Errno::CONNRESET | Errno::PIPE)) => {
            Err(Fault::Closed)
        }
        Err(why) => Err(Fault::Io(why)),
    }
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;
    use std::time::Instant;

    use concord_net::native::ReplyHeader;

    use super::*;

    #[test]
    fn a_repeated_datagram_does_not_leave_the_next_reply_unread() {
        let [client, server] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        server.connect(client.local_addr().unwrap()).unwrap();
        client.set_nonblocking(true).unwrap();
        let mut sockets = Sockets::new(Scheme::Udp, vec![client.into()], None, 1).unwrap();
        (1..=2).for_each(|id| sockets.queue(id, 0, None, |_| {}));
        let mut read = Vec::new();
        for id in [1, 1, 2] {
            server.send(&ReplyHeader { id, ..ReplyHeader::default() }.encode()).unwrap();
            sockets.wait(Duration::from_secs(10));
            let note = |reply: Received<'_>| {
                read.push(reply.id);
                Ok(())
            };
            assert!(sockets.receive(Clock(Instant::now()), note).is_ok());
        }
        assert_eq!(read, [1, 1, 2]);
    }
}
