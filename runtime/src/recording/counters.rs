//! The runtime's half of counting. `compiler-pass/plugin/src/count.rs` leaves a no-op at each site, which
//! becomes `inc qword ptr gs:[address]` here.
//!
//! There are two tables of counts. A thread's GS base is normally zero, so it counts into the first, which
//! nobody reads. The thread that is being recorded moves its base, and so has the second table to itself.

use std::io;

use concord_abi::{SITE_NO_OP, SITE_NOTE};
use concord_context::arch::{loaded, syscall};

const INCREMENT: [u8; 5] = [0x65, 0x48, 0xff, 0x04, 0x25];
const ARCH_SET_GS: usize = 0x1001;
const PAGE: usize = 4096;

/// The address and the description of every site that is loaded.
pub(crate) fn sites() -> Vec<(u64, Vec<u8>)> {
    let site = |note: &[u8]| {
        let (offset, description) = note.split_first_chunk()?;
        let address =
            note.as_ptr().addr().wrapping_add_signed(i32::from_le_bytes(*offset) as isize);
        Some((address as u64, description.to_vec()))
    };
    let mut sites = Vec::new();
    loaded::visit_notes(SITE_NOTE, |note| sites.extend(site(note)));
    sites
}

/// The two tables of counts. They are never unmapped, because the patched code goes on writing to them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SiteCounters {
    address: usize,
    len: usize,
}

impl SiteCounters {
    /// Makes the tables, and patches each site to increment its counter.
    ///
    /// # Safety
    /// `sites` must come from [`sites()`]. Meanwhile no other thread may run or unload code that has a site.
    pub(crate) unsafe fn install(sites: &[(u64, Vec<u8>)]) -> io::Result<Self> {
        let (len, read_write) = (sites.len(), libc::PROT_READ | libc::PROT_WRITE);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_32BIT;
        // SAFETY: it is a new mapping, wherever the kernel likes.
        let tables =
            unsafe { libc::mmap(std::ptr::null_mut(), 16 * len.max(1), read_write, flags, -1, 0) };
        if tables == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let address = tables.expose_provenance();
        let mut segments = Vec::new();
        loaded::visit_segments(&mut |header, addresses| {
            let is_code =
                header.p_type == libc::PT_LOAD && header.p_flags == libc::PF_R | libc::PF_X;
            segments.extend(is_code.then_some(addresses));
        });
        for code in segments {
            let mut own =
                (0..).zip(sites).filter(|(_, site)| code.contains(&(site.0 as usize))).peekable();
            if own.peek().is_none() {
                continue;
            }
            let protect = |more| {
                let start = code.start / PAGE * PAGE;
                // SAFETY: the segment stays readable and executable.
                let status = unsafe {
                    libc::mprotect(
                        start as *mut _,
                        code.end - start,
                        libc::PROT_READ | libc::PROT_EXEC | more,
                    )
                };
                if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
            };
            protect(libc::PROT_WRITE)?;
            for (index, site) in own {
                let mut increment = SITE_NO_OP;
                increment[..5].copy_from_slice(&INCREMENT);
                increment[5..].copy_from_slice(&(address as u32 + 8 * index).to_le_bytes());
                let place = std::ptr::with_exposed_provenance_mut::<[u8; 9]>(site.0 as usize);
                // SAFETY: the pass left room for this instruction there, and told the compiler that the flags
                // change. A site is left alone if a debugger has replaced its no-op.
                unsafe {
                    if place.read_volatile() == SITE_NO_OP {
                        place.write_volatile(increment);
                    }
                }
            }
            protect(0)?;
        }
        Ok(Self { address, len })
    }

    /// Sets whether this kernel thread counts into the second table, which is the one that is read.
    #[inline(always)]
    pub(crate) fn follow_this_thread(self, is_followed: bool) {
        let base = if is_followed { 8 * self.len } else { 0 };
        // SAFETY: nothing else uses GS on Linux, and either base keeps every increment within the tables.
        unsafe { syscall::raw(libc::SYS_arch_prctl, [ARCH_SET_GS, base, 0, 0, 0, 0]) };
    }

    /// Returns each count that is not zero with its site's index, and resets it. No thread may be followed
    /// meanwhile.
    #[unsafe(link_section = concord_abi::no_probes_section!())]
    #[inline(never)]
    pub(crate) fn take(self) -> Vec<(u64, u64)> {
        let start = std::ptr::with_exposed_provenance_mut::<u64>(self.address + 8 * self.len);
        // SAFETY: this is the second table, which only a followed thread writes.
        let table = unsafe { std::slice::from_raw_parts_mut(start, self.len) };
        let mut counts = Vec::new();
        // Skip whole chunks of zeroes. Most counts are zero, and every instruction is slow under Callgrind.
        for (first, chunk) in (0..).step_by(64).zip(table.chunks_mut(64)) {
            if chunk.iter().fold(0, |any, count| any | count) != 0 {
                counts.extend(
                    (first..)
                        .zip(chunk.iter_mut().map(std::mem::take))
                        .filter(|count| count.1 != 0),
                );
            }
        }
        counts
    }
}
