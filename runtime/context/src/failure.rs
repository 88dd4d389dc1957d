//! Keeps a panic, a C++ exception or `pthread_exit` within its request.

use std::any::Any;
use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::NonNull;

use crate::arch::foreign::{self, Exception};
use crate::current::Current;
use crate::cxx;

/// Why application code did not return.
#[derive(Debug)]
pub enum Failure {
    /// With its payload.
    Panic(Box<dyn Any + Send>),
    /// The name of its type, if that is known.
    Exception(Option<String>),
    /// It called `pthread_exit`, or was cancelled.
    ThreadExit,
}

/// Runs `body`, and lets nothing unwind out of it.
#[inline]
pub fn contain(mut body: impl FnMut()) -> Result<(), Failure> {
    match panic::catch_unwind(AssertUnwindSafe(|| foreign::catch(&mut body))) {
        Ok(None) => Ok(()),
        // SAFETY: it has just been caught.
        Ok(Some(exception)) => Err(unsafe { Failure::from_foreign(exception) }),
        Err(payload) => Err(Failure::Panic(payload)),
    }
}

impl Failure {
    /// # Safety
    /// This thread must have just caught `exception`.
    #[cold]
    unsafe fn from_foreign(exception: NonNull<Exception>) -> Self {
        // SAFETY: passed on to the caller.
        unsafe {
            if exception.as_ref().class != 0 {
                return Self::Exception(cxx::end(exception));
            }
        }
        // In the child of a `fork`, the only thread has ended.
        Current::with(|current| {
            current.unwrap_or_else(|| std::process::exit(0)).recover_from_exit()
        });
        Self::ThreadExit
    }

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
            Self::ThreadExit => write!(f, "was cancelled, or called pthread_exit"),
            Self::Panic(payload) => {
                let message = payload.downcast_ref::<&str>().copied();
                let message = message.or(payload.downcast_ref::<String>().map(String::as_str));
                write!(f, "panicked: {}", message.unwrap_or("no message"))
            }
        }
    }
}
