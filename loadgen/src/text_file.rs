//! Reads files as editors and shells really save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::Error;

const MAX_TEXT_MIB: usize = 16;

/// The text of a file, without a byte-order mark and with `\n` ending every line.
pub fn read(path: &Path) -> Result<String, Error> {
    let bytes = read_bytes(path, MAX_TEXT_MIB).map_err(|why| Error::in_file(path, None, why))?;
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).map_err(|why| Error::in_file(path, None, why))
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).map_err(|why| {
            let line = line_at(why.as_bytes(), why.utf8_error().valid_up_to());
            Error::in_file(path, Some(line), "this is not UTF-8: save the file as UTF-8")
        })?,
    };
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// The bytes of a file, which may be a pipe or a device that never ends.
pub(crate) fn read_bytes(path: &Path, max_mib: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take((max_mib << 20) as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > max_mib << 20 {
        return Err(io::Error::other(format!("it is larger than the limit of {max_mib} MiB")));
    }
    Ok(bytes)
}

/// The number, from 1, of the line that holds the byte at `offset`.
pub(crate) fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count()
}
