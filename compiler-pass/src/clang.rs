//! `concord-cc` and `concord-c++`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use concord_pass_interface::{LinkTime, Settings};

use crate::arguments::{joined, with_response_files};
use crate::fingerprint::Fingerprint;
use crate::{Driver, Error, LlvmVersions, SupportFiles, object_caches, version};

pub(crate) const CLANG_VARIABLE: &str = "CONCORD_CLANG";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Language {
    C,
    Cxx,
}

pub(crate) fn command(
    files: &SupportFiles,
    settings: &Settings,
    language: Language,
    arguments: &[OsString],
) -> Result<Command, Error> {
    let Clang { program, llvm } = find(&files.llvm_versions())?;
    let plugin = &files.plugins[&llvm];
    let mut clang = Command::new(&program);
    if language == Language::Cxx {
        clang.arg("--driver-mode=g++");
    }
    let mut before =
        vec![joined("-fpass-plugin=", plugin), joined("-idirafter", &files.include_dir)];
    // Contexts' stacks lie side by side, so a large frame must not step over a guard page.
    before.push("-fstack-clash-protection".into());
    // `-B` as well, so that `-print-file-name=libconcord.a` finds it.
    before.push(joined("-B", &files.lib_dir));
    if settings.needs_lines() {
        before.push("-gline-tables-only".into());
    }
    if settings.counts {
        // Valgrind 3.19 gives up on clang's DWARF 5.
        before.push("-fdebug-default-version=4".into());
        // With this, an inlined method has its class's name.
        before.push("-fdebug-info-for-profiling".into());
    }
    let words = with_response_files(arguments);
    let link_time = LinkTime::from_env().unwrap_or_else(|| link_time(&words));
    clang.env(LinkTime::VARIABLE, link_time.as_str());
    let fingerprint = Fingerprint::of(files, settings, link_time, Some(&real_compiler(&program)));
    before.extend(object_caches::flags(fingerprint.for_cache(settings), &words));
    add_quietly(&mut clang, before.into_iter().chain(linker_flags(plugin, &words)));
    let (options, inputs) = arguments.split_at(crate::arguments::own(arguments).count());
    clang.args(
        options
            .iter()
            .filter(|&option| option != "-P" || !object_caches::parent_is_sccache_server()),
    );
    // This goes last, so that an installed library in one of the user's own directories wins.
    if words.iter().any(|word| ["-lconcord", "concord", "-l:libconcord.a"].contains(&&word[..])) {
        add_quietly(&mut clang, [joined("-L", &files.lib_dir)]);
    }
    // The variable may name this driver itself, which would then run itself for ever.
    clang.args(inputs).env_remove(CLANG_VARIABLE);
    Ok(clang)
}

/// One of LLVM's own tools, from beside clang.
pub(crate) fn tool(
    files: &SupportFiles,
    name: &str,
    arguments: &[OsString],
) -> Result<Command, Error> {
    let Clang { program: clang, llvm } = find(&files.llvm_versions())?;
    let program = real_compiler(&clang).with_file_name(name);
    if !program.exists() {
        return Err(Error::NoTool { program, llvm });
    }
    let mut tool = Command::new(program);
    tool.args(arguments);
    Ok(tool)
}

/// `clang-scan-deps` is given the compiler's command after `--`, but only reads its flags. So it must be given those that the
/// driver adds.
pub(crate) fn scan_deps(files: &SupportFiles, arguments: &[OsString]) -> Result<Command, Error> {
    let (own, compilation) = arguments.split_at(crate::arguments::own(arguments).count());
    let Some((driver, flags)) = compilation.get(1..).and_then(split_off_driver) else {
        return tool(files, "clang-scan-deps", arguments);
    };
    let clang = driver.command(files, flags)?;
    let mut scan = tool(files, "clang-scan-deps", own)?;
    scan.arg("--").arg(real_compiler(clang.get_program().as_ref())).args(clang.get_args());
    Ok(scan)
}

/// The driver that `command` runs, as `concord-c++` or as `concord c++`, and its arguments.
fn split_off_driver(command: &[OsString]) -> Option<(Driver, &[OsString])> {
    let (program, arguments) = command.split_first()?;
    let name = Path::new(program).file_name()?;
    match arguments {
        [subcommand, rest @ ..] if name == "concord" => {
            Some((Driver::for_program(&joined("concord-", subcommand))?, rest))
        }
        _ => Some((Driver::for_program(name)?, arguments)),
    }
}

