//! The reasons for which a context gives up its core.

use concord_base::Nanos;

use crate::waiters::Waiter;

/// Why a context ends its turn before its body has.
#[derive(Clone, Copy, Debug)]
pub enum Suspension {
    /// It wants another turn.
    Preempted {
        /// The application's hint of the body's whole time, or zero.
        expected: Nanos,
    },
    /// It waits until its [`Waiter`] is woken.
    Parked {
        /// After about this long it goes on anyway.
        timeout: Nanos,
        /// What for.
        awaits: ParkedFor,
    },
    /// Its home thread must enter it next.
    Home,
    /// The same, because its core has told it to go there.
    SentHome,
}

/// What a parked context waits for.
#[derive(Clone, Copy, Debug)]
pub enum ParkedFor {
    /// A socket, a pipe or the like.
    Descriptor,
    /// A condition variable.
    Condition,
    /// The end of a sleep.
    Time,
    /// A lock, with the body that seems to have been preempted while it held that.
    Lock(Option<Waiter>),
}
