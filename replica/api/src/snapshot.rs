//! A snapshot as a stream of bytes, over the pieces that the link carries.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::SyncSender;

use crate::link::{self, MAX_PIECE, Piece};
use crate::sidecar::Sidecar;

/// Where [`StateMachine::save`](crate::StateMachine::save) writes. It is buffered.
#[derive(Debug)]
pub struct SnapshotWriter<'a> {
    socket: &'a UnixStream,
    piece: Vec<u8>,
    /// No entry is applied until this is dropped. Each piece is announced on it, as a sign of life.
    pause: Option<SyncSender<()>>,
}

impl<'a> SnapshotWriter<'a> {
    pub(crate) fn new(socket: &'a UnixStream, pause: SyncSender<()>) -> Self {
        Self { socket, piece: Vec::with_capacity(MAX_PIECE), pause: Some(pause) }
    }

    /// Lets entries be applied again. Call it once you hold a view of the data that later writes do not change.
    pub fn resume_writes(&mut self) {
        self.pause = None;
    }

    pub(crate) fn finish(mut self, outcome: io::Result<()>) {
        self.resume_writes();
        let last = match outcome.and_then(|()| self.flush()) {
            Ok(()) => Piece::End,
            Err(error) => Piece::Failed(error.to_string()),
        };
        // This fails only if the sidecar has gone, which ends the process.
        let _ = link::send(self.socket, &last);
    }
}

impl Write for SnapshotWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.piece.len() == MAX_PIECE {
            self.flush()?;
        }
        let len = bytes.len().min(MAX_PIECE - self.piece.len());
        self.piece.extend_from_slice(&bytes[..len]);
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        link::send(self.socket, &Piece::Data(&self.piece))?;
        self.piece.clear();
        if let Some(pause) = &self.pause {
            let _ = pause.try_send(());
        }
        Ok(())
    }
}

pub(crate) struct SnapshotReader<'a> {
    sidecar: &'a Sidecar,
    buffer: Vec<u8>,
    unread: io::Cursor<Vec<u8>>,
    has_ended: bool,
}

impl<'a> SnapshotReader<'a> {
    pub(crate) fn new(sidecar: &'a Sidecar) -> Self {
        Self { sidecar, buffer: Vec::new(), unread: io::Cursor::default(), has_ended: false }
    }
}

impl Read for SnapshotReader<'_> {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        loop {
            let len = self.unread.read(room)?;
            if len > 0 || room.is_empty() || self.has_ended {
                return Ok(len);
            }
            self.sidecar.report_if_due(0);
            // The application must not take the socket's end for the snapshot's.
            match link::receive(&self.sidecar.snapshots, &mut self.buffer)
                .map_err(io::Error::other)?
            {
                Piece::Data(bytes) => self.unread = io::Cursor::new(bytes.into()),
                Piece::End => self.has_ended = true,
                Piece::Failed(cause) => return Err(io::Error::other(cause)),
            }
        }
    }
}
