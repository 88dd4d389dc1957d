//! The counters in Prometheus's text format.

use std::fmt::{self, Write};
use std::sync::atomic::Ordering::Relaxed;

use concord_dispatcher::Nanos;

use crate::histogram::Histogram;
use crate::stats::Counters;

/// Buckets end at powers of two nanoseconds: from 128 ns to 17 s.
const BUCKET_BITS: std::ops::RangeInclusive<u32> = 7..=34;

pub(super) fn render(counters: &Counters) -> String {
    let mut page = Page(String::new());
    page.write_all(counters).expect("a string takes any text");
    page.0
}

struct Page(String);

impl Page {
    #[rustfmt::skip]
    fn write_all(&mut self, counters: &Counters) -> fmt::Result {
        let sockets = &counters.sockets;
        self.labelled("requests_total", "Requests that a handler has finished", "result", &[
            ("ok", counters.completed.get()),
            ("failed", counters.failed.get()),
        ])?;
        self.labelled("rejections_total", "Requests refused before any handler saw them", "reason", &[
            ("overloaded", sockets.overloaded.get()),
            ("too_large", sockets.too_large.get()),
            ("invalid", sockets.invalid.get()),
        ])?;
        self.labelled("connections_dropped_total", "Connections that the server refused or cut off", "reason", &[
            ("refused", sockets.refused.get()),
            ("timeout", sockets.timed_out.get()),
            ("memory", sockets.evicted.get()),
        ])?;
        for (name, help, value) in [
            ("panics_total", "Failed requests that ended in a panic or an exception", counters.panicked.load(Relaxed)),
            ("preemptions_total", "Times that a request was preempted", counters.preemptions.get()),
            ("stuck_total", "Times that the watchdog gave a core to a spare thread", counters.stuck.get()),
            ("connections_total", "Connections accepted", sockets.accepted.get()),
            ("datagrams_dropped_total", "Datagrams that the server read and did not answer", sockets.dropped.get()),
            ("queue_depth", "Requests in the central queue", counters.queued.get()),
            ("requests_in_progress", "Requests that hold a context", counters.in_progress.get()),
            ("connections", "Open connections", sockets.open.get()),
            ("buffered_bytes", "Memory in connections' buffers", sockets.buffered.get()),
        ] {
            self.head(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help)?;
            writeln!(self.0, "concord_{name} {value}")?;
        }
        self.histogram("latency_seconds", "From a request's arrival until its reply is ready", &counters.latency)?;
        self.histogram("service_seconds", "A request's time on cores", &counters.service)?;
        self.histogram("preemption_lateness_seconds", "From signalling a worker until it has left the request", &counters.lateness)?;
        self.histogram("stall_seconds", "Gaps of over 50 microseconds in dispatching", &counters.stalls)
    }

    fn head(&mut self, name: &str, kind: &str, help: &str) -> fmt::Result {
        writeln!(self.0, "# HELP concord_{name} {help}.\n# TYPE concord_{name} {kind}")
    }

    fn labelled(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        values: &[(&str, u64)],
    ) -> fmt::Result {
        self.head(name, "counter", help)?;
        values.iter().try_for_each(|(case, value)| {
            writeln!(self.0, "concord_{name}{{{label}=\"{case}\"}} {value}")
        })
    }

    fn histogram(&mut self, name: &str, help: &str, histogram: &Histogram) -> fmt::Result {
        self.head(name, "histogram", help)?;
        let (times, seconds) = (histogram.snapshot(), |time: Nanos| time.0 as f64 / 1e9);
        for limit in BUCKET_BITS.map(|bits| Nanos(1 << bits)) {
            writeln!(
                self.0,
                "concord_{name}_bucket{{le=\"{}\"}} {}",
                seconds(limit),
                times.count_below(limit)
            )?;
        }
        writeln!(self.0, "concord_{name}_bucket{{le=\"+Inf\"}} {}", times.count())?;
        writeln!(self.0, "concord_{name}_sum {}", seconds(times.sum))?;
        writeln!(self.0, "concord_{name}_count {}", times.count())
    }
}
