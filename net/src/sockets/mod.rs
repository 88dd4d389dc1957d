//! The transport for a real network: UDP and TCP on ordinary non-blocking sockets and epoll, and UDP through DPDK.

mod counters;
mod limits;
mod listener;
mod pool;
mod protocol;
mod source;
mod tcp;
mod udp;

use std::io;
use std::sync::Arc;

use concord_base::Nanos;
use concord_base::reactor::{Reactor, Registry};
use concord_fast_path::Screen;
use slab::Slab;

pub use self::counters::Counters;
pub use self::limits::Limits;
use self::listener::Kind;
pub use self::listener::Listener;
pub use self::protocol::Protocol;
use self::source::Source;
use self::tcp::Tcp;
use self::udp::{Datagram, Udp};
use crate::native::{self, ReplyHeader};
use crate::{Incoming, Reply, Token, Transport, dpdk};

/// How often timeouts are checked.
const TICK: Nanos = Nanos::from_millis(20);
/// While requests are waiting anyway, news of more is not urgent, and is cheaper in batches. Polls are
/// then this share of their wait apart, within these bounds.
const POLLS_PER_WAIT: u64 = 16;
const BACKLOG_POLL_INTERVAL: [Nanos; 2] = [Nanos::from_micros(20), Nanos::from_micros(250)];
/// How often a sleeping server looks at requests that it has no room for, in order to shed them.
const BACKLOG_SLEEP: Nanos = Nanos::from_millis(1);
/// How long a drain goes on starting requests. Without a limit, one client with a long pipeline, or that reads
/// slowly, could keep the server for hours.
const MAX_DRAIN: Nanos = Nanos::from_millis(10_000);

/// How far the server is on its way out.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Serving,
    /// The requests that had arrived are started, until this time.
    Draining(Nanos),
    /// Only replies are left.
    Finishing,
}

/// A request in progress.
struct Pending {
    route: Route,
    id: u64,
    arrived: Nanos,
}

enum Route {
    Tcp(usize),
    Udp(udp::Route),
}

/// All of a server's sockets.
pub struct Sockets {
    registry: Arc<Registry>,
    tcp: Tcp,
    udp: Udp,
    /// Without any, there is nothing to ask the kernel.
    has_sockets: bool,
    screen: Option<Screen>,
    pending: Slab<Pending>,
    /// How many requests can be pending.
    contexts: usize,
    ticked_at: Nanos,
    stage: Stage,
    has_used_kernel: bool,
}

// SAFETY: what is not `Send` in it is reference counts and pointers that lead only to its own parts.
unsafe impl Send for Sockets {}

impl Sockets {
    /// They must be polled with the reactor that `registry` belongs to.
    pub fn new(
        listeners: Vec<Listener>,
        limits: Limits,
        registry: Arc<Registry>,
        counters: Arc<Counters>,
    ) -> io::Result<Self> {
        let (mut tcp, mut udp) = (Tcp::new(limits, counters.clone())?, Udp::new(limits, counters)?);
        let has_sockets = !listeners.is_empty();
        for Listener { socket, kind, address } in listeners {
            match kind {
                Kind::Udp => udp.listen(socket, address.port(), &registry)?,
                Kind::Tcp(protocol, number) => {
                    tcp.listen(socket, address.port(), protocol, number, &registry)?
                }
            }
        }
        Ok(Self {
            registry,
            tcp,
            udp,
            has_sockets,
            screen: None,
            pending: Slab::with_capacity(limits.contexts),
            contexts: limits.contexts,
            ticked_at: Nanos::ZERO,
            stage: Stage::Serving,
            has_used_kernel: false,
        })
    }

    /// Serves UDP at `port` of `host` too. Nothing wakes a sleeper for that.
    pub fn listen_with_dpdk(&mut self, host: dpdk::Host, port: u16) {
        self.udp.listen_with_dpdk(host, port);
    }

    /// Has every request meet the fast path's rules before it waits for the dispatcher.
    pub fn set_screen(&mut self, screen: Screen) {
        self.screen = Some(screen);
    }

    #[inline]
    fn is_draining(&self) -> bool {
        self.stage != Stage::Serving
    }

    fn backlog_poll_interval(&self, now: Nanos) -> Nanos {
        let [least, most] = BACKLOG_POLL_INTERVAL;
        match self.tcp.waiting_since().or(self.udp.waiting_since()) {
            Some(_) if self.udp.has_unread() => least,
            Some(since) => Nanos(now.since(since).0 / POLLS_PER_WAIT).clamp(least, most),
            None => Nanos::ZERO,
        }
    }

    fn has_backlog(&self) -> bool {
        self.tcp.waiting_since().is_some() || self.udp.waiting_since().is_some()
    }
}

