//! Lets a profiler follow one request from thread to thread, without changing how it is scheduled.

use std::cell::Cell;
use std::sync::OnceLock;

use crate::suspension::{ParkedFor, Suspension};

/// Each call comes on the kernel thread that runs the request, and may come with a core's guard. So none may allocate or
/// lock.
pub trait Follower: Sync {
    /// The request is about to go on, on a core or on its home thread.
    fn on_enter(&self, is_home: bool);
    /// It is about to leave its thread. Without a reason, it has been running without a core, and wants one.
    fn on_leave(&self, why: Option<Suspension>);
    /// It has ended.
    fn on_end(&self);
    /// Its thread stays at home, where the request's end cannot be seen. No further call comes.
    fn on_lost(&self);
}

/// Chooses whether to follow the request that the adopted thread with this id is about to begin. The same rules hold for it.
pub static FOLLOWER_FOR_THREAD: OnceLock<ChooseFollower> = OnceLock::new();

type ChooseFollower = fn(libc::pid_t) -> Option<&'static dyn Follower>;

/// A context's follower. Probes must be disarmed during each call.
#[derive(Default)]
pub(crate) struct Following {
    follower: Cell<Option<&'static dyn Follower>>,
    has_waited_for_work: Cell<bool>,
}

impl Following {
    #[inline(always)]
    pub(crate) fn get(&self) -> Option<&'static dyn Follower> {
        self.follower.get()
    }

    pub(crate) fn begin(&self, follower: Option<&'static dyn Follower>, is_home: bool) {
        self.follower.set(follower);
        follower.inspect(|follower| follower.on_enter(is_home));
    }

    /// An adopted thread begins a request.
    #[inline]
    pub(crate) fn begin_if_chosen(&self, thread: libc::pid_t, is_home: bool) {
        if let Some(choose) = FOLLOWER_FOR_THREAD.get() {
            self.begin(choose(thread), is_home);
        }
    }

    pub(crate) fn lose(&self) {
        self.follower.take().inspect(|follower| follower.on_lost());
    }

    #[inline]
    pub(crate) fn end(&self) {
        self.follower.take().inspect(|follower| follower.on_end());
    }

    /// Whether this wait of an adopted thread lies between two requests. Rust's channels wait for a futex as its locks do, so
    /// that counts too, in a thread that waits for work in no other way.
    #[inline]
    pub(crate) fn is_between_requests(&self, awaits: ParkedFor) -> bool {
        match awaits {
            ParkedFor::Descriptor | ParkedFor::Condition => {
                self.has_waited_for_work.set(true);
                true
            }
            ParkedFor::Lock(_) => !self.has_waited_for_work.get(),
            ParkedFor::Time => false,
        }
    }
}
