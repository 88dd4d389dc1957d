//! What both the terminal and the web page say in words.

use std::fmt::{self, Display, Formatter};

use concord_base::Nanos;

use super::{
    Client, ClientCheck, Counts, Disturbance, Figure, Phase, Point, Run, Server, ServiceSource,
    Setup, StallFloor, SweepReport, Unit, Verdict,
};
use crate::Rate;

/// A topic, and one or more lines about it.
pub(super) type Remark = (&'static str, String);

/// A thread that spins gets less of a core than this only if it shares it.
const WHOLE_CORE: f64 = 0.9;

impl Setup {
    pub(super) fn heading(&self) -> Vec<Remark> {
        let Self { workload, arrivals, seed, mode, target, .. } = self;
        let details = self
            .server
            .iter()
            .map(Server::to_string)
            .chain(self.client.iter().map(Client::to_string));
        let mut remarks = Vec::from_iter(self.label.clone().map(|label| ("label", label)));
        remarks
            .push(("workload", format!("{workload}, {arrivals} arrivals, seed {seed} ({mode})")));
        remarks
            .push(("server", details.fold(target.clone(), |text, detail| text + "\n" + &detail)));
        remarks
    }

    pub(super) fn caveats(&self) -> Vec<Remark> {
        let when = if self.caveat().is_empty() { "with no load, " } else { "" };
        let notes = self.notes.iter().map(|note| ("note", note.clone()));
        [("stalls", format!("{when}{}", self.stall_floor))].into_iter().chain(notes).collect()
    }
}

impl Run {
    pub(super) fn overview(&self) -> Vec<Remark> {
        let mut load = format!(
            "{}{} for {}",
            self.stages.as_ref().map_or(String::new(), |stages| format!("{stages}\na mean of ")),
            self.rate,
            Nanos::from_micros((self.duration_s * 1e6).round() as u64)
        );
        load.extend(self.offered_cores.map(|cores| format!(", {cores:.2} cores of work")));
        load += &format!("; {} completed", self.completed_rate);
        if self.interrupted {
            load += if self.warm_up_s > 0.0 {
                "\ninterrupted"
            } else {
                "\ninterrupted early, so the figures include the warm-up"
            };
        }
        let mut requests = self.overall.counts.to_string();
        let statuses = self.client_check.iter().flat_map(|client| &client.statuses);
        for (index, (code, count)) in statuses.enumerate() {
            requests +=
                &format!("{}{count} had status {code}", if index == 0 { "\n" } else { ", " });
        }
        requests.extend(
            self.first_failure.iter().map(|request| format!("\nthe first to fail was {request}")),
        );
        requests.extend(
            self.first_rejection
                .iter()
                .map(|request| format!("\nthe first rejected was {request}")),
        );
        vec![("load", load), ("requests", requests)]
    }

    pub(super) fn checks(&self) -> Vec<Remark> {
        let service = self.service_source.map(|source| ("service", source.to_string()));
        let client = self.client_check.as_ref().map(|client| {
            (
                "client",
                format!(
                    "{} fell due; it {client}",
                    Rate(self.overall.counts.sent as f64 / self.duration_s)
                ),
            )
        });
        let drift = self.stages.is_none().then(|| ("drift", self.drift()));
        let paused = if client.is_some() { "the client" } else { "the whole server" };
        let machine = self.disturbance.map(|disturbance| ("machine", disturbance.describe(paused)));
        [service, client, drift, machine].into_iter().flatten().collect()
    }

    fn drift(&self) -> String {
        let drifts = || self.classes.iter().filter_map(|(name, class)| Some((name, class.drift?)));
        let moved = drifts().filter(|(_, drift)| drift.drifting).map(|(name, drift)| {
            let [early, late] =
                [drift.early_us, drift.late_us].map(|figure| Unit::Micros.show(figure));
            format!("the median of {name} went from {early} to {late}")
        });
        match moved.collect::<Vec<_>>().join(", ") {
            _ if drifts().next().is_none() => {
                "cannot tell: too few requests were completed".to_owned()
            }
            moved if moved.is_empty() => "none: latency was steady".to_owned(),
            moved => format!("LATENCY WAS STILL DRIFTING: {moved}"),
        }
    }

    /// The objective that was nearest to failing or failed by most, and whatever else went wrong.
    pub(super) fn tightest_objective(&self) -> String {
        let strain = |verdict: &Verdict| verdict.measured.0 / verdict.limit;
        let tightest = self.objectives.iter().max_by(|a, b| strain(a).total_cmp(&strain(b)));
        let mut reason = tightest.map_or("no samples".to_owned(), |verdict| {
            let Verdict { class, objective, measured, unit, .. } = verdict;
            format!("{class}:{objective} at {}", unit.show(*measured))
        });
        let Counts { sent, rejected, failed, lost, .. } = self.overall.counts;
        for (count, what) in [(rejected, "rejected"), (failed, "failed"), (lost, "lost")] {
            reason.extend((count > 0).then(|| format!(", {count} of {sent} {what}")));
        }
        reason.extend(self.is_backlog_growing().then_some(", backlog growing"));
        reason.extend(
            self.client_check
                .as_ref()
                .filter(|client| client.was_bottleneck)
                .map(|_| ", client was the bottleneck"),
        );
        reason.extend((!self.met && self.is_disturbed()).then_some(", disturbed"));
        reason
    }

    /// Whether the run met its objectives, and if not, why, in a few words.
    pub fn conclusion(&self) -> String {
        let missed = self.objectives.iter().filter(|verdict| !verdict.met);
        let mut reasons: Vec<_> =
            missed.map(|one| format!("{}:{}", one.class, one.objective)).collect();
        if self.is_backlog_growing() {
            reasons.push("the backlog was still growing".to_owned());
        }
        let reasons = reasons.join(", ");
        let mut text = match (self.met, self.objectives.is_empty()) {
            _ if self.interrupted => {
                return "interrupted, so the run as a whole is not judged".to_owned();
            }
            (true, _) => return "objectives met".to_owned(),
            (false, true) if self.overall.samples == 0 => {
                "objectives not met (no samples to judge by)".to_owned()
            }
            (false, true) if reasons.is_empty() => {
                "no objective was judged (give one with --slo)".to_owned()
            }
            (false, true) => {
                format!("no objective was judged (give one with --slo), but {reasons}")
            }
            (false, false) if self.is_disturbed() => {
                format!("objectives not met ({reasons}), in a run that the machine disturbed")
            }
            (false, false) => format!("objectives not met ({reasons})"),
        };
        text.extend(self.held_back_share().map(|share| {
            format!(
                "; {:.0}% of the requests waited for a connection, so more --connections may help",
                share * 100.0
            )
        }));
        text
    }
}

impl SweepReport {
    /// The rate that it found, or why there is none.
    pub(super) fn conclusion(&self) -> String {
        let passed = self.points.iter().filter(|point| point.run.met).map(|point| point.run.rate);
        match (self.confirmation(), self.useful_cores, passed.max_by(|a, b| a.0.total_cmp(&b.0))) {
            (Some(_), ..) if self.interrupted => {
                format!("interrupted: {} was confirmed, and a higher rate might be", self.max_rate)
            }
            (Some(run), Some(cores), _) => {
                let label = if run.service_source == Some(ServiceSource::Instrumented) {
                    " (instrumented)"
                } else {
                    ""
                };
                format!("{}, {cores:.2} useful cores{label}", self.max_rate)
            }
            (Some(_), None, _) => self.max_rate.to_string(),
            (None, _, Some(rate)) if self.interrupted => {
                format!("interrupted: {rate} had passed a short run, but was not confirmed")
            }
            (None, ..) if self.interrupted => "interrupted before any rate had passed".to_owned(),
            (None, ..) => "no rate met the objectives".to_owned(),
        }
    }
}

impl Disturbance {
    /// `paused` names what was watched for pauses.
    fn describe(self, paused: &str) -> String {
        let mut text = format!(
            "during the run, {paused} paused for {:.2}% of the time",
            self.paused_share * 100.0
        );
        if self.longest_pause_us > 0.0 {
            text +=
                &format!(", and for at most {}", Unit::Micros.show(Figure(self.longest_pause_us)));
        }
        for (share, taker) in
            [(self.stolen_share, "the host"), (self.others_share, "other processes")]
        {
            text.extend(
                (share >= 0.01)
                    .then(|| format!("; {taker} took {:.0}% of the cores", share * 100.0)),
            );
        }
        text.extend(
            self.disturbed
                .then_some("\nTHE RUN WAS DISTURBED: its tail partly describes the machine"),
        );
        text
    }
}

impl Display for Point {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let result = if self.run.met { "pass" } else { "fail" };
        write!(f, "{} {}: {result}, {}", self.phase, self.run.rate, self.run.tightest_objective())
    }
}

