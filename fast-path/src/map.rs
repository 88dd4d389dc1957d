//! The data that rules look up.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::entries::Entry;
use crate::error::{Cause, check_len};
use crate::rule::OwnedVerdict;
use crate::tables::Change;
use crate::{Error, FastPath, MAX_KEY, Verdict};

/// A map from keys to [`Verdict`]s, made by [`FastPath::map`]. Its clones share the same entries.
#[derive(Clone, Debug)]
pub struct Map {
    pub(crate) fast_path: FastPath,
    pub(crate) id: MapId,
    pub(crate) capacity: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct MapId {
    pub(crate) owner: u64,
    pub(crate) index: usize,
}

impl Map {
    /// Adds or replaces an entry, with no hits yet. A key has at most 1 KiB. A full map takes no new key.
    pub fn insert(&self, key: &[u8], verdict: Verdict<'_>) -> Result<(), Error> {
        check_len("a key", key.len(), MAX_KEY)?;
        let entry = Arc::new(Entry { verdict: OwnedVerdict::new(verdict), hits: 0.into() });
        entry.verdict.check()?;
        let (map, mut writer) = (self.id.index, self.fast_path.lock());
        let has_room = {
            let entries = &writer.tables().maps[map];
            entries.len() < self.capacity || entries.get(key).is_some()
        };
        if !has_room {
            return Err(Cause::Full(self.capacity).into());
        }
        writer.apply(Change::Entry { map, key: key.into(), entry: Some(entry) });
        Ok(())
    }

    /// Removes a key, and returns whether it was there. No request that arrives after this has returned finds
    /// it.
    pub fn remove(&self, key: &[u8]) -> bool {
        let (map, mut writer) = (self.id.index, self.fast_path.lock());
        let was_there = writer.tables().maps[map].get(key).is_some();
        if was_there {
            writer.apply(Change::Entry { map, key: key.into(), entry: None });
        }
        was_there
    }

    /// How often the key has been found since it was inserted, if it is there.
    pub fn hits(&self, key: &[u8]) -> Option<u64> {
        let (map, writer) = (self.id.index, self.fast_path.lock());
        let here = writer.tables().maps[map].get(key)?.hits.load(Relaxed);
        Some(here + writer.kernel.as_ref().map_or(0, |kernel| kernel.key_hits(map, key)))
    }
}
