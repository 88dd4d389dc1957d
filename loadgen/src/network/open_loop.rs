//! One thread of a timed run. It sends each request when it is due, whatever has become of the others.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Instant;

use concord_base::{Nanos, Share};

use super::client::Client;
use super::flights::Flight;
use super::patience::{Advice, Patience};
use super::self_check::{Effort, processor_time};
use super::wire::Clock;
use super::{Network, Scheme};
use crate::Error;
use crate::measure::{Conditions, Meter, Sample};
use crate::workload::{Generator, Times};
use crate::write_guard::Announce;

/// A client that has fallen behind still reads replies after this many requests.
const SENDS_AT_ONCE: usize = 256;
const REPORT_INTERVAL: Nanos = Nanos::from_millis(10);
/// With nothing to wait for, a thread sleeps until this long before the next request.
const WAKE_EARLY: Nanos = Nanos::from_millis(20);

/// What the threads of a run share.
pub(super) struct Signals<'a> {
    pub(super) interruption: &'a AtomicBool,
    pub(super) has_failed: AtomicBool,
    pub(super) answered: AtomicU64,
}

pub(super) struct Outcome<'a> {
    pub(super) meter: Meter<'a>,
    pub(super) effort: Effort,
    pub(super) interrupted_at: Option<Nanos>,
}

pub(super) struct Sender<'a> {
    network: &'a Network<'a>,
    conditions: Conditions<'a>,
    client: Client<'a>,
    generator: Generator<'a>,
    times: Times,
    /// When the next request is due, if there is one.
    next: Option<Nanos>,
    /// Requests due by this time had to wait for room, which is the server's doing.
    blocked_until: Option<Nanos>,
    /// When no more is sent: at the cutoff, or sooner if all has been.
    end: Nanos,
    patience: Patience,
    outcome: Outcome<'a>,
}

/// Draws the very requests that the [`Sender`]s of so many threads will, as far as they may have new keys.
pub(super) fn rehearse(
    Conditions { workload, rate, duration, seed, .. }: Conditions<'_>,
    threads: usize,
    announce: Announce<'_>,
) -> Result<(), Error> {
    for share in (0..threads).map(|index| Share { index, count: threads }) {
        let mut generator = Generator::new(workload, seed, share);
        let times = workload.arrivals.times(rate, duration, seed, share)?;
        for time in times.take(workload.requests_with_new_keys()) {
            time?;
            announce(generator.next()?)?;
        }
    }
    Ok(())
}

impl<'a> Sender<'a> {
    pub(super) fn new(
        network: &'a Network<'a>,
        client: Client<'a>,
        conditions: Conditions<'a>,
        share: Share,
    ) -> Result<Self, Error> {
        let Conditions { workload, rate, duration, seed, .. } = conditions;
        let mut times = workload.arrivals.times(rate, duration, seed, share)?;
        Ok(Self {
            network,
            conditions,
            client,
            generator: Generator::new(workload, seed, share),
            next: times.next().transpose()?,
            times,
            blocked_until: None,
            end: conditions.cutoff(),
            patience: Patience::new(
                network.experiment.timeout,
                conditions.cutoff(),
                network.most_work,
                network.endpoint.scheme == Scheme::Udp,
            ),
            outcome: Outcome {
                meter: Meter::new(conditions),
                effort: Effort::new(),
                interrupted_at: None,
            },
        })
    }

