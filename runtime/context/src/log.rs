//! Messages from places that may neither allocate nor lock: a suspended request may be inside the
//! allocator, or hold the lock on standard error.

use std::fmt;
use std::io::{Cursor, Write};

/// Writes one line to standard error, cut to a few hundred bytes.
pub fn line(message: fmt::Arguments<'_>) {
    let mut buffer = Cursor::new([0; 512]);
    let _ = writeln!(buffer, "{message}");
    // SAFETY: that many bytes of the buffer have been written.
    unsafe {
        libc::write(
            libc::STDERR_FILENO,
            buffer.get_ref().as_ptr().cast(),
            buffer.position() as usize,
        )
    };
}
