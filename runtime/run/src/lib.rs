//! The library that `concord run` preloads. It is the runtime, and the ways into a program and out of it: `main` and `exec`.

mod environment;
mod exec;

use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;

use concord::program;
use concord_interpose::threads::{self, Hooks};

type Arguments = *mut *mut c_char;
type Main = unsafe extern "C-unwind" fn(c_int, Arguments, Arguments) -> c_int;
type StartMain =
    unsafe extern "C-unwind" fn(Main, c_int, Arguments, usize, usize, usize, usize) -> c_int;

static MAIN: OnceLock<Main> = OnceLock::new();

/// An executable's entry point calls this, after the libraries' constructors and before its own.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn __libc_start_main(
    main: Main,
    count: c_int,
    arguments: Arguments,
    init: usize,
    fini: usize,
    loader_fini: usize,
    stack_end: usize,
) -> c_int {
    // SAFETY: the program has not begun, so nothing else uses the environment. That is the signature of glibc's function.
    unsafe {
        exec::prepare();
        let adopts =
            environment::take_flags().map_or(Ok(false), program::prepare).unwrap_or_else(|error| {
                error.report();
                libc::_exit(error.exit_status().into())
            });
        if adopts {
            MAIN.get_or_init(|| main);
            threads::install(Hooks {
                create: program::create_thread,
                end_thread: program::end_thread,
                with_environment: environment::pass_on,
            });
        }
        let original = libc::dlsym(libc::RTLD_NEXT, c"__libc_start_main".as_ptr());
        let original = std::mem::transmute::<*mut c_void, StartMain>(original);
        original(
            if adopts { adopted_main } else { main },
            count,
            arguments,
            init,
            fini,
            loader_fini,
            stack_end,
        )
    }
}

unsafe extern "C-unwind" fn adopted_main(
    count: c_int,
    arguments: Arguments,
    environment: Arguments,
) -> c_int {
    let main = MAIN.get().expect("it was stored before this was chosen");
    // SAFETY: these are the arguments that glibc has for it.
    program::run_main(|| unsafe { main(count, arguments, environment) })
}
