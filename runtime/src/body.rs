//! What a task does: serve a request, or run a closure.

use std::ptr::NonNull;

use concord_context::{arch, failure};
use concord_net::Connection;

use crate::handler::{Answer, Handle, Response};

/// A task's work, as it travels to a core. It is `Copy` because an order may be recalled and sent again, but it stands
/// for ownership: of all the copies, exactly one must be [`run`](Self::run).
#[derive(Clone, Copy, Debug)]
pub(crate) enum Body {
    Request(Request),
    Closure(NonNull<Closure>),
}

// SAFETY: a closure is `Send`, and a request's buffers belong to whoever holds its task.
unsafe impl Send for Body {}

/// A request, in its task's buffers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    bytes: NonNull<u8>,
    response: NonNull<u8>,
    // These are short so that an order fits in one cache line.
    len: u32,
    response_room: u32,
    connection: Option<Connection>,
}

/// It delivers its own result, and returns whether it succeeded.
pub(crate) struct Closure(pub(crate) Box<dyn FnOnce() -> bool + Send>);

impl Body {
    #[inline]
    pub(crate) fn request(
        bytes: &[u8],
        response: &mut [u8],
        connection: Option<Connection>,
    ) -> Self {
        Self::Request(Request {
            len: bytes.len() as u32,
            response_room: response.len() as u32,
            bytes: NonNull::from(bytes).cast(),
            response: NonNull::from(response).cast(),
            connection,
        })
    }

    #[inline]
    pub(crate) fn closure(closure: Box<Closure>) -> Self {
        Self::Closure(Box::leak(closure).into())
    }

    /// Starts to fetch what [`run`](Self::run) needs, which the dispatcher was the last to use.
    #[inline]
    pub(crate) fn prefetch_to_run(&self) {
        if let Self::Request(request) = self {
            arch::prefetch(request.bytes.as_ptr());
            arch::prefetch_to_write(request.response.as_ptr());
        }
    }

    /// Starts to fetch what the dispatcher will use once a worker has run it: the response, and the room for the
    /// next request.
    #[inline]
    pub(crate) fn prefetch_to_reply(&self) {
        if let Self::Request(request) = self {
            arch::prefetch(request.response.as_ptr());
            arch::prefetch_to_write(request.bytes.as_ptr());
        }
    }

    /// Runs it, and lets no panic or exception out.
    ///
    /// # Safety
    /// No other copy may have been run, and nothing else may use a request's buffers meanwhile.
    #[inline(always)]
    pub(crate) unsafe fn run(self, handle: Handle<'_>) -> Answer {
        match self {
            Self::Request(Request { bytes, response, len, response_room, connection }) => {
                // SAFETY: these are the slices that it was made from, and the caller vouches that they are free.
                let (request, room) = unsafe {
                    (
                        NonNull::slice_from_raw_parts(bytes, len as usize).as_ref(),
                        NonNull::slice_from_raw_parts(response, response_room as usize).as_mut(),
                    )
                };
                let mut response = Response::new(room, connection);
                response.fill_with(|response| handle(request, response));
                response.finish()
            }
            // SAFETY: it was made from a box, which the caller vouches is still there.
            Self::Closure(closure) => run_closure(*unsafe { Box::from_raw(closure.as_ptr()) }),
        }
    }
}

#[inline(never)]
fn run_closure(closure: Closure) -> Answer {
    let mut closure = Some(closure.0);
    let mut has_succeeded = false;
    let outcome = failure::contain(|| has_succeeded = closure.take().is_some_and(|run| run()));
    if let Err(failure) = outcome {
        failure.discard();
    }
    if has_succeeded { Answer::EMPTY } else { Answer::PANICKED }
}
