//! Model-checks the structures that cores share: loom runs their interleavings, and fails on any
//! access that races.

use std::array::from_fn;
use std::sync::Arc;

use loom::thread;

use crate::link::link;
use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::{AtomicU64, fence};
use crate::table::{Bucket, Entry, Table};

#[path = "../src/embed/inbox.rs"]
mod inbox;
#[path = "../src/cores/link.rs"]
#[allow(dead_code, reason = "prefetching is no part of the model")]
mod link;
#[path = "../src/wait/table.rs"]
mod table;

mod sync {
    pub(crate) use loom::cell::UnsafeCell;
    pub(crate) use loom::sync::atomic::{AtomicU64, Ordering, fence};
}

fn wait_for<T>(mut receive: impl FnMut() -> Option<T>) -> T {
    loop {
        match receive() {
            Some(message) => return message,
            None => thread::yield_now(),
        }
    }
}

#[test]
fn every_order_is_reported_once_and_in_order() {
    let mut model = loom::model::Builder::new();
    // Unbounded, the two polling loops take a minute.
    model.preemption_bound = Some(4);
    for depth in [1, 2] {
        model.check(move || {
            // Enough that every slot is reused.
            let total = depth + 2;
            let (mut dispatcher, mut worker) = link::<usize, usize>(depth);
            let worker = thread::spawn(move || {
                for _ in 0..total {
                    let order = wait_for(|| worker.receive());
                    worker.send(order * 10);
                }
            });
            (0..depth).for_each(|order| dispatcher.send(order, order > 0));
            for done in 0..total {
                assert_eq!(wait_for(|| dispatcher.receive()), done * 10);
                if done + depth < total {
                    dispatcher.send(done + depth, true);
                }
            }
            worker.join().unwrap();
            assert_eq!(dispatcher.receive(), None);
        });
    }
}

#[test]
fn an_order_is_either_recalled_or_received() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(4);
    model.check(|| {
        let (mut dispatcher, mut worker) = link::<u8, u8>(2);
        let worker = thread::spawn(move || [(); 2].map(|()| wait_for(|| worker.receive())));
        dispatcher.send(1, false);
        dispatcher.send(2, true);
        let is_recalled = dispatcher.recall();
        if is_recalled {
            dispatcher.send(3, true);
        }
        assert_eq!(worker.join().unwrap(), [1, if is_recalled { 3 } else { 2 }]);
    });
}

#[test]
fn each_end_sees_whether_a_message_waits() {
    loom::model(|| {
        let (mut dispatcher, mut worker) = link::<u8, u8>(1);
        for is_recallable in [false, true] {
            assert!(!worker.has_order() && !dispatcher.has_report());
            dispatcher.send(1, is_recallable);
            assert!(worker.has_order());
            let order = worker.receive().unwrap();
            worker.send(order);
            assert!(!worker.has_order() && dispatcher.has_report());
            dispatcher.receive().unwrap();
        }
        dispatcher.send(2, true);
        assert!(dispatcher.recall() && !worker.has_order());
    });
}

#[test]
#[should_panic = "the worker's queue is full"]
fn an_order_past_the_depth_is_refused() {
    loom::model(|| {
        let (mut dispatcher, _worker) = link::<u8, u8>(3);
        (0..4).for_each(|order| dispatcher.send(order, order > 0));
    });
}

#[test]
#[should_panic = "there is no order to report on"]
fn a_report_needs_an_order() {
    loom::model(|| link::<u8, u8>(1).1.send(0));
}

/// One bucket, so that all addresses collide.
fn table() -> Arc<Table<1, 1>> {
    let zero = || AtomicU64::new(0);
    Arc::new(Table {
        buckets: [Bucket { population: zero(), tickets: zero(), members: [zero()] }.into()],
        entries: [from_fn(|_| Entry { address: zero(), ticket: zero() })],
        woken: [zero()].into(),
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
fn a_wake_is_never_lost() {
    loom::model(|| {
        let (table, ready) = (table(), Arc::new(AtomicU64::new(0)));
        let waker = thread::spawn({
            let (table, ready) = (table.clone(), ready.clone());
            move || {
                ready.store(1, Relaxed);
                fence(SeqCst);
                table.wake(8, 1);
            }
        });
        table.enlist(3, 8);
        let parks = ready.load(Relaxed) == 0;
        waker.join().unwrap();
        assert!(!parks || table.take_woken(0).eq([3]) && !table.is_waiting(3));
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

#[test]
fn an_inbox_delivers_exactly_what_it_accepted_before_closing() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(|| {
        let inbox = Arc::new(inbox::Inbox::new(2));
        let writers = [1, 2].map(|item| {
            let inbox = inbox.clone();
            thread::spawn(move || if inbox.push(item) { item } else { 0 })
        });
        inbox.close();
        let (mut taken, mut sum) = (0, 0);
        while !inbox.is_drained(taken) {
            sum += wait_for(|| inbox.take(taken));
            taken += 1;
        }
        assert_eq!(writers.map(|writer| writer.join().unwrap()).iter().sum::<u64>(), sum);
    });
}
