//! The `--metrics` endpoint. It has a thread of its own, which runs the same transport as the
//! dispatcher, so a slow scraper holds up neither requests nor other scrapers.

mod site;
mod text;

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use concord_base::reactor::{Events, Reactor};
use concord_base::{Nanos, Share};
use concord_context::waker::Waker;
use concord_fast_path::FastPath;
use concord_net::sockets::{BoundSocket, Limits, Protocol, Sockets};
use concord_net::{Frame, Framing, Progress, Reason, Refusal, Reply, Transport};

use self::site::{Site, http};
pub(crate) use self::text::render;
use crate::clock::Clock;
use crate::cores::Window;
use crate::error::Error;
use crate::metrics_page::MetricsPage;
use crate::network;
use crate::network::Address;

const LIMITS: Limits = Limits {
    share: Share::WHOLE,
    unanswered: 2,
    max_request: 8 << 10,
    max_connections: 64,
    max_pipeline: 1,
    max_unsent: 1,
    max_buffered: 128 << 20,
    client_timeout: Nanos::from_millis(10_000),
    idle_timeout: Nanos::from_millis(10_000),
};

/// The endpoint's port, which is bound but not yet served.
pub(crate) struct Metrics {
    listeners: Vec<BoundSocket>,
    pub(crate) announcement: String,
}

/// The endpoint's thread, which serves until this is dropped.
pub(crate) struct Serving {
    stop: Arc<(AtomicBool, Waker)>,
    thread: Option<JoinHandle<()>>,
}

impl Metrics {
    pub(crate) fn bind(address: Address) -> Result<Self, Error> {
        let bind =
            |address| BoundSocket::tcp(address, Protocol::Framed(Arc::new(HttpFraming)), 0, 1);
        let (listeners, line) = network::listen("http", address, bind)?;
        Ok(Self { listeners, announcement: line + "/metrics" })
    }

    /// The same port, so that this can be kept for a forked child.
    pub(crate) fn try_clone(&self) -> Result<Self, Error> {
        let listeners = self.listeners.iter().map(BoundSocket::try_clone).collect::<Result<_, _>>();
        Ok(Self {
            listeners: listeners.map_err(Error::system("serve metrics"))?,
            announcement: self.announcement.clone(),
        })
    }

    pub(crate) fn has(&self, descriptor: RawFd) -> bool {
        self.listeners.iter().any(|listener| listener.as_raw_fd() == descriptor)
    }

    pub(crate) fn serve(
        self,
        groups: Vec<Arc<Window>>,
        fast_path: Option<FastPath>,
        add_own: impl Fn(&mut MetricsPage) + Send + 'static,
    ) -> Result<Serving, Error> {
        let start = || {
            let stop = Arc::new((AtomicBool::new(false), Waker::new()?));
            let reactor = stop.1.new_reactor(|_, _| ())?;
            let sockets =
                Sockets::new(self.listeners, LIMITS, reactor.registry().clone(), Arc::default())?;
            let its_stop = stop.clone();
            let thread = std::thread::Builder::new().name("concord-metrics".into());
            let site = Site::new(groups, fast_path, Box::new(add_own));
            let thread = thread.spawn(move || answer_scrapes(sockets, reactor, site, &its_stop))?;
            io::Result::Ok(Serving { stop, thread: Some(thread) })
        };
        start().map_err(Error::system("serve metrics"))
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.stop.0.store(true, Ordering::Relaxed);
        self.stop.1.notify_all();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn answer_scrapes(
    mut sockets: Sockets,
    mut reactor: Reactor,
    mut site: Site,
    (is_stopped, waker): &(AtomicBool, Waker),
) {
    let mut room = vec![0; LIMITS.max_request];
    let mut events = Events::default();
    while !is_stopped.load(Ordering::Relaxed) {
        let now = Clock::Kernel.now();
        sockets.poll(&mut reactor, now, Nanos::ZERO);
        let incoming = sockets.receive(now, &mut room);
        let at_once = incoming
            .and_then(|it| Some((it.token, site.respond(&room[..it.len], it, now)?.into_bytes())));
        for (token, response) in at_once.into_iter().chain(site.poll_capture(now)) {
            sockets.reply(
                token,
                &Reply { body: &response, is_last: true, ..Reply::default() },
                now,
            );
        }
        sockets.flush(now, false);
        waker.wait(|| {
            if !is_stopped.load(Ordering::Relaxed) {
                reactor
                    .wake_by(site.next_poll(now).min(now + sockets.longest_sleep(now, true)), now);
                reactor.registry().sleeper().sleep(&mut events);
                reactor.accept(&mut events);
            }
        });
    }
}

/// A framing that takes the head of an HTTP request as the whole request. Each connection gets one response,
/// so a body does not matter.
struct HttpFraming;

impl Framing for HttpFraming {
    fn frame(&self, input: &[u8], _: &mut Progress) -> Frame {
        match httparse::Request::new(&mut [httparse::EMPTY_HEADER; 64]).parse(input) {
            Ok(httparse::Status::Complete(len)) => Frame::Request(len),
            Ok(httparse::Status::Partial) => Frame::Partial,
            Err(_) => Frame::Invalid("this port speaks HTTP"),
        }
    }

    fn refuse(&self, refusal: &Refusal<'_>, response: &mut dyn io::Write) -> io::Result<()> {
        let is_busy = refusal.reason == Reason::TooManyConnections;
        let status = if is_busy { "503 Service Unavailable" } else { "400 Bad Request" };
        response.write_all(http(status, "").as_bytes())
    }
}