impl Display for Phase {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Search => "search",
            Self::Repeat => "repeat",
            Self::Curve => "curve",
            Self::Confirm => "confirm",
            Self::Disturbed => "disturbed",
        })
    }
}

impl Display for Counts {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { sent, completed, rejected, failed, lost, preemptions } = self;
        write!(
            f,
            "{sent} sent, {completed} completed, {rejected} rejected, {failed} failed, {lost} lost"
        )?;
        preemptions.map_or(Ok(()), |preemptions| write!(f, "; {preemptions} preemptions"))
    }
}

impl Display for ClientCheck {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "sent {}, and was busy for {:.0}% of the time",
            self.sent_rate,
            self.busy_share * 100.0
        )?;
        if let Some(late) = self.lateness_us {
            let [p50, p95, p99, _, max] = late.figures().map(|figure| Unit::Micros.show(figure));
            write!(f, "\nit sent late by {p50} (p50), {p95} (p95), {p99} (p99), {max} (max)")?;
        }
        if !self.spoils.is_empty() {
            write!(f, ", which spoils {}", self.spoils.join(", "))?;
        }
        for (count, what) in [
            (
                self.held_back,
                "requests were held back until a connection had room: see --connections and --pipeline",
            ),
            (self.unsent, "requests were still waiting at the end, and count as sent and lost"),
            (self.reconnections, "connections were closed by the server, and opened again"),
            (self.resent, "requests were unanswered then, and were sent again"),
            (self.dropped_replies, "replies were dropped here, because they were not read in time"),
        ] {
            if count > 0 {
                write!(f, "\n{count} {what}")?;
            }
        }
        if let Some(first) = &self.first_error {
            write!(
                f,
                "\nit kept going after {} errors, of which this was the first: {first}",
                self.errors
            )?;
        }
        let is_sharing = self.core_share < WHOLE_CORE;
        if is_sharing {
            let percent = (self.core_share * 100.0).floor();
            write!(
                f,
                "\nit had only {percent:.0}% of a core: give it --cores that are free of the server and of other work"
            )?;
        }
        f.write_str(match (self.was_bottleneck, is_sharing) {
            (true, _) => "\nTHE CLIENT WAS THE BOTTLENECK: give it more cores, or lower the rate",
            (false, true) => "",
            (false, false) => "\nthe client was not the bottleneck",
        })
    }
}

