//! Passes on what a server prints.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::process::Stdio;

use rustix::fs::{OFlags, fcntl_setfl};
use tempfile::NamedTempFile;

/// Collects one server's standard output and error. It is a file rather than a pipe, so that
/// printing neither blocks the server nor wakes us.
pub(super) struct Output {
    writer: File,
    reader: BufReader<File>,
    unfinished_line: Vec<u8>,
    lines: HashSet<String>,
}

impl Output {
    pub(super) fn new() -> io::Result<Self> {
        let file = NamedTempFile::new()?;
        let reader = BufReader::new(file.reopen()?);
        let writer = file.into_file();
        fcntl_setfl(&writer, OFlags::APPEND)?;
        Ok(Self { writer, reader, unfinished_line: Vec::new(), lines: HashSet::new() })
    }

    pub(super) fn stdio(&self) -> io::Result<Stdio> {
        self.writer.try_clone().map(Stdio::from)
    }

    /// Passes on the complete lines that are new, except those that `earlier` servers printed.
    pub(super) fn forward(
        &mut self,
        earlier: &HashSet<String>,
        mut show: impl FnMut(&str),
    ) -> io::Result<()> {
        // Read only what is there now. Otherwise a server that prints without end would never be
        // timed out.
        let mut unread =
            self.writer.metadata()?.len().saturating_sub(self.reader.stream_position()?);
        while unread > 0 {
            let read = self.reader.read_until(b'\n', &mut self.unfinished_line)?;
            if !self.unfinished_line.ends_with(b"\n") {
                break;
            }
            unread = unread.saturating_sub(read as u64);
            self.end_line(earlier, &mut show);
        }
        Ok(())
    }

    /// Passes on the rest, once the server has exited, and adds its lines to `earlier`.
    pub(super) fn finish(
        mut self,
        earlier: &mut HashSet<String>,
        mut show: impl FnMut(&str),
    ) -> io::Result<()> {
        self.forward(earlier, &mut show)?;
        if !self.unfinished_line.is_empty() {
            self.end_line(earlier, &mut show);
        }
        earlier.extend(self.lines);
        Ok(())
    }

    fn end_line(&mut self, earlier: &HashSet<String>, show: &mut impl FnMut(&str)) {
        let line = String::from_utf8_lossy(&self.unfinished_line).trim_end().to_owned();
        self.unfinished_line.clear();
        // Each server has other threads.
        let gist = match line.split_once("(thread ") {
            Some((before, after)) => {
                [before, after.trim_start_matches(|c: char| c.is_ascii_digit())].concat()
            }
            None => line.clone(),
        };
        if !earlier.contains(&gist) {
            show(&line);
            self.lines.insert(gist);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn lines_stay_whole_and_only_repeats_of_earlier_servers_are_dropped() {
        let (mut earlier, mut shown) = (HashSet::new(), Vec::new());
        for pieces in
            [["warn", "ing (thread 1)\nframe\nframe\n"], ["warning (thread 22)\nlast ", "words"]]
        {
            let mut output = Output::new().unwrap();
            for piece in pieces {
                output.writer.write_all(piece.as_bytes()).unwrap();
                output.forward(&earlier, |line| shown.push(line.to_owned())).unwrap();
            }
            output.finish(&mut earlier, |line| shown.push(line.to_owned())).unwrap();
        }
        assert_eq!(shown, ["warning (thread 1)", "frame", "frame", "last words"]);
    }
}
