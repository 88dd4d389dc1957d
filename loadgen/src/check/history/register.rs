//! What one key can have held, and when.
//!
//! A write is *settled* once it, or a read of its value, has been answered. An operation that
//! arrives after that and writes or reads something else proves that the write was replaced, and
//! so ends its lifetime. A read is right if it overlaps the lifetime of a write of what it saw.
//!
//! With PUTs alone, whose values are unique, this is a full test of linearisability. DELETEs all
//! look alike, so a read of absence is credited to whichever one suits it.

use std::collections::HashMap;

use super::{Interval, Wrong};
use crate::spelling::quote;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
}

pub(super) struct Operation<'a> {
    pub(super) index: usize,
    pub(super) during: Interval,
    pub(super) access: Access,
    /// What it wrote or saw; `None` is absence.
    pub(super) value: Option<&'a [u8]>,
}

/// When the key may have had a value, and when it may have had none. Both are sorted by start.
pub(super) struct Lifetimes {
    pub(super) present: Vec<Interval>,
    pub(super) absent: Vec<Interval>,
}

/// Checks the reads in `history`, which is in order of arrival.
pub(super) fn check(key: &[u8], history: &[Operation<'_>]) -> Result<Lifetimes, Wrong> {
    let puts: HashMap<&[u8], usize> = (history.iter().enumerate())
        .filter(|(_, operation)| operation.access == Access::Write)
        .filter_map(|(place, put)| Some((put.value?, place)))
        .collect();
    let sources: Vec<_> = history.iter().map(|op| puts.get(op.value?).copied()).collect();
    let evidence = Evidence::new(history, &sources);

    let initial = Interval { start: i64::MIN, end: evidence.replaced_by(None, i64::MIN) };
    let mut lifetimes = Lifetimes { present: Vec::new(), absent: vec![initial] };
    for (place, write) in history.iter().enumerate().filter(|(_, op)| op.access == Access::Write) {
        let list =
            if write.value.is_some() { &mut lifetimes.present } else { &mut lifetimes.absent };
        extend(list, evidence.lifetime(place));
    }

    for (read, source) in history.iter().zip(&sources).filter(|(op, _)| op.access == Access::Read) {
        let problem = match (read.value, *source) {
            (None, _) if overlaps_any(&lifetimes.absent, read.during) => continue,
            (None, _) => "although the key had a value throughout".to_owned(),
            (Some(_), None) => "which no request wrote to that key".to_owned(),
            (Some(_), Some(put)) if history[put].during.start > read.during.end => {
                format!("which request {} was yet to write", history[put].index)
            }
            (Some(_), Some(put)) if evidence.lifetime(put).end < read.during.start => {
                format!("which request {} wrote but was stale by then", history[put].index)
            }
            (Some(_), Some(_)) => continue,
        };
        let seen = read.value.map_or("nothing".to_owned(), |value| quote(value, value.len()));
        let problem = format!("{} gave {seen}, {problem}", quote(key, key.len()));
        return Err(Wrong { index: read.index, problem });
    }
    Ok(lifetimes)
}

/// Adds an interval that starts no earlier than those of `disjoint`, keeping them disjoint.
fn extend(disjoint: &mut Vec<Interval>, next: Interval) {
    match disjoint.last_mut() {
        Some(last) if last.end >= next.start => last.end = last.end.max(next.end),
        _ => disjoint.push(next),
    }
}

fn overlaps_any(disjoint: &[Interval], during: Interval) -> bool {
    let first_not_over = disjoint.partition_point(|interval| interval.end < during.start);
    disjoint.get(first_not_over).is_some_and(|interval| interval.start <= during.end)
}

/// Says how soon a value is known to have been replaced.
struct Evidence<'h, 'a> {
    history: &'h [Operation<'a>],
    /// For each write, when it is settled.
    settled: Vec<i64>,
    /// For each place in the history, the soonest proofs among the operations from there on.
    proofs: Vec<Proofs<'a>>,
}

/// The soonest instant by which the key had taken some value, and the soonest for any other value.
#[derive(Clone, Copy)]
struct Proofs<'a> {
    value: Option<&'a [u8]>,
    soonest: i64,
    soonest_other: i64,
}

impl<'h, 'a> Evidence<'h, 'a> {
    /// `sources` has, for each operation, the place of the PUT of its value.
    fn new(history: &'h [Operation<'a>], sources: &[Option<usize>]) -> Self {
        let mut settled: Vec<_> = history.iter().map(|operation| operation.during.end).collect();
        for (operation, &source) in history.iter().zip(sources) {
            if let Some(put) =
                source.filter(|&put| history[put].during.start <= operation.during.end)
            {
                settled[put] = settled[put].min(operation.during.end);
            }
        }

        let mut best = Proofs { value: None, soonest: i64::MAX, soonest_other: i64::MAX };
        let mut proofs = vec![best; history.len() + 1];
        for (place, &Operation { during, value, .. }) in history.iter().enumerate().rev() {
            // An operation proves nothing about the time before its arrival. Otherwise a wrong read
            // could make an earlier, correct read look stale.
            let by = settled[sources[place].unwrap_or(place)].max(during.start);
            if value == best.value {
                best.soonest = best.soonest.min(by);
            } else if by < best.soonest {
                best = Proofs { value, soonest: by, soonest_other: best.soonest };
            } else {
                best.soonest_other = best.soonest_other.min(by);
            }
            proofs[place] = best;
        }
        Self { history, settled, proofs }
    }

    /// The instant by which `value`, written no later than `settled`, was gone for certain.
    fn replaced_by(&self, value: Option<&[u8]>, settled: i64) -> i64 {
        let later = self.proofs[self.history.partition_point(|op| op.during.start <= settled)];
        if later.value == value { later.soonest_other } else { later.soonest }
    }

    /// When a read may see the write at `place`.
    fn lifetime(&self, place: usize) -> Interval {
        let write = &self.history[place];
        Interval {
            start: write.during.start,
            end: self.replaced_by(write.value, self.settled[place]),
        }
    }
}
