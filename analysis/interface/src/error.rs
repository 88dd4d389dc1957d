//! Why an interface cannot be read or compared.

use concord_text::FileError;

use crate::Metric;

/// Why an interface cannot be read or compared. The cause is always the user's input.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file cannot be read, or holds no measured interface.
    #[error(transparent)]
    File(#[from] FileError),
    /// One of two interfaces has no measurements in the metric that they are compared by.
    #[error("one of the interfaces has no {0}: choose --metric time")]
    MissingMetric(Metric),
    /// Two interfaces were measured on workloads that share no class.
    #[error("the interfaces have no class in common: measure both on one workload")]
    NoCommonClass,
}
