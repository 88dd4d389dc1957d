//! `concord run`. It checks that the runtime can be loaded into the program, and then becomes that program.

use std::ffi::{CString, OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, io, ptr};

use anyhow::Context;
use concord_base::launch;
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian, Object, ObjectSymbol, ReadCache};
use rustix::process::{getegid, geteuid};

use crate::bundle;

/// Run a threaded program that was built with probes, with its threads under Concord's scheduler
#[derive(clap::Args)]
#[command(
    disable_help_flag = true,
    override_usage = "concord run [FLAGS] -- PROGRAM [ARGUMENTS]...",
    after_help = "Example:\n  concord run --metrics 9100 -- ./server --port 8080"
)]
pub(crate) struct Args {
    /// The scheduler's flags, which `concord run --help` lists, and then the program
    #[arg(allow_hyphen_values = true, trailing_var_arg = true, value_name = "FLAGS")]
    _words: Vec<OsString>,
}

/// The command line is wrong, or the program cannot be run this way.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Refusal(String);

/// What this process was started with. Rust's runtime ignores the signal before `main`.
static SIGPIPE_ACTION: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);

#[used]
#[unsafe(link_section = ".init_array")]
static SAVE_SIGPIPE_ACTION: extern "C" fn() = {
    extern "C" fn save() {
        // SAFETY: ignoring a signal installs no handler.
        SIGPIPE_ACTION.store(unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) }, Relaxed);
    }
    save
};

/// Replaces this process with the program, so it returns only on failure.
pub(crate) fn run(_: Args) -> anyhow::Result<ExitCode> {
    // clap drops a `--` that comes first, and it is needed to tell the flags from the program.
    let words: Vec<_> = env::args_os().skip(2).collect();
    let (flags, command) = match words.iter().position(|word| word == "--") {
        _ if words.first().is_some_and(|word| !word.as_bytes().starts_with(b"-")) => {
            (&[][..], &words[..])
        }
        Some(place) => (&words[..place], &words[place + 1..]),
        None => (&words[..], &[][..]),
    };
    if flags.iter().any(|flag| flag == "--help" || flag == "-h") {
        // The library knows the flags, and prints them before the program that it is loaded into begins.
        return execute(&env::current_exe()?, &["--help".into()], &["concord".into()]);
    }
    let Some(name) = command.first() else {
        return Err(Refusal(
            "name the program after `--`, as in `concord run --quantum 10us -- ./server`".into(),
        )
        .into());
    };
    if flags.iter().any(|flag| flag.as_bytes().contains(&launch::SEPARATOR)) {
        return Err(Refusal("a flag has a line break in it".into()).into());
    }
    let refuse = |reason: String| Refusal(format!("cannot run {}: {reason}", name.display()));
    let program = which::which(name).map_err(|_| refuse(why_not_found(name).into()))?;
    check(&program).map_err(refuse)?;
    execute(&program, flags, command)
}

fn why_not_found(name: &OsStr) -> &'static str {
    match (name.as_bytes().contains(&b'/'), Path::new(name).exists()) {
        (true, true) => "it is not an executable file",
        (true, false) => "there is no such file",
        (false, true) => "it is not in PATH, so put ./ before it",
        (false, false) => "it is not in PATH",
    }
}

/// Says why the loader would not preload the runtime. The runtime itself checks for probes, which may be in a library.
fn check(program: &Path) -> Result<(), String> {
    let file = ReadCache::new(File::open(program).map_err(|error| error.to_string())?);
    let metadata = fs::metadata(program).map_err(|error| error.to_string())?;
    if object::ReadRef::read_bytes_at(&file, 0, 2) == Ok(b"#!") {
        return Err(
            "it is a script: put `concord run --` before the server's own command, in the script"
                .into(),
        );
    }
    let elf = ElfFile64::<LittleEndian, _>::parse(&file).ok();
    let elf = elf.filter(|elf| elf.elf_header().e_machine(LittleEndian) == object::elf::EM_X86_64);
    let elf = elf.ok_or("it is not a program for x86-64 Linux")?;
    let mut headers = elf.elf_program_headers().iter();
    let loader = headers.find_map(|header| header.interpreter(LittleEndian, &file).ok().flatten());
    let loader = loader.ok_or("it is linked statically, so no library can be loaded into it: link it with glibc's shared library")?;
    if !loader.ends_with(b"/ld-linux-x86-64.so.2") {
        return Err(format!("its loader is {}, and Concord needs glibc's", loader.escape_ascii()));
    }
    let is_sanitizer =
        |name: &[u8]| [&b"__asan_init"[..], b"__msan_init", b"__tsan_init"].contains(&name);
    if elf.dynamic_symbols().any(|symbol| symbol.name_bytes().is_ok_and(is_sanitizer)) {
        return Err("it is built with a sanitizer, which cannot follow a thread from core to core: run it directly".into());
    }
    let changes_user = metadata.mode() & libc::S_ISUID != 0 && metadata.uid() != geteuid().as_raw();
    let changes_group =
        metadata.mode() & libc::S_ISGID != 0 && metadata.gid() != getegid().as_raw();
    let gains_capabilities = !geteuid().is_root()
        && rustix::fs::getxattr(program, "security.capability", &mut [0_u8; 64]).is_ok();
    if changes_user || changes_group || gains_capabilities {
        return Err("it is set-user-ID, set-group-ID or has file capabilities, so the loader preloads nothing into it: \
             give those rights to the command that starts it instead"
            .into());
    }
    Ok(())
}

/// `Command` would sort the environment, and cannot give it a name twice.
fn execute(program: &Path, flags: &[OsString], command: &[OsString]) -> anyhow::Result<ExitCode> {
    let library = bundle::unpack_run_library()?;
    let mut entries: Vec<_> = env::vars_os()
        .map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat())
        .collect();
    entries.push(
        launch::preload_entry(library.as_os_str().as_bytes(), entries.iter().map(Vec::as_slice))
            .concat(),
    );
    let flags: Vec<_> =
        [launch::FLAGS].into_iter().chain(flags.iter().map(|flag| flag.as_bytes())).collect();
    entries.push(flags.join(&launch::SEPARATOR));
    let path = CString::new(program.as_os_str().as_bytes())?;
    let arguments =
        command.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<Vec<_>, _>>()?;
    let entries = entries.into_iter().map(CString::new).collect::<Result<Vec<_>, _>>()?;
    let array = |strings: &[CString]| {
        strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect::<Vec<_>>()
    };
    // SAFETY: the action is one that a process can inherit, so it is no handler. Both arrays end in a null pointer.
    unsafe {
        libc::signal(libc::SIGPIPE, SIGPIPE_ACTION.load(Relaxed));
        libc::execve(path.as_ptr(), array(&arguments).as_ptr(), array(&entries).as_ptr());
    }
    Err(io::Error::last_os_error()).with_context(|| format!("cannot run {}", program.display()))
}
