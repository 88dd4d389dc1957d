//! The bytes on which the compiler pass and the runtime agree. Compiled code has them built in, so a change needs a
//! new note version.
//!
//! Each kind of probe reads one of two signal bytes. Both are zero except after a signal, and on a core that times itself,
//! where the pacing byte is one.
//!
//! ```text
//! listening:  if fs:[LISTENING] != 0
//!                 call fs:[SLOW_PATH];        // preserve_most
//!
//! pacing:     fs:[COUNTDOWN] -= fs:[PACING];
//!             if fs:[COUNTDOWN] < 0
//!                 call fs:[SLOW_PATH];
//!
//! tallying:   tally += fs:[PACING];           // a byte in a register, which is never zero
//!             if that has carried
//!                 pace, as if for many probes;
//! ```
//!
//! A pacing probe always writes the countdown. So another thread's write to it may be lost, and it must not be left negative.
//!
//! This crate's Rust API is internal.

#![no_std]

/// Where a probe's fields are, from the thread pointer.
///
/// They fill the last two of the four words that glibc's thread control block reserves for compilers' transactional
/// memory. GCC's libitm uses the first two. A fixed place needs no symbol, so a probe works in any shared library, and
/// links without the runtime.
pub mod offset {
    /// The byte that pacing and tallying probes read.
    pub const PACING: usize = 0x60;
    /// The byte that listening probes read.
    pub const LISTENING: usize = 0x61;
    /// A signed 32-bit number of probes.
    pub const COUNTDOWN: usize = 0x64;
    /// The address of the slow path.
    pub const SLOW_PATH: usize = 0x68;
}

/// A kind of ELF note.
#[derive(Clone, Copy, Debug)]
pub struct Note {
    /// Its name, without the final zero.
    pub name: &'static str,
    /// Its type, which is the version of what it describes.
    pub version: u32,
}

/// Marks code that has probes with the layout above. It has no contents.
pub const PROBES_NOTE: Note = Note { name: "Concord", version: 1 };

/// Marks one place that a counting build counts. It holds the 32-bit distance to a [`SITE_NO_OP`], and then the
/// site's description.
pub const SITE_NOTE: Note = Note { name: "ConcordSite", version: 1 };

/// What stands at a site until the runtime writes an increment over it.
pub const SITE_NO_OP: [u8; 9] = [0x66, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0];

/// The name of the section whose functions get no probes. It is a macro so that `link_section` can take it.
#[macro_export]
macro_rules! no_probes_section {
    () => {
        ".text.concord_no_probes"
    };
}
