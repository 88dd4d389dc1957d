//! How `concord run` tells a program's process to load the runtime, and with which flags.
//!
//! It adds two entries to the end of the environment, and the runtime takes them away again before the program starts. The
//! loader obeys the last `LD_PRELOAD`, so any that the program has by itself stays as it is.

/// The start of the first entry. The library's path follows, and then a colon and what the program would have preloaded.
pub const PRELOAD: &[u8] = b"LD_PRELOAD=";
/// The start of the second. The flags follow, each after a [`SEPARATOR`].
pub const FLAGS: &[u8] = b"CONCORD_RUN=";
/// No flag or value contains it.
pub const SEPARATOR: u8 = b'\n';

/// The pieces of the first entry, for a program whose own environment is `entries`.
pub fn preload_entry<'a>(
    library: &'a [u8],
    entries: impl Iterator<Item = &'a [u8]>,
) -> [&'a [u8]; 4] {
    let own = entries.filter_map(|entry| entry.strip_prefix(PRELOAD)).last();
    [PRELOAD, library, b":", own.unwrap_or_default()]
}
