//! Requests that wait for earlier ones: the check of the keys, the preload, and unloaded runs.

use std::thread;
use std::time::Duration;

use concord_base::Nanos;
use concord_net::{Status, kv};

use super::Network;
use super::client::{Client, Ending};
use super::codec::{Reply, redis};
use super::transport::Layout;
use crate::driver::Timing;
use crate::observer::TICK;
use crate::workload::{Access, Operation, Request, Verb};
use crate::{Error, Event, Observer, write_guard};

/// Keys are checked and loaded this many at a time, on this many connections.
const WINDOW: usize = 64;
const CONNECTIONS: usize = 2;
/// A window also ends at this size, so that a socket's buffer can hold it.
const WINDOW_BYTES: usize = 64 << 10;
const MAX_IN_FLIGHT: usize = 1 << 12;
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
    /// The id and the time of its latest attempt. `None` if it is waiting to be sent.
    sent: Option<(u64, Nanos)>,
}

impl<'a, 'o> Caller<'a, 'o> {
    pub(super) fn new(
        network: &'a Network<'a>,
        observer: &'a mut Observer<'o>,
        total: u64,
    ) -> Result<Self, Error> {
        let layout =
            Layout::pooled(CONNECTIONS.min(network.client.connections), network.client.pipeline);
        let client = Client::open(network, layout, MAX_IN_FLIGHT)?;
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

    /// Only the checking or loading of a key may still be under way when this returns.
    pub(super) fn call(
        &mut self,
        Request { class, operation, key }: Request<'_>,
    ) -> Result<(), Error> {
        self.window.push(Call { class, operation, key: key.to_vec(), sent: None });
        if let (None, Operation::Keyed(access)) = (class, operation) {
            let value_bytes = match self.network.experiment.workload.key_space() {
                Some(keys) if access.verb == Verb::Get => keys.value_size.mean as usize,
                _ => access.amount as usize,
            };
            self.window_bytes += key.len() + value_bytes;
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
            self.observer.check_interrupted()?;
            self.send();
            self.client.transport.wait(TICK.min(timeout.into()));
            let waiting = self.window.len();
            if let Some(reason) = self.receive()? {
                refusal = Some(reason);
                thread::sleep(BACK_OFF);
            }
            let now = self.client.clock.now();
            if self.window.len() < waiting {
                last_served = now;
                refusal = None;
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
                    latest: None,
                });
            }
        }
        Ok(())
    }

    fn send(&mut self) {
        for call in &mut self.window {
            let now = self.client.clock.now();
            // It may not be safe to run a user's own request twice.
            let may_repeat = self.network.route.is_lossy()
                && !matches!(call.operation, Operation::Payload { .. });
            let resend_after = RESEND_AFTER + call.operation.work().unwrap_or_default() * 2;
            if call.sent.is_none_or(|(_, at)| may_repeat && now.since(at) > resend_after)
                && self.client.has_room()
            {
                let request =
                    Request { class: call.class, operation: call.operation, key: &call.key };
                call.sent = Some((self.client.queue(&request, None, None).0, now));
            }
        }
        self.client.transport.flush(self.client.clock, &mut drop);
    }

    /// If the server was too busy for some request, returns what it said.
    fn receive(&mut self) -> Result<Option<String>, Error> {
        let (checker, mut refusal, mut failure) = (&self.network.checker, None, None);
        self.client.receive(|ending| {
            let Ending::Answered(answer) = ending else { unreachable!("a fault ends these runs") };
            let sent = |(place, call): (usize, &Call)| {
                call.sent.filter(|&(id, _)| id == answer.pending.id).map(|(_, at)| (place, at))
            };
            let Some((place, sent_at)) = self.window.iter().enumerate().find_map(sent) else {
                return;
            };
            match (answer.reply.status, answer.pending.class) {
                (Status::Overloaded, _) => {
                    self.window[place].sent = None;
                    refusal = Some(answer.explain(checker));
                }
                (_, None)
                    if matches!(
                        answer.pending.operation,
                        Operation::Keyed(Access { verb: Verb::Get, .. })
                    ) =>
                {
                    let key = self.window.swap_remove(place).key;
                    failure =
                        failure.take().or(self.network.check_may_change(&key, &answer.reply).err());
                }
                (Status::Failed | Status::Rejected, None) => {
                    let problem = format!("did not complete {}", answer.explain(checker));
                    failure = Some(self.network.endpoint.fault(problem));
                }
                (_, class) => {
                    self.window.swap_remove(place);
                    let (latency, service) = (answer.at.since(sent_at), answer.reply.service);
                    self.timings.extend(class.map(|class| Timing {
                        class: class.into(),
                        latency,
                        service,
                    }));
                }
            }
        })?;
        failure.map_or(Ok(refusal), Err)
    }
}

impl Network<'_> {
    /// Reads `keys`, and fails unless each may be changed.
    pub(super) fn inspect(
        &self,
        keys: &[Vec<u8>],
        observer: &mut Observer<'_>,
    ) -> Result<(), Error> {
        let mut caller = Caller::new(self, observer, keys.len() as u64)?;
        keys.iter().try_for_each(|key| caller.call(Request::inspecting(key)))?;
        caller.finish().map(drop)
    }

    fn check_may_change(
        &self,
        key: &[u8],
        &Reply { status, body, .. }: &Reply<'_>,
    ) -> Result<(), Error> {
        let found = match status {
            Status::Ok => self.codec.value_read(body).map_or(kv::Reply::Missing, kv::Reply::Value),
            _ if redis::is_wrong_type(body) => return Err(write_guard::foreign_value(key)),
            _ => return Err(self.endpoint.fault(write_guard::unreadable(key, body))),
        };
        write_guard::check_may_change(&self.experiment.workload, key, found, 0)
    }
}