impl Transport for Sockets {
    fn poll(&mut self, reactor: &mut Reactor, now: Nanos, interval: Nanos) {
        match self.stage {
            Stage::Serving => self.has_used_kernel |= self.udp.read_dpdk(&mut self.screen, now),
            Stage::Draining(until) if now >= until => {
                self.stage = Stage::Finishing;
                self.tcp.finish(now);
                self.udp.finish(now);
            }
            Stage::Draining(_) | Stage::Finishing => {}
        }
        if !self.has_sockets {
            return reactor.poll_for_waiters(now, interval);
        }
        let Some(events) = reactor.poll(now, interval.max(self.backlog_poll_interval(now))) else {
            return;
        };
        for (token, flags) in events {
            match Source::from_token(token) {
                Source::Connection(index) => self.tcp.handle_event(index, flags, now),
                Source::Listener(index) => self.tcp.handle_knock(index),
                Source::Udp(index) => self.udp.handle_event(index),
            }
        }
        if !self.is_draining() {
            self.udp.read_sockets(&mut self.screen, now);
        }
        self.tcp.accept(&self.registry, now);
        if now.since(self.ticked_at) >= TICK {
            self.ticked_at = now;
            self.tcp.tick(self.is_draining(), now);
        }
    }

    fn shed(&mut self, now: Nanos, cutoff: Nanos) -> bool {
        let is_late = |since| since < cutoff;
        // UDP is first, since a framing may keep a late request at the front of TCP's queue.
        if self.udp.waiting_since().is_some_and(is_late) {
            self.udp.shed(now);
            return true;
        }
        self.tcp.waiting_since().is_some_and(is_late)
            && self
                .tcp
                .head(&mut self.screen, now)
                .is_some_and(|head| is_late(head.waiting_since) && self.tcp.shed(head, now))
    }

    /// Takes from TCP or UDP, whichever has waited longer.
    fn receive(&mut self, now: Nanos, room: &mut [u8]) -> Option<Incoming> {
        let mut start = |request: &[u8], header_len, route, arrived| {
            let (header, payload) = request.split_at(header_len);
            let index = self.pending.insert(Pending { route, id: native::id_of(header), arrived });
            Incoming::copy(Token(index as u64), payload, room, arrived)
        };
        Some(match (self.tcp.head(&mut self.screen, now), self.udp.waiting_since()) {
            (Some(head), udp) if udp.is_none_or(|udp| head.waiting_since <= udp) => {
                self.tcp.receive(head, now, |request, header_len, connection| {
                    let route = Route::Tcp(head.index);
                    let incoming = start(request, header_len, route, head.waiting_since);
                    Incoming { connection: Some(connection), ..incoming }
                })
            }
            _ => {
                let Datagram { bytes, route, arrived } = self.udp.receive()?;
                start(bytes, native::REQUEST_HEADER, Route::Udp(*route), arrived)
            }
        })
    }

    fn reply(&mut self, token: Token, reply: &Reply<'_>, now: Nanos) {
        let Pending { route, id, arrived } = self.pending.remove(token.0 as usize);
        let header = ReplyHeader {
            id,
            len: reply.body.len() as u32,
            status: reply.status,
            queued: now.since(arrived + reply.service),
            service: reply.service,
        };
        match route {
            Route::Tcp(index) => self.tcp.reply(index, header, reply, now),
            Route::Udp(route) => self.udp.reply(&route, header, reply.body, now),
        }
    }

    fn flush(&mut self, now: Nanos, more_soon: bool) {
        self.tcp.flush(now, more_soon);
        self.has_used_kernel |= self.udp.flush(now, more_soon);
    }

    fn has_used_kernel(&mut self) -> bool {
        std::mem::take(&mut self.has_used_kernel) | std::mem::take(&mut self.tcp.has_used_kernel)
    }

    fn has_served(&mut self) -> bool {
        self.screen.as_mut().is_some_and(Screen::has_intervened)
    }

    fn longest_sleep(&mut self, now: Nanos) -> Nanos {
        let has_request =
            self.tcp.head(&mut self.screen, now).is_some() || self.udp.waiting_since().is_some();
        let has_chores = self.tcp.has_chores()
            || self.udp.has_output()
            || self.udp.has_unread() && !self.is_draining();
        if has_chores {
            Nanos::ZERO
        } else if has_request && self.pending.len() == self.contexts {
            BACKLOG_SLEEP
        } else if self.has_backlog() || self.is_exhausted() && self.pending.is_empty() {
            Nanos::ZERO
        } else if self.tcp.needs_ticks() {
            TICK
        } else {
            Nanos::MAX
        }
    }

    fn drain(&mut self, now: Nanos) {
        self.udp.read_all(&mut self.screen, now);
        self.tcp.drain(&self.registry, now);
        self.stage = Stage::Draining(now + MAX_DRAIN);
    }

    fn is_exhausted(&self) -> bool {
        self.is_draining()
            && !self.tcp.has_clients()
            && !self.has_backlog()
            && !self.udp.has_output()
    }
}
