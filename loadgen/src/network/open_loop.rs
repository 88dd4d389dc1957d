//! One thread of a timed run. It sends each request when it is due, whatever has become of the others.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Instant;

use concord_base::{Nanos, Share};

use super::client::Client;
use super::in_flight::Pending;
use super::reply_timeout::{Decision, ReplyTimeout};
use super::self_check::{SenderStats, processor_time};
use super::transport::Clock;
use super::{Network, Scheme};
use crate::Error;
use crate::measure::{Conditions, Meter, Sample};
use crate::workload::{Generator, Times};
use crate::write_guard::RequestSink;

/// A client that has fallen behind still reads replies after this many requests.
const SENDS_AT_ONCE: usize = 256;
const REPORT_INTERVAL: Nanos = Nanos::from_millis(10);
/// With nothing to wait for, a thread sleeps until this long before the next request.
const WAKE_EARLY: Nanos = Nanos::from_millis(20);

/// What the threads of a run share.
pub(super) struct SharedStatus<'a> {
    pub(super) interruption: &'a AtomicBool,
    pub(super) has_failed: AtomicBool,
    pub(super) answered: AtomicU64,
}

pub(super) struct Outcome<'a> {
    pub(super) meter: Meter<'a>,
    pub(super) stats: SenderStats,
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
    /// Requests due by this time had to wait for room. The server caused that, so it does not count
    /// as the client's lateness.
    blocked_until: Option<Nanos>,
    /// When sending stops: at the cutoff, or sooner if every request has been sent.
    end: Nanos,
    reply_timeout: ReplyTimeout,
    outcome: Outcome<'a>,
}

/// Passes `sink` the same requests that the [`Sender`]s of `threads` threads will send. It stops
/// where no further request can have a new key.
pub(super) fn list_requests(
    Conditions { workload, rate, duration, seed, .. }: Conditions<'_>,
    threads: usize,
    sink: RequestSink<'_>,
) -> Result<(), Error> {
    for share in (0..threads).map(|index| Share { index, count: threads }) {
        let mut generator = Generator::new(workload, seed, share);
        let times = workload.arrivals.times(rate, duration, seed, share)?;
        for time in times.take(workload.requests_with_new_keys()) {
            time?;
            sink(generator.next()?)?;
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
            reply_timeout: ReplyTimeout::new(
                network.experiment.timeout,
                conditions.cutoff(),
                network.most_work,
                network.endpoint.scheme == Scheme::Udp,
            ),
            outcome: Outcome {
                meter: Meter::new(conditions),
                stats: SenderStats::new(),
                interrupted_at: None,
            },
        })
    }

    pub(super) fn run(
        mut self,
        start: Instant,
        shared: &SharedStatus<'_>,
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
                self.outcome.stats.busy += now.since(before);
            }
            if now < next_report {
                continue;
            }
            next_report = now + REPORT_INTERVAL;
            shared.answered.fetch_add(self.client.answered - reported, Relaxed);
            reported = self.client.answered;
            if shared.has_failed.load(Relaxed) {
                break;
            }
            if shared.interruption.load(Relaxed) && self.outcome.interrupted_at.is_none() {
                self.outcome.interrupted_at = Some(now);
                self.end = self.end.min(now);
            }
            if self.client.in_flight.len() == 0
                && self.next.is_some_and(|next| next > now + WAKE_EARLY + REPORT_INTERVAL)
            {
                thread::sleep(REPORT_INTERVAL.into());
                asleep += clock.now().since(now);
                now = clock.now();
            }
        }
        self.outcome.stats.awake = now.since(asleep);
        self.outcome.stats.on_core = processor_time().since(processor_before);
        self.give_up(shared)?;
        Ok(self.outcome)
    }

    /// Says whether any request was due.
    #[inline]
    fn send(&mut self, now: Nanos) -> Result<bool, Error> {
        let (Outcome { meter, stats, .. }, mut count) = (&mut self.outcome, 0);
        while let Some(arrival) =
            self.next.filter(|&arrival| arrival <= now && now < self.end && count < SENDS_AT_ONCE)
        {
            if !self.client.has_room() {
                self.blocked_until = Some(now);
                break;
            }
            self.reply_timeout.handle_send(now, self.client.in_flight.len() == 0);
            let is_held_back = self.blocked_until.is_some_and(|until| arrival <= until);
            let (_, expired) = self.client.queue(
                &self.generator.next()?,
                Some(arrival),
                (!is_held_back).then_some(arrival),
            );
            if let Some(expired) = expired {
                meter.record(&unanswered(&expired), String::new);
            }
            stats.held_back += u64::from(is_held_back);
            stats.sent_in_time += u64::from(now < self.conditions.duration);
            count += 1;
            self.next = self.times.next().transpose()?;
        }
        if self.next.is_none() {
            self.end = self.end.min(now);
        }
        self.client.flush(|lateness| stats.lateness.record(Some(lateness.0)))?;
        Ok(count > 0)
    }

    /// Says whether there was any reply.
    #[inline]
    fn receive(&mut self) -> Result<bool, Error> {
        let before = self.client.answered;
        if self.client.in_flight.len() > 0 {
            self.client.receive(|answer| {
                let sample = unanswered(&answer.pending);
                let latency = answer.at.since(sample.arrival);
                let sample = Sample { reply: Some((answer.status, latency)), ..sample };
                self.outcome.meter.record(&sample, || answer.explain(&self.network.checker));
                self.reply_timeout.handle_reply(answer.at, latency);
            })?;
        }
        Ok(self.client.answered > before)
    }

    #[inline]
    fn is_over(&mut self, now: Nanos) -> Result<bool, Error> {
        if self.client.in_flight.len() == 0 {
            return Ok(now >= self.end);
        }
        match self.reply_timeout.decide(now, now < self.end, self.outcome.interrupted_at) {
            Decision::Hung => Err(self.client.silence(self.network.experiment.timeout)),
            decision => Ok(decision == Decision::GiveUp),
        }
    }

    /// Counts as lost what was not answered, and what was due but never sent.
    fn give_up(&mut self, shared: &SharedStatus<'_>) -> Result<(), Error> {
        let Outcome { meter, stats, interrupted_at } = &mut self.outcome;
        self.client
            .in_flight
            .iter()
            .for_each(|pending| meter.record(&unanswered(pending), String::new));
        stats.dropped_replies = self.client.transport.dropped_replies();
        let last = interrupted_at.map_or(Nanos::MAX, |at| at.since(REPORT_INTERVAL));
        while let Some(arrival) =
            self.next.filter(|&arrival| arrival < last && !shared.has_failed.load(Relaxed))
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
            stats.unsent += 1;
            self.next = self.times.next().transpose()?;
        }
        Ok(())
    }
}

#[inline]
fn unanswered(pending: &Pending) -> Sample {
    let (class, arrival) = pending.class.zip(pending.arrival).expect("a timed request has both");
    Sample {
        class: class.into(),
        arrival,
        work: pending.operation.work(),
        reply: None,
        preemptions: None,
    }
}