    pub(super) fn run(
        mut self,
        start: Instant,
        signals: &Signals<'_>,
    ) -> Result<Outcome<'a>, Error> {
        while Instant::now() < start {
            std::hint::spin_loop();
        }
        self.client.clock = Clock(start);
        let (clock, processor_before) = (self.client.clock, processor_time());
        let (mut now, mut next_report, mut reported, mut asleep) =
            (Nanos::ZERO, Nanos::ZERO, 0, Nanos::ZERO);
        while !self.is_over(now)? {
            let did_work = self.send(now)? | self.receive()?;
            let before = std::mem::replace(&mut now, clock.now());
            if did_work && now < self.conditions.duration {
                self.outcome.effort.busy += now.since(before);
            }
            if now < next_report {
                continue;
            }
            next_report = now + REPORT_INTERVAL;
            signals.answered.fetch_add(self.client.answered - reported, Relaxed);
            reported = self.client.answered;
            if signals.has_failed.load(Relaxed) {
                break;
            }
            if signals.interruption.load(Relaxed) && self.outcome.interrupted_at.is_none() {
                (self.outcome.interrupted_at, self.end) = (Some(now), self.end.min(now));
            }
            if self.client.flights.len() == 0
                && self.next.is_some_and(|next| next > now + WAKE_EARLY + REPORT_INTERVAL)
            {
                thread::sleep(REPORT_INTERVAL.into());
                asleep += clock.now().since(now);
                now = clock.now();
            }
        }
        self.outcome.effort.awake = now.since(asleep);
        self.outcome.effort.on_core = processor_time().since(processor_before);
        self.give_up(signals)?;
        Ok(self.outcome)
    }

    /// Says whether any request was due.
    #[inline]
    fn send(&mut self, now: Nanos) -> Result<bool, Error> {
        let (Outcome { meter, effort, .. }, mut count) = (&mut self.outcome, 0);
        while let Some(arrival) =
            self.next.filter(|&arrival| arrival <= now && now < self.end && count < SENDS_AT_ONCE)
        {
            if !self.client.has_room() {
                self.blocked_until = Some(now);
                break;
            }
            self.patience.handle_send(now, self.client.flights.len() == 0);
            let is_held_back = self.blocked_until.is_some_and(|until| arrival <= until);
            let (_, expired) = self.client.queue(
                &self.generator.next()?,
                Some(arrival),
                (!is_held_back).then_some(arrival),
            );
            expired.iter().for_each(|flight| meter.record(&unanswered(flight), String::new));
            effort.held_back += u64::from(is_held_back);
            effort.sent_in_time += u64::from(now < self.conditions.duration);
            count += 1;
            self.next = self.times.next().transpose()?;
        }
        if self.next.is_none() {
            self.end = self.end.min(now);
        }
        self.client.flush(|lateness| effort.lateness.record(Some(lateness.0)))?;
        Ok(count > 0)
    }

    /// Says whether there was any reply.
    #[inline]
    fn receive(&mut self) -> Result<bool, Error> {
        let before = self.client.answered;
        if self.client.flights.len() > 0 {
            self.client.receive(|landing| {
                let sample = unanswered(&landing.flight);
                let latency = landing.at.since(sample.arrival);
                let sample = Sample { reply: Some((landing.status, latency)), ..sample };
                self.outcome.meter.record(&sample, || landing.explain(&self.network.referee));
                self.patience.handle_reply(landing.at, latency);
            })?;
        }
        Ok(self.client.answered > before)
    }

    #[inline]
    fn is_over(&mut self, now: Nanos) -> Result<bool, Error> {
        if self.client.flights.len() == 0 {
            return Ok(now >= self.end);
        }
        match self.patience.advise(now, now < self.end, self.outcome.interrupted_at) {
            Advice::Hung => Err(self.client.silence(self.network.experiment.timeout)),
            advice => Ok(advice == Advice::GiveUp),
        }
    }

    /// Counts as lost what was not answered, and what was due but never sent.
    fn give_up(&mut self, signals: &Signals<'_>) -> Result<(), Error> {
        let Outcome { meter, effort, interrupted_at } = &mut self.outcome;
        self.client
            .flights
            .iter()
            .for_each(|flight| meter.record(&unanswered(flight), String::new));
        effort.dropped_replies = self.client.wire.dropped_replies();
        let last = interrupted_at.map_or(Nanos::MAX, |at| at.since(REPORT_INTERVAL));
        while let Some(arrival) =
            self.next.filter(|&arrival| arrival < last && !signals.has_failed.load(Relaxed))
        {
            let request = self.generator.next()?;
            let class = request.class.expect("a timed request has a class").into();
            meter.record(
                &Sample {
                    class,
                    arrival,
                    work: request.operation.work(),
                    reply: None,
                    preemptions: None,
                },
                String::new,
            );
            effort.unsent += 1;
            self.next = self.times.next().transpose()?;
        }
        Ok(())
    }
}

#[inline]
fn unanswered(flight: &Flight) -> Sample {
    let (class, arrival) = flight.class.zip(flight.arrival).expect("a timed request has both");
    Sample {
        class: class.into(),
        arrival,
        work: flight.operation.work(),
        reply: None,
        preemptions: None,
    }
}
