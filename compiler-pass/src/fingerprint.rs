//! What decides a compiler's output besides its source and its arguments.

use std::fmt;
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::path::Path;

use concord_pass_interface::{LinkTime, Settings};

use crate::SupportFiles;

/// A digest of the plugin, its settings and the clang that loads it.
#[derive(Clone, Copy)]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    /// `clang` must be the compiler itself, not a link to ccache or sccache.
    pub(crate) fn of(
        files: &SupportFiles,
        settings: &Settings,
        link_time: LinkTime,
        clang: Option<&Path>,
    ) -> Self {
        let file = clang.and_then(|clang| clang.metadata().ok());
        let mut hasher = DefaultHasher::new();
        (files.digest, format!("{settings:?}"), link_time.as_str()).hash(&mut hasher);
        (clang, file.map(|file| (file.len(), file.modified().ok()))).hash(&mut hasher);
        Self(hasher.finish())
    }

    /// A cache does not replay what a compilation appends to the report. So a compilation that
    /// reports gets a random fingerprint, and always misses the cache.
    pub(crate) fn for_cache(self, settings: &Settings) -> Self {
        if settings.report.is_some() { Self(RandomState::new().hash_one(self.0)) } else { self }
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "concord-{:016x}", self.0)
    }
}
