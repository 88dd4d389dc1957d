//! The executable and the libraries of this process.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;

use concord_abi::Note;

type Visitor<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info);

/// The executable or library that holds `address`.
#[allow(clippy::not_unsafe_ptr_arg_deref, reason = "the address is only compared")]
pub fn object_at(address: *const c_void) -> Option<libc::Dl_info> {
    let mut found = std::mem::MaybeUninit::uninit();
    // SAFETY: `dladdr` takes any address, and fills in the struct when it succeeds.
    unsafe { (libc::dladdr(address, found.as_mut_ptr()) != 0).then(|| found.assume_init()) }
}

/// Shows `visit` the executable and each library. No library is unloaded meanwhile.
pub fn visit_objects(mut visit: Visitor<'_>) {
    unsafe extern "C" fn each(
        object: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description of an object, and the pointer from below.
        unsafe { (*visit.cast::<Visitor<'_>>())(&*object) };
        0
    }
    // SAFETY: the callback has the signature that the loader expects, and takes a `Visitor`.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
}

/// The file that the code at `address` was loaded from, and its address there. The executable's name is empty.
pub fn file_at(address: usize) -> Option<(String, usize)> {
    let mut file = None;
    visit_objects(&mut |object| {
        if segments_of(object).any(|(_, addresses)| addresses.contains(&address)) {
            // SAFETY: the loader's description has a name, which lasts as long as the visit.
            let name = unsafe { CStr::from_ptr(object.dlpi_name) }.to_string_lossy().into_owned();
            file = Some((name, address.wrapping_sub(object.dlpi_addr as usize)));
        }
    });
    file
}

/// Where the function that holds `address` begins, according to the unwinding tables, which stripping leaves in place.
pub fn function_at(address: usize) -> Option<usize> {
    unsafe extern "C" {
        fn _Unwind_FindEnclosingFunction(return_address: usize) -> usize;
    }
    // SAFETY: the unwinder takes any address, and only compares it. It looks just before a return address.
    Some(unsafe { _Unwind_FindEnclosingFunction(address + 1) }).filter(|&start| start != 0)
}

fn segments_of(
    object: &libc::dl_phdr_info,
) -> impl Iterator<Item = (&libc::Elf64_Phdr, Range<usize>)> {
    // SAFETY: the loader's description has that many headers.
    let headers = unsafe { std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
    headers.iter().map(|header| {
        let start = object.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
        (header, start..start + header.p_memsz as usize)
    })
}

/// Shows `visit` each loaded segment and its addresses.
pub fn visit_segments(visit: &mut dyn FnMut(&libc::Elf64_Phdr, Range<usize>)) {
    visit_objects(&mut |object| {
        segments_of(object).for_each(|(header, addresses)| visit(header, addresses))
    });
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

/// Finds a function that `object` exports, without asking the loader. `name` must have only one definition there, in
/// any number of versions.
///
/// # Safety
/// `object` must be a loaded library that stays loaded, and has a GNU hash table.
pub unsafe fn exported_function(object: &libc::dl_phdr_info, name: &CStr) -> Option<*const c_void> {
    const DT_STRTAB: usize = 5;
    const DT_SYMTAB: usize = 6;
    const DT_GNU_HASH: usize = 0x6fff_fef5;
    let at = |address: usize| std::ptr::with_exposed_provenance::<c_void>(address);
    let hash = name
        .to_bytes()
        .iter()
        .fold(5381_u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
    // SAFETY: these are the tables that the loader itself reads, and it has made their addresses absolute.
    unsafe {
        let base = object.dlpi_addr as usize;
        let (_, dynamic) =
            segments_of(object).find(|(header, _)| header.p_type == libc::PT_DYNAMIC)?;
        let entries = at(dynamic.start).cast::<[usize; 2]>();
        let entries = std::slice::from_raw_parts(entries, dynamic.len() / 16);
        let table = |tag| entries.iter().find(|entry| entry[0] == tag).map(|entry| at(entry[1]));
        let words = table(DT_GNU_HASH)?.cast::<u32>();
        let [bucket_count, first_symbol, filter_len, _] =
            words.cast::<[u32; 4]>().read().map(|word| word as usize);
        let buckets = words.add(4 + 2 * filter_len);
        let mut index = buckets.add(hash as usize % bucket_count).read() as usize;
        while index >= first_symbol {
            let symbol = table(DT_SYMTAB)?.cast::<libc::Elf64_Sym>().add(index).read();
            if CStr::from_ptr(table(DT_STRTAB)?.byte_add(symbol.st_name as usize).cast()) == name {
                return Some(at(base + symbol.st_value as usize));
            }
            let is_last = buckets.add(bucket_count + index - first_symbol).read() & 1 != 0;
            index = if is_last { 0 } else { index + 1 };
        }
        None
    }
}
