//! The first and last steps of the program's threads.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;

use concord_context::Start;
use concord_interpose::threads::create_ordinary;
use libc::{pthread_attr_t, pthread_t};

use super::census;
use super::scheduler::{Reservation, Scheduler};

/// Far more than the runtime's frames take of a thread's stack, with a round at a probe.
const EXTRA_STACK_BYTES: usize = 32 << 10;
/// A stack that the program has allocated cannot grow. It must be this large to have those to spare.
const LEAST_OWN_STACK_BYTES: usize = 128 << 10;

struct Launch {
    reservation: Option<Reservation>,
    start: Start,
    argument: *mut c_void,
}

/// Runs `main` as the body of the process's first thread, and ends the process with its result.
pub fn run_main(main: impl Fn() -> c_int) -> ! {
    let reservation = Scheduler::get().ok().and_then(Scheduler::reserve);
    // Unlike `std::process::exit`, this lets an exit handler call it again.
    // SAFETY: it is what glibc does with the result of `main`.
    let body = || unsafe { libc::exit(main()) };
    let Some(reservation) = reservation else { body() };
    reservation.run(&mut || body()).expect("the body never returns").resume()
}

/// `pthread_create`, for a thread that is adopted if it can be.
///
/// # Safety
/// As for that.
pub unsafe fn create_thread(
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    start: Start,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: passed on to the caller. The box is freed here only if no thread has got it.
    unsafe {
        let enlarged = attributes.as_ref().map(|attributes| with_extra_stack(attributes));
        let is_adoptable = !matches!(enlarged, Some(None));
        let Some(reservation) = is_adoptable.then(reserve).flatten() else {
            return create_ordinary(thread, attributes, start, argument);
        };
        let enlarged = enlarged.flatten();
        let attributes = enlarged.as_ref().map_or(ptr::null(), ptr::from_ref);
        let launch =
            Box::into_raw(Box::new(Launch { reservation: Some(reservation), start, argument }));
        let status = create_ordinary(thread, attributes, run_thread, launch.cast());
        if status != 0 {
            drop(Box::from_raw(launch));
            census::count_out();
        }
        status
    }
}

/// A context for a thread that is about to be created, which is then counted.
fn reserve() -> Option<Reservation> {
    let scheduler = Scheduler::get().ok()?;
    scheduler.start_cores();
    scheduler.reserve().filter(|_| census::count_in())
}

/// `None` if the stack is the program's own, and too small. The result shares what `attributes` owns, so it needs no destroying.
unsafe fn with_extra_stack(attributes: &pthread_attr_t) -> Option<pthread_attr_t> {
    let (mut copy, mut lowest, mut own_bytes, mut bytes) =
        (*attributes, ptr::null_mut(), 0, MaybeUninit::uninit());
    // SAFETY: the caller passes initialised attributes, and glibc's hold no pointer to themselves.
    unsafe {
        libc::pthread_attr_getstack(attributes, &mut lowest, &mut own_bytes);
        // glibc keeps a stack's upper end, which is null unless the program has set it.
        if lowest.addr().wrapping_add(own_bytes) != 0 {
            return (own_bytes >= LEAST_OWN_STACK_BYTES).then_some(copy);
        }
        libc::pthread_attr_getstacksize(attributes, bytes.as_mut_ptr());
        libc::pthread_attr_setstacksize(
            &mut copy,
            usize::saturating_add(bytes.assume_init(), EXTRA_STACK_BYTES),
        );
    }
    Some(copy)
}

unsafe extern "C-unwind" fn run_thread(launch: *mut c_void) -> *mut c_void {
    census::count_out_at_exit();
    // SAFETY: this is the box from `create_thread`, which only this thread uses.
    let mut launch = unsafe { Box::from_raw(launch.cast::<Launch>()) };
    let (reservation, mut result) = (launch.reservation.take(), ptr::null_mut());
    // SAFETY: the thread's creator has passed the two together.
    let mut body = || result = unsafe { (launch.start)(launch.argument) };
    let exit = reservation.expect("a launch has one").run(&mut body);
    // Only now, because a thread's first `free` makes glibc set up a cache, which an idle thread may otherwise never need.
    drop(launch);
    exit.map_or(result, |exit| exit.resume())
}
