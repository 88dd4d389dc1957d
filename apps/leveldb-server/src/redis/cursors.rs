//! SCAN's cursors. Clients parse them as integers, and a key does not fit in one, so the server remembers
//! which key each stands for.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Once the cursors take this much memory, the oldest are forgotten.
const MAX_BYTES: usize = 16 << 20;
const OVERHEAD_BYTES: usize = 96;

pub(super) struct Cursors(Mutex<OpenCursors>);

struct OpenCursors {
    /// Each cursor's next key, and the cursor that came before it in its scan.
    open: BTreeMap<u64, (Box<[u8]>, u64)>,
    last: u64,
    bytes: usize,
}

impl Cursors {
    pub(super) fn new() -> Self {
        // The first number is random, so that a cursor from before a restart is refused. It has 52 bits, so
        // that JavaScript clients can hold it exactly.
        let last = RandomState::new().hash_one(()) >> 12;
        Self(Mutex::new(OpenCursors { open: BTreeMap::new(), last, bytes: 0 }))
    }

    /// Makes a cursor that continues a scan at `key`. `previous` is the cursor that this SCAN was called
    /// with.
    pub(super) fn suspend(&self, key: &[u8], previous: u64) -> u64 {
        let table = &mut *self.lock();
        while let Some((&oldest, _)) =
            table.open.first_key_value().filter(|_| table.bytes > MAX_BYTES)
        {
            table.forget(oldest);
        }
        (table.last, table.bytes) = (table.last + 1, table.bytes + OVERHEAD_BYTES + key.len());
        table.open.insert(table.last, (key.into(), previous));
        table.last
    }

    /// The key at which `cursor` continues its scan. The cursor stays valid for a retry, and the one before
    /// it is forgotten. So a scan of any length holds only two cursors, and a fast scan does not push out
    /// those of a slow one.
    pub(super) fn resume(&self, cursor: u64) -> Option<Box<[u8]>> {
        if cursor == 0 {
            return Some(Box::default());
        }
        let mut table = self.lock();
        let (key, previous) = table.open.get(&cursor)?.clone();
        table.forget(previous);
        Some(key)
    }

    fn lock(&self) -> MutexGuard<'_, OpenCursors> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl OpenCursors {
    fn forget(&mut self, cursor: u64) {
        self.bytes -= self.open.remove(&cursor).map_or(0, |(key, _)| OVERHEAD_BYTES + key.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_scan_spares_other_cursors_and_abandoned_ones_do_not_pile_up() {
        let (cursors, key) = (Cursors::new(), [7; 4096]);
        let slow = cursors.suspend(b"slow", 0);
        (0..10_000).fold(0, |cursor, _| {
            cursors.resume(cursor).and(cursors.resume(cursor)).unwrap();
            cursors.suspend(&key, cursor)
        });
        assert_eq!(cursors.resume(slow).as_deref(), Some(&b"slow"[..]));
        (0..10_000).for_each(|_| _ = cursors.suspend(&key, 0));
        assert_eq!(cursors.resume(slow), None);
        assert!(cursors.lock().open.len() <= MAX_BYTES / key.len());
    }
}
