//! Bounded memory for buffers, separate from the application's allocator because a suspended request may be
//! inside that allocator. An idle connection holds none of this memory.

use std::alloc::Layout;
use std::cell::{Cell, RefCell};
use std::io;
use std::ptr::NonNull;
use std::rc::Rc;

use allocator_api2::alloc::{AllocError, Allocator};
use concord_base::memory;
use memmap2::MmapRaw;

/// Grows only through `try_reserve`, since the pool may be full.
pub(super) type PoolVec<T> = allocator_api2::vec::Vec<T, BufferPool>;

/// The pool has no room.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Full;

#[derive(Clone)]
pub(super) struct BufferPool(Rc<Arena>);

struct Arena {
    /// A two-level segregated fit (TLSF) allocator, which allocates and frees in constant time.
    blocks: RefCell<rlsf::Tlsf<'static, u32, u16, 32, 16>>,
    in_use: Cell<usize>,
    _memory: MmapRaw,
}

impl BufferPool {
    /// Pages take memory only once they have been used.
    pub(super) fn new(bytes: usize) -> io::Result<Self> {
        let memory = MmapRaw::from(memory::reserve(bytes)?);
        let start = NonNull::new(memory.as_mut_ptr()).expect("a mapping is not at zero");
        let mut blocks = rlsf::Tlsf::new();
        // SAFETY: nothing else uses the mapping, and it is dropped together with `blocks`.
        unsafe { blocks.insert_free_block_ptr(NonNull::slice_from_raw_parts(start, bytes)) };
        Ok(Self(Rc::new(Arena { blocks: blocks.into(), in_use: 0.into(), _memory: memory })))
    }

    pub(super) fn in_use(&self) -> usize {
        self.0.in_use.get()
    }

    /// A vector that holds no memory yet.
    #[inline]
    pub(super) fn empty<T>(&self) -> PoolVec<T> {
        PoolVec::new_in(self.clone())
    }

    #[inline]
    pub(super) fn with_capacity(&self, capacity: usize) -> Result<PoolVec<u8>, Full> {
        let mut bytes = self.empty();
        bytes.try_reserve_exact(capacity).map_err(|_| Full)?;
        Ok(bytes)
    }
}

/// Appends `bytes` in one copy, without growing `buffer`. This `Vec`'s `extend_from_slice` would copy byte by byte.
///
/// # Panics
/// If `bytes` do not fit.
#[inline]
pub(super) fn append(buffer: &mut PoolVec<u8>, bytes: &[u8]) {
    buffer.spare_capacity_mut()[..bytes.len()].write_copy_of_slice(bytes);
    // SAFETY: that many further bytes have just been written.
    unsafe { buffer.set_len(buffer.len() + bytes.len()) };
}

// SAFETY: a block stays valid until it is freed, since every clone keeps the one mapping alive.
unsafe impl Allocator for BufferPool {
    #[inline]
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let start = self.0.blocks.borrow_mut().allocate(layout).ok_or(AllocError)?;
        self.0.in_use.update(|in_use| in_use + layout.size());
        Ok(NonNull::slice_from_raw_parts(start, layout.size()))
    }

    #[inline]
    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        self.0.in_use.update(|in_use| in_use - layout.size());
        // SAFETY: the caller passes a block from `allocate`, with its layout.
        unsafe { self.0.blocks.borrow_mut().deallocate(start, layout.align()) }
    }
}
