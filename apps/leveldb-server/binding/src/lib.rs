//! A safe wrapper around the part of LevelDB's C API that `concord-leveldb` uses.

mod ffi;

use std::ffi::{CStr, CString, c_char};
use std::marker::PhantomData;
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{self, NonNull};

use self::ffi::*;

/// An error, with LevelDB's own message.
#[derive(Clone, Debug, thiserror::Error)]
#[error("LevelDB: {0}")]
pub struct DbError(String);

impl DbError {
    /// Whether a file holds something that LevelDB cannot have written.
    pub fn is_corruption(&self) -> bool {
        self.0.starts_with("Corruption")
    }

    /// Whether the database could not be opened because it is open elsewhere.
    pub fn is_locked(&self) -> bool {
        self.0.starts_with("IO error: lock ")
    }
}

/// An object from LevelDB, and the function that frees it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: every `Owned` pairs a live object with that object's destructor.
        unsafe { self.1(self.0) }
    }
}

/// An open database. It checks what it reads against its checksums.
pub struct Db {
    db: Owned<leveldb_t>,
    read: Owned<leveldb_readoptions_t>,
    /// The options for a write that does not wait for the disk, and for one that does.
    write: [Owned<leveldb_writeoptions_t>; 2],
    hidden: Option<&'static [u8]>,
}

// SAFETY: a LevelDB database does its own locking, and the options are only ever read.
unsafe impl Send for Db {}
// SAFETY: as above.
unsafe impl Sync for Db {}

/// Runs a call that reports failure by storing a message in its last argument.
fn checked<T>(call: impl FnOnce(ErrorSlot) -> T) -> Result<T, DbError> {
    let mut message = ptr::null_mut();
    let result = call(&mut message);
    if message.is_null() {
        return Ok(result);
    }
    // SAFETY: the message is a C string that is now ours to free.
    unsafe {
        let error = DbError(CStr::from_ptr(message).to_string_lossy().into_owned());
        leveldb_free(message.cast());
        Err(error)
    }
}

fn read_options() -> Owned<leveldb_readoptions_t> {
    // SAFETY: the options have just been made.
    unsafe {
        let options = Owned(leveldb_readoptions_create(), leveldb_readoptions_destroy);
        leveldb_readoptions_set_verify_checksums(options.0, 1);
        options
    }
}

impl Db {
    /// Opens the database in `directory`. If there is no file named `CURRENT`, this makes a new database, and
    /// **deletes** any tables that were there.
    pub fn open(directory: &Path) -> Result<Self, DbError> {
        let name = CString::new(directory.as_os_str().as_bytes())
            .map_err(|error| DbError(error.to_string()))?;
        // SAFETY: every pointer passed was just made by LevelDB, or is the name.
        unsafe {
            let options = Owned(leveldb_options_create(), leveldb_options_destroy);
            leveldb_options_set_create_if_missing(options.0, 1);
            // Without these checks, LevelDB would skip the damaged part of a log, and then delete the log.
            leveldb_options_set_paranoid_checks(options.0, 1);
            // Compressed tables are read, but none are written, so that a read decompresses nothing.
            leveldb_options_set_compression(options.0, NO_COMPRESSION);
            let db = checked(|error| leveldb_open(options.0, name.as_ptr(), error))?;
            let write = [0, 1].map(|sync| {
                let options = Owned(leveldb_writeoptions_create(), leveldb_writeoptions_destroy);
                leveldb_writeoptions_set_sync(options.0, sync);
                options
            });
            Ok(Self { db: Owned(db, leveldb_close), read: read_options(), write, hidden: None })
        }
    }

    /// Makes every later read act as if `key` had no value. It can still be written.
    pub fn hide(&mut self, key: &'static [u8]) {
        self.hidden = Some(key);
    }

    /// The value of `key`, if it has one.
    #[inline]
    pub fn get(&self, key: &[u8]) -> Result<Option<Value>, DbError> {
        self.get_with(&self.read, key)
    }

