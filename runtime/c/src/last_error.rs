//! `concord_last_error`.

use std::cell::RefCell;
use std::ffi::{CString, c_char};

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Keeps any error for the caller to ask about.
pub(crate) fn note<T>(result: Result<T, impl ToString>) -> Option<T> {
    result.map_err(|error| LAST_ERROR.set(CString::new(error.to_string()).unwrap_or_default())).ok()
}

#[unsafe(no_mangle)]
extern "C" fn concord_last_error() -> *const c_char {
    LAST_ERROR.with_borrow(|message| message.as_ptr())
}
