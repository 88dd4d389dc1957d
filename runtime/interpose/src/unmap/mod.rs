//! Lazy unmapping: memory that a request gives to `munmap` is *held*. It stays mapped until an idle core or a
//! background thread unmaps it in a batch. The idea is LATR's (Kumar et al., ASPLOS 2018), which does it in
//! the kernel.
//!
//! The danger is that something new is mapped in a held range, and is then destroyed by the late `munmap`.
//! Two rules prevent that. Only a whole mapping whose `mmap` was seen is held, so the range has no holes that
//! the kernel could hand out. And every call that names an address first *settles* its range: it really
//! unmaps whatever is held there.

mod table;

use std::ffi::{c_int, c_long};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use concord_base::Nanos;
use concord_context::arch::syscall;
use concord_context::{Current, EventCount};

use self::table::{MappingTable, Pages, Taken};

/// An idle core unmaps at most this much at once, so that a request that comes meanwhile waits only tens of
/// microseconds.
const SMALL_BATCH_BYTES: usize = 256 << 10;
const SMALL_BATCH_MAPPINGS: usize = 16;
/// How often the background thread unmaps whatever idle cores have left.
const PERIOD: Duration = Duration::from_millis(10);
/// After this many empty batches, the background thread sleeps until a request wakes it.
const IDLE_PERIODS: u32 = 10;

/// The most bytes to hold. Zero means that lazy unmapping is off.
static LIMIT: AtomicUsize = AtomicUsize::new(0);
/// Roughly how many held bytes wait for an idle core. A tiny mapping is rounded up, so that
/// `SMALL_BATCH_MAPPINGS` of them fill a batch.
static GATHERED: AtomicUsize = AtomicUsize::new(0);
static TABLE: MappingTable = MappingTable::new();
/// Wakes the background thread. It is set when that thread is started.
static RELEASED: OnceLock<EventCount> = OnceLock::new();

/// The totals for the process.
pub static COUNTERS: Counters = Counters { lazy: AtomicU64::new(0), direct: AtomicU64::new(0) };

/// Requests' calls of `munmap`, while lazy unmapping is on.
pub struct Counters {
    /// Those that were put off.
    pub lazy: AtomicU64,
    /// Those that went to the kernel at once.
    pub direct: AtomicU64,
}

#[inline]
pub(crate) fn is_on() -> bool {
    LIMIT.load(Relaxed) != 0
}

/// The memory that waits to be unmapped.
pub fn held_bytes() -> usize {
    TABLE.held_bytes()
}

/// Turns lazy unmapping on for the rest of the process's life, or changes the limit.
pub fn start(limit: usize) -> std::io::Result<()> {
    /// Turns lazy unmapping off in a forked child, which has no background thread. The child keeps what was
    /// held.
    extern "C" fn stop_in_child() {
        LIMIT.store(0, Relaxed);
    }
    static STARTING: Mutex<()> = Mutex::new(());
    let _alone = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
    if LIMIT.load(Relaxed) == 0 {
        let released = RELEASED.get_or_init(EventCount::default);
        std::thread::Builder::new()
            .name("concord-unmap".into())
            .spawn(|| return_batches(released))?;
        // SAFETY: the function only stores to an atomic.
        unsafe { libc::pthread_atfork(None, None, Some(stop_in_child)) };
    }
    LIMIT.store(limit, SeqCst);
    Ok(())
}

fn return_batches(released: &EventCount) {
    let mut room = vec![Taken::default(); table::SLOTS];
    loop {
        released.wait(|| if held_bytes() == 0 { Nanos::MAX } else { Nanos::ZERO });
        let mut idle_periods = 0;
        while idle_periods < IDLE_PERIODS {
            std::thread::sleep(PERIOD);
            idle_periods = if held_bytes() == 0 { idle_periods + 1 } else { 0 };
            GATHERED.store(0, Relaxed);
            TABLE.unmap_released(&mut room, usize::MAX, unmap_now);
        }
    }
}

/// Unmaps a small batch, if enough has gathered. A core calls this when it has nothing to do.
#[inline]
pub fn use_idle_core() {
    #[cold]
    fn return_small_batch() {
        TABLE.unmap_released(
            &mut [Taken::default(); SMALL_BATCH_MAPPINGS],
            SMALL_BATCH_BYTES,
            unmap_now,
        );
    }
    if GATHERED.fetch_update(Relaxed, Relaxed, |bytes| bytes.checked_sub(SMALL_BATCH_BYTES)).is_ok()
    {
        return_small_batch();
    }
}

