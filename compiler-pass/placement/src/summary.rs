//! What a piece of code does, as far as the distance between probes is concerned.

/// An amount of computation, in machine instructions, roughly.
pub type Work = u64;

/// The most work on each kind of path through a piece of code; `None` where there is no such path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    /// From start to end, meeting no probe.
    pub through: Option<Work>,
    /// From the start to the first probe.
    pub head: Option<Work>,
    /// From the last probe to the end.
    pub tail: Option<Work>,
}

impl Summary {
    /// A probe and nothing else.
    pub const PROBE: Self = Self { through: None, head: Some(0), tail: Some(0) };

    /// Code that is never reached, or that never ends.
    pub(crate) const NO_PATH: Self = Self { through: None, head: None, tail: None };

    /// Plain computation.
    pub const fn work(work: Work) -> Self {
        Self { through: Some(work), head: None, tail: None }
    }

    /// Whether this is plain computation.
    pub const fn is_plain(self) -> bool {
        self.head.is_none() && self.tail.is_none()
    }

    /// The most work from the start until either a probe or the end.
    pub fn reach(self) -> Work {
        self.through.max(self.head).unwrap_or(0)
    }

    /// This, followed by `next`.
    pub fn then(self, next: Self) -> Self {
        Self {
            through: sum(self.through, next.through),
            head: self.head.max(sum(self.through, next.head)),
            tail: next.tail.max(sum(self.tail, next.through)),
        }
    }

    /// Either this or `other`.
    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            through: self.through.max(other.through),
            head: self.head.max(other.head),
            tail: self.tail.max(other.tail),
        }
    }
}

pub(crate) fn sum(first: Option<Work>, second: Option<Work>) -> Option<Work> {
    Some(first?.saturating_add(second?))
}