    #[inline]
    fn get_with(
        &self,
        options: &Owned<leveldb_readoptions_t>,
        key: &[u8],
    ) -> Result<Option<Value>, DbError> {
        if self.hidden == Some(key) {
            return Ok(None);
        }
        let mut len = 0;
        // SAFETY: the handles are alive, and the key is passed with its length.
        let start = checked(|error| unsafe {
            leveldb_get(self.db.0, options.0, key.as_ptr().cast(), key.len(), &mut len, error)
        })?;
        Ok(NonNull::new(start.cast()).map(|start| Value(NonNull::slice_from_raw_parts(start, len))))
    }

    /// Writes one key.
    pub fn put(&self, key: &[u8], value: &[u8]) -> Result<(), DbError> {
        self.write(Batch::default().change(key, Some(value)), false)
    }

    /// Removes one key, if it is there.
    pub fn delete(&self, key: &[u8]) -> Result<(), DbError> {
        self.write(Batch::default().change(key, None), false)
    }

    /// Makes all of the changes or none. With `sync`, waits until they are on the disk.
    pub fn write(&self, batch: &mut Batch, sync: bool) -> Result<(), DbError> {
        let options = &self.write[usize::from(sync)];
        // SAFETY: the handles are alive, and nothing else uses the batch.
        checked(|error| unsafe { leveldb_write(self.db.0, options.0, batch.0.0, error) })
    }

    /// Takes a snapshot of the database as it is now.
    pub fn snapshot(&self) -> Snapshot<'_> {
        let options = read_options();
        // SAFETY: the handles are alive, and the snapshot lasts as long as the options that name it.
        unsafe {
            let snapshot = leveldb_create_snapshot(self.db.0);
            leveldb_readoptions_set_snapshot(options.0, snapshot);
            Snapshot { db: self, snapshot, options }
        }
    }

    /// Calls `visit` on each entry of one snapshot, from the first key not below `start`, until it returns
    /// `false`.
    #[inline]
    pub fn visit(
        &self,
        start: &[u8],
        mut visit: impl FnMut(Entry<'_>) -> bool,
    ) -> Result<(), DbError> {
        // SAFETY: the iterator is only read while valid, and an entry cannot outlive its visit.
        unsafe {
            let iterator =
                Owned(leveldb_create_iterator(self.db.0, self.read.0), leveldb_iter_destroy);
            leveldb_iter_seek(iterator.0, start.as_ptr().cast(), start.len());
            while leveldb_iter_valid(iterator.0) != 0 {
                let entry = Entry(iterator.0, PhantomData);
                if let Some(hidden) = self.hidden.filter(|&hidden| hidden == entry.key()) {
                    // Stepping would go through each of its old values, and it may be written very often.
                    let next = [hidden, &[0]].concat();
                    leveldb_iter_seek(iterator.0, next.as_ptr().cast(), next.len());
                } else if visit(entry) {
                    leveldb_iter_next(iterator.0);
                } else {
                    break;
                }
            }
            checked(|error| leveldb_iter_get_error(iterator.0, error))
        }
    }

    /// Like [`visit`](Self::visit), but passes each key and value, and stops after `limit` entries.
    pub fn scan(
        &self,
        start: &[u8],
        mut limit: usize,
        mut visit: impl FnMut(&[u8], &[u8]),
    ) -> Result<(), DbError> {
        self.visit(start, |entry| {
            let Some(left) = limit.checked_sub(1) else { return false };
            limit = left;
            visit(entry.key(), entry.value());
            true
        })
    }

    /// How many entries [`scan`](Self::scan) would visit, and the total size of their keys and values.
    pub fn measure(&self, start: &[u8], limit: usize) -> Result<(u64, u64), DbError> {
        let (mut entries, mut bytes) = (0, 0);
        self.scan(start, limit, |key, value| {
            (entries, bytes) = (entries + 1, bytes + (key.len() + value.len()) as u64)
        })?;
        Ok((entries, bytes))
    }
}

