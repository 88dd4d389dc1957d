//! Takes a sample of a running server's requests, for `concord analyze interface --live`.
//!
//! A chosen request claims a tracker, which follows it until it ends. The thread of the `--metrics` endpoint collects the trackers.
//! The counters are patched into code that the whole process shares, so there is one sampler for the process.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use concord_base::Nanos;
use concord_context::failure::{self, Failure};
use concord_context::{Current, FOLLOWER_FOR_THREAD, Follower};
use concord_dispatcher::ClassId;
use concord_net::recording::{Log, Mode};

use super::counters::{self, SiteCounters};
use super::tracker::Tracker;
use crate::class::{Classes, MAX_CLASSES};
use crate::fields::Fields;

/// So many requests can be followed at once.
const TRACKERS: usize = 64;
pub(crate) const COLLECTION_INTERVAL: Nanos = Nanos::from_millis(1);
/// A sample ends early once it has this many counts, which make 64 MB.
const MAX_COUNTS: usize = 4 << 20;

/// Whether requests are being chosen. It is all that a request reads at other times.
static IS_ON: AtomicBool = AtomicBool::new(false);
/// Whether a [`Sampling`] exists.
static IS_IN_USE: AtomicBool = AtomicBool::new(false);
static SAMPLER: OnceLock<Sampler> = OnceLock::new();

struct Sampler {
    sites: Vec<(u64, Vec<u8>)>,
    counters: SiteCounters,
    trackers: Vec<Tracker>,
    /// The number of the present sample.
    number: AtomicU64,
    /// Indexed by class.
    classes: [Choice; MAX_CLASSES + 1],
}

/// Which requests of a class are chosen.
#[derive(Default)]
struct Choice {
    begun: AtomicU64,
    /// About one in this many, or none if it is zero.
    one_in: AtomicU64,
}

impl Sampler {
    /// Counts a request that begins.
    fn is_chosen(&self, class: usize) -> bool {
        self.classes.get(class).is_some_and(|Choice { begun, one_in }| {
            // A hash, so that the choice follows no pattern of the traffic's.
            let lot =
                BuildHasherDefault::<DefaultHasher>::new().hash_one(begun.fetch_add(1, Relaxed));
            lot.checked_rem(one_in.load(Relaxed)) == Some(0)
        })
    }

    fn claim(&self, class: usize, thread: libc::pid_t) -> Option<&Tracker> {
        let number = self.number.load(Relaxed);
        self.trackers.iter().find(|tracker| tracker.try_claim(number, class, thread))
    }
}

fn follower_for_thread(thread: libc::pid_t) -> Option<&'static dyn Follower> {
    Some(SAMPLER.get().filter(|sampler| is_on() && sampler.is_chosen(0))?.claim(0, thread)?)
}

#[inline(always)]
pub(crate) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// Names the parts of the calling job for `concord analyze interface --live`, as [`Handler::describe`](crate::Handler::describe) does
/// for a server's request. `describe` is only called while the job is being recorded, and its time counts as the job's.
/// If it panics, the job goes on.
#[inline]
pub fn describe(describe: impl FnOnce(&mut Fields)) {
    if let Some(tracker) = is_on().then(own_tracker).flatten()
        && let Some(fields) = described_by(describe)
    {
        tracker.describe(0, fields.0);
    }
}

/// `None` if `describe` panics or throws, since taking a sample must not fail a request.
fn described_by(describe: impl FnOnce(&mut Fields)) -> Option<Fields> {
    let (mut describe, mut fields) = (Some(describe), Fields::default());
    let call = || describe.take().map_or((), |describe| describe(&mut fields));
    failure::contain(call).map_err(Failure::discard).ok().map(|()| fields)
}

#[cold]
fn own_tracker() -> Option<&'static Tracker> {
    let follower = Current::with(|current| current?.follower())?;
    SAMPLER.get()?.trackers.iter().find(|tracker| std::ptr::addr_eq(*tracker, follower))
}

/// While this lives, the present request is followed, if it has been chosen.
pub(crate) struct Followed(());

impl Followed {
    #[cold]
    pub(crate) fn begin(
        class: ClassId,
        len: usize,
        describe: &dyn Fn(&mut Fields),
    ) -> Option<Self> {
        let sampler = SAMPLER.get().filter(|sampler| sampler.is_chosen(class.index()))?;
        let fields = described_by(describe)?;
        let tracker = sampler.claim(class.index(), 0)?;
        tracker.describe(len as u64, fields.0);
        Current::with(|current| current.expect("this is a request").set_follower(Some(tracker)));
        Some(Self(()))
    }
}

impl Drop for Followed {
    #[cold]
    fn drop(&mut self) {
        Current::with(|current| current.map(|current| current.set_follower(None)));
    }
}

