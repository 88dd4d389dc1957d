//! Bounds on what a SCAN of all keys can count.

use super::register::Lifetimes;
use super::{Interval, Wrong};

pub(super) struct Scan {
    pub(super) index: usize,
    pub(super) during: Interval,
    pub(super) entries: u64,
    pub(super) bytes: u64,
}

/// The stretches of time in which each key is certain to be present, or absent.
#[derive(Default)]
pub(super) struct KeyPresence {
    keys: u64,
    surely_present: Vec<Interval>,
    surely_absent: Vec<Interval>,
}

impl KeyPresence {
    pub(super) fn add_key(&mut self, lifetimes: &Lifetimes) {
        self.keys += 1;
        add_gaps(&lifetimes.absent, &mut self.surely_present);
        add_gaps(&lifetimes.present, &mut self.surely_absent);
    }

    /// `scans` are in order of arrival.
    pub(super) fn check(self, scans: &[Scan], entry_bytes: Option<u64>) -> Result<(), Wrong> {
        let present = count_covering(self.surely_present, scans);
        let absent = count_covering(self.surely_absent, scans);
        for ((scan, least), absent) in scans.iter().zip(present).zip(absent) {
            let (&Scan { index, entries, bytes, .. }, most) = (scan, self.keys - absent);
            let problem = if !(least..=most).contains(&entries) {
                let held =
                    if least == most { most.to_string() } else { format!("{least} to {most}") };
                format!("it counted {entries} entries while the store held {held}")
            } else if let Some(each) = entry_bytes.filter(|each| bytes != entries * each) {
                format!("it counted {bytes} bytes in {entries} entries of {each} bytes each")
            } else {
                continue;
            };
            return Err(Wrong { index, problem });
        }
        Ok(())
    }
}

/// Adds the time that lies outside the sorted and `disjoint` intervals.
fn add_gaps(disjoint: &[Interval], gaps: &mut Vec<Interval>) {
    let mut start = i64::MIN;
    for interval in disjoint {
        if start < interval.start {
            gaps.push(Interval { start, end: interval.start - 1 });
        }
        let Some(next) = interval.end.checked_add(1) else { return };
        start = next;
    }
    gaps.push(Interval { start, end: i64::MAX });
}

/// For each scan, how many of `intervals` cover the whole of it.
fn count_covering(mut intervals: Vec<Interval>, scans: &[Scan]) -> Vec<u64> {
    intervals.sort_unstable_by_key(|interval| interval.start);
    let mut ends: Vec<_> = intervals.iter().map(|interval| interval.end).collect();
    ends.sort_unstable();
    let rank = |instant| ends.partition_point(|&end| end < instant);

    let mut begun_by_end = FenwickTree(vec![0; ends.len()]);
    let mut begun = 0;
    let count = |scan: &Scan| {
        while let Some(next) = intervals.get(begun).filter(|next| next.start <= scan.during.start) {
            begun_by_end.add_one(rank(next.end));
            begun += 1;
        }
        begun as u64 - begun_by_end.sum_below(rank(scan.during.end))
    };
    scans.iter().map(count).collect()
}

/// Counters whose prefix sums take logarithmic time.
struct FenwickTree(Vec<u64>);

impl FenwickTree {
    fn add_one(&mut self, mut slot: usize) {
        while let Some(count) = self.0.get_mut(slot) {
            *count += 1;
            slot |= slot + 1;
        }
    }

    fn sum_below(&self, mut slot: usize) -> u64 {
        let mut sum = 0;
        while slot > 0 {
            sum += self.0[slot - 1];
            slot &= slot - 1;
        }
        sum
    }
}
