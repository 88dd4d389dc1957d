//! CSV traces, our own and Twitter's. They are streamed: read once to be checked and summed up, and
//! again by each run.

mod layout;
mod lines;
mod rows;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use concord_base::Nanos;

use self::layout::Layout;
pub(super) use self::layout::is_likely;
pub(super) use self::rows::{Row, Rows};
use super::keys::KeyFormat;
use super::value::Fingerprint;
use super::{
    Amount, Arrivals, Class, KeySpace, Popularity, Protocol, Shape, Times, Verb, Workload,
    check_class_name, name_of_file,
};
use crate::rate::seconds;
use crate::{Error, Rate};

pub(super) const CHANGED: &str = "the trace has changed since the command began";
const SECOND: Nanos = Nanos::from_millis(1_000);
const EXAMPLES_PER_CLASS: usize = 64;
/// How many keys are remembered while loading. One that is forgotten is merely loaded again.
const KEY_MEMORY: usize = 1 << 18;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Trace {
    pub(super) path: PathBuf,
    pub(super) rows: u64,
    start: Nanos,
    /// The time from the first row to its repeat. Zero if there are no times.
    pub(super) span: Nanos,
    /// For a trace that counts in whole seconds: each of those, with its number of rows.
    seconds: Vec<(Nanos, u64)>,
    /// Each class's first rows, for unloaded runs.
    pub(super) examples: Vec<Vec<Row>>,
    pub(super) verbs: Vec<Verb>,
    ignored_columns: Vec<String>,
}

/// The least, the greatest and the sum of some numbers.
#[derive(Clone, Copy, Default)]
struct Stats {
    count: u64,
    least: u64,
    most: u64,
    sum: f64,
}

impl Stats {
    fn add(&mut self, value: u64) {
        self.least = if self.count == 0 { value } else { self.least.min(value) };
        self.count += 1;
        self.most = self.most.max(value);
        self.sum += value as f64;
    }

    fn amount(self) -> Amount {
        Amount::observed(self.least, self.most, self.sum / self.count.max(1) as f64)
    }
}

pub(super) fn read_workload(path: &Path) -> Result<Workload, Error> {
    let (mut examples, mut verbs) = (Vec::<Vec<Row>>::new(), Vec::new());
    let (mut amounts, mut sizes) = (Vec::<Stats>::new(), Stats::default());
    let trace = Trace::summarise(path, Layout::check_requests, |row| {
        let class =
            examples.iter().position(|rows| rows[0].class == row.class).unwrap_or(examples.len());
        if class == examples.len() {
            check_class_name(&row.class, class)?;
            examples.push(Vec::new());
            amounts.push(Stats::default());
        }
        if examples[class].len() < EXAMPLES_PER_CLASS {
            examples[class].push(row.clone());
        }
        amounts[class].add(row.amount);
        verbs.extend(row.verb.filter(|verb| !verbs.contains(verb)));
        if row.is_hit() || row.verb.is_some_and(Verb::writes_value) {
            sizes.add(row.amount);
        }
        Ok(())
    })?;
    let class = |(rows, amounts): (&Vec<Row>, Stats)| {
        let shape = match rows[0].verb {
            Some(verb) => {
                Shape::Keyed { verb, popularity: Popularity::Uniform, amount: amounts.amount() }
            }
            None => Shape::Work(amounts.amount()),
        };
        Class::new(&rows[0].class, amounts.count as f64, shape)
    };
    let classes = examples.iter().zip(amounts).map(class).collect();
    let keys = KeySpace { count: 0, format: KeyFormat::sized(16), value_size: sizes.amount() };
    let protocol = if verbs.is_empty() { Protocol::Synthetic } else { Protocol::KeyValue(keys) };
    let trace = Arc::new(Trace { examples, verbs, ..trace });
    Ok(Workload {
        arrivals: if trace.span > Nanos::ZERO {
            Arrivals::traced(trace.clone())
        } else {
            Arrivals::default()
        },
        trace: Some(trace.clone()),
        ..Workload::new(name_of_file(path), protocol, classes)
            .ignoring("columns", &trace.ignored_columns)
    })
}

