//! Calling a home thread, forwarding a signal to the thread that an evicted context is on, and a home thread's end.

use std::sync::Arc;

use loom::sync::{Condvar, Mutex};
use loom::thread;

use crate::eviction::Eviction;
use crate::summons::{Call, Summons};
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU32, UnsafeCell};
use crate::visitors::Visitors;

/// The home thread's first sleep ends for another reason, as on a signal for its context.
#[test]
fn a_call_reaches_the_home_thread_and_leaves_no_signal_over() {
    loom::model(|| {
        let shared = Arc::new((Summons::default(), Mutex::new(false), Condvar::new()));
        let (summons, is_pending, sent) = &*shared;
        let core = thread::spawn({
            let shared = shared.clone();
            move || {
                if shared.0.post(Call::Enter) {
                    *shared.1.lock().unwrap() = true;
                    shared.2.notify_one();
                }
            }
        });
        let take_signal = || {
            let mut pending = is_pending.lock().unwrap();
            while !std::mem::take(&mut *pending) {
                pending = sent.wait(pending).unwrap();
            }
        };
        let call = (summons.fall_asleep())
            .or_else(|| summons.wake_up().inspect(|_| take_signal()))
            .or_else(|| summons.fall_asleep())
            .or_else(|| {
                take_signal();
                summons.wake_up()
            });
        core.join().unwrap();
        assert_eq!((call, *is_pending.lock().unwrap()), (Some(Call::Enter), false));
    });
}

#[test]
fn a_signal_is_forwarded_only_while_the_context_is_on_that_thread() {
    for is_evicted in [true, false] {
        loom::model(move || {
            let (eviction, has_left) = (Arc::new(Eviction::default()), Arc::new(AtomicU32::new(0)));
            let home = thread::spawn({
                let (eviction, has_left) = (eviction.clone(), has_left.clone());
                move || {
                    eviction.forward(|thread| assert_eq!((thread, has_left.load(Relaxed)), (7, 0)))
                }
            });
            // The context can notice as soon as the core is taken.
            let leave = || {
                let (eviction, has_left) = (eviction.clone(), has_left.clone());
                thread::spawn(move || has_left.store(eviction.try_end().into(), Relaxed))
            };
            if let Some(context) = eviction.begin(7, || is_evicted.then(leave)) {
                context.join().unwrap();
            }
            assert!(!home.join().unwrap() || is_evicted);
            assert!(eviction.try_end() && eviction.begin(8, || Some(())).is_some());
        });
    }
}

#[test]
fn a_thread_ends_only_when_nobody_looks_at_its_storage() {
    struct Storage(UnsafeCell<u32>);
    // SAFETY: loom fails the test if two accesses race.
    unsafe impl Sync for Storage {}

    loom::model(|| {
        let shared =
            Arc::new((Visitors::default(), AtomicU32::new(1), Storage(UnsafeCell::new(0))));
        let dispatcher = thread::spawn({
            let shared = shared.clone();
            move || {
                shared.0.visit(|| (shared.1.load(Relaxed) != 0).then(|| shared.2.0.with(|_| ())))
            }
        });
        let (visitors, pointer, storage) = &*shared;
        pointer.store(0, Relaxed);
        visitors.see_off();
        storage.0.with_mut(|_| ());
        dispatcher.join().unwrap();
    });
}
