//! The calls that map, unmap and lock memory, for [`unmap`].

use std::ffi::{c_int, c_long, c_uint, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use libc::off_t;

use crate::{from_kernel, glibc, replace, unmap};

/// Whether a call is for the next library, which may be a profiler's. An allocator may make one before that has been
/// looked up, and looking it up then could allocate.
fn is_for(next: &AtomicPtr<c_void>) -> bool {
    !unmap::is_on() && !next.load(Relaxed).is_null()
}

unsafe fn mapping(number: c_long, arguments: [usize; 6]) -> *mut c_void {
    // SAFETY: passed on to the caller.
    std::ptr::with_exposed_provenance_mut(from_kernel(unsafe {
        unmap::system_call(number, arguments)
    }) as usize)
}

replace! {
    fn mmap(wish: *mut c_void, len: usize, protection: c_int, flags: c_int, file: c_int, offset: off_t) -> *mut c_void {
        if is_for(&glibc::mmap::CACHE) {
            return glibc::mmap(wish, len, protection, flags, file, offset);
        }
        mapping(libc::SYS_mmap, [wish as usize, len, protection as usize, flags as usize, file as usize, offset as usize])
    }

    fn mmap64(wish: *mut c_void, len: usize, protection: c_int, flags: c_int, file: c_int, offset: off_t) -> *mut c_void {
        mmap(wish, len, protection, flags, file, offset)
    }

    fn munmap(start: *mut c_void, len: usize) -> c_int {
        if is_for(&glibc::munmap::CACHE) {
            return glibc::munmap(start, len);
        }
        from_kernel(unmap::system_call(libc::SYS_munmap, [start as usize, len, 0, 0, 0, 0])) as c_int
    }

    // Declared variadic in C, where the last is passed only with these flags.
    fn mremap(start: *mut c_void, len: usize, new_len: usize, flags: c_int, target: *mut c_void) -> *mut c_void {
        if is_for(&glibc::mremap::CACHE) {
            return glibc::mremap(start, len, new_len, flags, target);
        }
        let target = if flags & (libc::MREMAP_FIXED | libc::MREMAP_DONTUNMAP) == 0 { 0 } else { target as usize };
        mapping(libc::SYS_mremap, [start as usize, len, new_len, flags as usize, target, 0])
    }

    fn mlock(start: *const c_void, len: usize) -> c_int {
        from_kernel(unmap::system_call(libc::SYS_mlock, [start as usize, len, 0, 0, 0, 0])) as c_int
    }

    fn mlock2(start: *const c_void, len: usize, flags: c_uint) -> c_int {
        from_kernel(unmap::system_call(libc::SYS_mlock2, [start as usize, len, flags as usize, 0, 0, 0])) as c_int
    }

    fn shmat(segment: c_int, wish: *const c_void, flags: c_int) -> *mut c_void {
        mapping(libc::SYS_shmat, [segment as usize, wish as usize, flags as usize, 0, 0, 0])
    }
}
