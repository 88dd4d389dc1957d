//! The executable and the libraries of this process.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use concord_abi::Note;

type Visitor<'a> = &'a mut dyn FnMut(&libc::Elf64_Phdr, Range<usize>);

/// The executable or library that holds `address`.
pub fn object_at(address: *const c_void) -> Option<libc::Dl_info> {
    let mut found = std::mem::MaybeUninit::uninit();
    // SAFETY: `dladdr` takes any address, and fills in the struct when it succeeds.
    unsafe { (libc::dladdr(address, found.as_mut_ptr()) != 0).then(|| found.assume_init()) }
}

/// Shows `visit` each loaded segment and its addresses. No library is unloaded meanwhile.
pub fn visit_segments(mut visit: Visitor<'_>) {
    unsafe extern "C" fn each(
        object: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description of an object, and the pointer from below.
        let (base, headers, visit) = unsafe {
            let object = &*object;
            let headers = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
            (object.dlpi_addr, headers, &mut *visit.cast::<Visitor<'_>>())
        };
        for header in headers {
            let start = base.wrapping_add(header.p_vaddr) as usize;
            visit(header, start..start + header.p_memsz as usize);
        }
        0
    }
    // SAFETY: the callback has the signature that the loader expects, and takes a `Visitor`.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
}

/// Shows `visit` the contents of each ELF note of that kind.
pub fn visit_notes(kind: Note, mut visit: impl FnMut(&[u8])) {
    visit_segments(&mut |header, addresses| {
        if header.p_type == libc::PT_NOTE && header.p_align <= 4 {
            let start = std::ptr::with_exposed_provenance(addresses.start);
            // SAFETY: a note segment is mapped and readable.
            let mut rest: &[u8] = unsafe { std::slice::from_raw_parts(start, addresses.len()) };
            let notes = std::iter::from_fn(|| next_note(&mut rest));
            for (name, version, contents) in notes {
                if name.strip_suffix(b"\0") == Some(kind.name.as_bytes()) && version == kind.version
                {
                    visit(contents);
                }
            }
        }
    });
}

fn next_note<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], u32, &'a [u8])> {
    let mut word = || Some(u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?));
    let (name_len, len, kind) = (word()? as usize, word()? as usize, word()?);
    let mut padded = |len: usize| Some(&rest.split_off(..len.next_multiple_of(4))?[..len]);
    Some((padded(name_len)?, kind, padded(len)?))
}
