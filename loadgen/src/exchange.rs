//! A request and what became of it, whichever way it travelled.

use concord_dispatcher::Nanos;
use concord_net::Status;
use concord_net::replay::Outcome;

use crate::Workload;
use crate::workload::Origin;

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
        let class = self.origin.class().map_or("preload", |class| &workload.classes[class].name);
        match self.arrival {
            Some(arrival) => format!("request {} ({class}, due at {arrival})", self.index),
            None => format!("request {} ({class})", self.index),
        }
    }
}

/// The start of something `len` bytes long, fit to print.
pub(crate) fn quote(bytes: &[u8], len: usize) -> String {
    let shown = &bytes[..bytes.len().min(200)];
    let rest = if shown.len() < len { format!("... ({len} bytes)") } else { String::new() };
    format!("\"{}\"{rest}", shown.escape_ascii())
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
        let (origin, arrival) = (Origin::of_class(0), Some(Nanos(during.start)));
        Self { index, origin, arrival, payload, outcome: Some(outcome) }
    }

    /// The same request, ended otherwise. `None` loses it.
    pub(crate) fn ended(self, status: Option<Status>) -> Self {
        let outcome =
            self.outcome.zip(status).map(|(outcome, status)| Outcome { status, ..outcome });
        Self { outcome, ..self }
    }
}
