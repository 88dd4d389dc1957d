//! The primitives of the structures that cores share. `runtime/tests/model` compiles those same files against
//! loom's, so they import these as `crate::sync`.

pub use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, Ordering, fence};

/// Makes the caller's last atomic read-modify-write a sequentially consistent fence. On x86-64 every locked
/// instruction is one already, so only the compiler has to be told. Linux has this as `smp_mb__after_atomic`.
#[inline(always)]
pub fn fence_after_read_modify_write() {
    std::sync::atomic::compiler_fence(Ordering::SeqCst);
}

/// `std`'s cell with the interface of loom's, which needs to see where each access ends.
#[derive(Debug)]
pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    /// A cell that holds `value`.
    pub fn new(value: T) -> Self {
        Self(value.into())
    }

    /// Lends a pointer to read through.
    #[inline]
    pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    /// Lends a pointer to write through.
    #[inline]
    pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}