impl Trace {
    /// A trace of which only the times will be used.
    pub(super) fn of_times(path: &Path) -> Result<Self, Error> {
        Some(Self::summarise(path, Layout::check_times, |_| Ok(()))?)
            .filter(|trace| trace.span > Nanos::ZERO)
            .ok_or_else(|| Error::in_file(path, None, "arrivals need at least two different times"))
    }

    fn summarise(
        path: &Path,
        check: impl FnOnce(&Layout) -> Result<(), &'static str>,
        mut visit: impl FnMut(&Row) -> Result<(), String>,
    ) -> Result<Self, Error> {
        let mut rows = Rows::open(path)?;
        check(&rows.layout).map_err(|why| rows.error(why))?;
        let (mut trace, mut last) =
            (Self { path: path.to_owned(), ..Self::default() }, Nanos::ZERO);
        while rows.advance()? {
            visit(&rows.row).map_err(|why| rows.error(why))?;
            let time = rows.row.time;
            if trace.rows == 0 {
                trace.start = time;
            }
            match (&rows.layout, trace.seconds.last_mut()) {
                // Twitter's rows may be out of order, since its clients' clocks need not agree.
                (Layout::Twitter, Some((_, count))) if time <= last => *count += 1,
                (Layout::Twitter, _) => trace.seconds.push((time.since(trace.start), 1)),
                _ if time < last => {
                    return Err(
                        rows.error("this is earlier than the row before: sort the trace by time")
                    );
                }
                _ => {}
            }
            trace.rows += 1;
            last = last.max(time);
        }
        if trace.rows == 0 {
            return Err(rows.error("the trace has no rows"));
        }
        let length = last.since(trace.start);
        let gap = if trace.seconds.is_empty() {
            Nanos(length.0 / (trace.rows - 1).max(1))
        } else {
            SECOND
        };
        Ok(Self { span: length + gap, ignored_columns: rows.layout.ignored().to_vec(), ..trace })
    }

    pub(super) fn rows(&self) -> Result<Rows, Error> {
        Rows::open(&self.path)
    }

    pub(super) fn rate(&self) -> Rate {
        Rate(self.rows as f64 / seconds(self.span))
    }

    /// The arrival times, from zero. They never end, since the trace repeats. The rows of a whole
    /// second are spread over it.
    pub(super) fn times(&self) -> Result<Times, Error> {
        let (count, start, span) = (self.rows, self.start, self.span);
        let within_lap: Times = if self.seconds.is_empty() {
            let mut rows = self.rows()?;
            Box::new(std::iter::repeat_with(move || {
                rows.advance_cyclically().map(|()| rows.row.time.since(start))
            }))
        } else {
            let spread = |(second, rows): (Nanos, u64)| {
                (0..rows).map(move |row| Ok(second + Nanos(SECOND.0 * row / rows)))
            };
            Box::new(self.seconds.clone().into_iter().cycle().flat_map(spread))
        };
        Ok(Box::new(
            (0..)
                .zip(within_lap)
                .map(move |(row, time): (u64, _)| Ok(time? + span * (row / count))),
        ))
    }

    /// Passes `load` each key that the first `requests` rows find before they write it, with its size.
    pub(super) fn keys_to_load(
        &self,
        requests: u64,
        mut load: impl FnMut(&[u8], u64) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (mut rows, mut seen) = (self.rows()?, vec![None; KEY_MEMORY]);
        for _ in 0..requests.min(self.rows) {
            rows.advance_cyclically()?;
            let key = Fingerprint::of(&rows.row.key);
            let is_miss =
                rows.row.verb.is_some_and(|verb| !verb.changes_key()) && !rows.row.is_hit();
            if !is_miss
                && seen[key.0 as usize % KEY_MEMORY].replace(key) != Some(key)
                && rows.row.is_hit()
            {
                load(&rows.row.key, rows.row.amount)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
