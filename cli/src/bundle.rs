//! The plugins and the libraries that the executable carries, and how they are written to disk.
//! `build/` builds them.

use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::anyhow;
use concord_compiler::{Driver, LlvmVersions, SupportFiles};
use rustix::fs::StatVfsMountFlags;

macro_rules! built {
    ($name:literal) => {
        include_bytes!(concat!(env!("OUT_DIR"), "/", $name))
    };
}

/// Identifies the contents of the files that `build/` provides.
const DIGEST: &str = env!("BUNDLE_DIGEST");

/// Each is for one major version of LLVM, and the newest comes last.
static PLUGINS: &[(u32, &[u8])] = include!(concat!(env!("OUT_DIR"), "/plugins.rs"));

const RUN_LIBRARY: &str = "lib/concord-run.so";

const HEADER: (&str, &[u8]) = ("include/concord.h", built!("concord.h"));
static STATIC_LIBRARY: &[u8] = built!("libconcord_c.a");

/// An archive cannot name the libraries that it needs. So with DPDK, `libconcord.a` is a linker
/// script that names them, as glibc's `libm.a` is.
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
pub(crate) fn install_c_library(prefix: &Path) -> io::Result<()> {
    let pkg_config = include_str!("../../runtime/c/share/concord.pc")
        .replace("@VERSION@", env!("CARGO_PKG_VERSION"));
    write_all(
        prefix,
        &[
            HEADER,
            ("lib/libconcord.so.0", built!("libconcord_c.so")),
            (
                "include/concord_model.h",
                include_bytes!("../../analysis/symbolic/c/concord_model.h"),
            ),
            ("include/concord_nf.h", include_bytes!("../../analysis/symbolic/c/concord_nf.h")),
            (
                "share/concord/concord_nf.c",
                include_bytes!("../../analysis/symbolic/c/concord_nf.c"),
            ),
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

fn plugin_name(llvm: u32) -> String {
    format!("lib/concord-plugin-{llvm}.so")
}

/// The major versions of LLVM that there are plugins for.
pub(crate) fn llvm_versions() -> LlvmVersions {
    LlvmVersions(PLUGINS.iter().map(|&(llvm, _)| llvm).collect())
}

/// Finds the compiler's files in the user's cache, unpacking them first if need be.
pub(crate) fn unpack() -> anyhow::Result<SupportFiles> {
    let root = in_first_cache("compiler plugin", unpack_into)?;
    Ok(SupportFiles {
        plugins: PLUGINS.iter().map(|&(llvm, _)| (llvm, root.join(plugin_name(llvm)))).collect(),
        include_dir: root.join("include"),
        lib_dir: root.join("lib"),
        bin_dir: root.join("bin"),
        digest: DIGEST,
    })
}

/// The same for the library that `concord run` preloads.
pub(crate) fn unpack_run_library() -> anyhow::Result<PathBuf> {
    in_first_cache("runtime", |cache| {
        if std::path::absolute(cache)?
            .as_os_str()
            .as_bytes()
            .iter()
            .any(|byte| b" :$".contains(byte))
        {
            return Err(io::Error::other(
                "the loader cannot preload from a path with a space, a colon or a dollar sign",
            ));
        }
        Ok(unpack_into(cache)?.join(RUN_LIBRARY))
    })
}

fn in_first_cache(
    contents: &str,
    unpack: impl Fn(&Path) -> io::Result<PathBuf>,
) -> anyhow::Result<PathBuf> {
    let mut first_failure = None;
    for cache in caches() {
        match unpack(&cache) {
            Ok(path) => return Ok(path),
            Err(error) => first_failure = first_failure.or(Some((cache, error))),
        }
    }
    let (cache, error) = first_failure.expect("there is always a cache to try");
    Err(anyhow!(
        "cannot unpack Concord's {contents} into {}: {error}. Set CONCORD_CACHE_DIR to a \
         directory of your own",
        cache.display()
    ))
}

fn user() -> u32 {
    rustix::process::geteuid().as_raw()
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
    // Compilers load code from here, so no other user may own the directory.
    if [fs::symlink_metadata(cache)?, fs::metadata(cache)?]
        .iter()
        .any(|metadata| metadata.uid() != user())
    {
        return Err(io::Error::other("it belongs to another user"));
    }
    if rustix::fs::statvfs(cache)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("its file system is mounted with noexec"));
    }
    let executable = env::current_exe()?;
    let mut key = DefaultHasher::new();
    (DIGEST, &executable).hash(&mut key);
    let root = std::path::absolute(cache)?.join(format!("{:016x}", key.finish()));
    if root.is_dir() {
        return Ok(root);
    }
    // Parallel builds all get here at once. Each fills its own directory, and one rename wins.
    let staging = tempfile::tempdir_in(cache)?;
    // The C library's shared form is left out: programs linked to it would break when the cache is cleared.
    for &(llvm, plugin) in PLUGINS {
        write_all(staging.path(), &[(&plugin_name(llvm), plugin)])?;
    }
    write_all(staging.path(), &[HEADER, (RUN_LIBRARY, built!("libconcord_run.so"))])?;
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
