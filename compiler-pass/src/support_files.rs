//! Where the drivers find the files that they pass to compilers.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::{Driver, LlvmVersions};

/// The locations of the plugins, the C library and the drivers themselves. All paths are absolute.
#[derive(Debug)]
pub struct SupportFiles {
    /// The plugin for each major version of LLVM.
    pub plugins: BTreeMap<u32, PathBuf>,
    /// The directory with `concord.h`.
    pub include_dir: PathBuf,
    /// The directory with `libconcord.a`.
    pub lib_dir: PathBuf,
    /// The directory with an executable for each of [`Driver::ALIASES`].
    pub bin_dir: PathBuf,
    /// Changes whenever the contents of the plugins, the header or the library do.
    pub digest: &'static str,
}

impl SupportFiles {
    pub(crate) fn llvm_versions(&self) -> LlvmVersions {
        LlvmVersions(self.plugins.keys().copied().collect())
    }

    pub(crate) fn program(&self, driver: Driver) -> PathBuf {
        let alias = Driver::ALIASES.iter().find(|&&(candidate, _)| candidate == driver);
        self.bin_dir.join(alias.expect("only drivers with an alias are asked for").1)
    }
}
