//! What can go wrong between a client and its server.

use std::io::{self, ErrorKind};

use concord_base::Nanos;
use rustix::io::Errno;

use crate::Error;

pub(super) enum Fault {
    Io(io::Error),
    Closed,
    /// It closed abruptly, so what it had sent may be incomplete.
    Reset,
    /// A new connection did not get through this step in time.
    Slow(&'static str, Nanos),
    /// A new connection was turned away, as this says.
    Refused(String),
    Tls(rustls::Error),
    /// The server has broken the protocol, as this says.
    Foreign(String),
    Explained(Error),
}

impl From<io::Error> for Fault {
    fn from(why: io::Error) -> Self {
        match why.kind() {
            ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => Self::Reset,
            _ => Self::Io(why),
        }
    }
}

impl From<Errno> for Fault {
    fn from(why: Errno) -> Self {
        io::Error::from(why).into()
    }
}

impl Fault {
    /// Whether it may pass, as when a server restarts.
    pub(super) fn is_transient(&self) -> bool {
        !matches!(self, Self::Foreign(_) | Self::Explained(_))
    }

    /// What the server did, as the rest of a sentence.
    pub(super) fn describe(&self) -> String {
        match self {
            Self::Io(why) => match Errno::from_io_error(why) {
                Some(Errno::CONNREFUSED) => {
                    "refused the connection: nothing is listening on that port".to_owned()
                }
                Some(Errno::MFILE | Errno::NFILE | Errno::ADDRNOTAVAIL | Errno::ADDRINUSE) => {
                    format!("cannot be given so many connections ({why}): lower --connections")
                }
                _ => format!("cannot be reached: {why}"),
            },
            Self::Closed | Self::Reset => "closed a connection".to_owned(),
            Self::Slow(step, timeout) => format!("did not {step} within {timeout}"),
            Self::Refused(problem) | Self::Foreign(problem) => problem.clone(),
            Self::Tls(why) => super::transport::tls::describe(why),
            Self::Explained(error) => error.to_string(),
        }
    }
}

/// `None` if the call is to be made again later.
#[inline]
pub(super) fn unless_blocked<T>(
    result: Result<T, impl Into<io::Error>>,
) -> Result<Option<T>, Fault> {
    match result.map_err(Into::into) {
        Ok(value) => Ok(Some(value)),
        Err(why) if matches!(why.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(None)
        }
        Err(why) => Err(why.into()),
    }
}
