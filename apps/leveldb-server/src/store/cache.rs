//! A cache of recently read values. As in MICA (Lim et al., 2014), entries are appended to a circular log,
//! and found through a hash index that drops its oldest entry when a bucket is full.
//!
//! A hit costs two misses of the processor's cache. A general-purpose table of boxed keys and values
//! costs four, which is a third of a pipelined GET's time.

use std::hash::BuildHasher;
use std::io;
use std::sync::RwLock;

use memmap2::{Advice, MmapMut};

const SHARDS: usize = 64;
/// The size of an entry's header, which holds the lengths of the key and of the value. Those two follow it.
const HEADER: usize = 8;
const HUGE_PAGE: usize = 2 << 20;
const BYTES_PER_BUCKET: usize = 512;
/// A slot's low bits are a *tag*: this many bits of the key's hash. Its other bits hold the entry's position
/// in the log plus one, so that zero means an empty slot.
const TAG_BITS: u32 = 8;

type Bucket = [u64; 4];

const UNPOISONED: &str = "nothing panics while it writes to the cache";

pub(super) struct Cache {
    shards: Box<[RwLock<Shard>]>,
    hasher: foldhash::quality::RandomState,
}

struct Shard {
    index: &'static mut [Bucket],
    /// Pages take memory only once they have been used.
    log: Vec<u8>,
    /// How many bytes have ever been written to the log, including those skipped when it wrapped around.
    head: usize,
}

impl Cache {
    /// `None` if `bytes` are too few to be of use. The index is never freed.
    pub(super) fn new(bytes: usize) -> io::Result<Option<Self>> {
        let Some(bits) = (bytes / SHARDS / BYTES_PER_BUCKET).checked_ilog2() else {
            return Ok(None);
        };
        let index_bytes = size_of::<Bucket>() << bits;
        let shard = |index| {
            let log = vec![0; bytes / SHARDS - index_bytes];
            RwLock::new(Shard { index: bytemuck::cast_slice_mut(index), log, head: 0 })
        };
        let shards = huge_pages(SHARDS * index_bytes)?.chunks_mut(index_bytes).map(shard).collect();
        Ok(Some(Self { shards, hasher: Default::default() }))
    }

    #[inline]
    pub(super) fn read<T>(&self, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let (shard, hash) = self.locate(key);
        let shard = shard.read().expect(UNPOISONED);
        shard.index[shard.bucket(hash)]
            .iter()
            .find_map(|&slot| shard.value(slot, hash, key))
            .map(read)
    }

    pub(super) fn insert(&self, key: &[u8], value: &[u8]) {
        let (shard, hash) = self.locate(key);
        let shard = &mut *shard.write().expect(UNPOISONED);
        shard.remove(hash);
        let (len, capacity) = (HEADER + key.len() + value.len(), shard.log.len());
        if len > capacity / 8 {
            return;
        }
        if shard.head % capacity + len > capacity {
            shard.head = shard.head.next_multiple_of(capacity);
        }
        let mut room = &mut shard.log[shard.head % capacity..];
        for part in
            [&(key.len() as u32).to_ne_bytes(), &(value.len() as u32).to_ne_bytes(), key, value]
        {
            room.split_off_mut(..part.len()).expect("the entry fits").copy_from_slice(part);
        }
        let bucket = shard.bucket(hash);
        let oldest = shard.index[bucket].iter_mut().min().expect("a bucket has slots");
        *oldest = (shard.head as u64 + 1) << TAG_BITS | tag(hash);
        shard.head += len;
    }

    pub(super) fn remove(&self, key: &[u8]) {
        let (shard, hash) = self.locate(key);
        shard.write().expect(UNPOISONED).remove(hash);
    }

    pub(super) fn clear(&self) {
        for shard in &self.shards {
            shard.write().expect(UNPOISONED).index.fill(Bucket::default());
        }
    }

    #[inline]
    fn locate(&self, key: &[u8]) -> (&RwLock<Shard>, u64) {
        let hash = self.hasher.hash_one(key);
        (&self.shards[hash as usize % SHARDS], hash / SHARDS as u64)
    }
}

/// Zeroed memory for the index. That is read at random, so in ordinary pages each read would miss the TLB.
fn huge_pages(bytes: usize) -> io::Result<&'static mut [u8]> {
    let mapping = Box::leak(Box::new(MmapMut::map_anon(bytes + HUGE_PAGE)?));
    // If the system has no huge pages, ordinary ones work too.
    let _ = mapping.advise(Advice::HugePage);
    let start = mapping.as_ptr().align_offset(HUGE_PAGE);
    Ok(&mut mapping[start..][..bytes])
}

impl Shard {
    #[inline]
    fn bucket(&self, hash: u64) -> usize {
        (hash >> TAG_BITS) as usize & (self.index.len() - 1)
    }

    /// The value in the slot's entry, if that is for `key` and has not been written over.
    #[inline]
    fn value(&self, slot: u64, hash: u64, key: &[u8]) -> Option<&[u8]> {
        let start = ((slot >> TAG_BITS) as usize).checked_sub(1)?;
        if tag(slot) != tag(hash) || self.head - start > self.log.len() {
            return None;
        }
        let (key_len, rest) = self.log[start % self.log.len()..].split_first_chunk()?;
        let (value_len, rest) = rest.split_first_chunk()?;
        let (its_key, rest) = rest.split_at(u32::from_ne_bytes(*key_len) as usize);
        (its_key == key).then(|| &rest[..u32::from_ne_bytes(*value_len) as usize])
    }

    /// Removes the key with this hash, and any other key in its bucket that has the same tag.
    fn remove(&mut self, hash: u64) {
        let bucket = self.bucket(hash);
        self.index[bucket]
            .iter_mut()
            .filter(|slot| tag(**slot) == tag(hash))
            .for_each(|slot| *slot = 0);
    }
}

#[inline]
fn tag(word: u64) -> u64 {
    word % (1 << TAG_BITS)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn it_forgets_but_is_never_wrong_however_often_the_log_wraps() {
        let (cache, mut model) = (Cache::new(64 << 10).unwrap().unwrap(), HashMap::new());
        let (mut random, mut hits, mut forgotten) = (1_u64, 0, 0);
        for step in 0..200_000_u32 {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let key = ((random >> 33) % 1_000).to_string().into_bytes();
            match (random >> 50) % 8 {
                0 => {
                    cache.remove(&key);
                    model.remove(&key);
                }
                1..4 => {
                    let value = step.to_ne_bytes().repeat((random >> 59) as usize);
                    cache.insert(&key, &value);
                    model.insert(key, value);
                }
                _ => match cache.read(&key, |value| assert_eq!(value, model[&key])) {
                    Some(()) => hits += 1,
                    None => forgotten += u32::from(model.contains_key(&key)),
                },
            }
        }
        assert!(hits > 10_000 && forgotten > 10_000, "{hits} {forgotten}");
    }
}