impl Display for Client {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let count = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        write!(
            f,
            "{} from {}",
            count(self.connections, "connection"),
            count(self.threads, "thread")
        )?;
        if !self.cores.is_empty() {
            write!(f, " pinned to {:?}", self.cores)?;
        }
        f.write_str(if self.dpdk { " through DPDK" } else { "" })?;
        f.write_str(if self.separate_classes { ", separate for each class" } else { "" })?;
        self.pipeline.map_or(Ok(()), |depth| write!(f, ", at most {depth} unanswered on each"))
    }
}

impl Display for Server {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let plural = if self.workers == 1 { "" } else { "s" };
        let dispatcher = match (self.dispatchers, self.dispatcher_works) {
            (0 | 1, false) => String::new(),
            (0 | 1, true) => " and the dispatcher".to_owned(),
            (several, false) => format!(" under {several} dispatchers"),
            (several, true) => format!(" and {several} dispatchers"),
        };
        let quantum = self.quantum_us.map_or("off".to_owned(), |quantum| format!("{quantum}us"));
        let probes = if self.has_probes { "probes" } else { "no probes" };
        write!(f, "{} worker{plural}{dispatcher}, quantum {quantum}, {probes}", self.workers)
    }
}

impl Display for ServiceSource {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Work => "each request's stated work",
            Self::Baseline => "medians of an unloaded run of the baseline",
            Self::File => "as given in the workload file",
            Self::Instrumented => {
                "instrumented: the server's own unloaded medians (--baseline leaves probes out)"
            }
        })
    }
}

impl Display for StallFloor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let spoiled =
            if self.spoils.is_empty() { "no percentile".into() } else { self.spoils.join(", ") };
        write!(
            f,
            "{:.0} a second on each core; {:.2}% of arrivals would wait over {}us, \
             which spoils {spoiled}",
            self.stalls_per_second,
            self.delayed_share * 100.0,
            self.threshold_us,
        )?;
        if let Some(joint) = self.joint_share {
            write!(f, " where one core is needed; {:.3}% on all cores at once", joint * 100.0)?;
        }
        let is_busy = self.spoils.iter().any(|level| level == "p95");
        f.write_str(if is_busy {
            "\nTHE MACHINE IS BUSY, so these figures say little about the server"
        } else {
            ""
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::measure::Stalls;

    #[test]
    fn a_busy_machine_is_called_so() {
        let is_called_busy = |stalled_ms| {
            let stalls = Stalls {
                joint_lengths: None,
                lengths: vec![Duration::from_millis(stalled_ms)],
                core_time: Duration::from_secs(1),
            };
            stalls.floor().to_string().contains("BUSY")
        };
        assert_eq!([20, 100].map(is_called_busy), [false, true]);
    }
}
