//! Locks that make reading a key and then writing it one step.
//!
//! Plain writes share a key's lock, so that they can be committed together. Reads never wait for one.

use std::hash::{BuildHasher, RandomState};
use std::sync::{RwLock, RwLockWriteGuard};

/// Keys share locks, but seldom those that are in use at once.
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

    /// Runs `action` while no key is being written, or entering a cache.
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

    /// A poisoned lock's result holds it just as well, and guards no data that could be half changed.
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
        // Always in the same order, so that no two requests wait for each other.
        let mut stripes: Vec<_> = stripes.collect();
        stripes.sort_unstable();
        stripes.dedup();
        let _guards: Vec<_> =
            stripes.into_iter().map(|stripe| lock(&self.stripes[stripe])).collect();
        action()
    }
}
