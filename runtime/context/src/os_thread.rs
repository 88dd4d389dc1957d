//! Threads that start while requests run.
//!
//! A thread from `std` takes the loader's lock as it starts. A request may hold that for as long as a plug-in's
//! constructor runs, and the constructor may wait for the very request that needs the new thread.

use std::ffi::{CStr, c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::sync::OnceLock;

use libc::{pthread_attr_t, pthread_t};

use crate::arch::{loaded, signal};

type Main = Box<dyn FnOnce() + Send>;
/// A thread's start routine. `pthread_exit` unwinds out of it.
pub type Start = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;
/// A function with the contract of `pthread_create`.
pub type Create = unsafe fn(*mut pthread_t, *const pthread_attr_t, Start, *mut c_void) -> c_int;

/// A running thread. Dropping this waits for its end.
#[derive(Debug)]
pub struct OsThread(Option<libc::pthread_t>);

impl OsThread {
    /// If `main` panics, the process ends.
    pub fn spawn(
        name: &'static CStr,
        stack_bytes: usize,
        main: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        unsafe extern "C" {
            fn pthread_create(
                _: *mut pthread_t,
                _: *const pthread_attr_t,
                _: Start,
                _: *mut c_void,
            ) -> c_int;
        }
        // SAFETY: the arguments are passed on unchanged.
        let create: Create = |thread, attributes, start, main| unsafe {
            pthread_create(thread, attributes, start, main)
        };
        Self::spawn_with(create, name, stack_bytes, main)
    }

    /// The same with another `pthread_create`.
    pub fn spawn_with(
        create: Create,
        name: &'static CStr,
        stack_bytes: usize,
        main: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        extern "C" fn start(main: *mut c_void) -> *mut c_void {
            // SAFETY: this is the box from below, which only this thread frees.
            unsafe { Box::from_raw(main.cast::<Main>())() };
            std::ptr::null_mut()
        }
        let main: *mut Main = Box::into_raw(Box::new(Box::new(move || {
            let _ = rustix::thread::set_name(name);
            main();
        })));
        let (mut attributes, mut thread) = (MaybeUninit::uninit(), 0);
        // SAFETY: the first call initialises the attributes. The box is freed here only if no thread has got it.
        unsafe {
            libc::pthread_attr_init(attributes.as_mut_ptr());
            libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), stack_bytes + storage_bytes());
            let start = std::mem::transmute::<extern "C" fn(_) -> _, Start>(start);
            let status = create(&mut thread, attributes.as_ptr(), start, main.cast());
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            if status != 0 {
                drop(Box::from_raw(main));
                return Err(io::Error::from_raw_os_error(status));
            }
        }
        Ok(Self(Some(thread)))
    }

    /// Lets it run on, and end, by itself.
    pub fn detach(mut self) {
        // SAFETY: the thread has not been joined yet.
        self.0.take().map(|thread| unsafe { libc::pthread_detach(thread) });
    }

    /// Says whether it has ended, without waiting.
    pub(crate) fn try_join(&mut self) -> bool {
        // SAFETY: the thread has not been joined yet.
        self.0.take_if(|thread| unsafe {
            libc::pthread_tryjoin_np(*thread, std::ptr::null_mut()) == 0
        });
        self.0.is_none()
    }
}

impl Drop for OsThread {
    fn drop(&mut self) {
        // SAFETY: the thread has not been joined yet.
        self.0.map(|thread| unsafe { libc::pthread_join(thread, std::ptr::null_mut()) });
    }
}

/// Runs `spawn`, whose threads will take none of the signals that are sent to the process. The caller must be at home.
pub fn without_signals<R>(spawn: impl FnOnce() -> R) -> R {
    let own = signal::replace_mask(signal::asynchronous());
    let spawned = spawn();
    signal::replace_mask(own);
    spawned
}

/// The thread-local storage of the executable and its libraries, which glibc takes from a thread's stack.
fn storage_bytes() -> usize {
    static BYTES: OnceLock<usize> = OnceLock::new();
    *BYTES.get_or_init(|| {
        let mut bytes = 0;
        loaded::visit_segments(&mut |header, _| {
            if header.p_type == libc::PT_TLS {
                bytes += (header.p_memsz + header.p_align) as usize;
            }
        });
        bytes
    })
}
