//! Keeps a panic or a C++ exception within its request.

use std::any::Any;
use std::fmt;
use std::panic::{self, AssertUnwindSafe};

use super::cxx;
use crate::Response;
use crate::arch::foreign;

/// Why application code did not return.
pub(crate) enum Failure {
    Panic(Box<dyn Any + Send>),
    /// The name of its type, if that is known.
    Exception(Option<String>),
}

/// Runs `body`, and lets nothing unwind out of it.
#[inline]
pub(crate) fn contain(mut body: impl FnMut()) -> Result<(), Failure> {
    match panic::catch_unwind(AssertUnwindSafe(|| foreign::catch(&mut body))) {
        Ok(None) => Ok(()),
        // SAFETY: it has just been caught.
        Ok(Some(exception)) => Err(Failure::Exception(unsafe { cxx::end(exception) })),
        Err(payload) => Err(Failure::Panic(payload)),
    }
}

impl Failure {
    /// A payload's own drop may panic too.
    pub(crate) fn discard(self) {
        std::mem::forget(panic::catch_unwind(AssertUnwindSafe(|| drop(self))));
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exception(name) => {
                write!(f, "threw {}", name.as_deref().unwrap_or("an exception"))
            }
            Self::Panic(payload) => {
                let message = payload.downcast_ref::<&str>().copied();
                let message = message.or(payload.downcast_ref::<String>().map(String::as_str));
                write!(f, "panicked: {}", message.unwrap_or("no message"))
            }
        }
    }
}

/// Runs a handler, and fails its response if it panics or throws. Says whether it returned.
#[inline(always)]
pub(crate) fn answer(
    response: &mut Response<'_>,
    mut handle: impl FnMut(&mut Response<'_>),
) -> bool {
    let Err(failure) = contain(|| handle(response)) else { return true };
    response.fail(format_args!("the handler {failure}"));
    failure.discard();
    false
}
