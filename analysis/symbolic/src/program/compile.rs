//! Compiles and links source files into an executable without a C library.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use concord_text::FileError;

use super::models;
use super::symbols::Symbols;
use crate::{Error, Subject};

/// Undefined symbols get addresses from here on, one byte each, so that a use of one can be
/// recognised. Nothing is mapped there.
pub(super) const UNDEFINED: u64 = 0x7000_0000;

/// Headers that any analysed file may include.
const HEADERS: [(&str, &str); 2] = [
    ("concord_nf.h", include_str!("../../c/concord_nf.h")),
    ("concord_model.h", include_str!("../../c/concord_model.h")),
];
const SUPPORT: &str =
    concat!(include_str!("../../c/support.c"), include_str!("../../c/bpf_helpers.c"));
const LIBRARY: &str =
    concat!(include_str!("../../c/concord_nf.c"), include_str!("../../c/contracts.c"));
/// The crates of Rust's standard library whose code is linked, if it is called.
const RUST_CRATES: [&str; 5] = ["std", "hashbrown", "alloc", "core", "compiler_builtins"];

pub(super) struct Linked {
    pub(super) path: PathBuf,
    /// The undefined symbols, in the order of their addresses.
    pub(super) undefined: Vec<String>,
    /// What is known from the user's files alone.
    pub(super) own: Symbols,
    /// Their declarations and definitions of functions.
    pub(super) declarations: Vec<Declaration>,
}

/// A function, as LLVM's front end gives it.
pub(super) struct Declaration {
    pub(super) symbol: String,
    /// The line that declares or defines it.
    pub(super) line: String,
    pub(super) returns: bool,
}

