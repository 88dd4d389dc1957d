//! Requests that wait for earlier ones: the preload, and unloaded runs.

use std::thread;
use std::time::Duration;

use concord_dispatcher::Nanos;
use concord_net::Status;

use super::client::Client;
use super::{Network, Scheme};
use crate::driver::Timing;
use crate::observer::TICK;
use crate::workload::{Operation, Request};
use crate::{Error, Event, Observer};

/// Keys are loaded this many at a time, on this many connections.
const WINDOW: usize = 64;
const CONNECTIONS: usize = 2;
/// Or fewer, so that a socket's buffer holds them.
const WINDOW_BYTES: usize = 64 << 10;
const FLIGHTS: usize = 1 << 12;
/// How long a datagram goes unanswered before it is sent again, besides its own work.
const RESEND_AFTER: Nanos = Nanos::from_millis(500);
const BACK_OFF: Duration = Duration::from_millis(10);

pub(super) struct Caller<'a, 'o> {
    network: &'a Network<'a>,
    observer: &'a mut Observer<'o>,
    client: Client<'a>,
    window: Vec<Call>,
    window_bytes: usize,
    next_tick: Nanos,
    /// About how many requests there will be.
    total: u64,
    timings: Vec<Timing>,
}

struct Call {
    class: Option<u8>,
    operation: Operation,
    key: Vec<u8>,
    /// The id and the time of its latest try, unless it is to be sent.
    sent: Option<(u64, Nanos)>,
}

impl<'a, 'o> Caller<'a, 'o> {
    pub(super) fn new(
        network: &'a Network<'a>,
        observer: &'a mut Observer<'o>,
        total: u64,
    ) -> Result<Self, Error> {
        let sockets = network.open_sockets(CONNECTIONS.min(network.client.connections))?;
        let client =
            Client::new(network.endpoint, &network.referee, network.wire(sockets, 1)?, FLIGHTS);
        Ok(Self {
            network,
            observer,
            client,
            window: Vec::new(),
            window_bytes: 0,
            next_tick: Nanos::ZERO,
            total,
            timings: Vec::new(),
        })
    }

    /// Only the loading of a key may still be under way when this returns.
    pub(super) fn call(
        &mut self,
        Request { class, operation, key }: Request<'_>,
    ) -> Result<(), Error> {
        self.window.push(Call { class, operation, key: key.to_vec(), sent: None });
        if let (None, Operation::Keyed(access)) = (class, operation) {
            self.window_bytes += key.len() + access.amount as usize;
            if self.window.len() < WINDOW && self.window_bytes < WINDOW_BYTES {
                return Ok(());
            }
        }
        self.wait()
    }

    /// Waits until every request has been served, and returns the timings of those that have a class.
    pub(super) fn finish(mut self) -> Result<Vec<Timing>, Error> {
        self.wait().map(|()| self.timings)
    }

    fn wait(&mut self) -> Result<(), Error> {
        let (timeout, mut last_served, mut refusal) =
            (self.network.experiment.timeout, self.client.clock.now(), None);
        self.window_bytes = 0;
        while !self.window.is_empty() {
            self.observer.go_on()?;
            self.send()?;
            self.client.wire.wait(TICK.min(timeout.into()));
            let waiting = self.window.len();
            if let Some(reason) = self.receive()? {
                refusal = Some(reason);
                thread::sleep(BACK_OFF);
            }
            let now = self.client.clock.now();
            if self.window.len() < waiting {
                (last_served, refusal) = (now, None);
            } else if now.since(last_served) > timeout {
                let refused =
                    |reason| self.network.endpoint.fault(format!("kept refusing {reason}"));
                return Err(refusal.map_or_else(|| self.client.silence(timeout), refused));
            }
            if now >= self.next_tick {
                self.next_tick = now + TICK.into();
                self.observer.announce(Event::Progress {
                    answered: self.client.answered,
                    total: self.total,
                });
            }
        }
        Ok(())
    }

    fn send(&mut self) -> Result<(), Error> {
        for call in &mut self.window {
            let now = self.client.clock.now();
            // A user's own request might not bear being run twice.
            let may_repeat = self.network.endpoint.scheme == Scheme::Udp
                && !matches!(call.operation, Operation::Payload(_));
            let patience = RESEND_AFTER + call.operation.work().unwrap_or_default() * 2;
            if call.sent.is_none_or(|(_, at)| may_repeat && now.since(at) > patience)
                && self.client.has_room()
            {
                let request =
                    Request { class: call.class, operation: call.operation, key: &call.key };
                call.sent = Some((self.client.queue(&request, None, None).0, now));
            }
        }
        self.client.flush(drop)
    }

    /// If the server was too busy for some request, returns what it said.
    fn receive(&mut self) -> Result<Option<String>, Error> {
        let (referee, mut refusal, mut failure) = (&self.network.referee, None, None);
        self.client.receive(|landing| {
            let sent = |(place, call): (usize, &Call)| {
                call.sent.filter(|&(id, _)| id == landing.flight.id).map(|(_, at)| (place, at))
            };
            let Some((place, sent_at)) = self.window.iter().enumerate().find_map(sent) else {
                return;
            };
            match (landing.status, landing.flight.class) {
                (Status::Overloaded, _) => {
                    (self.window[place].sent, refusal) = (None, Some(landing.explain(referee)))
                }
                (Status::Failed | Status::Rejected, None) => {
                    failure = Some(landing.explain(referee))
                }
                (_, class) => {
                    self.window.swap_remove(place);
                    let (latency, service) = (landing.at.since(sent_at), landing.service);
                    self.timings.extend(class.map(|class| Timing {
                        class: class.into(),
                        latency,
                        service,
                    }));
                }
            }
        })?;
        failure.map_or(Ok(refusal), |request| {
            Err(self.network.endpoint.fault(format!("did not complete {request}")))
        })
    }
}
