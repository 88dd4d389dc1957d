//! Memory that is sized for the worst case, and mostly never used.

use std::io;

use memmap2::{Advice, MmapMut, MmapOptions};

/// Maps `len` zeroes. Each page takes memory only once it has been written.
pub fn reserve(len: usize) -> io::Result<MmapMut> {
    let mapping = MmapOptions::new().len(len).no_reserve_swap().map_anon()?;
    // Where transparent huge pages are "always", one written byte would take 2 MiB. This fails only
    // on kernels that have none.
    let _ = mapping.advise(Advice::NoHugePage);
    Ok(mapping)
}
