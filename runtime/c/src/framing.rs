//! The framing fields of `concord_app`.

use std::ffi::{c_char, c_int};
use std::io;

use concord::{Frame, Framing, Progress, Reason, Refusal};

type CFrame = unsafe extern "C" fn(*const u8, usize, *mut usize, *mut usize) -> c_int;

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct CFraming {
    frame: Option<CFrame>,
    refuse: Option<unsafe extern "C" fn(&CRefusal, *mut u8, usize) -> usize>,
    out_of_order: c_int,
    may_shed: Option<unsafe extern "C" fn(*const u8, usize) -> c_int>,
}

/// `concord_refusal`.
#[repr(C)]
struct CRefusal {
    reason: c_int,
    message: *const c_char,
    request: *const u8,
    request_len: usize,
}

impl CFraming {
    pub(crate) fn is_given(&self) -> bool {
        self.frame.is_some()
    }
}

impl Framing for CFraming {
    fn frame(&self, input: &[u8], progress: &mut Progress) -> Frame {
        let (frame, mut len) = (self.frame.expect("it is only used if it is given"), 0);
        // SAFETY: the application supplied this callback for this purpose.
        match unsafe { frame(input.as_ptr(), input.len(), progress.as_mut_ptr(), &mut len) } {
            0 => Frame::Partial,
            1 => Frame::Request(len),
            2 => Frame::Skip(len),
            _ => Frame::Invalid("the request breaks the protocol"),
        }
    }

    fn refuse(&self, refusal: &Refusal<'_>, response: &mut dyn io::Write) -> io::Result<()> {
        let (mut message, mut reply) = ([0_u8; 1025], [0; 4096]);
        message[..refusal.message.len()].copy_from_slice(refusal.message.as_bytes());
        let reasons = [
            Reason::Failed,
            Reason::Overloaded,
            Reason::TooLarge,
            Reason::Invalid,
            Reason::TooManyConnections,
        ];
        let refusal = CRefusal {
            reason: reasons.iter().position(|&reason| reason == refusal.reason).unwrap_or(0)
                as c_int,
            message: message.as_ptr().cast(),
            request: refusal.request.as_ptr(),
            request_len: refusal.request.len(),
        };
        // SAFETY: as above, and the message ends in a zero.
        let len = self
            .refuse
            .map_or(0, |refuse| unsafe { refuse(&refusal, reply.as_mut_ptr(), reply.len()) });
        response.write_all(reply.get(..len).filter(|_| len > 0).ok_or(io::ErrorKind::Unsupported)?)
    }

    fn is_in_order(&self) -> bool {
        self.out_of_order == 0
    }

    fn may_shed(&self, request: &[u8]) -> bool {
        // SAFETY: the application supplied this callback for this purpose.
        self.may_shed
            .is_none_or(|may_shed| unsafe { may_shed(request.as_ptr(), request.len()) } != 0)
    }
}
