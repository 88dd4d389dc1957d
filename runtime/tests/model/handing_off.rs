//! A core's state, between its request, the watchdog and a spare thread.

use std::sync::Arc;

use concord_base::Nanos;
use loom::cell::Cell;
use loom::thread;

use crate::event_count::EventCount;
use crate::handoff::{ContextId, CoreGuard, HandoffSlot, Progress};

/// loom fails a test in which two threads touch it without one happening before the other.
struct Turns(Cell<u32>);

// SAFETY: loom checks each access.
unsafe impl Send for Turns {}

fn slot() -> Arc<HandoffSlot<Turns>> {
    Arc::new(HandoffSlot::new(Turns(Cell::new(0))))
}

fn take_turn(core: &CoreGuard<'_, Turns>) -> u32 {
    core.0.set(core.0.get() + 1);
    core.0.get()
}

#[test]
fn either_the_request_or_the_watchdog_gets_the_core_and_sees_its_state() {
    loom::model(|| {
        let slot = slot();
        let core = slot.try_adopt().unwrap();
        let watchdog = thread::spawn({
            let slot = slot.clone();
            move || slot.lease()?.try_acquire().map(|core| take_turn(&core))
        });
        take_turn(&core);
        let request =
            core.release(ContextId(0), Progress::Made).try_acquire().map(|core| take_turn(&core));
        assert_eq!(request.xor(watchdog.join().unwrap()), Some(2));
    });
}

#[test]
fn a_lease_from_before_the_core_progressed_takes_nothing() {
    loom::model(|| {
        let slot = slot();
        let first = slot.try_adopt().unwrap().release(ContextId(7), Progress::Made);
        let deferring = first.try_acquire().unwrap().release(ContextId(7), Progress::None);
        assert!(deferring == first && deferring.context() == ContextId(7));
        let later = deferring.try_acquire().unwrap().release(ContextId(7), Progress::Made);
        assert!(first.try_acquire().is_none() && slot.try_adopt().is_none());
        assert!(slot.lease() == Some(later));
    });
}

/// The stuck thread comes back and competes with the spare, which sleeps until it is notified.
#[test]
fn a_core_that_the_watchdog_takes_goes_to_exactly_one_thread() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let (slot, unowned) = (slot(), Arc::new(EventCount::default()));
        let is_over = Arc::new(crate::sync::AtomicU32::new(0));
        let core = slot.try_adopt().unwrap();
        take_turn(&core);
        let lease = core.release(ContextId(0), Progress::Made);
        let spare = thread::spawn({
            let (slot, unowned, is_over) = (slot.clone(), unowned.clone(), is_over.clone());
            move || {
                let mut turn = None;
                let is_over = || is_over.load(crate::sync::Ordering::Relaxed) == 1;
                while turn.is_none() && !is_over() {
                    unowned.wait(|| {
                        turn = slot.try_adopt().map(|core| take_turn(&core));
                        if turn.is_some() || is_over() { Nanos::ZERO } else { Nanos::MAX }
                    });
                }
                turn
            }
        });
        let watchdog = thread::spawn({
            let (slot, unowned) = (slot.clone(), unowned.clone());
            move || {
                if let Some(core) = slot.lease().and_then(|lease| lease.try_acquire()) {
                    core.abandon();
                    unowned.notify_one();
                }
            }
        });
        let own = lease.try_acquire().or_else(|| slot.try_adopt()).map(|core| take_turn(&core));
        if own.is_some() {
            is_over.store(1, crate::sync::Ordering::Relaxed);
            unowned.notify_all();
        }
        watchdog.join().unwrap();
        assert_eq!(own.xor(spare.join().unwrap()), Some(2));
    });
}
