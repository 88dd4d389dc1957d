//! What a task does: serve a request, or run a closure.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use concord_context::{arch, failure};
use concord_dispatcher::{ClassId, Offer};
use concord_net::Connection;

use crate::handler::{Answer, Handle, Response};
use crate::recording::live::{self, Followed};
use crate::wanted::Demand;

/// A task's work, as it travels to a core. It is `Copy` because an order may be recalled and sent again, but it stands
/// for ownership: of all the copies, exactly one must be [`run`](Self::run).
#[derive(Clone, Copy, Debug)]
pub(crate) enum Body {
    Request(Request),
    /// It is made from a box.
    Closure(NonNull<Closure>),
}

// SAFETY: a closure is `Send`, and a request's buffers belong to whoever holds its task.
unsafe impl Send for Body {}

/// A request, in its task's buffers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    envelope: NonNull<Envelope>,
    bytes: NonNull<u8>,
    response: NonNull<u8>,
    // These are short so that an order fits in one cache line.
    len: u32,
    response_room: u32,
}

/// What a handler can learn about a request besides its bytes. It shares their first cache line.
pub(crate) struct Envelope {
    pub(crate) demand: Demand,
    pub(crate) connection: Option<Connection>,
    pub(crate) class: ClassId,
}

pub(crate) struct Closure {
    pub(crate) offer: Offer,
    pub(crate) demand: Demand,
    /// It is told whether its deadline has passed, delivers its own result, and says how it went.
    pub(crate) work: Box<dyn FnOnce(bool) -> Answer + Send>,
    /// The flag of the demand's departure, which must outlive `work`.
    pub(crate) _is_dropped: Option<Arc<AtomicBool>>,
}

impl Body {
    #[inline]
    pub(crate) fn request(envelope: &Envelope, bytes: &[u8], response: &mut [u8]) -> Self {
        Self::Request(Request {
            envelope: envelope.into(),
            len: bytes.len() as u32,
            response_room: response.len() as u32,
            bytes: NonNull::from(bytes).cast(),
            response: NonNull::from(response).cast(),
        })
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
            Self::Request(Request { envelope, bytes, response, len, response_room }) => {
                // SAFETY: these are the slices that it was made from, and the caller vouches that they are free.
                let (envelope, request, room) = unsafe {
                    (
                        envelope.as_ref(),
                        NonNull::slice_from_raw_parts(bytes, len as usize).as_ref(),
                        NonNull::slice_from_raw_parts(response, response_room as usize).as_mut(),
                    )
                };
                if envelope.demand.has_expired() {
                    return Answer::EXPIRED;
                }
                let mut response = Response::new(room, envelope.connection, envelope.class);
                let serve = || response.fill_with(|response| handle(request, response));
                // SAFETY: the transport keeps the flag until the request has been answered.
                unsafe { envelope.demand.during(serve) };
                response.finish()
            }
            // SAFETY: it was made from a box, which the caller vouches is still there.
            Self::Closure(closure) => run_closure(*unsafe { Box::from_raw(closure.as_ptr()) }),
        }
    }
}

#[inline(never)]
fn run_closure(Closure { offer, demand, work, _is_dropped }: Closure) -> Answer {
    let _followed = live::is_on().then(|| Followed::begin(offer.class, 0, &|_| {}));
    let (mut work, has_expired) = (Some(work), demand.has_expired());
    let mut answer = None;
    let run = || failure::contain(|| answer = work.take().map(|work| work(has_expired)));
    // SAFETY: the flag is dropped only when this function returns.
    if let Err(failure) = unsafe { demand.during(run) } {
        failure.discard();
    }
    answer.map_or(Answer::PANICKED, |answer| if has_expired { Answer::EXPIRED } else { answer })
}
