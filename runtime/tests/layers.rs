//! The modules of the runtime and of the scheduler import each other in one direction only. Cargo sees to the same
//! between crates.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// A module is known by its file, or by its directory if it has one.
type Imports = BTreeMap<PathBuf, BTreeSet<PathBuf>>;

fn source_files(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { source_files(&path) } else { vec![path] }).collect()
}

/// The first name of each path that follows `prefix`, looking into braces.
fn names_after<'a>(code: &'a str, prefix: &str) -> Vec<&'a str> {
    let first_name = |path: &'a str| {
        path.trim_start().split(|letter: char| !letter.is_alphanumeric() && letter != '_').next()
    };
    let paths = code.split(prefix).skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split(';').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.filter_map(first_name).collect()
}

/// The child of `parent` that `name` is, or that `parent` re-exports it from.
fn resolve(parent: &Path, name: &str) -> Option<PathBuf> {
    let is_module =
        |name: &str| parent.join(name).is_dir() || parent.join(format!("{name}.rs")).is_file();
    if is_module(name) && !name.is_empty() {
        return Some(parent.join(name));
    }
    let index =
        ["lib.rs", "mod.rs"].iter().find_map(|file| fs::read_to_string(parent.join(file)).ok())?;
    let words = |import: &'_ str| -> Vec<String> {
        let words = import.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        words.filter(|word| !["", "self"].contains(word)).map(str::to_owned).collect()
    };
    let mut imports =
        index.split("use ").skip(1).map(|rest| words(rest.split(';').next().unwrap()));
    let import =
        imports.find(|words| words.iter().any(|word| word == name) && is_module(&words[0]))?;
    Some(parent.join(&import[0]))
}

/// Each import is an edge between two modules with the same parent.
fn imports(root: &Path) -> Imports {
    let mut imports = Imports::new();
    for file in source_files(root).into_iter().filter(|file| !file.ends_with("lib.rs")) {
        let text = fs::read_to_string(&file).unwrap();
        let lines = text.lines().take_while(|line| *line != "#[cfg(test)]");
        let code = lines
            .filter(|line| !line.trim_start().starts_with("//"))
            .collect::<Vec<_>>()
            .join("\n");
        let module = if file.ends_with("mod.rs") {
            file.parent().unwrap().into()
        } else {
            file.with_extension("")
        };
        let top = root.join(module.strip_prefix(root).unwrap().components().next().unwrap());
        for (from, prefix) in [(&top, "crate::"), (&module, "super::")] {
            let targets = names_after(&code, prefix).into_iter();
            let targets = targets.filter_map(|name| resolve(from.parent().unwrap(), name));
            imports.entry(from.clone()).or_default().extend(targets.filter(|to| to != from));
        }
    }
    imports
}

/// What is left when modules that import nothing are taken away, again and again.
fn cycles(mut imports: Imports) -> Imports {
    loop {
        let left: BTreeSet<_> = imports.keys().cloned().collect();
        imports.values_mut().for_each(|targets| targets.retain(|target| left.contains(target)));
        imports.retain(|_, targets| !targets.is_empty());
        if imports.len() == left.len() {
            return imports;
        }
    }
}

#[test]
fn no_module_imports_itself_through_others() {
    for directory in ["src", "context/src", "interpose/src", "c/src", "../dispatcher/src"] {
        let imports = imports(&Path::new(env!("CARGO_MANIFEST_DIR")).join(directory));
        assert!(imports.values().any(|targets| !targets.is_empty()), "{directory} has no imports");
        let cycles = cycles(imports);
        assert!(cycles.is_empty(), "these lead into a cycle: {cycles:#?}");
    }
}
