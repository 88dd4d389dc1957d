//! One map's entries. They are in many small tables, so that no change has to rebuild a large one.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use foldhash::HashMap;
use foldhash::quality::RandomState;

use crate::rule::OwnedVerdict;

const ENTRIES_PER_TABLE: usize = 512;

pub(crate) struct Entry {
    pub(crate) verdict: OwnedVerdict,
    pub(crate) hits: AtomicU64,
}

type EntryTable = HashMap<Arc<[u8]>, Arc<Entry>>;

#[derive(Clone)]
pub(crate) struct Entries {
    /// The number of tables is a power of two.
    tables: Box<[EntryTable]>,
    hasher: RandomState,
    len: usize,
}

impl Entries {
    pub(crate) fn new(capacity: usize) -> Self {
        let tables = (0..(capacity / ENTRIES_PER_TABLE).next_power_of_two())
            .map(|_| EntryTable::default())
            .collect();
        Self { tables, hasher: RandomState::default(), len: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn get(&self, key: &[u8]) -> Option<&Entry> {
        self.tables[self.table_of(key)].get(key).map(|entry| &**entry)
    }

    /// Adds or replaces the key's entry or, with `None`, removes it.
    pub(crate) fn set(&mut self, key: Arc<[u8]>, entry: Option<Arc<Entry>>) {
        let table = &mut self.tables[self.table_of(&key)];
        self.len -= table.len();
        match entry {
            Some(entry) => table.insert(key, entry),
            None => table.remove(&key),
        };
        self.len += table.len();
    }

    #[cfg(feature = "xdp")]
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Arc<[u8]>, &Arc<Entry>)> {
        self.tables.iter().flatten()
    }

    #[inline]
    fn table_of(&self, key: &[u8]) -> usize {
        self.hasher.hash_one(key) as usize & (self.tables.len() - 1)
    }
}
