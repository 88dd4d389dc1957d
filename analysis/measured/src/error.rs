//! Why a study has no result.

use std::io;

/// Why a study has no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The options, the server's build or the saved interface do not suit what was asked.
    #[error("{0}")]
    Usage(String),
    /// The server left no usable recording, or failed only under Valgrind.
    #[error("`{server}` {problem}")]
    Recording {
        /// The server's command line.
        server: String,
        /// What went wrong.
        problem: String,
    },
    /// The load generator could not play the requests.
    #[error(transparent)]
    Load(#[from] concord_loadgen::Error),
    /// The operating system refused something that a run needs.
    #[error("cannot make the run: {0}")]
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
        match self {
            Self::Usage(_) => true,
            Self::Load(error) => error.is_bad_input(),
            Self::Recording { .. } | Self::Io(_) => false,
        }
    }

    /// Whether a signal stopped the study.
    pub fn is_interrupted(&self) -> bool {
        matches!(self, Self::Load(concord_loadgen::Error::Interrupted))
    }
}
