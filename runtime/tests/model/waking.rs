//! Parking and waking. Nothing here polls or times out, so a wake that is lost is a deadlock, which loom reports.

use std::array::from_fn;
use std::sync::Arc;

use concord_base::Nanos;
use loom::cell::UnsafeCell;
use loom::sync::{Condvar, Mutex};
use loom::thread;

use crate::event_count::{EventCount, Sleepers};
use crate::sync::AtomicU64;
use crate::sync::Ordering::{Relaxed, Release};
use crate::table::{Bucket, Entry, WaitTable};

/// One bucket, so that all addresses collide.
fn table() -> Arc<WaitTable<1, 1>> {
    let zero = || AtomicU64::new(0);
    Arc::new(WaitTable {
        buckets: [Bucket {
            population: zero(),
            tickets: zero(),
            used_lines: zero(),
            members: [zero()],
        }
        .into()],
        entries: [from_fn(|_| Entry { address: zero(), ticket: zero() })],
        woken: [zero()].into(),
        returned: [zero()].into(),
    })
}

#[test]
fn wakes_go_to_the_longest_waiting_on_that_address() {
    loom::model(|| {
        let table = table();
        for (waiter, address) in [(9, 16), (7, 8), (3, 8), (5, 8)] {
            table.enlist(waiter, address);
        }
        assert_eq!(table.wake(8, 1), 1);
        assert!(table.take_woken(0).eq([7]));
        assert_eq!(table.wake(8, usize::MAX), 2);
        assert!(table.take_woken(0).eq([3, 5]));
        assert!(table.withdraw(7, 8));
        assert!(!table.withdraw(9, 16));
        assert_eq!(table.wake(16, 1), 0);
    });
}

#[test]
fn a_wake_racing_a_timeout_reaches_exactly_one_waiter() {
    loom::model(|| {
        let table = table();
        table.enlist(1, 8);
        table.enlist(2, 8);
        let waker = thread::spawn({
            let table = table.clone();
            move || table.wake(8, 1)
        });
        let first = table.withdraw(1, 8);
        assert_eq!(waker.join().unwrap(), 1);
        assert_ne!(first, table.withdraw(2, 8));
    });
}

/// The dispatchers' waker, with a flag under a mutex for its eventfd.
#[derive(Default)]
struct Waker {
    sleepers: Sleepers,
    has_event: Mutex<bool>,
    changed: Condvar,
}

impl Waker {
    fn notify(&self) {
        if self.sleepers.need_waking() {
            *self.has_event.lock().unwrap() = true;
            self.changed.notify_all();
        }
    }

    /// As a sleeping dispatcher does: poll, look, and sleep, until `look` finds something.
    fn sleep_until(&self, mut look: impl FnMut() -> bool) {
        let mut is_found = false;
        while !is_found {
            self.sleepers.join(|| {
                *self.has_event.lock().unwrap() = false;
                is_found = look();
                let mut has_event = self.has_event.lock().unwrap();
                while !is_found && !*has_event {
                    has_event = self.changed.wait(has_event).unwrap();
                }
            });
        }
    }
}

/// A request finds a lock taken and parks, and its dispatcher goes to sleep, while a thread unlocks.
#[test]
fn an_unlock_reaches_a_parked_request_through_a_sleeping_dispatcher() {
    loom::model(|| {
        let shared = Arc::new((table(), Waker::default(), AtomicU64::new(1)));
        let (table, waker, is_locked) = &*shared;
        let unlocker = thread::spawn({
            let shared = shared.clone();
            move || {
                let (table, waker, is_locked) = &*shared;
                is_locked.swap(0, Release);
                if table.wake(8, 1) > 0 {
                    waker.notify();
                }
            }
        });
        table.enlist(3, 8);
        if is_locked.load(Relaxed) == 1 {
            waker.sleep_until(|| table.take_woken(0).eq([3]));
            assert!(!table.is_waiting(3) && is_locked.load(Relaxed) == 0);
        }
        unlocker.join().unwrap();
    });
}

/// The cell stands for the context's stack, which the next core to enter it must see whole.
#[test]
fn a_context_that_returns_from_home_is_handed_to_its_dispatcher() {
    loom::model(|| {
        let (table, waker) = (table(), Arc::new(Waker::default()));
        let stack = loom::sync::Arc::new(UnsafeCell::new(0));
        let home_thread = thread::spawn({
            let (table, waker, stack) = (table.clone(), waker.clone(), stack.clone());
            move || {
                // SAFETY: loom fails the test if this races.
                stack.with_mut(|stack| unsafe { *stack = 1 });
                table.mark_returned(3);
                waker.notify();
            }
        });
        waker.sleep_until(|| table.take_returned(0).eq([3]));
        // SAFETY: as above.
        assert_eq!(stack.with(|stack| unsafe { *stack }), 1);
        home_thread.join().unwrap();
    });
}

#[test]
fn waking_everyone_finds_each_waiter_that_has_missed_the_news() {
    loom::model(|| {
        let (table, news) = (table(), Arc::new(AtomicU64::new(0)));
        let announcer = thread::spawn({
            let (table, news) = (table.clone(), news.clone());
            move || {
                news.store(1, Relaxed);
                table.wake_everyone();
            }
        });
        table.enlist(0, 8);
        let has_missed = news.load(Relaxed) == 0;
        announcer.join().unwrap();
        assert!(!has_missed || !table.is_waiting(0));
    });
}

#[test]
fn an_event_count_wakes_for_work_that_its_look_missed() {
    loom::model(|| {
        let shared = Arc::new((EventCount::default(), AtomicU64::new(0)));
        let producer = thread::spawn({
            let shared = shared.clone();
            move || {
                shared.1.store(1, Relaxed);
                shared.0.notify_one();
            }
        });
        let mut has_work = false;
        while !has_work {
            shared.0.wait(|| {
                has_work = shared.1.load(Relaxed) == 1;
                if has_work { Nanos::ZERO } else { Nanos::MAX }
            });
        }
        producer.join().unwrap();
    });
}
