//! Locks that make reading a key and then writing it one step.
//!
//! Plain writes share a key's lock, so that they can be committed together. Reads never wait for one.

use std::hash::{BuildHasher, RandomState};
use std::sync::{RwLock, RwLockWriteGuard};

/// Keys are hashed to this many locks. That is enough that keys which are in use at once seldom share one.
const STRIPES: usize = 4096;

pub(super) struct KeyLocks {
    stripes: Box<[RwLock<()>]>,
    hasher: RandomState,
}

impl KeyLocks {
    pub(super) fn new() -> Self {
        Self {
            stripes: (0..STRIPES).map(|_| RwLock::new(())).collect(),
            hasher: RandomState::new(),
        }
    }

    pub(super) fn shared<'a, T>(
        &self,
        keys: impl ExactSizeIterator<Item = &'a [u8]>,
        action: impl FnOnce() -> T,
    ) -> T {
        self.holding(keys, RwLock::read, action)
    }

    pub(super) fn exclusive<'a, T>(
        &self,
        keys: impl ExactSizeIterator<Item = &'a [u8]>,
        action: impl FnOnce() -> T,
    ) -> T {
        self.holding(keys, RwLock::write, action)
    }

    /// Runs `action` while no key is being written, or being added to the cache or the hot keys.
    pub(super) fn all_exclusive<T>(&self, action: impl FnOnce() -> T) -> T {
        let _guards: Vec<_> = self.stripes.iter().map(RwLock::write).collect();
        action()
    }

    pub(super) fn try_exclusive(&self, key: &[u8]) -> Option<RwLockWriteGuard<'_, ()>> {
        self.stripes[self.stripe_of(key)].try_write().ok()
    }

    fn stripe_of(&self, key: &[u8]) -> usize {
        self.hasher.hash_one(key) as usize % STRIPES
    }

    /// Runs `action` with the locks of `keys` held. Poisoning is ignored: the error holds the lock too, and
    /// these locks guard no data that a panic could leave half changed.
    fn holding<'a, 'locks, Guard, T>(
        &'locks self,
        keys: impl ExactSizeIterator<Item = &'a [u8]>,
        lock: impl Fn(&'locks RwLock<()>) -> Guard,
        action: impl FnOnce() -> T,
    ) -> T {
        let mut stripes = keys.map(|key| self.stripe_of(key));
        if stripes.len() == 1 {
            let _guard = stripes.next().map(|stripe| lock(&self.stripes[stripe]));
            return action();
        }
        // Locks are always taken in the same order, so that two requests cannot deadlock.
        let mut stripes: Vec<_> = stripes.collect();
        stripes.sort_unstable();
        stripes.dedup();
        let _guards: Vec<_> =
            stripes.into_iter().map(|stripe| lock(&self.stripes[stripe])).collect();
        action()
    }
}
