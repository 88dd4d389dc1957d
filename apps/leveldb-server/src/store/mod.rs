//! The database, and the rules for writing to it.

mod cache;
mod commit;
mod directory;
mod hot_keys;
mod locks;

use std::path::{Path, PathBuf};
use std::sync::RwLockWriteGuard;

use concord_leveldb_binding::{Db, DbError, Value};
use tempfile::TempDir;

use self::cache::Cache;
use self::commit::Committer;
pub(crate) use self::hot_keys::HotKeys;
use self::locks::KeyLocks;

/// A key, and its new value or `None` to remove it.
pub(crate) type Change<'a> = (&'a [u8], Option<&'a [u8]>);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot open the database in {}: {cause}", directory.display())]
    Open { directory: PathBuf, cause: String },
    #[error("cannot make a cache of that size: {0}")]
    Cache(std::io::Error),
    #[error(transparent)]
    Read(#[from] DbError),
    #[error("the database takes no writes until it is restarted, because one failed: {0}")]
    Write(DbError),
}

pub(crate) struct Store {
    db: Db,
    committer: Committer,
    locks: KeyLocks,
    /// A key leaves these two before it is written, and enters them only while no write holds its lock. So
    /// they never differ from `db`.
    cache: Option<Cache>,
    hot_keys: Option<HotKeys>,
    /// After `db`, so that it is removed once the database is closed.
    _temporary: Option<TempDir>,
}

impl Store {
    pub(crate) fn open(
        data: Option<&Path>,
        sync: bool,
        cache_bytes: usize,
        hot_keys: Option<HotKeys>,
    ) -> Result<Self, Error> {
        let (db, temporary) = match data {
            Some(directory) => (directory::open(directory)?, None),
            None => {
                let temporary = directory::temporary()?;
                (directory::open(temporary.path())?, Some(temporary))
            }
        };
        Ok(Self {
            db,
            committer: Committer::new(sync),
            locks: KeyLocks::new(),
            cache: Cache::new(cache_bytes).map_err(Error::Cache)?,
            hot_keys,
            _temporary: temporary,
        })
    }

    /// For reading.
    #[inline]
    pub(crate) fn db(&self) -> &Db {
        &self.db
    }

    /// The value of `key`, for a read that the fast path could have answered.
    #[inline]
    pub(crate) fn get(&self, key: &[u8]) -> Result<Option<Value>, Error> {
        let filling = self.admit_to_hot_keys(key);
        let value = self.db.get(key)?;
        if let (Some((hot_keys, _guard)), Some(value)) = (filling, &value) {
            hot_keys.offer(key, value);
        }
        Ok(value)
    }

    /// The same, but shows it to `read`, from the cache if it is there.
    #[inline]
    pub(crate) fn read_cached<T>(
        &self,
        key: &[u8],
        mut read: impl FnMut(Option<&[u8]>) -> T,
    ) -> Result<T, Error> {
        let (hot_keys, guard) = self.admit_to_hot_keys(key).unzip();
        let mut found = |value: &[u8]| {
            hot_keys.inspect(|hot_keys| hot_keys.offer(key, value));
            read(Some(value))
        };
        if let Some(result) = self.cache.as_ref().and_then(|cache| cache.read(key, &mut found)) {
            return Ok(result);
        }
        let guard =
            guard.or_else(|| self.cache.as_ref().and_then(|_| self.locks.try_exclusive(key)));
        let Some(value) = self.db.get(key)? else { return Ok(read(None)) };
        if let (Some(cache), Some(_)) = (&self.cache, &guard) {
            cache.insert(key, &value);
        }
        Ok(found(&value))
    }

    /// If the read of `key` is to offer them its value: the hot keys, and the lock that allows that.
    #[inline]
    fn admit_to_hot_keys(&self, key: &[u8]) -> Option<(&HotKeys, RwLockWriteGuard<'_, ()>)> {
        let hot_keys = self.hot_keys.as_ref().filter(|hot_keys| hot_keys.wants_offer())?;
        Some((hot_keys, self.locks.try_exclusive(key)?))
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.committer.sync
    }

    /// Makes all of the changes at one instant.
    pub(crate) fn write(&self, changes: &[Change<'_>]) -> Result<(), Error> {
        let keys = changes.iter().map(|&(key, _)| key);
        self.locks.shared(keys, || self.commit(changes))
    }

    /// Runs `update` while nothing else changes `keys`. It may change them through its argument.
    pub(crate) fn update<'a, T>(
        &self,
        keys: impl ExactSizeIterator<Item = &'a [u8]>,
        update: impl FnOnce(&dyn Fn(&[Change<'_>]) -> Result<(), Error>) -> T,
    ) -> T {
        self.locks.exclusive(keys, || update(&|changes| self.commit(changes)))
    }

    /// Only with the keys' locks held.
    fn commit(&self, changes: &[Change<'_>]) -> Result<(), Error> {
        if let Some(cache) = &self.cache {
            changes.iter().for_each(|&(key, _)| cache.remove(key));
        }
        if let Some(hot_keys) = &self.hot_keys {
            changes.iter().for_each(|&(key, _)| hot_keys.remove(key));
        }
        self.committer.commit(&self.db, changes)
    }
}
