//! Every turn for a few seconds, in the JSON of Chrome's Trace Event Format, which Perfetto opens.
//!
//! Each group is a process. It has a track for each core, with the turns there, and one for each task, with what its requests did
//! between their turns.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::Arc;

use concord_base::Nanos;
use concord_dispatcher::{Phase, Report, Stop, TracedTurn};

use crate::cores::Window;

const VERSION: u32 = 1;
/// In all groups together. That makes about 50 MB of JSON.
const MAX_TURNS: usize = 250_000;
/// The tracks of tasks are numbered from here on, and those of cores from 1.
const FIRST_TASK_TRACK: usize = 1_000;
/// A shorter wait is only the time that it takes to reach a core.
const SHORTEST_WAIT: Nanos = Nanos::from_micros(1);

/// A trace that is being recorded.
pub(crate) struct Trace {
    began: Nanos,
}

impl Trace {
    pub(crate) fn begin(groups: &[Arc<Window>]) -> Self {
        let began = groups[0].clock.now();
        for group in groups {
            group.replace_trace(Vec::with_capacity(MAX_TURNS / groups.len()));
        }
        Self { began }
    }

    pub(crate) fn finish(self, groups: &[Arc<Window>]) -> String {
        let traces: Vec<_> = groups.iter().map(|group| group.replace_trace(Vec::new())).collect();
        let is_complete = traces.iter().all(|turns| turns.len() < MAX_TURNS / groups.len());
        let mut json = format!(
            r#"{{"otherData":{{"version":{VERSION},"is_complete":{is_complete}}},"displayTimeUnit":"ns","traceEvents":["#
        );
        for ((process, group), turns) in (1..).zip(groups).zip(traces) {
            let mut events =
                Events { json: &mut json, began: self.began, process, tracks: BTreeSet::new() };
            turns.iter().for_each(|turn| events.add_turn(group, turn));
            events.add_names();
        }
        json.pop();
        json + "\n]}\n"
    }
}

/// Writes one group's events, each followed by a comma.
struct Events<'a> {
    json: &'a mut String,
    began: Nanos,
    process: usize,
    tracks: BTreeSet<usize>,
}

impl Events<'_> {
    fn add_turn(&mut self, group: &Window, turn: &TracedTurn) {
        let TracedTurn {
            core,
            task,
            serial,
            class,
            wait,
            queue,
            report: Report { stop, ran, at, .. },
        } = *turn;
        let (class, started) = (group.classes.name(class), at.since(ran));
        let next = if stop == Stop::Finished { "finished" } else { Phase::after(stop).in_words() };
        self.add_span(
            1 + core.0,
            class,
            started,
            at,
            format_args!(r#""request":{serial},"then":"{next}""#),
        );
        let between = wait.map(|wait| (wait, queue.1)).into_iter().chain([(queue, started)]);
        for ((phase, since), until) in
            between.filter(|&((_, since), until)| until.since(since) >= SHORTEST_WAIT)
        {
            let details = format_args!(r#""request":{serial},"class":"{class}""#);
            self.add_span(FIRST_TASK_TRACK + task.index(), phase.in_words(), since, until, details);
        }
    }

    fn add_span(
        &mut self,
        track: usize,
        name: &str,
        start: Nanos,
        end: Nanos,
        details: std::fmt::Arguments<'_>,
    ) {
        let (start, process) = (start.max(self.began), self.process);
        let [at, length] =
            [start.since(self.began), end.since(start)].map(|time| time.0 as f64 / 1e3);
        self.tracks.insert(track);
        let _ = write!(
            self.json,
            "\n{{\"ph\":\"X\",\"pid\":{process},\"tid\":{track},\"name\":\"{name}\",\"ts\":{at},\"dur\":{length},\"args\":{{{details}}}}},"
        );
    }

    fn add_names(self) {
        let mut name = |kind: &str, track: usize, name: String| {
            let process = self.process;
            let _ = write!(
                self.json,
                "\n{{\"ph\":\"M\",\"pid\":{process},\"tid\":{track},\"name\":\"{kind}_name\",\"args\":{{\"name\":\"{name}\"}}}},"
            );
        };
        name("process", 0, format!("group {}", self.process - 1));
        for &track in &self.tracks {
            let title = match track.checked_sub(FIRST_TASK_TRACK) {
                Some(task) => format!("task {task}"),
                None => format!("core {}", track - 1),
            };
            name("thread", track, title);
        }
    }
}
