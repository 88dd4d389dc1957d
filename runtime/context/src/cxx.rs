//! Ends a C++ exception that has escaped from a request.
//!
//! The C++ library counts each thread's exceptions in flight, and only a `catch` lowers that count. So this does
//! what `catch (...) {}` would, in the very copy of the library that threw. A process may have several, shared or
//! linked into an executable or a plug-in.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{self, NonNull};

use crate::arch::foreign::{self, Exception, weak_address};
use crate::arch::loaded;

/// A `std::type_info`.
#[repr(C)]
struct TypeInfo {
    virtual_table: *const c_void,
    mangled_name: *const c_char,
}

type Demangle =
    unsafe extern "C" fn(*const c_char, *mut c_char, *mut usize, *mut c_int) -> *mut c_char;

/// The Itanium ABI's functions. A static link leaves out those that nothing calls. This is also `concord.h`'s
/// `concord_cxx_library`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Library {
    begin_catch: Option<unsafe extern "C" fn(NonNull<Exception>) -> *mut c_void>,
    end_catch: Option<unsafe extern "C" fn()>,
    current_exception_type: Option<unsafe extern "C" fn() -> *const TypeInfo>,
    demangle: Option<Demangle>,
}

impl Library {
    /// The copy that the runtime itself was linked with.
    fn linked() -> Self {
        let functions = [
            weak_address!("__cxa_begin_catch"),
            weak_address!("__cxa_end_catch"),
            weak_address!("__cxa_current_exception_type"),
            weak_address!("__cxa_demangle"),
        ];
        // SAFETY: these are the fields' functions, in order, and null is `None`.
        unsafe { std::mem::transmute::<[*const c_void; 4], Self>(functions) }
    }

    /// The copy that the program's own C++ code was linked with, which need not export anything.
    fn of_application() -> Option<Self> {
        let table = weak_address!("concord_cxx_library");
        // SAFETY: `concord.h` defines this as a constant of that layout.
        unsafe { table.cast::<Self>().as_ref() }.copied()
    }

    /// What the loaded object at `path` exports.
    fn exported_by(path: *const c_char) -> Option<Self> {
        let names = [
            c"__cxa_begin_catch",
            c"__cxa_end_catch",
            c"__cxa_current_exception_type",
            c"__cxa_demangle",
        ];
        // SAFETY: the path is the loader's own, and the names are the fields' functions, in order.
        unsafe {
            let object = NonNull::new(libc::dlopen(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD))?;
            let functions = names.map(|name| libc::dlsym(object.as_ptr(), name.as_ptr()));
            libc::dlclose(object.as_ptr());
            Some(std::mem::transmute::<[*mut c_void; 4], Self>(functions))
        }
    }

    fn that_threw(exception: &Exception) -> Option<Self> {
        let thrower = loaded::object_at(exception.cleanup)?;
        let is_thrower = |library: &Self| {
            let object = library.begin_catch.and_then(|begin| loaded::object_at(begin as _));
            object.is_some_and(|object| object.dli_fbase == thrower.dli_fbase)
        };
        let mut known = [Some(Self::linked()), Self::of_application()].into_iter().flatten();
        known.find(is_thrower).or_else(|| Self::exported_by(thrower.dli_fname).filter(is_thrower))
    }

    /// The name of the type of the exception that this thread has caught.
    unsafe fn name_caught(self) -> Option<String> {
        // SAFETY: the caller has caught a C++ exception, and the demangler's result is ours to free.
        unsafe {
            let mangled = self.current_exception_type?().as_ref()?.mangled_name;
            let readable = self.demangle.map_or(ptr::null_mut(), |demangle| {
                demangle(mangled, ptr::null_mut(), ptr::null_mut(), ptr::null_mut())
            });
            let name = CStr::from_ptr(if readable.is_null() { mangled } else { readable });
            let name = name.to_string_lossy().into_owned();
            libc::free(readable.cast());
            Some(name)
        }
    }
}

/// Frees an exception of any language but Rust, and returns the name of its type if that can be found.
///
/// # Safety
/// This thread must have just caught `exception`.
#[cold]
pub(crate) unsafe fn end(exception: NonNull<Exception>) -> Option<String> {
    // SAFETY: the exception is the caller's, and the calls are those of a `catch` block, in its order.
    unsafe {
        let is_cxx = exception.as_ref().class.to_be_bytes()[4..7] == *b"C++";
        let library = is_cxx.then(|| Library::that_threw(exception.as_ref())).flatten();
        let Some(library @ Library { begin_catch: Some(begin), end_catch: Some(end), .. }) =
            library
        else {
            foreign::_Unwind_DeleteException(exception);
            return None;
        };
        begin(exception);
        let name = library.name_caught();
        end();
        name
    }
}
