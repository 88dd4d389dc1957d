//! The `exec` family. glibc's own do not call each other in a way that can be replaced, so each needs a replacement.

use std::arch::naked_asm;
use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;

use concord_interpose::threads::{Program, Strings, execute};

use crate::environment;

type Search = unsafe extern "C" fn(*const c_char, Strings, Strings) -> c_int;

/// glibc's `execvpe`. Looking it up takes a lock, which a forked child may find held.
pub(crate) fn prepare() -> Search {
    static SEARCH: OnceLock<Search> = OnceLock::new();
    // SAFETY: the name is a C string, and that is the function's signature.
    *SEARCH.get_or_init(|| unsafe {
        std::mem::transmute::<*mut c_void, Search>(libc::dlsym(
            libc::RTLD_NEXT,
            c"execvpe".as_ptr(),
        ))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execve(
    path: *const c_char,
    arguments: Strings,
    environment: Strings,
) -> c_int {
    // SAFETY: the caller keeps glibc's contract, as it does for each function below.
    unsafe {
        let call = |environment: Strings| {
            libc::syscall(libc::SYS_execve, path, arguments, environment) as c_int
        };
        execute(Program::At(libc::AT_FDCWD, path), environment, call)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execveat(
    directory: c_int,
    path: *const c_char,
    arguments: Strings,
    environment: Strings,
    flags: c_int,
) -> c_int {
    // SAFETY: as above.
    unsafe {
        let call = |environment: Strings| {
            libc::syscall(libc::SYS_execveat, directory, path, arguments, environment, flags)
                as c_int
        };
        execute(Program::At(directory, path), environment, call)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvpe(
    name: *const c_char,
    arguments: Strings,
    environment: Strings,
) -> c_int {
    // SAFETY: as above.
    unsafe {
        execute(Program::Named(name), environment, |environment| {
            prepare()(name, arguments, environment)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fexecve(file: c_int, arguments: Strings, environment: Strings) -> c_int {
    // SAFETY: as above.
    unsafe { execveat(file, c"".as_ptr(), arguments, environment, libc::AT_EMPTY_PATH) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execv(path: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: as above.
    unsafe { execve(path, arguments, environment::own()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvp(name: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: as above.
    unsafe { execvpe(name, arguments, environment::own()) }
}

/// `execle`, whose environment follows the null pointer that ends its arguments.
unsafe extern "C" fn exec_with_trailing_environment(
    path: *const c_char,
    arguments: Strings,
) -> c_int {
    // SAFETY: as above.
    unsafe {
        let count = (0..).take_while(|&index| !arguments.add(index).read().is_null()).count();
        execve(path, arguments, arguments.add(count + 1).read().cast())
    }
}

/// Defines each function to call `$takes_array` with its variadic arguments as an array. The first five come in registers,
/// and are put on the stack just below the others.
macro_rules! with_list {
    ($($name:ident => $takes_array:path,)*) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            naked_asm!(
                "pop rax",
                ".irp register, r9, r8, rcx, rdx, rsi",
                "push \\register",
                ".endr",
                "mov rsi, rsp",
                // The return address also realigns the stack.
                "push rax",
                "call {takes_array}",
                "pop rcx",
                "add rsp, 40",
                "push rcx",
                "ret",
                takes_array = sym $takes_array,
            )
        }
    )*};
}

with_list! {
    execl => execv,
    execlp => execvp,
    execle => exec_with_trailing_environment,
}
