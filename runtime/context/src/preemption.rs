//! What application code can say about being preempted. Outside a context, all of it does nothing.

use std::marker::PhantomData;

use crate::current::Current;
use crate::holds::Hold;

/// Runs `work`, which may block its thread, without holding up a core: for `fsync`, a cold read, or
/// a call into a library that does its own I/O.
///
/// The request moves to one of `--blocking-threads` for the call, with its thread-locals, and then
/// rejoins the queue. That takes tens of microseconds. Locks, condition variables and sleeps do not
/// need this.
pub fn blocking<R>(work: impl FnOnce() -> R) -> R {
    /// Moves back when it is dropped, so also when `work` unwinds.
    struct Moved;
    impl Drop for Moved {
        fn drop(&mut self) {
            // The child of a `fork` is no longer in a context.
            Current::with(|current| current.map(Current::end_blocking));
        }
    }
    let _moved = Current::with(|current| current?.begin_blocking().then(|| Moved));
    work()
}

/// Defers preemption until the guard is dropped. Guards nest.
///
/// This is for speed, such as around a spin lock, and is no lock itself: other cores keep running.
/// The request still gives up its core if it waits, and the watchdog still gives the core to
/// another thread if the guard lasts too long.
#[inline]
pub fn no_preempt() -> NoPreemptGuard {
    Current::with(|current| current.map(|current| current.begin_hold(Hold::NoPreempt)));
    NoPreemptGuard(PhantomData)
}

/// See [`no_preempt`].
#[derive(Debug)]
#[must_use = "preemption is deferred only until the guard is dropped"]
pub struct NoPreemptGuard(PhantomData<*const ()>);

impl Drop for NoPreemptGuard {
    #[inline]
    fn drop(&mut self) {
        Current::with(|current| current.map(|current| current.end_hold(Hold::NoPreempt)));
    }
}
