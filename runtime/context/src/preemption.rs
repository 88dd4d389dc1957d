//! What application code can say about being preempted. Outside a context, all of it does nothing.

use std::marker::PhantomData;

use crate::current::Current;
use crate::holds::Hold;

/// Runs `work` on the request's own thread, where it is an ordinary thread and holds up no core.
///
/// That takes about 10 µs. The C library's calls that wait need none of this. It is for what the
/// runtime cannot see, and would notice only after a millisecond: long computation without
/// probes, raw system calls, and page faults on a mapped file.
pub fn blocking<R>(work: impl FnOnce() -> R) -> R {
    /// Lets the context leave when it is dropped, so also when `work` unwinds.
    struct AtHome;
    impl Drop for AtHome {
        fn drop(&mut self) {
            // The child of a `fork` is no longer in a context.
            Current::with(|current| current.map(Current::end_stay_at_home));
        }
    }
    let _at_home = Current::with_body(|current| {
        current.map(|current| {
            current.stay_at_home();
            AtHome
        })
    });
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