/// The entry that an iterator points at.
#[derive(Clone, Copy)]
pub struct Entry<'a>(*mut leveldb_iterator_t, PhantomData<&'a [u8]>);

impl<'a> Entry<'a> {
    /// The key.
    #[inline]
    pub fn key(self) -> &'a [u8] {
        self.read(leveldb_iter_key)
    }

    /// The value.
    #[inline]
    pub fn value(self) -> &'a [u8] {
        self.read(leveldb_iter_value)
    }

    #[inline]
    fn read(
        self,
        part: unsafe extern "C" fn(*const leveldb_iterator_t, *mut usize) -> *const c_char,
    ) -> &'a [u8] {
        let mut len = 0;
        // SAFETY: the iterator is valid, and what it returns lasts until it moves.
        unsafe {
            let start = part(self.0, &raw mut len);
            std::slice::from_raw_parts(start.cast(), len)
        }
    }
}

/// The database as it was when the snapshot was taken.
pub struct Snapshot<'a> {
    db: &'a Db,
    snapshot: *const leveldb_snapshot_t,
    options: Owned<leveldb_readoptions_t>,
}

impl Snapshot<'_> {
    /// The value that `key` had, if any.
    pub fn get(&self, key: &[u8]) -> Result<Option<Value>, DbError> {
        self.db.get_with(&self.options, key)
    }
}

impl Drop for Snapshot<'_> {
    fn drop(&mut self) {
        // SAFETY: the snapshot is this database's, and is not used again.
        unsafe { leveldb_release_snapshot(self.db.db.0, self.snapshot) }
    }
}

/// Changes to be made together.
pub struct Batch(Owned<leveldb_writebatch_t>);

// SAFETY: a batch is a plain string of bytes.
unsafe impl Send for Batch {}

impl Default for Batch {
    fn default() -> Self {
        // SAFETY: the call has no preconditions.
        Self(Owned(unsafe { leveldb_writebatch_create() }, leveldb_writebatch_destroy))
    }
}

impl Batch {
    /// Gives `key` a value or, with `None`, removes it.
    pub fn change(&mut self, key: &[u8], value: Option<&[u8]>) -> &mut Self {
        let (batch, start) = (self.0.0, key.as_ptr().cast());
        // SAFETY: the batch is alive, and copies the bytes, which are passed with their lengths.
        unsafe {
            match value {
                Some(value) => leveldb_writebatch_put(
                    batch,
                    start,
                    key.len(),
                    value.as_ptr().cast(),
                    value.len(),
                ),
                None => leveldb_writebatch_delete(batch, start, key.len()),
            }
        }
        self
    }

    /// Empties it.
    pub fn clear(&mut self) {
        // SAFETY: the batch is alive.
        unsafe { leveldb_writebatch_clear(self.0.0) }
    }
}

/// A value that LevelDB allocated.
pub struct Value(NonNull<[u8]>);

impl Deref for Value {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are this value's own until it is dropped.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for Value {
    fn drop(&mut self) {
        // SAFETY: `leveldb_get` allocated the bytes, and passed them to us.
        unsafe { leveldb_free(self.0.as_ptr().cast()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_see_writes_after_reopening() {
        let directory = tempfile::tempdir().unwrap();
        let db = Db::open(directory.path()).unwrap();
        for (key, value) in [(&b"c"[..], &b"3"[..]), (b"a", b""), (b"b", b"2"), (b"d", b"4")] {
            db.put(key, value).unwrap();
        }
        db.delete(b"b").unwrap();
        assert!(Db::open(directory.path()).is_err_and(|error| error.is_locked()));
        drop(db);

        let db = Db::open(directory.path()).unwrap();
        assert_eq!(db.get(b"a").unwrap().as_deref(), Some(&b""[..]));
        assert_eq!(db.get(b"b").unwrap().as_deref(), None);
        let mut seen = Vec::new();
        db.scan(b"b", 1, |key, value| seen.push([key, value].concat())).unwrap();
        assert_eq!(seen, [b"c3"]);
    }
}
