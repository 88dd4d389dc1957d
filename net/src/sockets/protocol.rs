//! The native protocol and an application's framing, behind one face.

use std::io::{Cursor, Write};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use crate::native::{self, ReplyHeader};
use crate::{Frame, Framing, Progress, Reason, Refusal, Status};

/// Room to write a refusal in.
pub(super) type RefusalBuffer = [u8; 4096];

pub(super) const OVERLOADED: &str = "overloaded: the request waited longer than --max-queue-delay";

/// What a TCP listener speaks.
#[derive(Clone)]
pub enum Protocol {
    /// See [`native`].
    Native,
    /// The application's own.
    Framed(Arc<dyn Framing>),
}

impl Protocol {
    #[inline]
    pub(super) fn frame(&self, input: &[u8], progress: &mut Progress) -> Frame {
        let Self::Framed(framing) = self else { return native::frame(input) };
        match contain(|| framing.frame(input, progress)) {
            Some(Frame::Request(0) | Frame::Skip(0)) => {
                Frame::Invalid("the server's framing gave a length of zero")
            }
            frame => frame.unwrap_or(Frame::Invalid("the server's framing panicked")),
        }
    }

    /// How many bytes of a request the handler does not get.
    #[inline]
    pub(super) fn header_len(&self) -> usize {
        if let Self::Native = self { native::REQUEST_HEADER } else { 0 }
    }

    pub(super) fn is_in_order(&self) -> bool {
        matches!(self, Self::Framed(framing) if framing.is_in_order())
    }

    pub(super) fn may_shed(&self, request: &[u8]) -> bool {
        let Self::Framed(framing) = self else { return true };
        contain(|| framing.may_shed(request)).unwrap_or(true)
    }

    /// `None` if the connection must be closed instead.
    pub(super) fn refuse<'a>(
        &self,
        refusal: &Refusal<'_>,
        buffer: &'a mut RefusalBuffer,
    ) -> Option<&'a [u8]> {
        let mut response = Cursor::new(&mut buffer[..]);
        let write = || match self {
            Self::Framed(framing) => framing.refuse(refusal, &mut response),
            Self::Native => {
                response.write_all(&native_header(refusal).encode())?;
                response.write_all(refusal.message.as_bytes())
            }
        };
        contain(write)?.ok()?;
        let len = response.position() as usize;
        Some(&buffer[..len])
    }
}

/// `None` after a panic. Its payload is leaked, since dropping that might panic too.
#[inline]
fn contain<T>(call: impl FnOnce() -> T) -> Option<T> {
    panic::catch_unwind(AssertUnwindSafe(call)).map_err(std::mem::forget).ok()
}

pub(super) fn native_header(refusal: &Refusal<'_>) -> ReplyHeader {
    let status = match refusal.reason {
        Reason::Failed => Status::Failed,
        Reason::TooLarge | Reason::Invalid => Status::Rejected,
        Reason::Overloaded | Reason::TooManyConnections => Status::Overloaded,
    };
    let (id, len) = (native::id_of(refusal.request), refusal.message.len() as u32);
    ReplyHeader { id, len, status, ..ReplyHeader::default() }
}
