//! Takes [the launcher's entries](concord_base::launch) out of the environment, and puts them back for a program that executes
//! itself. That may happen in a signal handler or after a `fork`, so it does not allocate.

use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int};
use std::io::{Cursor, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::{ptr, slice};

use concord_base::launch::{self, FLAGS, PRELOAD, SEPARATOR};
use concord_interpose::threads::{Program, Strings};
use rustix::fs::{Access, AtFlags, CWD, FileType};
use rustix::mm::{MapFlags, ProtFlags};

/// Tells the runtime that an earlier process of this program may still be running.
const DESCENDANT: &[u8] = b"\n--descendant";
/// Where `execvp` looks without a `PATH`.
const DEFAULT_PATH: &[u8] = b"/bin:/usr/bin";

/// A file's device and inode.
type FileId = (u64, u64);

struct Inheritance {
    library: CString,
    flags_entry: CString,
    /// The executable that is running, and its path. An upgrade may put another file there.
    executable: Option<FileId>,
    path: PathBuf,
}

static INHERITANCE: OnceLock<Inheritance> = OnceLock::new();

/// # Safety
/// `strings` must be null, or an array of C strings that ends in a null pointer.
unsafe fn pointers<'a>(strings: Strings) -> &'a [*const c_char] {
    if strings.is_null() {
        return &[];
    }
    // SAFETY: passed on to the caller.
    unsafe {
        slice::from_raw_parts(
            strings,
            (0..).take_while(|&index| !strings.add(index).read().is_null()).count(),
        )
    }
}

/// # Safety
/// As above.
unsafe fn entries<'a>(strings: Strings) -> impl Iterator<Item = &'a [u8]> {
    // SAFETY: passed on to the caller.
    unsafe { pointers(strings).iter().map(|&entry| CStr::from_ptr(entry).to_bytes()) }
}

pub(crate) fn own() -> Strings {
    // SAFETY: this only reads the pointer.
    unsafe { libc::environ.cast_const().cast() }
}

/// `None` if the library was loaded in some other way.
///
/// # Safety
/// Nothing else may use the environment meanwhile.
pub(crate) unsafe fn take_flags() -> Option<Vec<OsString>> {
    // SAFETY: the environment is such an array.
    let entries: Vec<_> = unsafe { entries(own()) }.collect();
    let place = entries
        .windows(2)
        .rposition(|pair| pair[0].starts_with(PRELOAD) && pair[1].starts_with(FLAGS))?;
    let library = entries[place][PRELOAD.len()..].split(|&byte| byte == b':').next()?;
    let flags = entries[place + 1];
    let inheritance = Inheritance {
        library: CString::new(library).ok()?,
        flags_entry: CString::new(
            [flags.strip_suffix(DESCENDANT).unwrap_or(flags), DESCENDANT].concat(),
        )
        .ok()?,
        executable: identify(CWD, c"/proc/self/exe"),
        path: std::env::current_exe().unwrap_or_default(),
    };
    INHERITANCE.get_or_init(|| inheritance);
    // SAFETY: this moves the later entries and the null pointer down, within the array, as `unsetenv` would.
    unsafe {
        libc::environ.add(place).copy_from(libc::environ.add(place + 2), entries.len() - place - 1)
    };
    Some(
        flags
            .split(|&byte| byte == SEPARATOR)
            .skip(1)
            .map(|flag| OsStr::from_bytes(flag).into())
            .collect(),
    )
}

fn identify(directory: BorrowedFd<'_>, path: &CStr) -> Option<FileId> {
    let status = rustix::fs::statat(directory, path, AtFlags::EMPTY_PATH).ok()?;
    FileType::from_raw_mode(status.st_mode).is_file().then_some((status.st_dev, status.st_ino))
}

/// The file at the path that these pieces make, if it can be executed.
fn identify_executable(pieces: [&[u8]; 3]) -> Option<FileId> {
    let mut path = Cursor::new([0; libc::PATH_MAX as usize]);
    pieces.iter().try_for_each(|piece| path.write_all(piece)).ok()?;
    let path = CStr::from_bytes_until_nul(path.get_ref()).ok()?;
    rustix::fs::access(path, Access::EXEC_OK).ok().and_then(|()| identify(CWD, path))
}

/// # Safety
/// The program's name must be a C string.
unsafe fn identify_program(program: Program) -> Option<FileId> {
    // SAFETY: passed on to the caller. A descriptor that is not open only makes the call fail.
    unsafe {
        match program {
            Program::At(-1, _) => None,
            Program::At(directory, path) => {
                identify(BorrowedFd::borrow_raw(directory), CStr::from_ptr(path.as_ref()?))
            }
            Program::Named(name) => {
                let name = CStr::from_ptr(name.as_ref()?);
                if name.to_bytes().contains(&b'/') {
                    return identify(CWD, name);
                }
                let path = entries(own()).find_map(|entry| entry.strip_prefix(b"PATH="));
                path.unwrap_or(DEFAULT_PATH).split(|&byte| byte == b':').find_map(|directory| {
                    identify_executable([
                        if directory.is_empty() { b"." } else { directory },
                        b"/",
                        name.to_bytes(),
                    ])
                })
            }
        }
    }
}

impl Inheritance {
    /// After a `chroot` or a change of user the library may be out of reach, and the program then runs on plain threads.
    fn is_for(&self, file: FileId) -> bool {
        let is_same = Some(file) == self.executable
            || Some(file) == identify_executable([self.path.as_os_str().as_bytes(), b"", b""]);
        is_same
            && rustix::fs::accessat(CWD, &*self.library, Access::READ_OK, AtFlags::EACCESS).is_ok()
    }
}

/// Calls `execute` with `environment`, and with the launcher's entries after it if `program` is this very one.
///
/// # Safety
/// The arguments must be fit for `execve`.
pub(crate) unsafe fn pass_on(
    program: Program,
    environment: Strings,
    execute: &mut dyn FnMut(Strings) -> c_int,
) -> c_int {
    // SAFETY: passed on to the caller.
    let (file, own) = unsafe { (identify_program(program), pointers(environment)) };
    let Some(inheritance) = INHERITANCE.get().filter(|it| file.is_some_and(|file| it.is_for(file)))
    else {
        return execute(environment);
    };
    // SAFETY: as above.
    let preload =
        launch::preload_entry(inheritance.library.to_bytes(), unsafe { entries(environment) });
    let array_bytes = size_of_val(own) + 3 * size_of::<*const c_char>();
    let bytes = array_bytes + preload.iter().map(|piece| piece.len()).sum::<usize>() + 1;
    // SAFETY: the mapping is new, and has room for the array and then the entry. Its zeroes end both.
    unsafe {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let Ok(room) =
            rustix::mm::mmap_anonymous(ptr::null_mut(), bytes, access, MapFlags::PRIVATE)
        else {
            return execute(environment);
        };
        let text =
            slice::from_raw_parts_mut(room.cast::<u8>().add(array_bytes), bytes - array_bytes);
        text.iter_mut().zip(preload.into_iter().flatten()).for_each(|(to, &byte)| *to = byte);
        let added = [text.as_ptr().cast(), inheritance.flags_entry.as_ptr()];
        let array =
            slice::from_raw_parts_mut(room.cast::<*const c_char>(), own.len() + added.len());
        array.iter_mut().zip(own.iter().chain(&added)).for_each(|(to, &entry)| *to = entry);
        let result = execute(array.as_ptr());
        let _ = rustix::mm::munmap(room, bytes);
        result
    }
}
