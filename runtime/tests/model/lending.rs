//! A request that one group lends to another, which is stopping.

use std::sync::Arc;

use loom::thread;

use crate::loans::Loans;
use crate::sync::AtomicBool;
use crate::sync::Ordering::{Acquire, Release};
use crate::wait_for;

#[test]
fn a_loan_is_either_refused_or_comes_back_served() {
    loom::model(|| {
        let mut groups = Loans::<u8>::for_groups(2, 1);
        let (mut lender, mut borrower) = (groups.next().unwrap(), groups.next().unwrap());
        borrower.show_spare_cores(1);
        let has_returned = Arc::new(AtomicBool::new(false));
        let announcement = has_returned.clone();
        let borrower = thread::spawn(move || {
            let mut served = 0;
            while !borrower.close() {
                assert!(borrower.has_offer());
                let borrowed = borrower.borrow().unwrap();
                // SAFETY: loom fails the test if this races.
                unsafe { borrower.with_borrowed(&borrowed, |loan| *loan *= 2) };
                announcement.store(true, Release);
                served += 1;
            }
            served
        });
        // SAFETY: as above.
        let is_taken = unsafe { lender.lend(0, 21) };
        if is_taken {
            wait_for(|| has_returned.load(Acquire).then_some(()));
            // SAFETY: as above.
            assert_eq!(unsafe { lender.take_back(0) }, 42);
        }
        assert_eq!(borrower.join().unwrap(), u32::from(is_taken));
    });
}
