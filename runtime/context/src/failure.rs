//! Keeps a panic or a C++ exception within its request.

use std::any::Any;
use std::fmt;
use std::panic::{self, AssertUnwindSafe};

use crate::arch::foreign;
use crate::cxx;

/// Why application code did not return.
#[derive(Debug)]
pub enum Failure {
    /// With its payload.
    Panic(Box<dyn Any + Send>),
    /// The name of its type, if that is known.
    Exception(Option<String>),
}

/// Runs `body`, and lets nothing unwind out of it.
#[inline]
pub fn contain(mut body: impl FnMut()) -> Result<(), Failure> {
    match panic::catch_unwind(AssertUnwindSafe(|| foreign::catch(&mut body))) {
        Ok(None) => Ok(()),
        // SAFETY: it has just been caught.
        Ok(Some(exception)) => Err(Failure::Exception(unsafe { cxx::end(exception) })),
        Err(payload) => Err(Failure::Panic(payload)),
    }
}

impl Failure {
    /// Drops it, and contains any panic of the payload's own drop.
    pub fn discard(self) {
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
