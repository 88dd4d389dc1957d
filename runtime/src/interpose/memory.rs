//! The calls that map and unmap, for [`unmap`](crate::unmap). They go straight to the kernel, as glibc's do:
//! an allocator may make them before glibc's could be looked up.

use std::ffi::{c_int, c_long, c_void};

use libc::off_t;

use super::{from_kernel, replace};
use crate::unmap;

unsafe fn mapping(number: c_long, arguments: [usize; 6]) -> *mut c_void {
    // SAFETY: passed on to the caller.
    std::ptr::with_exposed_provenance_mut(from_kernel(unsafe {
        unmap::system_call(number, arguments)
    }) as usize)
}

replace! {
    fn mmap(wish: *mut c_void, len: usize, protection: c_int, flags: c_int, file: c_int, offset: off_t) -> *mut c_void {
        mapping(libc::SYS_mmap, [wish as usize, len, protection as usize, flags as usize, file as usize, offset as usize])
    }

    fn mmap64(wish: *mut c_void, len: usize, protection: c_int, flags: c_int, file: c_int, offset: off_t) -> *mut c_void {
        mmap(wish, len, protection, flags, file, offset)
    }

    fn munmap(start: *mut c_void, len: usize) -> c_int {
        from_kernel(unmap::system_call(libc::SYS_munmap, [start as usize, len, 0, 0, 0, 0])) as c_int
    }

    // Declared variadic in C, where the last is passed only with these flags.
    fn mremap(start: *mut c_void, len: usize, new_len: usize, flags: c_int, target: *mut c_void) -> *mut c_void {
        let target = if flags & (libc::MREMAP_FIXED | libc::MREMAP_DONTUNMAP) == 0 { 0 } else { target as usize };
        mapping(libc::SYS_mremap, [start as usize, len, new_len, flags as usize, target, 0])
    }

    fn shmat(segment: c_int, wish: *const c_void, flags: c_int) -> *mut c_void {
        mapping(libc::SYS_shmat, [segment as usize, wish as usize, flags as usize, 0, 0, 0])
    }
}
