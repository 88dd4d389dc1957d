//! What decides a compiler's output besides its source and its arguments.

use std::fmt;
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::path::Path;

use concord_pass_interface::{LinkTime, Settings};

use crate::Kit;

/// A digest of the plugin, its settings and the clang that loads it.
#[derive(Clone, Copy)]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    /// `clang` is the compiler itself, and no link to a cache.
    pub(crate) fn of(settings: &Settings, link_time: LinkTime, clang: Option<&Path>) -> Self {
        let file = clang.and_then(|clang| clang.metadata().ok());
        let mut hasher = DefaultHasher::new();
        (Kit::DIGEST, format!("{settings:?}"), link_time.as_str()).hash(&mut hasher);
        (clang, file.map(|file| (file.len(), file.modified().ok()))).hash(&mut hasher);
        Self(hasher.finish())
    }

    /// No cache keeps what a compilation appends to the report, so one that reports matches no other.
    pub(crate) fn for_cache(self, settings: &Settings) -> Self {
        if settings.report.is_some() { Self(RandomState::new().hash_one(self.0)) } else { self }
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "concord-{:016x}", self.0)
    }
}
