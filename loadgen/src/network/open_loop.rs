//! One thread of a timed run. It sends each request when it is due, whatever has become of the others.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Instant;

use concord_base::{Nanos, Share};
use concord_net::replay::SHORTEST_PAUSE;

use super::Network;
use super::client::{Client, Ending, Errors};
use super::in_flight::Pending;
use super::reply_timeout::{Decision, ReplyTimeout};
use super::self_check::{SenderStats, processor_time};
use super::transport::{Activity, Clock};
use crate::Error;
use crate::measure::{Conditions, Meter, Sample};
use crate::workload::{Generator, Request, Times};
use crate::write_guard::RequestSink;

/// A client that has fallen behind still reads replies after this many requests.
const SENDS_AT_ONCE: u64 = 256;
const REPORT_INTERVAL: Nanos = Nanos::from_millis(10);
/// With nothing to wait for, a thread sleeps until this long before the next request.
const WAKE_EARLY: Nanos = Nanos::from_millis(20);
/// The client's own work may take this long without counting as a pause.
const TIME_PER_MESSAGE: Nanos = Nanos::from_micros(50);
const TIME_PER_BYTE: Nanos = Nanos(4);
const TIME_PER_OPENING: Nanos = Nanos::from_millis(2);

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
        let times = workload.times(rate, duration, seed, share)?;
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
        mut client: Client<'a>,
        meter: Meter<'a>,
        share: Share,
    ) -> Result<Self, Error> {
        client.errors = network.experiment.client.keep_going.then(Errors::default);
        let conditions = meter.conditions;
        let Conditions { workload, rate, duration, seed, .. } = conditions;
        let mut times = workload.times(rate, duration, seed, share)?;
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
                network.route.is_lossy(),
            ),
            outcome: Outcome { meter, stats: SenderStats::new(), interrupted_at: None },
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
            let messages = self.send(now)? + self.receive()?;
            let before = std::mem::replace(&mut now, clock.now());
            let Activity { bytes_read, bytes_written, openings } =
                self.client.transport.take_activity();
            if bytes_read > 0 {
                self.reply_timeout.handle_input(now);
            }
            let own_time = TIME_PER_MESSAGE * messages
                + TIME_PER_BYTE * (bytes_read + bytes_written)
                + TIME_PER_OPENING * openings;
            if own_time > Nanos::ZERO && now < self.conditions.duration {
                self.outcome.stats.busy += now.since(before);
            }
            if now.since(before) > SHORTEST_PAUSE + own_time {
                self.outcome.meter.record_pause(before..now, self.network.client.threads);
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

    /// Says how many requests were due.
    #[inline]
    fn send(&mut self, now: Nanos) -> Result<u64, Error> {
        let (Outcome { meter, stats, .. }, mut count) = (&mut self.outcome, 0);
        while let Some(arrival) =
            self.next.filter(|&arrival| arrival <= now && now < self.end && count < SENDS_AT_ONCE)
        {
            if !self.client.has_room() {
                if self.client.transport.is_down() {
                    meter.record(&unsent(&self.generator.next()?, arrival), String::new);
                    stats.sent_in_time += u64::from(now < self.conditions.duration);
                    count += 1;
                    self.next = self.times.next().transpose()?;
                    continue;
                }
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
        self.client
            .transport
            .flush(self.client.clock, &mut |lateness| stats.lateness.record(Some(lateness.0)));
        Ok(count)
    }

    /// Says how many requests have ended.
    #[inline]
    fn receive(&mut self) -> Result<u64, Error> {
        let before = self.client.in_flight.len();
        self.client.receive(|ending| match ending {
            Ending::Answered(answer) => {
                let sample = unanswered(&answer.pending);
                let latency = answer.at.since(sample.arrival);
                let sample = Sample { reply: Some((answer.reply.status, latency)), ..sample };
                self.outcome.meter.record(&sample, || answer.explain(&self.network.checker));
                if let Some(code) = answer.reply.code {
                    *self.outcome.stats.statuses.entry(code).or_default() += 1;
                }
                self.reply_timeout.handle_reply(answer.at, latency);
            }
            Ending::Lost(pending) => self.outcome.meter.record(&unanswered(&pending), String::new),
        })?;
        Ok((before - self.client.in_flight.len()) as u64)
    }

    #[inline]
    fn is_over(&mut self, now: Nanos) -> Result<bool, Error> {
        if self.client.in_flight.len() == 0 {
            return Ok(now >= self.end);
        }
        match self.reply_timeout.decide(now, now < self.end, self.outcome.interrupted_at) {
            Decision::Hung => self.handle_silence(now).map(|()| false),
            decision => Ok(decision == Decision::GiveUp),
        }
    }

    fn handle_silence(&mut self, now: Nanos) -> Result<(), Error> {
        let timeout = self.network.experiment.timeout;
        let Some(errors) = &mut self.client.errors else {
            return Err(self.client.silence(timeout));
        };
        errors.record(now, || format!("was silent for {timeout}"));
        self.client.transport.reset();
        self.client
            .in_flight
            .drain(|pending| self.outcome.meter.record(&unanswered(&pending), String::new));
        Ok(())
    }

    /// Counts as lost what was not answered, and what was due but never sent.
    fn give_up(&mut self, shared: &SharedStatus<'_>) -> Result<(), Error> {
        let Outcome { meter, stats, interrupted_at } = &mut self.outcome;
        self.client.in_flight.drain(|pending| meter.record(&unanswered(&pending), String::new));
        stats.transport = self.client.transport.counts();
        stats.errors = self.client.errors.take().unwrap_or_default();
        let last = interrupted_at.map_or(Nanos::MAX, |at| at.since(REPORT_INTERVAL));
        while let Some(arrival) =
            self.next.filter(|&arrival| arrival < last && !shared.has_failed.load(Relaxed))
        {
            meter.record(&unsent(&self.generator.next()?, arrival), String::new);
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

fn unsent(request: &Request<'_>, arrival: Nanos) -> Sample {
    let class = request.class.expect("a timed request has a class").into();
    Sample { class, arrival, work: request.operation.work(), reply: None, preemptions: None }
}
