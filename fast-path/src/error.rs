//! Why a rule or an entry is refused.

use crate::{MAX_ENTRIES, MAX_MAPS, MAX_NAME, MAX_RULES};

/// Why a rule, a map or an entry was refused. Nothing has changed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct Error(#[from] Cause);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Cause {
    #[error("a rule's name is 1 to {MAX_NAME} letters, digits, `-` or `_`, and {0:?} is not")]
    Name(String),
    #[error("a fast path has at most {MAX_RULES} rules")]
    TooManyRules,
    #[error("a fast path has at most {MAX_MAPS} maps, with room for {MAX_ENTRIES} entries in all")]
    TooManyMaps,
    #[error("the rule's map belongs to another fast path")]
    ForeignMap,
    #[error("the map is full, with {0} entries")]
    Full(usize),
    #[error("{what} has at most {limit} bytes, and this one has {len}")]
    TooLong { what: &'static str, limit: usize, len: usize },
}

pub(crate) fn check_len(what: &'static str, len: usize, limit: usize) -> Result<(), Error> {
    if len <= limit { Ok(()) } else { Err(Cause::TooLong { what, limit, len }.into()) }
}
