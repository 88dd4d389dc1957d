//! The bound, and the shares of it that the calling convention hands out.
//!
//! ```text
//! probe |-- callee's tail --|-- caller's own work and quick calls --|-- callee's head --| probe
//!              1/4                            1/2                            1/4
//! ```

use std::ops::RangeInclusive;

use crate::{Summary, Work};

/// The most work allowed between two probes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    bound: Work,
}

/// Who calls a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callers {
    /// Code that relies on [`Limits::unknown_call`].
    Unknown,
    /// Only code that will be given the function's own summary, and so can hold probes in the
    /// function's place.
    Informed,
}

impl Default for Limits {
    /// Under a microsecond at three instructions a cycle.
    fn default() -> Self {
        Self { bound: 8192 }
    }
}

impl Limits {
    /// The bounds that can be asked for.
    pub const RANGE: RangeInclusive<Work> = 256..=1 << 20;

    /// `None` outside [`RANGE`](Self::RANGE).
    pub fn new(bound: Work) -> Option<Self> {
        Self::RANGE.contains(&bound).then_some(Self { bound })
    }

    /// The most work between two probes.
    pub const fn bound(self) -> Work {
        self.bound
    }

    /// The most work in a function that needs no probe at all. No plain node may have more.
    pub const fn quick(self) -> Work {
        self.bound / 32
    }

    /// What every function with [`Callers::Unknown`] promises, and so what any call may assume.
    pub const fn unknown_call(self) -> Summary {
        Summary { through: Some(self.quick()), head: Some(self.end()), tail: Some(self.end()) }
    }

    /// The most work in such a function's head, and in its tail.
    const fn end(self) -> Work {
        self.bound / 4
    }

    /// A call that may return a second time, from anywhere, as `setjmp` does. It leaves no room
    /// for any work before the next probe.
    pub const fn returns_twice(self) -> Summary {
        Summary { tail: Some(self.bound), ..self.unknown_call() }
    }

    /// The most work that a loop does without a probe. It fits in a function's head or tail.
    pub(crate) const fn short_loop(self) -> Work {
        self.end() - self.quick()
    }

    /// What a function's own summary must stay within.
    pub(crate) fn allowance(self, callers: Callers) -> Summary {
        let convention = self.unknown_call();
        match callers {
            Callers::Unknown => convention,
            Callers::Informed => {
                // A caller that knows the true figures needs only a little room of its own between two such calls.
                let share = Some(self.bound / 2 - 2 * self.quick());
                Summary { through: convention.head, head: share, tail: share }
            }
        }
    }
}
