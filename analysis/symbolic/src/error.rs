//! Why an analysis has no result.

use std::io;

use concord_text::FileError;

/// Why an analysis has no result. A path that cannot be followed is no error, but a gap in the
/// result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An option is wrong, the source does not compile, or the compiler or the solver is missing.
    #[error("{0}")]
    Usage(String),
    /// A source file or a capture cannot be used.
    #[error(transparent)]
    File(#[from] FileError),
    /// The operating system refused something that the analysis needs.
    #[error("cannot run the analysis: {0}")]
    Io(io::Error),
}

/// This is not `#[from]`, which would make the I/O error a source and so print it twice.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl Error {
    /// Whether the fault lies in what the user asked for, rather than in the run.
    pub fn is_bad_input(&self) -> bool {
        matches!(self, Self::Usage(_) | Self::File(_))
    }
}