/// Flags that a step does not need must not warn, or `-Werror` builds would fail.
fn add_quietly(clang: &mut Command, flags: impl IntoIterator<Item = OsString>) {
    clang.arg("--start-no-unused-arguments").args(flags).arg("--end-no-unused-arguments");
}

fn last<'a>(words: &'a [String], prefixes: &[&str]) -> Option<&'a str> {
    words
        .iter()
        .rev()
        .map(String::as_str)
        .find(|word| prefixes.iter().any(|prefix| word.starts_with(prefix)))
}

/// Only lld loads pass plugins.
fn link_time(words: &[String]) -> LinkTime {
    match last(words, &["-fuse-ld=", "--ld-path="]) {
        Some(linker) if !linker.contains("lld") => LinkTime::Absent,
        _ => LinkTime::Expected,
    }
}

/// The flags that make link-time optimisation add the probes.
fn linker_flags(plugin: &Path, words: &[String]) -> Vec<OsString> {
    let optimises = last(words, &["-flto", "-fno-lto"]).is_some_and(|flag| flag != "-fno-lto");
    let stops_early = words
        .iter()
        .any(|word| ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"].contains(&&word[..]));
    // A linker flag would itself make clang link.
    let is_linkable = |word: &String| {
        let is_header = [".h", ".hh", ".hpp", ".hxx", ".gch", ".pch"]
            .iter()
            .any(|ending| word.ends_with(ending));
        word == "-"
            || word.starts_with("-l")
            || word.starts_with("-Wl,")
            || !is_header && Path::new(word).is_file()
    };
    let makes_header =
        last(words, &["c-header", "c++-header", "-xc-header", "-xc++-header"]).is_some();
    if !optimises
        || stops_early
        || makes_header
        || !words.iter().any(is_linkable)
        || link_time(words) == LinkTime::Absent
    {
        return Vec::new();
    }
    let mut flags =
        vec!["-fuse-ld=lld".into(), "-Xlinker".into(), joined("--load-pass-plugin=", plugin)];
    if last(words, &["-O"]) == Some("-O0") {
        // Unoptimised ThinLTO calls no plugin. Code compiled at -O0 is marked to stay unoptimised.
        flags.push("-Wl,--lto-O1".into());
    }
    flags
}

/// A clang that can load a plugin.
#[derive(Debug)]
pub struct Clang {
    /// What to run.
    pub program: PathBuf,
    llvm: u32,
}

/// Finds the clang that the user has named, or else the newest one that there is a plugin for.
pub fn find(served: &LlvmVersions) -> Result<Clang, Error> {
    let first = |name: &str| on_path(name.as_ref()).next();
    let chosen = env::var_os(CLANG_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
    // Asking clang for its version takes as long as compiling a small file, so trust a name that
    // includes the version.
    let by_name = |&llvm| Some(Clang { program: first(&format!("clang-{llvm}"))?, llvm });
    if let (None, Some(clang)) = (&chosen, served.0.iter().rev().find_map(by_name)) {
        return Ok(clang);
    }
    let program = chosen
        .or_else(|| first("clang"))
        .ok_or_else(|| Error::NoClang { served: served.clone() })?;
    version::of_clang(program.as_os_str(), served).map(|(_, llvm)| Clang { program, llvm })
}

/// The compiler that `clang` leads to, past symbolic links and caches. A cache that is called by a
/// compiler's name runs the next program of that name on the `PATH`.
pub(crate) fn real_compiler(clang: &Path) -> PathBuf {
    let name = clang.file_name().unwrap_or_default();
    let has_directory = clang != name;
    (has_directory.then(|| clang.to_owned()).into_iter().chain(on_path(name)))
        .find(|program| !object_caches::is_cache(program))
        .and_then(|program| program.canonicalize().ok())
        .unwrap_or_else(|| clang.to_owned())
}

fn on_path(name: &OsStr) -> impl Iterator<Item = PathBuf> {
    let directories: Vec<_> = env::var_os("PATH").iter().flat_map(env::split_paths).collect();
    directories.into_iter().map(move |directory| directory.join(name)).filter(|file| file.is_file())
}
