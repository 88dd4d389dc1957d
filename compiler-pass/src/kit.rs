//! The files that the executable carries, and where they are unpacked for compilers to find.

use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, io};

use crate::{Driver, Error};

macro_rules! carried {
    ($name:literal) => {
        include_bytes!(concat!(env!("OUT_DIR"), "/", $name))
    };
}

const PLUGIN: &str = "lib/concord-plugin.so";

const HEADER: (&str, &[u8]) = ("include/concord.h", carried!("concord.h"));
static STATIC_LIBRARY: &[u8] = carried!("libconcord_c.a");

/// An archive cannot say what it needs. So with DPDK, `libconcord.a` is a linker script, as glibc's `libm.a` is.
fn write_static_library(root: &Path) -> io::Result<()> {
    if !cfg!(feature = "dpdk") {
        return write_all(root, &[("lib/libconcord.a", STATIC_LIBRARY)]);
    }
    let needs = include_str!("../../net/dpdk-sys/libraries").split_whitespace();
    let script = needs
        .fold("INPUT(libconcord-dpdk.a".to_owned(), |script, name| script + " -l" + name)
        + ")\n";
    write_all(
        root,
        &[("lib/libconcord-dpdk.a", STATIC_LIBRARY), ("lib/libconcord.a", script.as_bytes())],
    )
}

/// Writes the C headers, both libraries, the files for pkg-config and CMake, and the source of the structures
/// for network functions.
pub fn install_c_library(prefix: &Path) -> io::Result<()> {
    let pkg_config = include_str!("../../runtime/c/share/concord.pc")
        .replace("@VERSION@", env!("CARGO_PKG_VERSION"));
    write_all(
        prefix,
        &[
            HEADER,
            ("lib/libconcord.so.0", carried!("libconcord_c.so")),
            ("include/concord_model.h", include_bytes!("../../analysis/c/concord_model.h")),
            ("include/concord_nf.h", include_bytes!("../../analysis/c/concord_nf.h")),
            ("share/concord/concord_nf.c", include_bytes!("../../analysis/c/concord_nf.c")),
            ("lib/pkgconfig/concord.pc", pkg_config.as_bytes()),
            (
                "lib/cmake/Concord/ConcordConfig.cmake",
                include_bytes!("../../runtime/c/share/ConcordConfig.cmake"),
            ),
        ],
    )?;
    write_static_library(prefix)?;
    let link = prefix.join("lib/libconcord.so");
    let _ = fs::remove_file(&link);
    symlink("libconcord.so.0", link)
}

fn write_all(root: &Path, files: &[(&str, &[u8])]) -> io::Result<()> {
    files.iter().try_for_each(|(name, bytes)| {
        let path = root.join(name);
        fs::create_dir_all(path.parent().expect("every file is in a directory"))?;
        // Writing over a library would crash the servers that have it loaded.
        let _ = fs::remove_file(&path);
        fs::write(path, bytes)
    })
}

/// A directory with the plugin, the C header and library, and the drivers under their own names.
#[derive(Debug)]
pub(crate) struct Kit {
    root: PathBuf,
}

impl Kit {
    /// Identifies the contents of the carried files.
    pub(crate) const DIGEST: &str = env!("CARRIED_DIGEST");

    /// Finds this executable's kit in the user's cache, unpacking it first if need be.
    pub(crate) fn unpack() -> Result<Self, Error> {
        let mut refusal = None;
        for cache in caches() {
            match unpack_into(&cache) {
                Ok(root) => return Ok(Self { root }),
                Err(error) => refusal = refusal.or(Some(Error::Unpack { path: cache, error })),
            }
        }
        Err(refusal.expect("there is always a cache to try"))
    }

    pub(crate) fn plugin(&self) -> PathBuf {
        self.root.join(PLUGIN)
    }

    pub(crate) fn include_dir(&self) -> PathBuf {
        self.root.join("include")
    }

    pub(crate) fn lib_dir(&self) -> PathBuf {
        self.root.join("lib")
    }

    pub(crate) fn program(&self, driver: Driver) -> PathBuf {
        let alias = Driver::ALIASES.iter().find(|&&(candidate, _)| candidate == driver);
        self.root.join("bin").join(alias.expect("only drivers with a name are asked for").1)
    }
}

fn user() -> u32 {
    // SAFETY: `geteuid` has no preconditions.
    unsafe { libc::geteuid() }
}

/// The directories to try, best first.
fn caches() -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if let Some(chosen) = variable("CONCORD_CACHE_DIR") {
        return vec![chosen];
    }
    let own = variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    // Package builders often run without a writable home.
    let temporary = env::temp_dir().join(format!("concord-{}", user()));
    own.map(|cache| cache.join("concord")).into_iter().chain([temporary]).collect()
}

fn unpack_into(cache: &Path) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(cache)?;
    // Compilers load code from here, so it must not be someone else's to change.
    if [fs::symlink_metadata(cache)?, fs::metadata(cache)?]
        .iter()
        .any(|metadata| metadata.uid() != user())
    {
        return Err(io::Error::other("it belongs to another user"));
    }
    let executable = env::current_exe()?;
    let mut key = DefaultHasher::new();
    (Kit::DIGEST, &executable).hash(&mut key);
    let root = std::path::absolute(cache)?.join(format!("{:016x}", key.finish()));
    if root.is_dir() {
        return Ok(root);
    }
    // Parallel builds all get here at once. Each fills its own directory, and one rename wins.
    let staging = tempfile::tempdir_in(cache)?;
    // No shared library, since programs linked to it would break when the cache is cleared.
    write_all(staging.path(), &[HEADER, (PLUGIN, carried!("libconcord_plugin.so"))])?;
    write_static_library(staging.path())?;
    fs::create_dir(staging.path().join("bin"))?;
    for (_, alias) in Driver::ALIASES {
        symlink(&executable, staging.path().join("bin").join(alias))?;
    }
    match fs::rename(staging.path(), &root) {
        Err(error) if !root.is_dir() => Err(error),
        _ => Ok(root),
    }
}
