//! Keeps the values of the most read keys in a fast-path map, so that their GETs are answered without
//! queueing.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use concord::fast_path::{Call, Error, FastPath, Key, Map, Rule, Verdict};
use concord::wire::kv::{Reply, Request};
use concord::wire::resp::{Command, Writer};
use indexmap::IndexMap;

const MAX_KEY: usize = 512;
const MAX_VALUE: usize = 8 << 10;
/// Once the map is full, only one in this many of the reads that miss it may displace a key. So a key that is
/// read more often is more likely to get in, and changing the map costs little compared with the reads.
const READS_PER_CANDIDATE: u32 = 32;

const UNPOISONED: &str = "nothing panics while it holds the lock";

/// The map's keys are whole GET requests in the native protocol, and its answers are their replies.
pub(crate) struct HotKeys {
    map: Map,
    capacity: usize,
    members: Mutex<Members>,
    is_full: AtomicBool,
}

struct Members {
    /// The keys in the map, each with the count of its hits when [`HotKeys::evict`] last looked at it.
    keys: IndexMap<Box<[u8]>, u64, foldhash::fast::RandomState>,
    hand: usize,
}

impl HotKeys {
    /// Makes the map, and sets the rules that answer from it.
    pub(crate) fn new(fast_path: &FastPath, capacity: usize) -> Result<Self, Error> {
        let map = fast_path.map(capacity)?;
        fast_path.set(
            "get",
            Rule::look_up(&map, Key::Rest { offset: 0 }, Verdict::Pass)
                .on_listener(0)
                .when(0, b"G"),
        )?;
        let its_map = map.clone();
        fast_path.set(
            "redis-get",
            Rule::call(move |call| answer_redis(&its_map, call)).when(0, b"*2\r\n$3\r\n"),
        )?;
        Ok(Self {
            map,
            capacity,
            members: Members {
                keys: IndexMap::with_capacity_and_hasher(capacity, Default::default()),
                hand: 0,
            }
            .into(),
            is_full: false.into(),
        })
    }

    /// Whether a read that missed the map should [`offer`](Self::offer) its value.
    #[inline]
    pub(super) fn wants_offer(&self) -> bool {
        thread_local!(static RANDOM: Cell<u32> = const { Cell::new(0) });
        RANDOM.set(RANDOM.get().wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
        !self.is_full.load(Relaxed) || RANDOM.get() < u32::MAX / READS_PER_CANDIDATE
    }

    /// Adds the key to the map, if it fits and there is room or a key to evict. The caller must hold the
    /// key's lock exclusively, so that no write makes the value stale.
    pub(super) fn offer(&self, key: &[u8], value: &[u8]) {
        if key.len() > MAX_KEY || value.len() > MAX_VALUE {
            return;
        }
        let mut reply = Vec::with_capacity(1 + value.len());
        Reply::Value(value).encode(|piece| reply.extend_from_slice(piece));
        // Every write needs the lock on `members`, so a request must not be preempted while it holds that.
        let _guard = concord::no_preempt();
        let members = &mut *self.members.lock().expect(UNPOISONED);
        if members.keys.contains_key(key)
            || members.keys.len() == self.capacity && !self.evict(members)
        {
            return;
        }
        with_request(key, |request| self.map.insert(request, Verdict::Answer(&reply)))
            .expect("it fits");
        members.keys.insert(key.into(), 0);
        self.is_full.store(members.keys.len() == self.capacity, Relaxed);
    }

    /// Once this has returned, no read is answered with the key's old value.
    pub(super) fn remove(&self, key: &[u8]) {
        let _guard = concord::no_preempt();
        let mut members = self.members.lock().expect(UNPOISONED);
        if members.keys.swap_remove(key).is_some() {
            with_request(key, |request| self.map.remove(request));
            self.is_full.store(false, Relaxed);
        }
    }

    pub(super) fn clear(&self) {
        for (key, _) in self.members.lock().expect(UNPOISONED).keys.drain(..) {
            with_request(&key, |request| self.map.remove(request));
        }
        self.is_full.store(false, Relaxed);
    }

    /// One step of the CLOCK algorithm: moves the hand to the next key, and evicts that unless it has been
    /// read since the hand last passed. Returns whether it evicted the key.
    fn evict(&self, members: &mut Members) -> bool {
        members.hand = (members.hand + 1) % self.capacity;
        let (key, earlier_hits) = members.keys.get_index_mut(members.hand).expect("it is full");
        let is_cold = with_request(key, |request| {
            let hits = self.map.hits(request).expect("a member is in the map");
            std::mem::replace(earlier_hits, hits) == hits && self.map.remove(request)
        });
        is_cold && members.keys.swap_remove_index(members.hand).is_some()
    }
}

/// Calls `visit` with the native GET request for `key`, which has at most [`MAX_KEY`] bytes. It does not
/// allocate.
fn with_request<T>(key: &[u8], visit: impl FnOnce(&[u8]) -> T) -> T {
    let (mut request, mut len) = ([0; MAX_KEY + 8], 0);
    Request::Get { key }.encode(|piece| append(&mut request, &mut len, piece));
    visit(&request[..len])
}

fn append(buffer: &mut [u8], len: &mut usize, piece: &[u8]) {
    buffer[*len..][..piece.len()].copy_from_slice(piece);
    *len += piece.len();
}

fn answer_redis<'a>(map: &Map, call: Call<'a>) -> Verdict<'a> {
    let Ok(command) = Command::new(call.request) else { return Verdict::Pass };
    let mut words = command.words();
    let is_get =
        call.listener > 0 && words.next().is_some_and(|name| name.eq_ignore_ascii_case(b"get"));
    let key = words.next().filter(|key| is_get && key.len() <= MAX_KEY);
    let found = key.and_then(|key| with_request(key, |request| call.look_up(map, request)));
    let Some(Verdict::Answer(reply)) = found else { return Verdict::Pass };
    let Ok(Reply::Value(value)) = Reply::decode(reply) else { return Verdict::Pass };
    let mut len = 0;
    Writer::new(|piece| append(call.room, &mut len, piece)).bulk(value);
    Verdict::Answer(&call.room[..len])
}