fn unmap_now(pages: Pages) -> bool {
    // SAFETY: the table passes only ranges that the application has already given to `munmap`.
    unsafe { syscall::raw(libc::SYS_munmap, [pages.address(), pages.bytes(), 0, 0, 0, 0]) == 0 }
}

/// Makes the system call `mmap`, `munmap`, `mremap`, `shmat`, `mlock` or `mlock2`, and returns what
/// [`syscall::raw`] would.
///
/// # Safety
/// Whatever that system call requires.
#[inline]
pub(crate) unsafe fn system_call(number: c_long, arguments: [usize; 6]) -> isize {
    // SAFETY: passed on to the caller.
    let kernel = || unsafe { syscall::raw(number, arguments) };
    match LIMIT.load(Relaxed) {
        0 => kernel(),
        limit => intercept(number, arguments, limit, kernel),
    }
}

fn intercept(
    number: c_long,
    arguments: [usize; 6],
    limit: usize,
    kernel: impl Fn() -> isize,
) -> isize {
    // Other threads may wait for a range that this call is unmapping, so it must not be preempted.
    let _guard = concord_context::no_preempt();
    let settle = |address, bytes| TABLE.settle(Pages::covering(address, bytes), unmap_now);
    let with_room = || match kernel() {
        // Held memory may be the cause, so unmap it and retry. `EAGAIN` means too much locked memory, as
        // under `mlockall`.
        error if [libc::ENOMEM, libc::EAGAIN].map(|number| -number as isize).contains(&error) => {
            TABLE.settle_released(unmap_now);
            kernel()
        }
        result => result,
    };
    match (number, arguments) {
        (libc::SYS_munmap, [address, bytes, ..]) => {
            if Current::with(|current| current.is_some()) && hold(address, bytes, limit) {
                return 0;
            }
            settle(address, bytes);
            kernel()
        }
        (libc::SYS_mmap, [hint, bytes, _, flags, ..]) => {
            if hint != 0 {
                settle(hint, bytes);
            }
            let result = with_room();
            if let Some(pages) =
                usize::try_from(result).ok().and_then(|address| Pages::exactly(address, bytes))
            {
                TABLE.note_mapped(pages, is_only_memory(flags as c_int) && bytes <= limit);
            }
            result
        }
        (libc::SYS_mremap, [address, bytes, new_bytes, flags, target, _]) => {
            settle(address, bytes.max(new_bytes));
            if flags as c_int & (libc::MREMAP_FIXED | libc::MREMAP_DONTUNMAP) != 0 {
                settle(target, new_bytes);
            }
            with_room()
        }
        (libc::SYS_mlock | libc::SYS_mlock2, [address, bytes, ..]) => {
            settle(address, bytes);
            with_room()
        }
        (libc::SYS_shmat, [_, hint, ..]) if hint != 0 => {
            // The segment's size is unknown here, so settle everything from its address up.
            settle(hint, usize::MAX);
            kernel()
        }
        _ => kernel(),
    }
}

/// Puts off a request's `munmap` if it can, and returns whether it did.
fn hold(address: usize, bytes: usize, limit: usize) -> bool {
    if !Pages::exactly(address, bytes).is_some_and(|pages| TABLE.release(pages, limit)) {
        COUNTERS.direct.fetch_add(1, Relaxed);
        return false;
    }
    COUNTERS.lazy.fetch_add(1, Relaxed);
    if bytes <= SMALL_BATCH_BYTES {
        GATHERED.fetch_add(bytes.max(SMALL_BATCH_BYTES / SMALL_BATCH_MAPPINGS), Relaxed);
    }
    RELEASED.get().inspect(|released| released.notify_one());
    true
}

/// Whether a mapping with these flags is plain private memory, so that unmapping it late delays nothing else.
/// That rules out files, shared memory, stacks, and locked or huge pages.
fn is_only_memory(flags: c_int) -> bool {
    const HARMLESS: c_int =
        libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE | libc::MAP_NORESERVE | libc::MAP_POPULATE;
    flags & !HARMLESS == libc::MAP_PRIVATE | libc::MAP_ANONYMOUS
}
