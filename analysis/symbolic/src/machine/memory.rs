//! What a path has written to one object.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::rc::Rc;

use crate::expr::{Expr, Op, Source, Sum, mask};

/// An offset in an object, with its bounds on this path.
#[derive(Clone, Copy)]
pub(crate) struct Offset {
    pub(crate) value: Expr,
    pub(crate) least: u64,
    pub(crate) most: u64,
}

impl Offset {
    pub(crate) fn new(value: Expr) -> Self {
        Self { value, least: value.least, most: value.most }
    }

    pub(crate) fn plus(self, bytes: u32) -> Self {
        let (value, bytes) = (self.value.plus(bytes.into()), u64::from(bytes));
        self.most.checked_add(bytes).map_or(Self::new(value), |most| Self {
            value,
            least: self.least + bytes,
            most,
        })
    }

    /// The bytes that an access of that size may touch.
    pub(crate) fn span(self, bytes: u64) -> RangeInclusive<u64> {
        self.most.checked_add(bytes - 1).map_or(0..=u64::MAX, |last| self.least..=last)
    }
}

fn overlap(one: &RangeInclusive<u64>, other: &RangeInclusive<u64>) -> bool {
    one.start() <= other.end() && other.start() <= one.end()
}

#[derive(Clone, Default)]
pub(crate) struct Contents {
    /// The latest writes, all at known offsets. They do not overlap.
    cells: BTreeMap<u64, Expr>,
    /// The last update before `cells`, and the contents before that.
    earlier: Option<Rc<(MemoryUpdate, Contents)>>,
}

pub(super) struct Differences {
    pub(super) common: Contents,
    /// The offsets and sizes of the values that are known on both sides.
    pub(super) cells: BTreeSet<(u64, u32)>,
    pub(super) spans: Vec<RangeInclusive<u64>>,
}

enum MemoryUpdate {
    Written(Offset, Expr),
    /// A summarised loop may have written these bytes, so they now come from an untracked source.
    /// If there is an offset, bytes from there up are unchanged.
    Forgotten(RangeInclusive<u64>, Source, Option<Expr>),
}

/// Reads an object's initial contents.
pub(crate) type ReadInitial<'a> = dyn FnMut(Offset, u32) -> Expr + 'a;

impl Contents {
    pub(crate) fn write(&mut self, offset: Offset, value: Expr) {
        let bytes = u64::from(value.width / 8);
        let Some((start, end)) =
            offset.value.value().and_then(|start| Some((start, start.checked_add(bytes)?)))
        else {
            return self.change(MemoryUpdate::Written(offset, value));
        };
        for (at, old) in self.cells_in(&(start..=end - 1)) {
            self.cells.remove(&at);
            if at < start {
                self.cells.insert(at, old.extract(0, 8 * (start - at) as u32));
            }
            let covered = 8 * (end - at) as u32;
            if covered < old.width {
                self.cells.insert(end, old.extract(covered, old.width - covered));
            }
        }
        self.cells.insert(start, value);
    }

    pub(crate) fn forget(&mut self, span: RangeInclusive<u64>, source: Source, end: Option<Expr>) {
        self.change(MemoryUpdate::Forgotten(span, source, end));
    }

    /// What two objects' contents have in common, and where later writes may have made them differ.
    pub(super) fn differences(&self, other: &Self) -> Differences {
        let sides = [self, other].map(|top| {
            Vec::from_iter(std::iter::successors(Some(top), |layer| {
                Some(&layer.earlier.as_ref()?.1)
            }))
        });
        let is_same = |(one, other): &(&&Self, &&Self)| std::ptr::eq(**one, **other);
        let shared = sides[0].iter().rev().zip(sides[1].iter().rev()).take_while(is_same).count();
        let (mut cells, mut spans) = (BTreeSet::new(), Vec::new());
        for own in sides.iter().map(|side| &side[..side.len() - shared]) {
            let all = own.iter().flat_map(|layer| &layer.cells);
            cells.extend(all.map(|(&at, cell)| (at, cell.width / 8)));
            // The update beneath the last layer of its own leads to a shared one, so it is shared.
            let updates =
                own[..own.len().saturating_sub(1)].iter().flat_map(|layer| &layer.earlier);
            spans.extend(updates.map(|earlier| match &earlier.0 {
                MemoryUpdate::Written(at, value) => at.span((value.width / 8).into()),
                MemoryUpdate::Forgotten(span, ..) => span.clone(),
            }));
        }
        spans.sort_unstable_by_key(|span| *span.start());
        spans.dedup_by(|later, earlier| {
            let is_joined = overlap(later, earlier);
            if is_joined {
                *earlier = *earlier.start()..=*later.end().max(earlier.end());
            }
            is_joined
        });
        let earlier = sides[0][sides[0].len() - shared - 1].earlier.clone();
        Differences { common: Self { cells: BTreeMap::new(), earlier }, cells, spans }
    }

