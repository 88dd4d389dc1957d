//! The C API. `include/concord.h` documents each function, and states its contract.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;

use clap::Parser;
use concord::{Handler, Options, Response};

type Handle = unsafe extern "C" fn(*mut c_void, *mut c_void, *const u8, usize, *mut Response<'_>);

/// `concord_app`.
#[repr(C)]
struct App {
    setup: Option<unsafe extern "C" fn(*mut *mut c_void) -> c_int>,
    setup_worker: Option<unsafe extern "C" fn(*mut c_void) -> *mut c_void>,
    handle: Option<Handle>,
    state: *mut c_void,
}

// SAFETY: the header says that the callbacks run on many threads, sharing `state`.
unsafe impl Send for App {}
// SAFETY: as above.
unsafe impl Sync for App {}

impl Handler for App {
    type Local = *mut c_void;

    fn setup_worker(&self) -> *mut c_void {
        // SAFETY: the application supplied this callback for this purpose.
        self.setup_worker.map_or(std::ptr::null_mut(), |setup| unsafe { setup(self.state) })
    }

    fn handle(&self, local: &mut *mut c_void, request: &[u8], response: &mut Response<'_>) {
        let handle = self.handle.expect("checked at start-up");
        // SAFETY: as above; the request and the response outlive the call.
        unsafe { handle(self.state, *local, request.as_ptr(), request.len(), response) }
    }
}

/// Reads a struct that its caller may know in an older, shorter form. Missing fields are zero.
unsafe fn read_sized<T>(source: *const T, size: usize) -> T {
    let mut value = std::mem::MaybeUninit::<T>::zeroed();
    // SAFETY: the caller passes `size` readable bytes, and a `T` whose fields may all be zero.
    unsafe {
        value.as_mut_ptr().cast::<u8>().copy_from(source.cast(), size.min(size_of::<T>()));
        value.assume_init()
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn concord_main_sized(
    app: *const App,
    size: usize,
    argc: c_int,
    argv: *const *const c_char,
) -> c_int {
    // SAFETY: the caller passes its `concord_app`, and the arguments of `main`.
    let (mut app, arguments) = unsafe {
        let argument = |index| OsStr::from_bytes(CStr::from_ptr(*argv.add(index)).to_bytes());
        (read_sized(app, size), (0..argc as usize).map(argument).collect::<Vec<_>>())
    };
    let setup = || {
        app.handle.ok_or("concord_app.handle is null")?;
        // SAFETY: the application supplied this callback for this purpose.
        match app.setup.map_or(0, |setup| unsafe { setup(&mut app.state) }) {
            0 => Ok(app),
            status => Err(format!("concord_app.setup returned {status}")),
        }
    };
    concord::serve(&Options::parse_from(arguments), setup).map_or_else(
        |error| {
            error.report();
            error.exit_status().into()
        },
        |_| 0,
    )
}

#[unsafe(no_mangle)]
unsafe extern "C" fn concord_respond(response: &mut Response<'_>, bytes: *const u8, len: usize) {
    if len > 0 {
        // SAFETY: the caller passes `len` readable bytes.
        response.append(unsafe { std::slice::from_raw_parts(bytes, len) });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn concord_fail(response: &mut Response<'_>, message: *const c_char) {
    // SAFETY: the caller passes a C string.
    response.fail(unsafe { CStr::from_ptr(message) }.to_string_lossy());
}
