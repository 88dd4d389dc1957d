//! Everything that can end a run early.

use std::io;
use std::path::{Path, PathBuf};

use concord_net::replay;
use concord_text::FileError;

/// Why an experiment has no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The options do not make sense, alone or together.
    #[error("{0}")]
    Usage(String),
    /// A workload file or a saved result cannot be used.
    #[error("{}{}: {message}", path.display(), line.map_or(String::new(), |n| format!(":{n}")))]
    File {
        /// The file, as the user named it.
        path: PathBuf,
        /// The line at fault, from 1.
        line: Option<usize>,
        /// What is wrong there.
        message: String,
    },
    /// The server crashed, hung, or could not be reached.
    #[error("`{target}` {problem}")]
    Server {
        /// The server's command line or URL.
        target: String,
        /// What it did.
        problem: String,
    },
    /// The server gave an answer that cannot be right.
    #[error("wrong reply to {request}: {problem}")]
    WrongReply {
        /// Which request it was.
        request: String,
        /// What is wrong with its reply.
        problem: String,
    },
    /// The experiment was stopped before it had measured anything.
    #[error("interrupted before anything was measured")]
    Interrupted,
    /// The schedule could not be made.
    #[error(transparent)]
    Schedule(#[from] replay::Error),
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

impl From<FileError> for Error {
    fn from(FileError { path, line, message }: FileError) -> Self {
        Self::File { path, line, message }
    }
}

impl Error {
    /// Whether the fault lies in what the user asked for, rather than in the run.
    pub fn is_bad_input(&self) -> bool {
        matches!(
            self,
            Self::Usage(_)
                | Self::File { .. }
                | Self::Schedule(replay::Error::TooLarge | replay::Error::OutOfMemory)
        )
    }

    pub(crate) fn in_file(path: &Path, line: Option<usize>, message: impl ToString) -> Self {
        Self::File { path: path.to_owned(), line, message: message.to_string() }
    }
}

/// Why some text is not a rate, an objective, a target or the like.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(pub(crate) String);
