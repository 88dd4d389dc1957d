//! Why a server could not start.

use std::ops::RangeInclusive;
use std::process::ExitCode;
use std::{fmt, io};

use concord_base::flags;

/// Returns `value` if it is in `range`, and otherwise an error that names `flag`.
pub(crate) fn within<T: PartialOrd + fmt::Display>(
    flag: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<T, Error> {
    flags::within(flag, value, range).map_err(Error::usage)
}

/// Why a server could not start. Its message says what to do.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(#[from] Cause);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error("{0}")]
    Usage(String),
    #[error("set-up failed: {0}")]
    Setup(String),
    #[error("cannot listen on {0}")]
    Listen(String),
    #[error("cannot {action}: {error}")]
    System { action: &'static str, error: io::Error },
}

impl Error {
    pub(crate) fn usage(message: impl fmt::Display) -> Self {
        Cause::Usage(message.to_string()).into()
    }

    pub(crate) fn setup(message: impl fmt::Display) -> Self {
        Cause::Setup(message.to_string()).into()
    }

    pub(crate) fn listen(message: impl fmt::Display) -> Self {
        Cause::Listen(message.to_string()).into()
    }

    /// For `map_err`. The action completes "cannot ...".
    pub(crate) fn system(action: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |error| Cause::System { action, error }.into()
    }

    /// 2 for impossible options, 1 for anything else.
    pub fn exit_status(&self) -> u8 {
        if matches!(self.0, Cause::Usage(_)) { 2 } else { 1 }
    }

    /// Prints the error to standard error and returns the status to exit with.
    pub fn report(&self) -> ExitCode {
        eprintln!("error: {self}");
        self.exit_status().into()
    }
}
