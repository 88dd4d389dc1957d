//! What a server and its sidecar say to each other, over two Unix sockets that the server inherits.
//!
//! The first carries messages. The second carries the [`Piece`]s of one snapshot at a time, so that those delay no request. On
//! both, each item is its length in four bytes and then its `postcard` encoding.

use std::io::{self, Read};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::state_machine::{Position, Stored};

/// Holds `VERSION DESCRIPTOR:INODE DESCRIPTOR:INODE`. The inodes let a process that has inherited only the variable see that.
pub const VARIABLE: &str = "CONCORD_REPLICA";
/// Changes whenever a message does.
pub const VERSION: u32 = 1;

/// The most bytes in one write.
pub const MAX_WRITE: usize = 16 << 20;
/// The most bytes in a [`Piece`].
pub const MAX_PIECE: usize = 64 << 10;
const MAX_ITEM: usize = MAX_WRITE + 1024;

/// The sidecar settles each read and write within this time.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
/// A server that has work reports its progress at least this often, unless a single step takes longer.
pub const REPORT_INTERVAL: Duration = Duration::from_millis(50);

/// Names a read or a write. Each run of a server counts from a random number, so no other's tickets are the same.
pub type Ticket = u64;

/// A message from the server.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToSidecar<'a> {
    /// Comes first.
    Hello(Stored),
    /// Asks for these bytes to be put in the log.
    Write(Ticket, #[serde(with = "serde_bytes")] &'a [u8]),
    /// Asks for a [`ToServer::Grant`].
    Read(Ticket),
    /// The server is alive, and has applied the log up to this index.
    Progress(u64),
}

/// A message from the sidecar. The server acts on each in order.
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields are those of `Entry`")]
pub enum ToServer<'a> {
    /// A committed write, from any node.
    Apply {
        ticket: Ticket,
        position: Position,
        unix_micros: u64,
        random: u64,
        #[serde(with = "serde_bytes")]
        request: &'a [u8],
    },
    /// Every write that was committed before this read began has come before this message.
    Grant(Ticket),
    /// The read or the write is given up.
    Fail(Ticket, Error),
    /// Asks for a [`ToSidecar::Progress`]. Every write up to this index has come before.
    Ping(u64),
    /// Asks for a snapshot.
    Save,
    /// A snapshot is coming.
    Restore(Position),
}

/// A part of a snapshot.
#[derive(Debug, Serialize, Deserialize)]
pub enum Piece<'a> {
    /// The next bytes.
    Data(#[serde(with = "serde_bytes")] &'a [u8]),
    /// The snapshot is whole.
    End,
    /// The server could not save the rest, for this reason.
    Failed(String),
}

/// Adds `item` to `output`.
pub fn encode(item: &impl Serialize, output: &mut Vec<u8>) {
    let start = output.len();
    output.extend([0; 4]);
    postcard::to_io(item, &mut *output).expect("a vector takes any item");
    let len = (output.len() - start - 4) as u32;
    output[start..][..4].copy_from_slice(&len.to_le_bytes());
}

/// Takes the first item from `input`, if all of it is there.
pub fn decode<'a, T: Deserialize<'a>>(input: &mut &'a [u8]) -> io::Result<Option<T>> {
    let Some((len, rest)) = input.split_first_chunk() else { return Ok(None) };
    let Some((item, rest)) = rest.split_at_checked(checked_len(*len)?) else { return Ok(None) };
    *input = rest;
    postcard::from_bytes(item).map(Some).map_err(io::Error::other)
}

/// Waits for one item, which borrows from `buffer`.
pub fn receive<'a, T: Deserialize<'a>>(
    mut source: impl Read,
    buffer: &'a mut Vec<u8>,
) -> io::Result<T> {
    let mut len = [0; 4];
    source.read_exact(&mut len)?;
    buffer.resize(checked_len(len)?, 0);
    source.read_exact(buffer)?;
    postcard::from_bytes(buffer).map_err(io::Error::other)
}

/// Writes one item, and waits until the socket has taken it.
pub fn send(mut sink: impl io::Write, item: &impl Serialize) -> io::Result<()> {
    let mut bytes = Vec::with_capacity(256);
    encode(item, &mut bytes);
    sink.write_all(&bytes)
}

fn checked_len(bytes: [u8; 4]) -> io::Result<usize> {
    Some(u32::from_le_bytes(bytes) as usize)
        .filter(|&len| len <= MAX_ITEM)
        .ok_or_else(|| io::Error::other("a message between server and sidecar is too long"))
}
