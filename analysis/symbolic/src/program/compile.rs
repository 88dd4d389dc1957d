//! Compiles and links source files into an executable without a C library.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use concord_text::FileError;
use object::{Object, ObjectSection, ObjectSymbol};

use crate::{Error, Subject};

/// Undefined symbols get addresses from here on, one byte each, so that a use of one can be
/// recognised. Nothing is mapped there.
pub(super) const UNDEFINED: u64 = 0x7000_0000;

/// Headers that any analysed file may include.
const HEADERS: [(&str, &str); 2] = [
    ("concord_nf.h", include_str!("../../c/concord_nf.h")),
    ("concord_model.h", include_str!("../../c/concord_model.h")),
];
const SUPPORT: &str = include_str!("../../c/support.c");
const LIBRARY: &str =
    concat!(include_str!("../../c/concord_nf.c"), include_str!("../../c/contracts.c"));

pub(super) struct Linked {
    pub(super) path: PathBuf,
    /// The undefined symbols, in the order of their addresses.
    pub(super) undefined: Vec<String>,
    /// The symbols that no pointer from outside can lead to.
    pub(super) private: BTreeSet<String>,
}

pub(super) fn link(subject: &Subject, directory: &Path) -> Result<Linked, Error> {
    for (name, text) in HEADERS {
        fs::write(directory.join(name), text)?;
    }
    let mut objects = Vec::new();
    for (index, file) in subject.files.iter().enumerate() {
        objects.push(directory.join(format!("{index}.o")));
        compile(subject, file, directory, &objects[index])?;
    }
    let add_own = |name: &str, text: &str, flags: &[&str], objects: &mut Vec<PathBuf>| {
        let (source, object) = (directory.join(name), directory.join(name).with_extension("o"));
        fs::write(&source, text)?;
        let mut clang = Command::new(&subject.clang);
        run(clang.args(["-O2", "-g", "-c"]).args(flags).arg(source).arg("-o").arg(&object), name)?;
        objects.push(object);
        Ok::<_, Error>(())
    };
    let is_library = |name: &String| {
        ["concord_map_", "concord_lpm_", "concord_flows_"]
            .iter()
            .any(|start| name.starts_with(start))
    };
    if undefined_in(&objects)?.iter().any(is_library) {
        add_own("concord_nf.c", LIBRARY, &[], &mut objects)?;
    }
    add_own("support.c", SUPPORT, &["-fno-builtin"], &mut objects)?;

    let (undefined, path) = (undefined_in(&objects)?, directory.join("program"));
    let private = private_in(&objects);
    let mut linker = Command::new(&subject.clang);
    linker.args(["-static", "-nostdlib", "-fuse-ld=lld", "-Wl,-e,concord_start"]).args(objects);
    for (address, name) in (UNDEFINED..).zip(&undefined) {
        linker.arg("-Xlinker").arg(format!("--defsym=\"{name}\"={address}"));
    }
    run(linker.arg("-o").arg(&path), "the files together")?;
    Ok(Linked { path, undefined, private })
}

pub(super) fn is_rust(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "rs")
}

/// A name that starts with a dash must not become a flag.
fn as_argument(file: &Path) -> OsString {
    if file.as_os_str().as_encoded_bytes().starts_with(b"-") {
        Path::new(".").join(file)
    } else {
        file.to_owned()
    }
    .into()
}

fn compile(subject: &Subject, file: &Path, headers: &Path, object: &Path) -> Result<(), Error> {
    let refuse = |message: String| Error::File(FileError::new(file, message));
    if !fs::metadata(file).map_err(|why| refuse(format!("cannot read it: {why}")))?.is_file() {
        return Err(refuse("it is not a regular file".to_owned()));
    }
    let mut compiler = match file.extension().and_then(|extension| extension.to_str()) {
        Some("rs") => rustc(subject, file),
        Some("c" | "cc" | "cpp" | "cxx" | "C" | "bc" | "ll") => {
            let mut clang = Command::new(&subject.clang);
            clang.args(["-O2", "-Qunused-arguments", "-idirafter"]).arg(headers);
            // Flags are for rustc if the first file is Rust.
            clang.args(subject.flags.iter().filter(|_| !is_rust(&subject.files[0])));
            clang.args(["-g", "-fstandalone-debug", "-fno-lto", "-c"]);
            clang
        }
        _ => {
            return Err(refuse(
                "its name must end in .c, .cc, .cpp, .cxx, .rs, .bc or .ll".to_owned(),
            ));
        }
    };
    run(compiler.arg(as_argument(file)).arg("-o").arg(object), &file.display().to_string())
}

