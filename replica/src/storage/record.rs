//! How values are laid out within `raft-log`'s records, each of which ends in a checksum.

use std::io::{self, Read, Write};

use raft_log::codeq::{Decode, Encode};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A value's length, the same with every bit flipped, and its `postcard` encoding.
///
/// `raft-log` takes a record that runs past the end of the file for one that a crash cut short, and drops it. Without
/// the second length, one flipped bit in the first would silently drop all later entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Field<T>(pub(super) T);

impl<T: Serialize> Encode for Field<T> {
    fn encode<W: Write>(&self, mut output: W) -> io::Result<usize> {
        let bytes = postcard::to_stdvec(&self.0).map_err(io::Error::other)?;
        let len = bytes.len() as u32;
        let header = [len.to_le_bytes(), (!len).to_le_bytes()];
        output.write_all(header.as_flattened())?;
        output.write_all(&bytes)?;
        Ok(size_of_val(&header) + bytes.len())
    }
}

impl<T: DeserializeOwned> Decode for Field<T> {
    fn decode<R: Read>(mut input: R) -> io::Result<Self> {
        let invalid = |cause| io::Error::new(io::ErrorKind::InvalidData, cause);
        let mut header = [[0; 4]; 2];
        input.read_exact(header.as_flattened_mut())?;
        let [len, flipped] = header.map(u32::from_le_bytes);
        if len != !flipped {
            return Err(invalid("a length is wrong"));
        }
        let mut bytes = vec![0; len as usize];
        input.read_exact(&mut bytes)?;
        postcard::from_bytes(&bytes).map(Self).map_err(|_| invalid("a value is malformed"))
    }
}
