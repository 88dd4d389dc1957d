//! The rules and the maps. There are two copies: dispatchers read one while a change is made to the other,
//! and then the two swap places.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::entries::{Entries, Entry};
use crate::hits::HitCounters;
use crate::map::MapId;
use crate::{MAX_KEY, Rule, Verdict};

#[derive(Clone)]
pub(crate) struct Tables {
    /// A number unique to this fast path, by which its maps are told from those of another.
    pub(crate) owner: u64,
    /// In the order in which they are tried.
    pub(crate) rules: Vec<NamedRule>,
    pub(crate) maps: Vec<Entries>,
}

#[derive(Clone)]
pub(crate) struct NamedRule {
    pub(crate) name: String,
    /// The rule's index in the kernel's counters, below `MAX_RULES`. A rule that replaces this one keeps it.
    pub(crate) slot: usize,
    pub(crate) rule: Rule,
    pub(crate) counters: Arc<HitCounters>,
}

#[derive(Clone)]
pub(crate) enum Change {
    Rules(Vec<NamedRule>),
    /// Adds a map with this capacity.
    NewMap(usize),
    /// `None` removes the key.
    Entry {
        map: usize,
        key: Arc<[u8]>,
        entry: Option<Arc<Entry>>,
    },
}

impl Tables {
    pub(crate) fn new() -> Self {
        static OWNERS: AtomicU64 = AtomicU64::new(0);
        Self { owner: OWNERS.fetch_add(1, Relaxed), rules: Vec::new(), maps: Vec::new() }
    }

    pub(crate) fn rule(&self, name: &str) -> Option<&NamedRule> {
        self.rules.iter().find(|named| named.name == name)
    }

    #[inline]
    pub(crate) fn look_up(&self, map: MapId, key: &[u8]) -> Option<Verdict<'_>> {
        let map =
            self.maps.get(map.index).filter(|_| map.owner == self.owner && key.len() <= MAX_KEY)?;
        let entry = map.get(key)?;
        entry.hits.fetch_add(1, Relaxed);
        Some(entry.verdict.get())
    }
}

impl left_right::Absorb<Change> for Tables {
    fn absorb_first(&mut self, change: &mut Change, other: &Self) {
        self.absorb_second(change.clone(), other);
    }

    fn absorb_second(&mut self, change: Change, _: &Self) {
        match change {
            Change::Rules(rules) => self.rules = rules,
            Change::NewMap(capacity) => self.maps.push(Entries::new(capacity)),
            Change::Entry { map, key, entry } => self.maps[map].set(key, entry),
        }
    }

    fn sync_with(&mut self, first: &Self) {
        self.clone_from(first);
    }
}
