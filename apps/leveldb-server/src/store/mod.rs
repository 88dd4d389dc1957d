//! The database, and the rules for writing to it.

mod cache;
mod commit;
mod directory;
mod hot_keys;
mod locks;
mod log_names;
mod position;
mod recovery;
mod replicated;
mod temporary;
mod update;

use std::path::PathBuf;
use std::sync::{Arc, RwLockWriteGuard, mpsc};

use concord_leveldb_binding::{Db, DbError, Entry, Value};
use concord_replication::{Position, Stored};
use crossbeam_utils::sync::ShardedLock;

use self::cache::Cache;
use self::commit::{Committer, Failure};
pub(crate) use self::directory::Directory;
pub(crate) use self::hot_keys::HotKeys;
use self::locks::KeyLocks;
use self::log_names::LogNames;
pub(crate) use self::position::{Mode, detach};
pub(crate) use self::replicated::Replicated;
pub(crate) use self::update::{Outcome, Update};

const UNPOISONED: &str = "nothing panics while it reopens the database";

/// A key, and its new value or `None` to remove it.
type Change<'a> = (&'a [u8], Option<&'a [u8]>);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot open the database in {}: {cause}", directory.display())]
    Open { directory: PathBuf, cause: String },
    #[error("cannot make a cache of that size: {0}")]
    Cache(std::io::Error),
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
    #[error("the database is closed until it can be reopened: {0}")]
    Closed(String),
    #[error(
        "the scan was given up: its deadline has passed, its client has hung up, or the server is stopping"
    )]
    Unwanted,
    #[error("that key is kept for replication")]
    Reserved,
    #[error(transparent)]
    Replica(#[from] concord_replication::Error),
    #[error(transparent)]
    Read(#[from] DbError),
    #[error(transparent)]
    Write(#[from] Failure),
}

pub(crate) struct Store {
    /// The database, or why it could not be reopened. Only reopening takes this lock for writing, and it has
    /// shards so that readers on different cores seldom share a cache line. Code that also needs a key's lock
    /// must take that first.
    db: ShardedLock<Result<Db, String>>,
    committer: Committer,
    mode: Mode,
    /// What the database held when it was opened.
    stored: Stored,
    locks: KeyLocks,
    /// A key is removed from the cache and the hot keys before it is written, and added to them only while no
    /// write holds its lock. So they never differ from `db`.
    cache: Option<Cache>,
    hot_keys: Option<HotKeys>,
    /// Declared after `db`, so that the database is closed before the directory is unlocked or removed.
    directory: Directory,
}

impl Store {
    pub(crate) fn open(
        directory: Directory,
        mode: Mode,
        sync: bool,
        cache_bytes: usize,
        hot_keys: Option<HotKeys>,
    ) -> Result<Arc<Self>, Error> {
        let (sender, failures) = mpsc::sync_channel(1);
        let (db, stored) = position::open(&directory, mode)?;
        let store = Arc::new(Self {
            db: ShardedLock::new(Ok(db)),
            mode,
            stored,
            committer: Committer::new(sync.then(|| LogNames::new(directory.path())), sender),
            locks: KeyLocks::new(),
            cache: Cache::new(cache_bytes).map_err(Error::Cache)?,
            hot_keys,
            directory,
        });
        let its_store = Arc::downgrade(&store);
        let thread = std::thread::Builder::new().name("concord-recover".into());
        thread.spawn(move || recovery::run(&its_store, failures)).map_err(Error::Thread)?;
        Ok(store)
    }

    /// Calls `read` with the database. `read` must not use the store, because that could deadlock: a
    /// reopening would wait for `read` to return, while `read` waited for the reopening.
    #[inline]
    pub(crate) fn with_db<T, E: Into<Error>>(
        &self,
        read: impl FnOnce(&Db) -> Result<T, E>,
    ) -> Result<T, Error> {
        match &*self.db.read().expect(UNPOISONED) {
            Ok(db) => read(db).map_err(Into::into),
            Err(cause) => Err(Error::Closed(cause.clone())),
        }
    }

    /// The value of `key`, from the database itself.
    #[inline]
    pub(crate) fn get_uncached(&self, key: &[u8]) -> Result<Option<Value>, Error> {
        self.with_db(|db| db.get(key))
    }

    /// As [`Db::visit`]. `visit` must not use the store. It fails once the request is no longer wanted.
    #[inline]
    pub(crate) fn visit(
        &self,
        start: &[u8],
        mut visit: impl FnMut(Entry<'_>) -> bool,
    ) -> Result<(), Error> {
        const ENTRIES_PER_CHECK: u32 = 256;
        let (mut entries, mut is_wanted) = (0_u32, true);
        let visit_if_wanted = |entry: Entry<'_>| {
            entries = entries.wrapping_add(1);
            is_wanted = !entries.is_multiple_of(ENTRIES_PER_CHECK) || concord::is_wanted();
            is_wanted && visit(entry)
        };
        self.with_db(|db| db.visit(start, visit_if_wanted))?;
        if is_wanted { Ok(()) } else { Err(Error::Unwanted) }
    }

    /// The value of `key`, from the database. It may also be offered to the hot keys.
    #[inline]
    pub(crate) fn get(&self, key: &[u8]) -> Result<Option<Value>, Error> {
        let filling = self.admit_to_hot_keys(key);
        let value = self.get_uncached(key)?;
        if let (Some((hot_keys, _guard)), Some(value)) = (filling, &value) {
            hot_keys.offer(key, value);
        }
        Ok(value)
    }

    /// Like [`get`](Self::get), but tries the cache first, and passes the value to `read`.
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
        let Some(value) = self.get_uncached(key)? else { return Ok(read(None)) };
        if let (Some(cache), Some(_)) = (&self.cache, &guard) {
            cache.insert(key, &value);
        }
        Ok(found(&value))
    }

    /// Decides whether this read offers its value to the hot keys. If so, returns them with the key's lock,
    /// which keeps writes out meanwhile.
    #[inline]
    fn admit_to_hot_keys(&self, key: &[u8]) -> Option<(&HotKeys, RwLockWriteGuard<'_, ()>)> {
        let hot_keys = self.hot_keys.as_ref().filter(|hot_keys| hot_keys.wants_offer())?;
        Some((hot_keys, self.locks.try_exclusive(key)?))
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.committer.is_synced() || self.mode == Mode::Replica
    }

    pub(crate) fn directory(&self) -> &Directory {
        &self.directory
    }

    /// Why writes have stopped, if they have.
    pub(crate) fn write_failure(&self) -> Option<Failure> {
        self.committer.failure()
    }

    /// Makes the changes at one instant, and stores `position` with them. The caller must hold the keys' locks.
    fn commit(&self, changes: &[Change<'_>], position: Option<Position>) -> Result<(), Error> {
        if let Some(cache) = &self.cache {
            changes.iter().for_each(|&(key, _)| cache.remove(key));
        }
        if let Some(hot_keys) = &self.hot_keys {
            changes.iter().for_each(|&(key, _)| hot_keys.remove(key));
        }
        let position = position.map(position::encode);
        let mark = position.as_ref().map(|bytes| (position::KEY, Some(&bytes[..])));
        self.with_db(|db| self.committer.commit(db, changes.iter().copied().chain(mark)))
    }

    /// Closes the database and opens it again, after which it takes writes.
    fn reopen(&self) -> Result<(), Error> {
        self.locks.all_exclusive(|| {
            // Cached values may be about to go stale. A write whose `fsync` failed is whole in the log, so
            // reopening makes it take effect.
            if let Some(cache) = &self.cache {
                cache.clear();
            }
            if let Some(hot_keys) = &self.hot_keys {
                hot_keys.clear();
            }
            let mut db = self.db.write().expect(UNPOISONED);
            // Close the old database first, because LevelDB refuses to open a directory that is already open.
            *db = Err(String::new());
            *db = Ok(position::open(&self.directory, self.mode)
                .inspect_err(|error| *db = Err(error.to_string()))?
                .0);
            self.committer.resume();
            Ok(())
        })
    }
}
