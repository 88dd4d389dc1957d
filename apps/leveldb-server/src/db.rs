//! A safe face on the part of LevelDB's C API that the server uses.

use std::ffi::{CStr, CString, c_char};
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{self, NonNull};

use leveldb_sys::*;

#[derive(Debug, thiserror::Error)]
#[error("LevelDB: {0}")]
pub(crate) struct DbError(String);

/// An object from LevelDB, and the function that frees it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: each is made from a live object and its own destructor.
        unsafe { self.1(self.0) }
    }
}

pub(crate) struct Db {
    db: Owned<leveldb_t>,
    read: Owned<leveldb_readoptions_t>,
    write: Owned<leveldb_writeoptions_t>,
}

// SAFETY: a LevelDB database does its own locking, and the options are only ever read.
unsafe impl Send for Db {}
// SAFETY: as above.
unsafe impl Sync for Db {}

/// Runs a call that reports failure by storing a message in its last argument.
fn checked<T>(call: impl FnOnce(*mut *mut c_char) -> T) -> Result<T, DbError> {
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

impl Db {
    pub(crate) fn open(directory: &Path) -> Result<Self, DbError> {
        let name = CString::new(directory.as_os_str().as_bytes())
            .map_err(|error| DbError(error.to_string()))?;
        // SAFETY: every pointer passed was just made by LevelDB, or is the name.
        unsafe {
            let options = Owned(leveldb_options_create(), leveldb_options_destroy);
            leveldb_options_set_create_if_missing(options.0, 1);
            Ok(Self {
                db: Owned(
                    checked(|error| leveldb_open(options.0, name.as_ptr(), error))?,
                    leveldb_close,
                ),
                read: Owned(leveldb_readoptions_create(), leveldb_readoptions_destroy),
                write: Owned(leveldb_writeoptions_create(), leveldb_writeoptions_destroy),
            })
        }
    }

    pub(crate) fn get(&self, key: &[u8]) -> Result<Option<Value>, DbError> {
        let mut len = 0;
        // SAFETY: the handles are alive, and the key is passed with its length.
        let start = checked(|error| unsafe {
            leveldb_get(self.db.0, self.read.0, key.as_ptr().cast(), key.len(), &mut len, error)
        })?;
        Ok(NonNull::new(start.cast()).map(|start| Value(NonNull::slice_from_raw_parts(start, len))))
    }

    pub(crate) fn put(&self, key: &[u8], value: &[u8]) -> Result<(), DbError> {
        // SAFETY: as in `get`.
        checked(|error| unsafe {
            leveldb_put(
                self.db.0,
                self.write.0,
                key.as_ptr().cast(),
                key.len(),
                value.as_ptr().cast(),
                value.len(),
                error,
            );
        })
    }

    pub(crate) fn delete(&self, key: &[u8]) -> Result<(), DbError> {
        // SAFETY: as in `get`.
        checked(|error| unsafe {
            leveldb_delete(self.db.0, self.write.0, key.as_ptr().cast(), key.len(), error)
        })
    }

    /// Visits up to `limit` entries of one snapshot, from the first key not below `start`.
    pub(crate) fn scan(
        &self,
        start: &[u8],
        limit: usize,
        mut visit: impl FnMut(&[u8], &[u8]),
    ) -> Result<(), DbError> {
        // SAFETY: the iterator is only read while valid, and what it returns lasts until it moves.
        unsafe {
            let iterator =
                Owned(leveldb_create_iterator(self.db.0, self.read.0), leveldb_iter_destroy);
            let read = |part: unsafe extern "C" fn(*const _, *const usize) -> *const c_char| {
                let mut len = 0;
                let start = part(iterator.0, &raw mut len);
                std::slice::from_raw_parts(start.cast(), len)
            };
            leveldb_iter_seek(iterator.0, start.as_ptr().cast(), start.len());
            for _ in 0..limit {
                if leveldb_iter_valid(iterator.0) == 0 {
                    break;
                }
                visit(read(leveldb_iter_key), read(leveldb_iter_value));
                leveldb_iter_next(iterator.0);
            }
            checked(|error| leveldb_iter_get_error(iterator.0, error.cast()))
        }
    }
}

/// A value that LevelDB allocated.
pub(crate) struct Value(NonNull<[u8]>);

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
        assert!(Db::open(directory.path()).is_err_and(|error| error.to_string().contains("lock")));
        drop(db);

        let db = Db::open(directory.path()).unwrap();
        assert_eq!(db.get(b"a").unwrap().as_deref(), Some(&b""[..]));
        assert_eq!(db.get(b"b").unwrap().as_deref(), None);
        let mut seen = Vec::new();
        db.scan(b"b", 1, |key, value| seen.push([key, value].concat())).unwrap();
        assert_eq!(seen, [b"c3"]);
    }
}
