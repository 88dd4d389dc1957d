//! State that belongs to a thread must belong to the request.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use crate::dawdle;

thread_local! {
    static CELL: RefCell<u64> = const { RefCell::new(0) };
    static SHARED: Rc<()> = Rc::new(());
}

/// Each scenario answers with the request's own number.
pub(crate) fn run(scenario: &str, number: u64) -> Option<u64> {
    match scenario {
        "refcell" => CELL.with_borrow_mut(|cell| {
            *cell = number;
            dawdle();
            Some(*std::hint::black_box(cell))
        }),
        "rc" => {
            let clones: Vec<_> = (0..number).map(|_| SHARED.with(Rc::clone)).collect();
            dawdle();
            let count = SHARED.with(Rc::strong_count) - 1;
            drop(clones);
            Some(count as u64)
        }
        "println" => {
            println!("{0} {0} {0}", Slow(number));
            Some(number)
        }
        "slow-drop" => {
            dawdle();
            assert!(!std::thread::panicking());
            let unwound = std::panic::catch_unwind(|| {
                let _slow = Slow(number);
                panic!("expected");
            });
            unwound.is_err().then_some(number)
        }
        _ => None,
    }
}

struct Slow(u64);

impl fmt::Display for Slow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        dawdle();
        self.0.fmt(f)
    }
}

impl Drop for Slow {
    fn drop(&mut self) {
        let was_panicking = std::thread::panicking();
        (0..5).for_each(|_| dawdle());
        assert_eq!(std::thread::panicking(), was_panicking);
    }
}
