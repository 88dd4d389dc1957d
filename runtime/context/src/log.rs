//! Messages from places that may neither allocate nor lock: a suspended request may be inside the
//! allocator, or hold the lock on standard error.

use std::fmt;
use std::io::{Cursor, Write};
use std::sync::OnceLock;

use concord_base::Nanos;
use rustix::stdio::stderr;

use crate::arch::probe;
use crate::arch::signal::{self, SignalSet};

/// The device and inode of the only file that may be written to.
static ONLY_STREAM: OnceLock<Option<(u64, u64)>> = OnceLock::new();

fn identify_stream() -> Option<(u64, u64)> {
    rustix::fs::fstat(stderr()).ok().map(|status| (status.st_dev, status.st_ino))
}

/// For a program that does not expect messages, and so may give the number of standard error to one of its data files.
pub fn keep_to_present_stream() {
    ONLY_STREAM.get_or_init(identify_stream);
}

/// Writes one line to standard error, cut to a few hundred bytes. A broken pipe raises no signal.
pub fn line(message: fmt::Arguments<'_>) {
    if ONLY_STREAM.get().is_some_and(|&only| only != identify_stream()) {
        return;
    }
    let mut buffer = Cursor::new([0; 512]);
    let _ = writeln!(buffer, "{message}");
    let was_armed = probe::disarm();
    let broken_pipe = SignalSet::of(libc::SIGPIPE);
    let mask = signal::replace_mask(signal::mask() | broken_pipe);
    if rustix::io::write(stderr(), &buffer.get_ref()[..buffer.position() as usize])
        == Err(rustix::io::Errno::PIPE)
    {
        signal::take(broken_pipe, Nanos::ZERO);
    }
    signal::replace_mask(mask);
    if was_armed {
        probe::arm();
    }
}
