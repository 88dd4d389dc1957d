//! What an application implements.

use std::{fmt, io};

use concord_context::failure;
use concord_dispatcher::ClassId;
use concord_net::{Connection, Status};

use crate::fields::Fields;
use crate::metrics_page::MetricsPage;

/// An application: the second and third of the paper's callbacks. The first, set-up, is the
/// function passed to [`main`](crate::main) or [`serve`](crate::serve).
pub trait Handler: Send + Sync + 'static {
    /// State that one request at a time has to itself.
    ///
    /// Requests move between cores, so this belongs to a *context*, which behaves like one thread
    /// of a large pool. It need not be `Send`.
    type Local;

    /// Makes one context's state. A few contexts are made at start-up, and more in the background as the load
    /// needs them. So this may run beside requests, and on several threads at once.
    fn setup_worker(&self) -> Self::Local;

    /// Serves one request. A panic fails this request and no other.
    fn handle(&self, local: &mut Self::Local, request: &[u8], response: &mut Response<'_>);

    /// Says which of the [`Options::classes`](crate::Options::classes) a request belongs to, by its place in that list. Without a
    /// class, its cost is judged by its connection's earlier requests.
    ///
    /// This runs on the dispatcher, before the request is queued. Like a [`Framing`](crate::Framing), it must be quick, and must not
    /// block, take a lock or allocate. A panic is logged, and counts as `None`.
    fn classify(&self, _request: &[u8], _connection: Option<Connection>) -> Option<usize> {
        None
    }

    /// Names the parts of a request, for `concord analyze`. It is only called for the requests that are
    /// recorded. Without it, a latency interface speaks of the request's length and bytes. In live traffic, a
    /// panic only leaves the request out of the sample.
    fn describe(&self, _request: &[u8], _fields: &mut Fields) {}

    /// Adds the application's own metrics to those of `--metrics`. Each scrape calls it, on the endpoint's
    /// thread and beside any requests. A panic fails that scrape and nothing else.
    fn report_metrics(&self, _page: &mut MetricsPage) {}
}

/// A handler with its per-worker state.
pub(crate) type Handle<'a> = &'a mut dyn FnMut(&[u8], &mut Response<'_>);

/// The reply to one request. It starts empty, and is sent when the handler returns.
///
/// A reply that would pass `--max-response` fails the request.
#[derive(Debug)]
pub struct Response<'a> {
    buffer: &'a mut [u8],
    len: usize,
    failed: bool,
    has_panicked: bool,
    is_last: bool,
    connection: Option<Connection>,
    pub(crate) class: ClassId,
}

impl<'a> Response<'a> {
    pub(crate) fn new(
        buffer: &'a mut [u8],
        connection: Option<Connection>,
        class: ClassId,
    ) -> Self {
        Self {
            buffer,
            len: 0,
            failed: false,
            has_panicked: false,
            is_last: false,
            connection,
            class,
        }
    }

    /// The TCP connection that the request came on, if it came on one.
    #[inline]
    pub fn connection(&self) -> Option<Connection> {
        self.connection
    }

    /// Closes the request's connection once this is sent. Its requests that have not started never do.
    pub fn close_connection(&mut self) {
        self.is_last = true;
    }

    /// Whether the request has failed, by [`fail`](Self::fail) or by passing the limit.
    pub fn has_failed(&self) -> bool {
        self.failed
    }

    /// How many more bytes fit.
    #[inline]
    pub fn room(&self) -> usize {
        self.buffer.len() - self.len
    }

    /// Adds `bytes` to the reply. Does nothing once the request has failed.
    #[inline]
    pub fn append(&mut self, bytes: &[u8]) {
        if self.failed {
            return;
        }
        match self.buffer[self.len..].get_mut(..bytes.len()) {
            Some(room) => {
                room.copy_from_slice(bytes);
                self.len += bytes.len();
            }
            None => {
                let limit = self.buffer.len();
                self.fail(format_args!(
                    "the response is larger than --max-response, {limit} bytes"
                ));
            }
        }
    }

    /// Fails the request. The client gets `message`, cut to fit, in place of the reply.
    #[cold]
    pub fn fail(&mut self, message: impl fmt::Display) {
        use io::Write;
        let mut cursor = io::Cursor::new(&mut *self.buffer);
        // The only error is a full buffer, which holds as much as fits.
        let _ = write!(cursor, "{message}");
        self.len = cursor.position() as usize;
        self.failed = true;
    }

    /// Runs a handler, and fails the request if it panics or throws.
    #[inline(always)]
    pub(crate) fn fill_with(&mut self, mut handle: impl FnMut(&mut Self)) {
        if let Err(failure) = failure::contain(|| handle(self)) {
            self.fail(format_args!("the handler {failure}"));
            self.has_panicked = true;
            failure.discard();
        }
    }

    #[inline]
    pub(crate) fn finish(self) -> Answer {
        let status = if self.failed { Status::Failed } else { Status::Ok };
        Answer {
            status,
            len: self.len as u32,
            is_last: self.is_last,
            has_panicked: self.has_panicked,
        }
    }
}

impl io::Write for Response<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes);
        if self.failed { Err(io::ErrorKind::WriteZero.into()) } else { Ok(bytes.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What came of a body.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Answer {
    pub(crate) status: Status,
    /// How much of the response buffer is in use.
    pub(crate) len: u32,
    /// Whether the connection is to be closed after the reply.
    pub(crate) is_last: bool,
    /// Whether it ended in a panic or an exception.
    pub(crate) has_panicked: bool,
}

impl Answer {
    pub(crate) const EMPTY: Self =
        Self { status: Status::Ok, len: 0, is_last: false, has_panicked: false };
    /// Its deadline had passed, so it has not run.
    pub(crate) const EXPIRED: Self = Self { status: Status::Overloaded, ..Self::EMPTY };
    pub(crate) const FAILED: Self = Self { status: Status::Failed, ..Self::EMPTY };
    pub(crate) const PANICKED: Self = Self { has_panicked: true, ..Self::FAILED };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_past_the_limit_fails_and_names_the_limit() {
        let mut buffer = [0; 64];
        let mut response = Response::new(&mut buffer, None, ClassId::UNNAMED);
        response.append(&[1; 64]);
        assert!(!response.failed);
        response.append(&[1]);
        response.append(b"ignored");
        let answer = response.finish();
        assert_eq!(answer.status, Status::Failed);
        assert_eq!(
            &buffer[..answer.len as usize],
            b"the response is larger than --max-response, 64 bytes"
        );
    }

    #[test]
    fn a_long_failure_message_is_cut() {
        let mut buffer = [0; 4];
        let mut response = Response::new(&mut buffer, None, ClassId::UNNAMED);
        response.fail("disk on fire");
        assert_eq!(response.finish().len, 4);
        assert_eq!(&buffer, b"disk");
    }
}
