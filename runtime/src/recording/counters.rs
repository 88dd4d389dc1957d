//! The runtime's half of counting. `compiler-pass/plugin/src/count.rs` leaves a no-op at each site, which
//! becomes `inc qword ptr gs:[address]` here.
//!
//! A thread's GS base is normally zero, so it counts into a table that nobody reads. A thread that runs a recorded request
//! moves its base, and so has one of the other tables to itself.

use std::arch::asm;
use std::io;
use std::ops::Range;

use concord_abi::{SITE_NO_OP, SITE_NOTE};
use concord_context::arch::{loaded, syscall};
use rustix::thread::{MembarrierCommand, membarrier};

/// What follows the first byte, which is a prefix in both instructions.
const INCREMENT: [u8; 4] = [0x48, 0xff, 0x04, 0x25];
const GS_PREFIX: u8 = 0x65;
const SHORT_JUMP: u8 = 0xeb;
const ARCH_SET_GS: usize = 0x1001;
const PAGE: usize = 4096;
const CACHE_LINE: usize = 64;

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

/// The tables of counts. They are never unmapped, because a thread may still be about to write to one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SiteCounters {
    address: usize,
    len: usize,
    tables: usize,
}

impl SiteCounters {
    /// Makes so many tables that can be read, each for `len` sites.
    pub(crate) fn new(len: usize, tables: usize) -> io::Result<Self> {
        let (bytes, access) = (8 * len.max(1) * (tables + 1), libc::PROT_READ | libc::PROT_WRITE);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_32BIT;
        // SAFETY: it is a new mapping, wherever the kernel likes.
        match unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, flags, -1, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self { address: start.expose_provenance(), len, tables }),
        }
    }

    /// Patches each site to increment its counter, or to do nothing. Other threads may be running them meanwhile, after
    /// [`allow_patching_beside_threads`].
    ///
    /// # Safety
    /// `sites` must come from [`sites()`], and be as many as the tables are for. No other call may be in progress.
    pub(crate) unsafe fn set_counting(
        self,
        sites: &[(u64, Vec<u8>)],
        is_on: bool,
    ) -> io::Result<()> {
        let no_op = SITE_NO_OP[1..=INCREMENT.len()].try_into().expect("they are equally long");
        let (old, new) = if is_on { (no_op, INCREMENT) } else { (INCREMENT, no_op) };
        let mut outcome = Ok(());
        // No library is unloaded during the visit.
        loaded::visit_segments(&mut |header, code| {
            if header.p_type != libc::PT_LOAD || header.p_flags != libc::PF_R | libc::PF_X {
                return;
            }
            let patch = |(index, site): (u32, &(u64, Vec<u8>))| {
                let at = Some(site.0 as usize)
                    .filter(|at| code.contains(at) && at + SITE_NO_OP.len() <= code.end)?;
                // SAFETY: these bytes are in a readable segment.
                let bytes =
                    unsafe { std::ptr::with_exposed_provenance::<[u8; 5]>(at).read_volatile() };
                let mut instruction = [GS_PREFIX; SITE_NO_OP.len()];
                instruction[1..5].copy_from_slice(&new);
                instruction[5..].copy_from_slice(&(self.address as u32 + 8 * index).to_le_bytes());
                // A site is left alone if a debugger has replaced a part of it.
                ([SITE_NO_OP[0], GS_PREFIX].contains(&bytes[0]) && bytes[1..] == old)
                    .then_some((at, instruction))
            };
            let patches = Vec::from_iter((0..).zip(sites).filter_map(patch));
            if outcome.is_ok() && !patches.is_empty() {
                outcome = protect(&code, libc::PROT_WRITE).and_then(|()| {
                    // SAFETY: the pass left room for either instruction, and told the compiler that the flags change.
                    unsafe { replace_instructions(&patches) };
                    protect(&code, 0)
                });
            }
        });
        outcome
    }

    /// Sets the table that this kernel thread counts into, of those that can be read.
    #[inline(always)]
    pub(crate) fn count_into(self, table: Option<usize>) {
        let base = table.map_or(0, |table| self.offset_of(table));
        // SAFETY: nothing else uses GS on Linux, and every base keeps each increment within the tables.
        unsafe { syscall::raw(libc::SYS_arch_prctl, [ARCH_SET_GS, base, 0, 0, 0, 0]) };
    }

    #[inline(always)]
    fn offset_of(self, table: usize) -> usize {
        assert!(table < self.tables);
        8 * self.len * (table + 1)
    }

    /// Returns each count that is not zero with its site's index, and resets it.
    ///
    /// # Safety
    /// No thread may count into the table meanwhile, or take it.
    #[unsafe(link_section = concord_abi::no_probes_section!())]
    #[inline(never)]
    pub(crate) unsafe fn take(self, table: usize) -> Vec<(u64, u64)> {
        let start =
            std::ptr::with_exposed_provenance_mut::<u64>(self.address + self.offset_of(table));
        // SAFETY: the table is within the mapping, and the caller vouches that no other thread uses it.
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

/// Lets code be read and run, and what `more` says.
fn protect(code: &Range<usize>, more: libc::c_int) -> io::Result<()> {
    let (start, access) = (code.start / PAGE * PAGE, libc::PROT_READ | libc::PROT_EXEC | more);
    // SAFETY: the segment stays readable and executable.
    let status = unsafe { libc::mprotect(start as *mut _, code.end - start, access) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Replaces instructions that other threads may be running. Each first becomes a jump over itself, by one store within a cache
/// line, which a processor fetches whole. Its tail is then written, and last the jump is replaced in the same way.
///
/// # Safety
/// Each address must be writable, and hold an instruction of the new one's length that means the same with the new first byte.
unsafe fn replace_instructions(patches: &[(usize, [u8; SITE_NO_OP.len()])]) {
    let store_byte = |at: usize, byte: u8| {
        // SAFETY: the caller vouches for the address.
        unsafe { std::ptr::with_exposed_provenance_mut::<u8>(at).write_volatile(byte) }
    };
    let store_pair = |at: usize, pair: [u8; 2]| {
        // SAFETY: the same. It is written out so that it is one store, although it is not aligned.
        unsafe {
            asm!("mov word ptr [{}], {:x}", in(reg) at, in(reg) u16::from_le_bytes(pair), options(nostack))
        }
    };
    // A first byte that ends its line stays, as a prefix of the jump.
    let head_of = |at: usize| usize::from(at % CACHE_LINE == CACHE_LINE - 1);
    for &(at, new) in patches {
        let head = head_of(at);
        store_byte(at, new[0]);
        store_pair(at + head, [SHORT_JUMP, (new.len() - head - 2) as u8]);
    }
    drop_fetched_instructions();
    for &(at, new) in patches {
        (head_of(at) + 2..new.len()).for_each(|index| store_byte(at + index, new[index]));
    }
    drop_fetched_instructions();
    for &(at, new) in patches {
        let head = head_of(at);
        store_pair(at + head, [new[head], new[head + 1]]);
    }
}

/// Fails if the kernel cannot make other threads see changed code in time, as a sandbox may not.
pub(crate) fn allow_patching_beside_threads() -> io::Result<()> {
    Ok(membarrier(MembarrierCommand::RegisterPrivateExpeditedSyncCore)?)
}

/// Makes every thread of the process fetch its instructions anew.
fn drop_fetched_instructions() {
    // It only fails without `allow_patching_beside_threads`, when no other thread runs the code.
    let _ = membarrier(MembarrierCommand::PrivateExpeditedSyncCore);
}
