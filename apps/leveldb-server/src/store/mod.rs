//! The database, and the rules for writing to it.

mod cache;
mod commit;
mod directory;
mod hot_keys;
mod locks;

use std::path::{Path, PathBuf};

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
        self.get_and_fill(key, None, self.hot_keys_to_fill())
    }

    /// The same, but shows it to `read`, from the cache if it is there.
    #[inline]
    pub(crate) fn read_cached<T>(
        &self,
        key: &[u8],
        mut read: impl FnMut(Option<&[u8]>) -> T,
    ) -> Result<T, Error> {
        let (cache, hot_keys) = (self.cache.as_ref(), self.hot_keys_to_fill());
        if hot_keys.is_none()
            && let Some(result) = cache.and_then(|cache| cache.read(key, |value| read(Some(value))))
        {
            return Ok(result);
        }
        Ok(read(self.get_and_fill(key, cache, hot_keys)?.as_deref()))
    }

    #[inline]
    fn hot_keys_to_fill(&self) -> Option<&HotKeys> {
        self.hot_keys.as_ref().filter(|hot_keys| hot_keys.wants_offer())
    }

    #[inline]
    fn get_and_fill(
        &self,
        key: &[u8],
        cache: Option<&Cache>,
        hot_keys: Option<&HotKeys>,
    ) -> Result<Option<Value>, Error> {
        let guard = (cache.is_some() || hot_keys.is_some())
            .then(|| self.locks.try_exclusive(key))
            .flatten();
        let value = self.db.get(key)?;
        if let (Some(_guard), Some(value)) = (guard, &value) {
            cache.inspect(|cache| cache.insert(key, value));
            hot_keys.inspect(|hot_keys| hot_keys.offer(key, value));
        }
        Ok(value)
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