pub(super) fn link(subject: &Subject, directory: &Path) -> Result<Linked, Error> {
    for (name, text) in HEADERS {
        fs::write(directory.join(name), text)?;
    }
    let (mut objects, mut declarations) = (Vec::new(), Vec::new());
    for (index, file) in subject.files.iter().enumerate() {
        objects.push(directory.join(format!("{index}.o")));
        compile(subject, file, directory, &objects[index])?;
        let code = fs::read(objects[index].with_extension("ll"))?;
        declarations.extend(declarations_in(&String::from_utf8_lossy(&code)));
    }
    let own = Symbols::of(&objects)?;
    let mut add_own = |name: &str, text: &str, flags: &[&str]| {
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
    if own.undefined.iter().any(is_library) {
        add_own("concord_nf.c", LIBRARY, &[])?;
    }
    add_own("support.c", SUPPORT, &["-fno-builtin"])?;
    let is_followed = |symbol: &&String| {
        ["_Z", "_R"].iter().any(|mangled| symbol.starts_with(mangled))
            && models::allocator(symbol).is_none()
            && declarations.iter().any(|own| own.symbol == **symbol && own.returns)
    };
    let wanted = Vec::from_iter(own.undefined.iter().filter(is_followed));
    if !wanted.is_empty() {
        objects.push(standard_library(subject, &wanted, directory)?);
    }

    let Symbols { undefined, thread_local, .. } = Symbols::of(&objects)?;
    let undefined = Vec::from_iter(undefined);
    let (mut linker, path) = (Command::new(&subject.clang), directory.join("program"));
    linker.args(["-static", "-nostdlib", "-fuse-ld=lld", "-Wl,-e,concord_start"]).args(objects);
    for (address, name) in (UNDEFINED..).zip(&undefined) {
        let value = if thread_local.contains(name) {
            "concord_thread_local".to_owned()
        } else {
            address.to_string()
        };
        linker.arg("-Xlinker").arg(format!("--defsym=\"{name}\"={value}"));
    }
    run(linker.arg("-o").arg(&path), "the files together")?;
    Ok(Linked { path, undefined, own, declarations })
}

/// Makes an object of the code that `symbols` need from the standard library of Rust or C++.
fn standard_library(
    subject: &Subject,
    symbols: &[&String],
    directory: &Path,
) -> Result<PathBuf, Error> {
    let (mut linker, object) = (Command::new(&subject.clang), directory.join("library.o"));
    linker.args(["-r", "-nostdlib", "-fuse-ld=lld", "-Wl,--gc-sections", "-o"]).arg(&object);
    linker.args(symbols.iter().flat_map(|symbol| ["-u", symbol]));
    if subject.files.iter().any(|file| is_rust(file)) {
        let listed = run(Command::new(rustc_program()).arg("--print=target-libdir"), "for Rust")?;
        for archive in fs::read_dir(OsStr::from_bytes(listed.trim_ascii_end()))? {
            let (archive, name) = archive.map(|file| (file.path(), file.file_name()))?;
            let name = name.to_string_lossy();
            let is_named = |own: &&str| name.starts_with(&format!("lib{own}-"));
            linker.args(
                (name.ends_with(".rlib") && RUST_CRATES.iter().any(is_named)).then_some(archive),
            );
        }
    } else {
        let uses_libcxx = subject.flags.iter().any(|flag| flag == "-stdlib=libc++");
        linker.arg(if uses_libcxx { "-l:libc++.a" } else { "-l:libstdc++.a" });
    }
    run(&mut linker, "the standard library")?;
    Ok(object)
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
    let name = file.display().to_string();
    let finish = |compiler: &mut Command, output: &Path| {
        run(compiler.arg(as_argument(file)).arg("-o").arg(output), &name).map(drop)
    };
    let clang = || {
        let mut clang = Command::new(&subject.clang);
        clang.args(["-O2", "-Qunused-arguments", "-idirafter"]).arg(headers);
        // Flags are for rustc if the first file is Rust.
        clang.args(subject.flags.iter().filter(|_| !is_rust(&subject.files[0]))).arg("-fno-lto");
        clang
    };
    let code = object.with_extension("ll");
    match file.extension().and_then(|extension| extension.to_str()) {
        Some("rs") => {
            let mut emit = OsString::from("--emit=llvm-ir=");
            emit.push(code);
            finish(rustc(subject, file).arg(emit), object)
        }
        Some("c" | "cc" | "cpp" | "cxx" | "C" | "bc" | "ll") => {
            finish(clang().args(["-g", "-fstandalone-debug", "-c"]), object)?;
            finish(
                clang().args(["-g0", "-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes"]),
                &code,
            )
        }
        _ => Err(refuse("its name must end in .c, .cc, .cpp, .cxx, .rs, .bc or .ll".to_owned())),
    }
}

fn rustc_program() -> OsString {
    std::env::var_os("RUSTC").unwrap_or("rustc".into())
}

fn rustc(subject: &Subject, file: &Path) -> Command {
    let mut rustc = Command::new(rustc_program());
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

/// The functions in the text of an LLVM module, which has their attributes in a comment above.
fn declarations_in(code: &str) -> Vec<Declaration> {
    let declaration = |(above, line): (&str, &str)| {
        let rest = line.strip_prefix("declare ").or(line.strip_prefix("define "))?;
        let symbol = rest.split_once('@')?.1.split_once('(')?.0.trim_matches('"').to_owned();
        let attributes = above.strip_prefix("; Function Attrs:").unwrap_or_default();
        let returns = attributes.split(' ').all(|attribute| attribute != "noreturn");
        Some(Declaration { symbol, line: line.to_owned(), returns })
    };
    code.lines().zip(code.lines().skip(1)).filter_map(declaration).collect()
}

/// Returns what the command prints.
fn run(command: &mut Command, what: &str) -> Result<Vec<u8>, Error> {
    let program = command.get_program().display().to_string();
    let output = command
        .stdin(Stdio::null())
        .output()
        .map_err(|why| Error::Usage(format!("cannot run the compiler {program}: {why}")))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    Err(Error::Usage(format!(
        "cannot compile {what}:\n{}",
        String::from_utf8_lossy(&output.stderr).trim_end()
    )))
}
