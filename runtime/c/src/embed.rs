//! `concord_start` and what goes with it.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};

use clap::Parser;
use concord::{Handler, JobError, Options, Runtime};

use crate::app::App;
use crate::classes::CJob;
use crate::response::Sink;
use crate::{last_error, read_sized, write_sized};

const DEFAULT_MESSAGE_LIMIT: usize = 1 << 20;

/// `concord_config`.
#[repr(C)]
struct Config {
    threads: usize,
    quantum_ns: u64,
    contexts: usize,
    queue: usize,
    stack_size: usize,
    max_request: usize,
    max_response: usize,
    flags: *const c_char,
}

/// `concord_status`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
enum Status {
    Ok,
    Failed,
    QueueFull,
    TooLarge,
    Expired,
}

type Completion = unsafe extern "C-unwind" fn(*mut c_void, Status, *const u8, usize);

/// `concord_runtime`.
struct CRuntime {
    runtime: Runtime,
    app: App,
    max_request: usize,
    max_response: usize,
}

thread_local! {
    /// What `setup_worker` gave this context, which belongs to one runtime.
    static LOCAL: Cell<*mut c_void> = const { Cell::new(std::ptr::null_mut()) };
}

impl Config {
    unsafe fn options(&self) -> Result<Options, String> {
        let number = |flag, value: usize| (value != 0).then(|| format!("{flag}={value}"));
        let fields = [
            self.threads.checked_sub(1).map(|workers| format!("--workers={workers}")),
            match self.quantum_ns {
                0 => None,
                u64::MAX => Some("--quantum=off".into()),
                nanos => Some(format!("--quantum={nanos}ns")),
            },
            number("--contexts", self.contexts),
            number("--queue", self.queue),
            number("--stack-size", self.stack_size),
        ];
        // SAFETY: the caller passes a C string or null.
        let flags = (!self.flags.is_null()).then(|| unsafe { CStr::from_ptr(self.flags) });
        let flags = flags.unwrap_or_default().to_string_lossy();
        if flags.contains("--max-re") {
            return Err(
                "set max_request and max_response in concord_config, not in its flags".into()
            );
        }
        let words =
            ["concord_config.flags"].into_iter().chain(fields.iter().flatten().map(String::as_str));
        Options::try_parse_from(words.chain(flags.split_whitespace())).map_err(|error| {
            error
                .to_string()
                .lines()
                .next()
                .unwrap_or_default()
                .trim_start_matches("error: ")
                .to_owned()
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn concord_start_sized(
    app: *const App,
    app_size: usize,
    config: *const Config,
    config_size: usize,
) -> Option<Box<CRuntime>> {
    // SAFETY: the caller passes its two structs.
    let (mut app, config) = unsafe { (read_sized(app, app_size), read_sized(config, config_size)) };
    let limit = |bytes| if bytes == 0 { DEFAULT_MESSAGE_LIMIT } else { bytes };
    // SAFETY: as above.
    let started = unsafe { config.options() }.and_then(|options| {
        let options = app.add_to(options);
        let setup = || {
            app = app.set_up()?;
            Ok::<_, String>(move || LOCAL.set(app.setup_worker()))
        };
        let runtime = Runtime::start_with(&options, setup).map_err(|error| error.to_string())?;
        Ok(CRuntime {
            runtime,
            app,
            max_request: limit(config.max_request),
            max_response: limit(config.max_response),
        })
    });
    last_error::note(started).map(Box::new)
}

/// One request's reply. Dropping it calls the completion, so that an exception does too.
struct Reply {
    bytes: Vec<u8>,
    limit: usize,
    status: Status,
    has_returned: bool,
    done: Option<Completion>,
    user: *mut c_void,
}

impl Sink for Reply {
    fn append(&mut self, bytes: &[u8]) {
        match self.status != Status::Ok {
            true => {}
            false if bytes.len() <= self.limit - self.bytes.len() => {
                self.bytes.extend_from_slice(bytes)
            }
            false => self
                .fail(&format!("the response is larger than max_response, {} bytes", self.limit)),
        }
    }

    fn fail(&mut self, message: &str) {
        self.bytes = message.into();
        self.status = Status::Failed;
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if !self.has_returned {
            self.fail("the handler threw an exception, was cancelled, or called pthread_exit");
        }
        if let Some(done) = self.done {
            // SAFETY: the application supplied this callback and its argument for this purpose.
            unsafe { done(self.user, self.status, self.bytes.as_ptr(), self.bytes.len()) }
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn concord_submit(
    runtime: &CRuntime,
    request: *const u8,
    len: usize,
    done: Option<Completion>,
    user: *mut c_void,
) -> Status {
    // SAFETY: passed on to the caller.
    unsafe { concord_submit_job_sized(runtime, std::ptr::null(), 0, request, len, done, user) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn concord_submit_job_sized(
    runtime: &CRuntime,
    job: *const CJob,
    job_size: usize,
    request: *const u8,
    len: usize,
    done: Option<Completion>,
    user: *mut c_void,
) -> Status {
    if len > runtime.max_request {
        return Status::TooLarge;
    }
    // SAFETY: the caller passes its struct, and `len` readable bytes.
    let (job, request) =
        unsafe { (read_sized(job, job_size), crate::bytes(request, len).to_vec()) };
    let options = job.options(runtime.app.classify(&request, None));
    let (app, limit, user) = (runtime.app, runtime.max_response, user.expose_provenance());
    let serve = move |start: Result<(), JobError>| {
        let user = std::ptr::with_exposed_provenance_mut(user);
        let mut reply =
            Reply { bytes: Vec::new(), limit, status: Status::Ok, has_returned: false, done, user };
        match start {
            Ok(()) => {
                concord::describe(|fields| app.describe(&request, fields));
                app.answer(LOCAL.get(), &request, &mut reply);
            }
            Err(error) => {
                reply.fail(&error.to_string());
                reply.status = Status::Expired;
            }
        }
        reply.has_returned = true;
        reply.status == Status::Ok
    };
    runtime.runtime.try_execute_with(options, serve).map_or(Status::QueueFull, |()| Status::Ok)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn concord_get_stats_sized(
    runtime: &CRuntime,
    destination: *mut [u64; 4],
    size: usize,
) {
    let stats = runtime.runtime.stats();
    let fields = [
        stats.completed + stats.failed + stats.rejected,
        stats.panicked,
        stats.stuck,
        stats.preemptions,
    ];
    // SAFETY: the caller passes `size` writable bytes.
    unsafe { write_sized(destination, size, fields) }
}

#[unsafe(no_mangle)]
extern "C" fn concord_stop(runtime: Option<Box<CRuntime>>) {
    drop(runtime);
}
