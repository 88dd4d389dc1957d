//! The store as a replica's state machine.
//!
//! A snapshot is its format's number in one byte, and then the entries in order: the key's length and the value's in four bytes
//! each, the key, and the value.

use std::cmp::Ordering;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::{Arc, Mutex, MutexGuard};

use concord_leveldb_binding::{Batch, Db};
use concord_replication::{Entry, Position, SnapshotWriter, StateMachine, Stored};

use super::{Outcome, Store, Update, position};

const SNAPSHOT_FORMAT: u8 = 1;
const BATCH_BYTES: usize = 256 << 10;

pub(crate) struct Replicated {
    store: Arc<Store>,
    unflushed: Mutex<Unflushed>,
}

/// Updates that read nothing. They go to LevelDB together, which saves each a system call and a write of the position.
#[derive(Default)]
struct Unflushed {
    encoded: Vec<u8>,
    last: Option<Position>,
}

impl Replicated {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self { store, unflushed: Mutex::default() }
    }

    fn unflushed(&self) -> MutexGuard<'_, Unflushed> {
        self.unflushed.lock().expect("a panic of the applier ends the process")
    }

    fn with_db(&self, action: impl FnOnce(&Db) -> io::Result<()>) -> io::Result<()> {
        self.store.with_db(|db| Ok::<_, super::Error>(action(db))).map_err(io::Error::other)?
    }
}

impl StateMachine for Replicated {
    fn stored(&self) -> io::Result<Stored> {
        Ok(self.store.stored)
    }

    fn apply(&self, entry: &Entry<'_>, reply: &mut Vec<u8>) -> io::Result<()> {
        let update: Update<'_> = postcard::from_bytes(entry.request)
            .map_err(|_| io::Error::other("it is from a later release, or from another server"))?;
        let outcome = if update.is_blind() {
            let unflushed = &mut *self.unflushed();
            unflushed.encoded.extend_from_slice(entry.request);
            unflushed.last = Some(entry.position);
            Outcome::Done
        } else {
            self.flush()?;
            self.store.update(&update, Some(entry.position)).map_err(io::Error::other)?
        };
        postcard::to_io(&outcome, reply).map(drop).map_err(io::Error::other)
    }

    fn flush(&self) -> io::Result<()> {
        let Unflushed { encoded, last: position @ Some(_) } =
            std::mem::take(&mut *self.unflushed())
        else {
            return Ok(());
        };
        let (mut unread, mut changes) = (&encoded[..], Vec::new());
        while !unread.is_empty() {
            let (update, rest) =
                postcard::take_from_bytes::<Update<'_>>(unread).map_err(io::Error::other)?;
            changes.extend(update.blind_changes());
            unread = rest;
        }
        self.store.write(&changes, position).map_err(io::Error::other)
    }

    fn save(&self, snapshot: &mut SnapshotWriter<'_>) -> io::Result<()> {
        snapshot.write_all(&[SNAPSHOT_FORMAT])?;
        self.with_db(|db| {
            try_visit(db, |key, value| {
                // The iterator that has called this sees no later write.
                snapshot.resume_writes();
                let lens = [key, value].map(|part| (part.len() as u32).to_le_bytes());
                [lens.as_flattened(), key, value]
                    .iter()
                    .try_for_each(|part| snapshot.write_all(part))
            })
        })
    }

    /// Walks the database beside the snapshot, and writes only what differs. That is mostly little, and needs no room for a second copy.
    fn restore(&self, position: Position, snapshot: &mut dyn Read) -> io::Result<()> {
        let mut incoming = Incoming::open(snapshot)?;
        if let Some(cache) = &self.store.cache {
            cache.clear();
        }
        self.with_db(|db| {
            let mut changes = Changes { db, batch: Batch::default(), bytes: 0 };
            changes.add(position::KEY, Some(&position::encode(position.unrestored())))?;
            try_visit(db, |key, value| {
                loop {
                    match incoming.peek().map(|new| (new.0.cmp(key), new)) {
                        None | Some((Ordering::Greater, _)) => return changes.add(key, None),
                        Some((Ordering::Less, (new_key, new_value))) => {
                            changes.add(new_key, Some(new_value))?
                        }
                        Some((Ordering::Equal, (_, new_value))) => {
                            if new_value != value {
                                changes.add(key, Some(new_value))?;
                            }
                            return incoming.advance();
                        }
                    }
                    incoming.advance()?;
                }
            })?;
            while let Some((key, value)) = incoming.peek() {
                changes.add(key, Some(value))?;
                incoming.advance()?;
            }
            changes.add(position::KEY, Some(&position::encode(position)))?;
            // A founder's data must not look unreplicated again after a loss of power.
            changes.flush(true)
        })
    }
}

fn try_visit(db: &Db, mut visit: impl FnMut(&[u8], &[u8]) -> io::Result<()>) -> io::Result<()> {
    let mut outcome = Ok(());
    let goes_on = |entry: concord_leveldb_binding::Entry<'_>| {
        outcome = visit(entry.key(), entry.value());
        outcome.is_ok()
    };
    db.visit(b"", goes_on).map_err(io::Error::other).and(outcome)
}

/// A snapshot that is being read.
struct Incoming<'a> {
    source: BufReader<&'a mut dyn Read>,
    /// The current key and then its value. The key's length is `None` at the end.
    entry: Vec<u8>,
    key_len: Option<usize>,
}

impl<'a> Incoming<'a> {
    fn open(source: &'a mut dyn Read) -> io::Result<Self> {
        let mut format = [0];
        source.read_exact(&mut format)?;
        if format != [SNAPSHOT_FORMAT] {
            return Err(io::Error::other("it is from a later release, or from another server"));
        }
        let mut incoming =
            Self { source: BufReader::new(source), entry: Vec::new(), key_len: None };
        incoming.advance().map(|()| incoming)
    }

    fn peek(&self) -> Option<(&[u8], &[u8])> {
        self.key_len.map(|len| self.entry.split_at(len))
    }

    fn advance(&mut self) -> io::Result<()> {
        self.key_len = None;
        if !self.source.fill_buf()?.is_empty() {
            let mut lens = [[0; 4]; 2];
            self.source.read_exact(lens.as_flattened_mut())?;
            let [key_len, value_len] = lens.map(|len| u32::from_le_bytes(len) as usize);
            self.entry.resize(key_len + value_len, 0);
            self.source.read_exact(&mut self.entry)?;
            self.key_len = Some(key_len);
        }
        Ok(())
    }
}

/// Changes that are written in order, a batch at a time.
struct Changes<'a> {
    db: &'a Db,
    batch: Batch,
    bytes: usize,
}

impl Changes<'_> {
    fn add(&mut self, key: &[u8], value: Option<&[u8]>) -> io::Result<()> {
        self.batch.change(key, value);
        self.bytes += key.len() + value.map_or(0, <[u8]>::len);
        if self.bytes < BATCH_BYTES { Ok(()) } else { self.flush(false) }
    }

    fn flush(&mut self, sync: bool) -> io::Result<()> {
        self.db.write(&mut self.batch, sync).map_err(io::Error::other)?;
        self.batch.clear();
        self.bytes = 0;
        Ok(())
    }
}
