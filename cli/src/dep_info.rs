//! Finds what a library was built from, in the dep-info file that cargo writes beside it.
//!
//! This is a module of the build script. The command includes it only for its test, since cargo runs no
//! tests of build scripts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// The sources in `rule`, and the manifests of their packages and workspace, which dep-info omits.
///
/// `rule` has the form `OUTPUT: SOURCE...`, with a backslash before each space in a path. Paths are
/// absolute, or relative to `workspace`. Files that the build generated in `target_dir` are left
/// out: they are newer than the start of the build, so they would always look changed.
pub(crate) fn inputs(rule: &str, workspace: &Path, target_dir: &Path) -> BTreeSet<PathBuf> {
    // No path contains a zero byte, so one can stand for an escaped space during the split.
    let rule = rule.trim_end().replace("\\ ", "\0");
    let paths = rule.split(' ').skip(1).map(|word| workspace.join(word.replace('\0', " ")));
    let sources: Vec<_> = paths.filter(|path| !path.starts_with(target_dir)).collect();
    let manifests = sources
        .iter()
        .flat_map(|source| source.ancestors().filter(|dir| dir.starts_with(workspace)))
        .map(|dir| dir.join("Cargo.toml"))
        .filter(|manifest| manifest.is_file());
    manifests.chain(sources.iter().cloned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inputs_are_sources_and_their_manifests_but_not_generated_files() {
        let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
        let rule = "my\\ target/a.so: base/src/a\\ b.rs my\\ target/out/a.o /usr/include/a.h\n";
        let expected = ["Cargo.toml", "base/Cargo.toml", "base/src/a b.rs", "/usr/include/a.h"];
        assert_eq!(
            inputs(rule, workspace, &workspace.join("my target")),
            expected.map(|path| workspace.join(path)).into()
        );
    }
}
