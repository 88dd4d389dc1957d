//! A replayed request and what became of it.

use concord_base::Nanos;
use concord_net::replay::Outcome;
use concord_net::{Status, synthetic};

use crate::Workload;
use crate::measure::Sample;
use crate::spelling::quote;
use crate::workload::Protocol;

/// Which part of the workload a request came from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    /// `None` for a preload request.
    pub(crate) class: Option<u8>,
    /// Which of the user's own payloads it is, if any.
    pub(crate) payload: u32,
    /// The value of `{key}` in that.
    pub(crate) key: u32,
}

/// Runs yield these in order of arrival, sequential requests first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Exchange<'a> {
    /// Its place in the run, from zero.
    pub(crate) index: usize,
    pub(crate) origin: Origin,
    /// `None` for a sequential request, which ran alone before the clock started.
    pub(crate) arrival: Option<Nanos>,
    pub(crate) payload: &'a [u8],
    /// `None` if the request was lost.
    pub(crate) outcome: Option<Outcome<'a>>,
}

impl<'a> Exchange<'a> {
    /// The outcome, if the handler answered without an error.
    pub(crate) fn completed(&self) -> Option<Outcome<'a>> {
        self.outcome.filter(|outcome| outcome.status == Status::Ok)
    }

    /// Names the request in a message.
    pub(crate) fn describe(&self, workload: &Workload) -> String {
        workload.describe_request(self.index as u64, self.origin.class, self.arrival)
    }

    /// Names it, and quotes its reply.
    pub(super) fn explain(&self, workload: &Workload) -> String {
        let reply = self.outcome.map(|outcome| quote(outcome.reply, outcome.reply_len));
        format!("{}: {}", self.describe(workload), reply.as_deref().unwrap_or("it gave no answer"))
    }

    /// `None` for a sequential request.
    pub(super) fn sample(&self, workload: &Workload) -> Option<Sample> {
        let work = synthetic::Request::decode(self.payload)
            .filter(|_| workload.protocol == Protocol::Synthetic);
        Some(Sample {
            class: self.origin.class?.into(),
            arrival: self.arrival?,
            work: work.map(|request| request.work),
            reply: self.outcome.map(|outcome| (outcome.status, outcome.latency)),
            preemptions: Some(self.outcome.map_or(0, |outcome| outcome.preemptions)),
        })
    }
}

#[cfg(test)]
impl<'a> Exchange<'a> {
    /// A request of the first class that was answered `during` an interval of nanoseconds.
    pub(crate) fn answered(
        index: usize,
        during: std::ops::Range<u64>,
        payload: &'a [u8],
        reply: &'a [u8],
    ) -> Self {
        let outcome = Outcome {
            status: Status::Ok,
            latency: Nanos(during.end - during.start),
            service: Nanos(1),
            preemptions: 0,
            reply,
            reply_len: reply.len(),
        };
        let (origin, arrival) =
            (Origin { class: Some(0), payload: 0, key: 0 }, Some(Nanos(during.start)));
        Self { index, origin, arrival, payload, outcome: Some(outcome) }
    }

    /// The same request, ended otherwise. `None` loses it.
    pub(crate) fn ended(self, status: Option<Status>) -> Self {
        let outcome =
            self.outcome.zip(status).map(|(outcome, status)| Outcome { status, ..outcome });
        Self { outcome, ..self }
    }
}