    fn change(&mut self, change: MemoryUpdate) {
        self.earlier = Some(Rc::new((change, std::mem::take(self))));
    }

    fn cells_in(&self, span: &RangeInclusive<u64>) -> Vec<(u64, Expr)> {
        let near = self.cells.range(span.start().saturating_sub(7)..=*span.end());
        near.filter(|&(at, cell)| at + u64::from(cell.width / 8) > *span.start())
            .map(|(&at, &cell)| (at, cell))
            .collect()
    }

    pub(crate) fn read(&self, offset: Offset, bytes: u32, first: &mut ReadInitial<'_>) -> Expr {
        self.read_whole(offset, bytes, first).unwrap_or_else(|| {
            let lower = self.read(offset, bytes / 2, first);
            self.read(offset.plus(bytes / 2), bytes - bytes / 2, first).concat(lower)
        })
    }

    /// `None` if some write may cover only a part of the read. That cannot happen for a single
    /// byte.
    fn read_whole(&self, offset: Offset, bytes: u32, first: &mut ReadInitial<'_>) -> Option<Expr> {
        let (span, width) = (offset.span(bytes.into()), 8 * bytes);
        let is_beyond =
            |end: Expr| (offset.value - end).value().is_some_and(|distance| distance as i64 >= 0);
        // The values that the read may give, each with its condition, the latest first.
        let mut candidates = Vec::new();
        let mut layer = Some(self);
        while let Some(own @ Self { earlier, .. }) = layer {
            for (at, cell) in own.cells_in(&span) {
                candidates.push(within(offset.value.plus(at.wrapping_neg()), bytes, cell)?);
            }
            match earlier.as_deref() {
                _ if candidates.iter().any(|(holds, _)| holds.value() == Some(1)) => break,
                Some((MemoryUpdate::Written(at, value), _))
                    if overlap(&span, &at.span((value.width / 8).into())) =>
                {
                    candidates.push(within(offset.value - at.value, bytes, *value)?);
                }
                // The loop may not have overwritten these bytes, so an earlier secret in them must
                // still count.
                Some((MemoryUpdate::Forgotten(untracked, source, end), below))
                    if overlap(&span, untracked) && !end.is_some_and(is_beyond) =>
                {
                    let unknown = Expr::plain(Op::Read(*source), width, &[offset.value]);
                    let before = below.read(offset, bytes, first);
                    candidates.push((
                        Expr::truth(true),
                        if before.has_secret { unknown ^ before } else { unknown },
                    ));
                }
                _ => {}
            }
            layer = earlier.as_deref().map(|(_, below)| below);
        }
        let certain = candidates.iter().position(|(holds, _)| holds.value() == Some(1));
        let last = certain.map_or_else(|| first(offset, bytes), |index| candidates[index].1);
        Some(
            candidates[..certain.unwrap_or(candidates.len())]
                .iter()
                .rev()
                .fold(last, |rest, &(holds, value)| holds.choose(value, rest)),
        )
    }
}

/// Whether a read that starts `distance` bytes into a write of `value` lies within it, and what it
/// then gives.
fn within(distance: Expr, bytes: u32, value: Expr) -> Option<(Expr, Expr)> {
    let (sum, written, width) = (Sum::of(distance), i64::from(value.width / 8), 8 * bytes);
    let step = mask(sum.variable_part().zeros);
    let is_possible = |start: &i64| (*start as u64).wrapping_sub(sum.constant) & step == 0;
    let mut starts = (1 - i64::from(bytes)..written).filter(is_possible);
    starts.try_fold((Expr::truth(false), Expr::number(0, width)), |(any, rest), start| {
        let holds = distance.equals(Expr::word(start as u64));
        if holds.value() == Some(0) {
            return Some((any, rest));
        }
        let part = (start >= 0 && start + i64::from(bytes) <= written)
            .then(|| value.extract(8 * start as u32, width))?;
        Some((any | holds, if any.value() == Some(0) { part } else { holds.choose(part, rest) }))
    })
}
