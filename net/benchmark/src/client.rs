//! An open-loop client: arrivals are Poisson, and latency runs from the planned one.

use std::collections::VecDeque;
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use concord_net::Status;
use rand::prelude::*;
use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};
use rustix::io::Errno;

use crate::wire::Wire;

/// How long the last replies are waited for.
const GRACE: Duration = Duration::from_millis(500);
/// A client that has fallen behind still reads replies after this many sends.
const SENDS_AT_ONCE: usize = 64;

/// Requests drawn from `payloads`, on connections of their own.
pub(crate) struct Class<'a> {
    pub(crate) rate: f64,
    pub(crate) connections: usize,
    pub(crate) payloads: &'a [Vec<u8>],
}

/// One class's requests after the first tenth of the run. A rejected or lost one is infinitely slow.
pub(crate) struct Latencies {
    sorted_micros: Vec<f64>,
    seconds: f64,
    /// Requests a second that were served in that time, whenever they were sent.
    pub(crate) throughput: f64,
}

impl Latencies {
    pub(crate) fn percentile(&self, percent: f64) -> f64 {
        let index = (self.sorted_micros.len() as f64 * percent / 100.0) as usize;
        self.sorted_micros.get(index).copied().unwrap_or(f64::NAN)
    }

    /// Requests a second that were served within `deadline`.
    pub(crate) fn goodput(&self, deadline: Duration) -> f64 {
        self.sorted_micros.partition_point(|&micros| micros <= deadline.as_micros() as f64) as f64
            / self.seconds
    }
}

struct Request<'a> {
    at: Duration,
    class: usize,
    link: usize,
    payload: &'a [u8],
    micros: f64,
}

struct Link {
    socket: OwnedFd,
    input: Vec<u8>,
    output: Vec<u8>,
    in_flight: VecDeque<usize>,
}

pub(crate) fn run(
    address: SocketAddr,
    wire: Wire,
    classes: &[Class<'_>],
    duration: Duration,
    seed: u64,
) -> Result<Vec<Latencies>> {
    let mut requests = plan(classes, duration, seed);
    let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    let links = (0..classes.iter().map(|class| class.connections).sum()).map(|index: usize| {
        let socket = connect(address, wire)?;
        epoll::add(
            &poller,
            &socket,
            epoll::EventData::new_u64(index as u64),
            epoll::EventFlags::IN,
        )?;
        Ok(Link { socket, input: Vec::new(), output: Vec::new(), in_flight: VecDeque::new() })
    });
    let mut links = links.collect::<Result<Vec<_>>>()?;
    let (mut events, mut sent, mut answered) = (Vec::with_capacity(64), 0, 0);
    let start = Instant::now();
    while answered < requests.len() && start.elapsed() < duration + GRACE {
        let now = start.elapsed();
        for request in
            requests[sent..].iter().take(SENDS_AT_ONCE).take_while(|request| request.at <= now)
        {
            links[request.link].queue(wire, sent, request.payload)?;
            sent += 1;
        }
        links.iter_mut().try_for_each(Link::flush)?;
        epoll::wait(&poller, spare_capacity(&mut events), Some(&Timespec::default()))?;
        for event in events.drain(..) {
            answered += links[event.data.u64() as usize].receive(wire, &mut requests, start)?;
        }
    }
    let of_class = |class| {
        let counted =
            requests.iter().filter(|request| request.class == class && request.at >= duration / 10);
        let mut sorted_micros: Vec<_> = counted.map(|request| request.micros).collect();
        sorted_micros.sort_by(f64::total_cmp);
        let seconds = duration.as_secs_f64() * 0.9;
        let ends = requests
            .iter()
            .filter(|request| request.class == class)
            .map(|request| request.at.as_secs_f64() + request.micros / 1e6);
        let served =
            ends.filter(|end| (seconds / 9.0..duration.as_secs_f64()).contains(end)).count();
        Latencies { sorted_micros, seconds, throughput: served as f64 / seconds }
    };
    Ok((0..classes.len()).map(of_class).collect())
}

fn plan<'a>(classes: &[Class<'a>], duration: Duration, seed: u64) -> Vec<Request<'a>> {
    let (mut rng, mut requests, mut first_link) = (StdRng::seed_from_u64(seed), Vec::new(), 0);
    for (class, &Class { rate, connections, payloads }) in classes.iter().enumerate() {
        let mut at = Duration::ZERO;
        for link in (first_link..first_link + connections).cycle() {
            at += Duration::from_secs_f64(-(1.0 - rng.random::<f64>()).ln() / rate);
            let Some(payload) = payloads.choose(&mut rng).filter(|_| at < duration) else { break };
            requests.push(Request { at, class, link, payload, micros: f64::INFINITY });
        }
        first_link += connections;
    }
    requests.sort_by_key(|request| request.at);
    requests
}

fn connect(address: SocketAddr, wire: Wire) -> Result<OwnedFd> {
    let socket: OwnedFd = if wire == Wire::Udp {
        let socket = UdpSocket::bind("127.0.0.1:0")?;
        socket.connect(address)?;
        socket.into()
    } else {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.into()
    };
    rustix::io::ioctl_fionbio(&socket, true)?;
    Ok(socket)
}

impl Link {
    fn queue(&mut self, wire: Wire, id: usize, payload: &[u8]) -> Result<()> {
        wire.write_request(id, payload, &mut self.output);
        self.in_flight.extend((wire == Wire::Resp).then_some(id));
        if wire == Wire::Udp { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        if !self.output.is_empty() {
            match rustix::io::write(&self.socket, &self.output) {
                Err(Errno::AGAIN) => {}
                written => drop(self.output.drain(..written?)),
            }
        }
        Ok(())
    }

    /// Returns how many replies there were.
    fn receive(
        &mut self,
        wire: Wire,
        requests: &mut [Request<'_>],
        start: Instant,
    ) -> Result<usize> {
        self.input.reserve(1 << 16);
        ensure!(
            rustix::io::read(&self.socket, spare_capacity(&mut self.input))? > 0,
            "the server hung up"
        );
        let (now, mut used, mut count) = (start.elapsed(), 0, 0);
        while let Some(reply) = wire.read_reply(&self.input[used..]) {
            let request =
                reply.id.or_else(|| self.in_flight.pop_front()).and_then(|id| requests.get_mut(id));
            match (request, reply.status) {
                (Some(request), Status::Ok) => {
                    request.micros = (now - request.at).as_secs_f64() * 1e6
                }
                (Some(_), Status::Overloaded) => {}
                _ => bail!("unexpected reply: {}", self.input[used..][..reply.len].escape_ascii()),
            }
            (used, count) = (used + reply.len, count + 1);
        }
        self.input.drain(..used);
        Ok(count)
    }
}
