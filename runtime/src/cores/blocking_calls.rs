//! Sleeping threads, and numbered jobs for them.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use concord_base::Nanos;

use crate::bell::Bell;

/// Each job is posted at most once at a time, so a bit for each is queue enough, and posting never
/// has to wait.
pub(crate) struct Pool {
    posted: Box<[AtomicU64]>,
    /// Where the next search starts, so that no job is passed over for ever.
    cursor: AtomicUsize,
    closed: AtomicBool,
    bell: Bell,
}

impl Pool {
    pub(crate) fn new(jobs: usize) -> Self {
        let posted = (0..jobs.div_ceil(64)).map(|_| AtomicU64::new(0)).collect();
        Self {
            posted,
            cursor: AtomicUsize::new(0),
            closed: AtomicBool::new(false),
            bell: Bell::new(),
        }
    }

    pub(super) fn post(&self, job: usize) {
        self.posted[job / 64].fetch_or(1 << (job % 64), Release);
        self.bell.ring(1);
    }

    pub(super) fn close(&self) {
        self.closed.store(true, Relaxed);
        self.bell.ring(u32::MAX);
    }

    /// Sleeps until there is a job, or the pool is closed.
    pub(super) fn next(&self) -> Option<usize> {
        let mut job = None;
        while job.is_none() && !self.closed.load(Relaxed) {
            self.bell.sleep(|| {
                job = self.take();
                if job.is_some() || self.closed.load(Relaxed) { Nanos::ZERO } else { Nanos::MAX }
            });
        }
        job
    }

    fn take(&self) -> Option<usize> {
        let (jobs, start) = (self.posted.len() * 64, self.cursor.load(Relaxed));
        let job = (start..start + jobs).map(|job| job % jobs).find(|job| {
            let (word, bit) = (&self.posted[job / 64], 1 << (job % 64));
            word.load(Acquire) & bit != 0 && word.fetch_and(!bit, AcqRel) & bit != 0
        })?;
        self.cursor.store(job + 1, Relaxed);
        Some(job)
    }
}
