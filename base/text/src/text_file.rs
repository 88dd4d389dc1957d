//! Reads files as editors and shells really save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

const MAX_TEXT_MIB: usize = 16;
/// The message for a file in another encoding.
pub const NOT_UTF8: &str = "this is not UTF-8: save the file as UTF-8";

/// A file that [`open`] has opened.
pub type Decoded = DecodeReaderBytes<File, Vec<u8>>;

/// Why a file that the user named cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{}{}: {message}", path.display(), line.map_or(String::new(), |n| format!(":{n}")))]
pub struct FileError {
    /// The file, as the user named it.
    pub path: PathBuf,
    /// The line at fault, from 1.
    pub line: Option<usize>,
    /// What is wrong there.
    pub message: String,
}

impl FileError {
    /// An error in the file as a whole, with no line.
    pub fn new(path: &Path, message: impl ToString) -> Self {
        Self { path: path.to_owned(), line: None, message: message.to_string() }
    }
}

/// The text of a file, without a byte-order mark and with `\n` ending every line.
pub fn read(path: &Path) -> Result<String, FileError> {
    read_at_most(path, MAX_TEXT_MIB)
}

/// The one line in a file that holds a secret or a password, without the white space around it. No message quotes it.
pub fn read_secret(path: &Path) -> Result<String, FileError> {
    match read_at_most(path, 1)?.trim() {
        "" => Err(FileError::new(path, "it is empty")),
        text if text.contains('\n') => Err(FileError::new(path, "it must have only one line")),
        line => Ok(line.into()),
    }
}

/// Like [`read`], with another limit on the size.
pub fn read_at_most(path: &Path, max_mib: usize) -> Result<String, FileError> {
    let bytes = open(path).and_then(|file| bounded(file, max_mib));
    let text = String::from_utf8(bytes.map_err(|why| FileError::new(path, why))?);
    let text = text.map_err(|why| {
        let line = line_at(why.as_bytes(), why.utf8_error().valid_up_to());
        FileError { line: Some(line), ..FileError::new(path, NOT_UTF8) }
    })?;
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text })
}

/// Drops a byte-order mark, and turns UTF-16 into UTF-8. Other bytes are left as they are.
pub fn open(path: &Path) -> io::Result<Decoded> {
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(File::open(path)?))
}

/// All the bytes of `source`, which may be a pipe or a device that never ends.
pub fn bounded(source: impl Read, max_mib: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take((max_mib << 20) as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > max_mib << 20 {
        return Err(io::Error::other(format!("it is larger than the limit of {max_mib} MiB")));
    }
    Ok(bytes)
}

/// The number, from 1, of the line that holds the byte at `offset`.
pub fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count()
}
