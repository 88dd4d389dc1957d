//! The queues between the dispatcher and a worker, and from any thread to the dispatcher.

use std::sync::Arc;

use loom::thread;

use crate::inbox::Inbox;
use crate::link::link;
use crate::wait_for;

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
            (0..depth).for_each(|order| dispatcher.send(order));
            for done in 0..total {
                assert_eq!(wait_for(|| dispatcher.receive()), done * 10);
                if done + depth < total {
                    dispatcher.send(done + depth);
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
        dispatcher.send(1);
        dispatcher.send(2);
        let is_recalled = dispatcher.recall();
        if is_recalled {
            dispatcher.send(3);
        }
        assert_eq!(worker.join().unwrap(), [1, if is_recalled { 3 } else { 2 }]);
    });
}

/// A stalled core comes back just as its only order is taken away.
#[test]
fn a_first_order_is_either_recalled_or_received() {
    loom::model(|| {
        let (mut dispatcher, mut worker) = link::<u8, u8>(1);
        dispatcher.send(1);
        let worker = thread::spawn(move || worker.receive());
        let is_recalled = dispatcher.recall();
        assert_eq!(worker.join().unwrap(), (!is_recalled).then_some(1));
        assert_eq!(dispatcher.is_empty(), is_recalled);
    });
}

#[test]
fn a_delivered_order_cannot_be_recalled_and_its_report_is_seen_from_outside() {
    loom::model(|| {
        let (mut dispatcher, mut worker) = link::<u8, u8>(1);
        let watch = dispatcher.watch_reports();
        for order in [1, 2] {
            dispatcher.send(order);
            assert_eq!(dispatcher.deliver(&mut worker), Some(order));
            assert!(!dispatcher.recall() && !watch.has_report());
            worker.send(order);
            assert!(watch.has_report());
            assert_eq!(dispatcher.receive(), Some(order));
            watch.catch_up(&dispatcher);
        }
        assert!(!watch.has_report() && dispatcher.deliver(&mut worker).is_none());
    });
}

#[test]
#[should_panic = "the worker's queue is full"]
fn an_order_past_the_depth_is_refused() {
    loom::model(|| {
        let (mut dispatcher, _worker) = link::<u8, u8>(3);
        (0..4).for_each(|order| dispatcher.send(order));
    });
}

#[test]
#[should_panic = "there is no order to report on"]
fn a_report_needs_an_order() {
    loom::model(|| link::<u8, u8>(1).1.send(0));
}

#[test]
fn an_inbox_delivers_exactly_what_it_accepted_before_closing() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(|| {
        let inbox = Arc::new(Inbox::<u64>::new(2));
        let writers = [1, 2].map(|item| {
            let inbox = inbox.clone();
            thread::spawn(move || if inbox.push(Box::new(item)).is_ok() { item } else { 0 })
        });
        inbox.close();
        let (mut taken, mut sum) = (0, 0);
        while !inbox.is_drained(taken) {
            // SAFETY: this is the only reader.
            sum += *wait_for(|| unsafe { inbox.take(taken) });
            taken += 1;
        }
        assert_eq!(writers.map(|writer| writer.join().unwrap()).iter().sum::<u64>(), sum);
    });
}
