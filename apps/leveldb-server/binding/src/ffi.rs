//! The functions of `leveldb/c.h` that this crate calls.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_void};

// This crate compiles and links LevelDB and Snappy. Its declarations are private, so they are repeated here.
use leveldb as _;

macro_rules! opaque {
    ($($name:ident),*) => {$(
        #[repr(C)]
        pub(crate) struct $name([u8; 0]);
    )*};
}

opaque!(
    leveldb_t,
    leveldb_iterator_t,
    leveldb_options_t,
    leveldb_readoptions_t,
    leveldb_snapshot_t,
    leveldb_writebatch_t,
    leveldb_writeoptions_t
);

pub(crate) const NO_COMPRESSION: c_int = 0;

/// Where a call that fails stores its message.
pub(crate) type ErrorSlot = *mut *mut c_char;

unsafe extern "C" {
    pub(crate) fn leveldb_free(allocation: *mut c_void);

    pub(crate) fn leveldb_options_create() -> *mut leveldb_options_t;
    pub(crate) fn leveldb_options_destroy(options: *mut leveldb_options_t);
    pub(crate) fn leveldb_options_set_compression(options: *mut leveldb_options_t, kind: c_int);
    pub(crate) fn leveldb_options_set_create_if_missing(options: *mut leveldb_options_t, on: u8);
    pub(crate) fn leveldb_options_set_paranoid_checks(options: *mut leveldb_options_t, on: u8);

    pub(crate) fn leveldb_readoptions_create() -> *mut leveldb_readoptions_t;
    pub(crate) fn leveldb_readoptions_destroy(options: *mut leveldb_readoptions_t);
    pub(crate) fn leveldb_readoptions_set_verify_checksums(
        options: *mut leveldb_readoptions_t,
        on: u8,
    );
    pub(crate) fn leveldb_readoptions_set_snapshot(
        options: *mut leveldb_readoptions_t,
        snapshot: *const leveldb_snapshot_t,
    );

    pub(crate) fn leveldb_writeoptions_create() -> *mut leveldb_writeoptions_t;
    pub(crate) fn leveldb_writeoptions_destroy(options: *mut leveldb_writeoptions_t);
    pub(crate) fn leveldb_writeoptions_set_sync(options: *mut leveldb_writeoptions_t, on: u8);

    pub(crate) fn leveldb_open(
        options: *const leveldb_options_t,
        name: *const c_char,
        error: ErrorSlot,
    ) -> *mut leveldb_t;
    pub(crate) fn leveldb_close(db: *mut leveldb_t);
    pub(crate) fn leveldb_get(
        db: *mut leveldb_t,
        options: *const leveldb_readoptions_t,
        key: *const c_char,
        key_len: usize,
        value_len: *mut usize,
        error: ErrorSlot,
    ) -> *mut c_char;
    pub(crate) fn leveldb_write(
        db: *mut leveldb_t,
        options: *const leveldb_writeoptions_t,
        batch: *mut leveldb_writebatch_t,
        error: ErrorSlot,
    );
    pub(crate) fn leveldb_create_snapshot(db: *mut leveldb_t) -> *const leveldb_snapshot_t;
    pub(crate) fn leveldb_release_snapshot(db: *mut leveldb_t, snapshot: *const leveldb_snapshot_t);

    pub(crate) fn leveldb_create_iterator(
        db: *mut leveldb_t,
        options: *const leveldb_readoptions_t,
    ) -> *mut leveldb_iterator_t;
    pub(crate) fn leveldb_iter_destroy(iterator: *mut leveldb_iterator_t);
    pub(crate) fn leveldb_iter_seek(
        iterator: *mut leveldb_iterator_t,
        key: *const c_char,
        key_len: usize,
    );
    pub(crate) fn leveldb_iter_next(iterator: *mut leveldb_iterator_t);
    pub(crate) fn leveldb_iter_valid(iterator: *const leveldb_iterator_t) -> u8;
    pub(crate) fn leveldb_iter_key(
        iterator: *const leveldb_iterator_t,
        len: *mut usize,
    ) -> *const c_char;
    pub(crate) fn leveldb_iter_value(
        iterator: *const leveldb_iterator_t,
        len: *mut usize,
    ) -> *const c_char;
    pub(crate) fn leveldb_iter_get_error(iterator: *const leveldb_iterator_t, error: ErrorSlot);

    pub(crate) fn leveldb_writebatch_create() -> *mut leveldb_writebatch_t;
    pub(crate) fn leveldb_writebatch_destroy(batch: *mut leveldb_writebatch_t);
    pub(crate) fn leveldb_writebatch_clear(batch: *mut leveldb_writebatch_t);
    pub(crate) fn leveldb_writebatch_put(
        batch: *mut leveldb_writebatch_t,
        key: *const c_char,
        key_len: usize,
        value: *const c_char,
        value_len: usize,
    );
    pub(crate) fn leveldb_writebatch_delete(
        batch: *mut leveldb_writebatch_t,
        key: *const c_char,
        key_len: usize,
    );
}
