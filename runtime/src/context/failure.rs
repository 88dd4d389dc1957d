//! Keeps a panic or a C++ exception within its request.

use std::any::Any;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::{self, NonNull};

use crate::Response;
use crate::arch::foreign::{self, Exception};

/// Why application code did not return.
pub(crate) enum Failure {
    Panic(Box<dyn Any + Send>),
    /// The name of its type.
    Exception(String),
}

/// Runs `body`, and lets nothing unwind out of it.
#[inline]
pub(crate) fn contain(mut body: impl FnMut()) -> Result<(), Failure> {
    match panic::catch_unwind(AssertUnwindSafe(|| foreign::catch(&mut body))) {
        Ok(None) => Ok(()),
        Ok(Some(exception)) => Err(Failure::Exception(dispose_of(exception))),
        Err(payload) => Err(Failure::Panic(payload)),
    }
}

impl Failure {
    /// A payload's own drop may panic too.
    pub(crate) fn discard(self) {
        std::mem::forget(panic::catch_unwind(AssertUnwindSafe(|| drop(self))));
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exception(name) => write!(f, "threw {name}"),
            Self::Panic(payload) => {
                let message = payload.downcast_ref::<&str>().copied();
                let message = message.or(payload.downcast_ref::<String>().map(String::as_str));
                write!(f, "panicked: {}", message.unwrap_or("no message"))
            }
        }
    }
}

/// Does what `catch (...) {}` would, and returns the name of the exception's type.
#[cold]
fn dispose_of(exception: NonNull<Exception>) -> String {
    /// A function of the C++ library, which is there if anything has thrown.
    unsafe fn cxx<F>(name: &CStr) -> Option<F> {
        // SAFETY: the caller names the type of the function, and null is `None`.
        unsafe { std::mem::transmute_copy(&libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())) }
    }
    type Demangle =
        unsafe extern "C" fn(*const c_char, *mut c_char, *mut usize, *mut c_int) -> *mut c_char;
    // SAFETY: these are the Itanium ABI's signatures, used in its order. A `type_info` is a
    // virtual table and a name.
    unsafe {
        let is_cxx = exception.as_ref().class.to_be_bytes()[4..7] == *b"C++";
        let (true, Some(begin), Some(current_type), Some(demangle), Some(end)) = (
            is_cxx,
            cxx::<unsafe extern "C" fn(NonNull<Exception>) -> *mut c_void>(c"__cxa_begin_catch"),
            cxx::<unsafe extern "C" fn() -> *const [*const c_char; 2]>(
                c"__cxa_current_exception_type",
            ),
            cxx::<Demangle>(c"__cxa_demangle"),
            cxx::<unsafe extern "C" fn()>(c"__cxa_end_catch"),
        ) else {
            foreign::_Unwind_DeleteException(exception);
            return "an exception".into();
        };
        begin(exception);
        let mangled = (*current_type())[1];
        let readable = demangle(mangled, ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        let name = CStr::from_ptr(if readable.is_null() { mangled } else { readable })
            .to_string_lossy()
            .into_owned();
        libc::free(readable.cast());
        end();
        name
    }
}

/// Runs a handler, and fails its response if it panics or throws. Says whether it returned.
#[inline(always)]
pub(crate) fn answer(
    response: &mut Response<'_>,
    mut handle: impl FnMut(&mut Response<'_>),
) -> bool {
    let Err(failure) = contain(|| handle(response)) else { return true };
    response.fail(format_args!("the handler {failure}"));
    failure.discard();
    false
}
