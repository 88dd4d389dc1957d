//! Lines on standard error, which the sidecar shares with its server.

use std::fmt;
use std::io::Write;

/// Writes a line in one piece. Unlike `eprintln!`, it does not panic if standard error is a file on a full disk.
pub(crate) fn say(line: impl fmt::Display) {
    let _ = std::io::stderr().write_all(format!("concord-replica: {line}\n").as_bytes());
}

/// Ends the node as a crash would, which it must survive anyway. The kernel then kills the server.
pub(crate) fn exit(error: impl Into<anyhow::Error>) -> ! {
    say(format_args!("error: {:#}", error.into()));
    std::process::exit(1)
}

/// Says a line only if it differs from the one before, for a loop that keeps trying.
#[derive(Default)]
pub(crate) struct Repeats(String);

impl Repeats {
    pub(crate) fn say(&mut self, line: impl fmt::Display) {
        let line = line.to_string();
        if line != self.0 {
            say(&line);
            self.0 = line;
        }
    }
}