/// A sample that is being taken. Dropping it leaves the server as it was.
pub(crate) struct Sampling {
    sampler: &'static Sampler,
    log: Log,
    /// The most requests of each class, and how many there are.
    wanted: u64,
    taken: Vec<u64>,
    counts: usize,
    began: Nanos,
    duration: Nanos,
}

impl Sampling {
    /// Fails with `ResourceBusy` if the process is taking another.
    pub(crate) fn begin(
        classes: &Classes,
        mode: Mode,
        wanted: u64,
        duration: Nanos,
        now: Nanos,
    ) -> io::Result<Self> {
        if IS_IN_USE.swap(true, Acquire) {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        let sampler = sampler().inspect_err(|_| IS_IN_USE.store(false, Release))?;
        let sample = Self {
            sampler,
            log: Log {
                sites: if mode == Mode::Counts { sampler.sites.clone() } else { Vec::new() },
                records: Vec::new(),
                classes: classes.names().map(|name| (name.to_owned(), 0)).collect(),
            },
            wanted,
            taken: vec![0; classes.len()],
            counts: 0,
            began: now,
            duration,
        };
        if !sample.log.sites.is_empty() {
            counters::allow_patching_beside_threads()?;
        }
        // SAFETY: the log has the counters' sites or none, and no other sample exists.
        unsafe { sampler.counters.set_counting(&sample.log.sites, true) }?;
        sampler.number.fetch_add(1, Relaxed);
        for choice in &sampler.classes[..classes.len()] {
            choice.begun.store(0, Relaxed);
            choice.one_in.store(1, Relaxed);
        }
        IS_ON.store(true, Release);
        Ok(sample)
    }

    /// Call this once in every [`COLLECTION_INTERVAL`].
    pub(crate) fn collect(&mut self, now: Nanos) {
        let number = self.sampler.number.load(Relaxed);
        for record in self.sampler.trackers.iter().filter_map(|tracker| tracker.collect(number)) {
            let Some(taken) = self.taken.get_mut(record.class as usize) else { continue };
            if *taken < self.wanted && self.counts < MAX_COUNTS {
                *taken += 1;
                self.counts += record.counts.len();
                self.log.records.push(record);
            }
        }
        // Spread what is still wanted over the time that is left, at each class's rate so far.
        let elapsed = now.since(self.began).max(COLLECTION_INTERVAL);
        let ahead = self.duration.since(elapsed).0 as f64 / elapsed.0 as f64;
        for (choice, taken) in self.sampler.classes.iter().zip(&self.taken) {
            let expected = (choice.begun.load(Relaxed) as f64 * ahead) as u64;
            let one_in =
                expected.checked_div(self.wanted - taken).map_or(0, |one_in| one_in.max(1));
            choice.one_in.store(if self.counts < MAX_COUNTS { one_in } else { 0 }, Relaxed);
        }
    }

    pub(crate) fn finish(mut self) -> Vec<u8> {
        for (class, choice) in self.log.classes.iter_mut().zip(&self.sampler.classes) {
            class.1 = choice.begun.load(Relaxed);
        }
        self.log.to_bytes()
    }
}

impl Drop for Sampling {
    fn drop(&mut self) {
        IS_ON.store(false, Relaxed);
        // SAFETY: as in `begin`. If this fails, the counters only go on costing time.
        let _ = unsafe { self.sampler.counters.set_counting(&self.log.sites, false) };
        IS_IN_USE.store(false, Release);
    }
}

/// The caller must have set `IS_IN_USE`.
fn sampler() -> io::Result<&'static Sampler> {
    if let Some(sampler) = SAMPLER.get() {
        return Ok(sampler);
    }
    let sites = counters::sites();
    let counters = SiteCounters::new(sites.len(), TRACKERS)?;
    let trackers = (0..TRACKERS).map(|table| Tracker::new(counters, table)).collect();
    FOLLOWER_FOR_THREAD.get_or_init(|| follower_for_thread);
    // SAFETY: the handler only stores to atomics.
    unsafe { libc::pthread_atfork(None, None, Some(stop_in_child)) };
    let classes = std::array::from_fn(|_| Choice::default());
    Ok(SAMPLER.get_or_init(|| Sampler { sites, counters, trackers, number: 0.into(), classes }))
}

/// The child of a `fork` lacks the thread that would end the sample.
extern "C" fn stop_in_child() {
    IS_ON.store(false, Relaxed);
    IS_IN_USE.store(false, Relaxed);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_in_a_description_goes_no_further() {
        let number = |fields: &mut Fields| _ = fields.number("len", 3);
        assert_eq!(described_by(number).unwrap().0.len(), 1);
        assert!(described_by(|_| panic!("the request is empty")).is_none());
    }
}
