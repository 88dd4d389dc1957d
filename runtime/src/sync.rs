//! The primitives of the structures that are shared between cores. `tests/model.rs` compiles those
//! same files against loom's.

pub(crate) use std::sync::atomic::{AtomicU64, Ordering, fence};

/// `std`'s cell with the interface of loom's, which needs to see where each access ends.
pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(value.into())
    }

    #[inline]
    pub(crate) fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    #[inline]
    pub(crate) fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}