fn rustc(subject: &Subject, file: &Path) -> Command {
    let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
    let flags = if file == subject.files[0] { &subject.flags[..] } else { &[] };
    let is_given = |start: &str| {
        flags.iter().any(|flag| flag.as_encoded_bytes().starts_with(start.as_bytes()))
    };
    let usual = ["--edition=2024", "--crate-name=analysed", "--crate-type=lib"];
    rustc.args(usual.iter().filter(|flag| !flag.split('=').take(1).any(is_given)));
    rustc.args(["-Copt-level=3", "-Cpanic=abort"]).args(flags).args([
        "-Cdebuginfo=2",
        "-Ccodegen-units=1",
        "--emit=obj",
    ]);
    // Otherwise a small function is left for its callers to compile.
    rustc.env("RUSTC_BOOTSTRAP", "1").arg("-Zcross-crate-inline-threshold=never");
    rustc
}

/// The line of bitcode that defines `entry`, as text.
pub(super) fn definition(subject: &Subject, entry: &str) -> Option<String> {
    let is_bitcode = |file: &&PathBuf| {
        file.extension().is_some_and(|extension| extension == "bc" || extension == "ll")
    };
    subject.files.iter().filter(is_bitcode).find_map(|file| {
        let text = Command::new(&subject.clang)
            .args(["-S", "-emit-llvm", "-o", "-"])
            .arg(as_argument(file))
            .output()
            .ok()?
            .stdout;
        let is_wanted =
            |line: &&str| line.starts_with("define ") && line.contains(&format!("@{entry}("));
        String::from_utf8_lossy(&text).lines().find(is_wanted).map(str::to_owned)
    })
}

fn run(command: &mut Command, what: &str) -> Result<(), Error> {
    let program = command.get_program().display().to_string();
    let output = command
        .stdin(Stdio::null())
        .output()
        .map_err(|why| Error::Usage(format!("cannot run the compiler {program}: {why}")))?;
    if output.status.success() {
        return Ok(());
    }
    Err(Error::Usage(format!(
        "cannot compile {what}:\n{}",
        String::from_utf8_lossy(&output.stderr).trim_end()
    )))
}

/// The static symbols whose addresses never leave their file. Clang lists those that may in
/// `.llvm_addrsig`.
fn private_in(objects: &[PathBuf]) -> BTreeSet<String> {
    let (mut private, mut exposed) = (BTreeSet::new(), BTreeSet::new());
    for path in objects {
        let bytes = fs::read(path).unwrap_or_default();
        let Ok(file) = object::File::parse(&bytes[..]) else { continue };
        let list = file.section_by_name(".llvm_addrsig").and_then(|section| section.data().ok());
        let significant = list.map(|list| {
            let mut list = gimli::EndianSlice::new(list, gimli::LittleEndian);
            BTreeSet::from_iter(std::iter::from_fn(|| {
                gimli::leb128::read::unsigned(&mut list).ok()
            }))
        });
        for symbol in file.symbols() {
            let is_private = symbol.is_local()
                && significant
                    .as_ref()
                    .is_some_and(|all| !all.contains(&(symbol.index().0 as u64)));
            if is_private { &mut private } else { &mut exposed }
                .extend(symbol.name().map(str::to_owned));
        }
    }
    &private - &exposed
}

fn undefined_in(objects: &[PathBuf]) -> Result<Vec<String>, Error> {
    let (mut used, mut defined) =
        (BTreeSet::new(), BTreeSet::from(["_GLOBAL_OFFSET_TABLE_".to_owned()]));
    for path in objects {
        let bytes = fs::read(path).unwrap_or_default();
        let file = object::File::parse(&bytes[..])
            .ok()
            .filter(|file| file.architecture() == object::Architecture::X86_64);
        let file = file.ok_or_else(|| {
            Error::Usage(
                "the compiler made no code for x86-64: check its flags, or the bitcode's target"
                    .to_owned(),
            )
        })?;
        for symbol in file.symbols().filter(ObjectSymbol::is_global) {
            if symbol.is_undefined() { &mut used } else { &mut defined }
                .extend(symbol.name().map(str::to_owned));
        }
    }
    Ok(used.difference(&defined).cloned().collect())
}
