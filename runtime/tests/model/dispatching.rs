//! The hand-over of the dispatcher's role, and going to sleep without one.

use std::sync::Arc;

use concord_base::Nanos;
use concord_dispatcher::CoreId;
use loom::thread;

use crate::baton::{Baton, Succession};
use crate::link::{DispatcherEnd, link};
use crate::wait_for;

const TAKEOVER_AFTER: Nanos = Nanos(10);

/// Each core's clock says that the other has stalled. The state counts rounds, and loom fails any access that races.
#[test]
fn rounds_never_overlap_and_each_takeover_names_the_last_dispatcher() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let baton = Arc::new(Baton::new(Vec::new(), TAKEOVER_AFTER));
        let cores = [0, 1].map(|core| {
            let baton = baton.clone();
            thread::spawn(move || {
                for now in [100, 200].map(|round| Nanos(round + 50 * core as u64)) {
                    let Some(mut held) = baton.try_hold() else { continue };
                    let succession = held.take_role(CoreId(core), now, false);
                    held.push((CoreId(core), succession));
                    drop(held);
                    baton.show_alive(now);
                }
            })
        });
        cores.into_iter().for_each(|core| core.join().unwrap());
        let mut dispatcher = None;
        for &(core, succession) in baton.try_hold().expect("nobody has kept it").iter() {
            match succession {
                Succession::Taken => assert_eq!(dispatcher.replace(core), None),
                Succession::TakenFromStalled(last) => {
                    assert_eq!(dispatcher.replace(core), Some(last))
                }
                Succession::Kept => assert_eq!(dispatcher, Some(core)),
                Succession::Refused => assert!(dispatcher.is_some_and(|other| other != core)),
            }
        }
        assert!(dispatcher.is_some() && dispatcher == baton.dispatcher());
    });
}

/// The dispatcher has given core 1 an order. It recalls that if it can, and resigns. Meanwhile that core takes the order
/// if it can, reports, and runs its own last round, in which it may find the dispatcher overdue.
#[test]
fn an_order_is_reported_or_recalled_once_whoever_dispatches() {
    #[derive(Default)]
    struct Seen {
        reports: u32,
        recalls: u32,
    }
    fn last_round(baton: &Baton<(DispatcherEnd<u8, u8>, Seen)>, core: usize, recalls: bool) {
        let mut held = wait_for(|| baton.try_hold());
        let succession = held.take_role(CoreId(core), TAKEOVER_AFTER * core as u64, false);
        let (link, seen) = &mut *held;
        seen.reports += u32::from(link.receive().is_some());
        seen.recalls += u32::from(recalls && !link.is_empty() && link.recall());
        if succession != Succession::Refused {
            held.resign();
        }
    }
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(|| {
        let (mut link, mut worker) = link(1);
        link.send(7);
        let baton = Arc::new(Baton::new((link, Seen::default()), TAKEOVER_AFTER));
        assert_eq!(
            baton.try_hold().unwrap().take_role(CoreId(0), Nanos::ZERO, false),
            Succession::Taken
        );
        let its_baton = baton.clone();
        let other = thread::spawn(move || {
            worker.receive().into_iter().for_each(|order| worker.send(order));
            last_round(&its_baton, 1, false);
        });
        last_round(&baton, 0, true);
        other.join().unwrap();
        let held = baton.try_hold().unwrap();
        assert_eq!(held.1.reports + held.1.recalls, 1);
        assert_eq!(baton.dispatcher(), None, "every core sleeps");
    });
}
