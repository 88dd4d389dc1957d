//! Keeps ccache and sccache from returning an object that was made with another [`Fingerprint`].
//!
//! Neither looks at the environment or at the plugin. One that runs between the driver and clang hashes
//! the arguments that the driver adds. One that runs the driver sees only what the driver answers to `-E`.

use std::ffi::OsString;
use std::fs;
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::fingerprint::Fingerprint;

/// Whether `program` is a cache, such as one of the links in Debian's `/usr/lib/ccache`.
pub(crate) fn is_cache(program: &Path) -> bool {
    program.canonicalize().is_ok_and(|file| file.ends_with("ccache") || file.ends_with("sccache"))
}

/// The flags for clang that show `fingerprint` to a cache. `words` are the user's arguments.
pub(crate) fn flags(fingerprint: Fingerprint, words: &[String]) -> Vec<OsString> {
    let lists_dependencies =
        |word: &String| word.split(',').any(|flag| ["-MD", "-MMD"].contains(&flag));
    // Clang ignores this flag.
    let mut flags = vec![format!("-frandom-seed={fingerprint}").into()];
    if words.iter().any(|word| word == "-E") {
        // This adds a line marker that names the fingerprint as if it were a file. The cache hashes it.
        // Finding no such file, it also gives up its direct mode, in which it would not run the driver.
        // Clang copies the lines of a `-U` into its input. An `-include` would show in dependency files.
        let lines = format!("#line 1 \"{fingerprint}\"\n#line 1 \"<command line>\"");
        flags.push(format!("-U__concord_fingerprint\n{lines}").into());
    } else if words.iter().any(lists_dependencies) && parent_is_ccache_in_depend_mode() {
        // Depend mode never preprocesses, so it would miss the fingerprint. Listing a device as a
        // dependency stops it from storing the object.
        flags.extend(["-Xclang".into(), "-fdepfile-entry=/dev/null".into()]);
    }
    flags
}

/// Whether sccache's server is asking for preprocessed text to hash. It passes `-P`, which would
/// drop the line marker. Commands that sccache does not cache come from its client instead, which
/// differs from the server in having arguments.
pub(crate) fn parent_is_sccache_server() -> bool {
    fs::read_to_string(of_parent("cmdline"))
        .is_ok_and(|words| words.split('\0').count() == 2 && words.ends_with("sccache\0"))
}

fn parent_is_ccache_in_depend_mode() -> bool {
    fs::read_link(of_parent("exe"))
        .ok()
        .filter(|program| program.ends_with("ccache"))
        .and_then(|ccache| Command::new(ccache).args(["--get-config", "depend_mode"]).output().ok())
        .is_some_and(|answer| answer.stdout == b"true\n")
}

fn of_parent(name: &str) -> PathBuf {
    format!("/proc/{}/{name}", parent_id()).into()
}
