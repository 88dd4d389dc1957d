//! The runtime's half of a probe: the state that it reads, and the way into its slow path. [`concord_abi`] shows the
//! half that the compiler pass emits.

use std::arch::{asm, naked_asm};
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU16, AtomicUsize};

use concord_abi::{PROBES_NOTE, offset};

use super::ThreadPointer;

const BLOCK_OFFSET: usize = offset::PACING;
const ARMED: usize = BLOCK_OFFSET + offset_of!(ProbeBlock, armed);
const COUNTDOWN: usize = offset::COUNTDOWN;

const _: () = assert!(
    offset::LISTENING == BLOCK_OFFSET + 1
        && offset::COUNTDOWN == BLOCK_OFFSET + offset_of!(ProbeBlock, countdown)
        && offset::SLOW_PATH == BLOCK_OFFSET + offset_of!(ProbeBlock, slow_path)
);

/// The pacing byte while it is set, which is also the work that a frequent probe subtracts. A larger value would use
/// up even the longest countdown before the next round is due, and so waste time on reading the clock.
const PACING: u16 = 32;
const RAISED: u16 = 0xff00 | PACING;

/// One thread's probe state. The dispatcher and the watchdog set `signal`; all else is written by whoever runs
/// with this thread's storage.
#[repr(C)]
pub struct ProbeBlock {
    /// A byte for pacing probes, then one for listening probes. Each is 0 unless set.
    signal: AtomicU16,
    /// Set only while application code runs. Link-time optimisation puts probes into the runtime's
    /// own code as well, and this is what makes them harmless.
    armed: AtomicBool,
    countdown: AtomicI32,
    slow_path: AtomicUsize,
}

impl ProbeBlock {
    /// # Safety
    /// The thread must outlive the reference.
    #[inline]
    pub(crate) unsafe fn of<'a>(thread: ThreadPointer) -> &'a Self {
        // SAFETY: glibc keeps these 16 aligned bytes zeroed and unused for as long as the thread lives.
        unsafe { &*std::ptr::with_exposed_provenance(thread.0 + BLOCK_OFFSET) }
    }

    /// Routes this thread's probes to `T::slow_path`.
    pub(crate) fn install<T: SlowPath>(&self) {
        self.slow_path.store(trampoline::<T> as *const () as usize, Relaxed);
    }

    /// Makes probes count down, and take the slow path when they reach zero.
    #[inline]
    pub fn raise(&self) {
        self.signal.store(RAISED, Relaxed);
    }

    /// The same for pacing probes alone, which are few enough to leave counting all the time.
    #[inline]
    pub fn pace(&self) {
        self.signal.store(PACING, Relaxed);
    }

    /// Makes a worker take the slow path once, to show that it is not stuck, unless it has been signalled anyway.
    /// Says whether it has, which includes an earlier request that is still unanswered.
    pub fn request_heartbeat(&self) -> bool {
        self.signal.compare_exchange(0, PACING, Relaxed, Relaxed).is_err()
    }

    /// Says whether a heartbeat was all that had been asked for, and if so clears the request.
    #[inline]
    pub fn take_heartbeat_request(&self) -> bool {
        self.signal.load(Relaxed) == PACING
            && self.signal.compare_exchange(PACING, 0, Relaxed, Relaxed).is_ok()
    }

    /// Makes probes do nothing until the next `raise`, and then take the slow path at once.
    #[inline]
    pub fn clear(&self) {
        self.signal.store(0, Relaxed);
        self.set_countdown(0);
    }

    /// Sets how much work passes before a signalled probe takes the slow path.
    #[inline]
    pub fn set_countdown(&self, work: i32) {
        self.countdown.store(work, Relaxed);
    }
}

/// Lets this thread's probes take the slow path. Memory accesses do not move across this.
#[inline(always)]
pub fn arm() {
    // SAFETY: the byte is this thread's `ProbeBlock::armed`.
    unsafe { asm!("mov byte ptr fs:[{}], 1", const ARMED, options(nostack, preserves_flags)) };
}

/// Keeps this thread's probes off the slow path, and says whether they were allowed on it. Memory
/// accesses do not move across this.
#[inline(always)]
pub fn disarm() -> bool {
    let was_armed: u8;
    // SAFETY: the byte is this thread's `ProbeBlock::armed`.
    unsafe {
        asm!(
            "mov {0}, byte ptr fs:[{1}]",
            "mov byte ptr fs:[{1}], 0",
            out(reg_byte) was_armed,
            const ARMED,
            options(nostack, preserves_flags),
        );
    }
    was_armed != 0
}

/// Whether this thread's probes may take the slow path.
#[inline(always)]
pub fn is_armed() -> bool {
    let is_armed: u8;
    // SAFETY: the byte is this thread's `ProbeBlock::armed`.
    unsafe {
        asm!("mov {}, byte ptr fs:[{}]", out(reg_byte) is_armed, const ARMED, options(pure, readonly, nostack, preserves_flags));
    }
    is_armed != 0
}

/// What a probe does when its countdown runs out.
pub(crate) trait SlowPath {
    /// Runs disarmed, and may switch to another stack before it returns. `probe` is the address that it
    /// returns to.
    extern "C-unwind" fn slow_path(probe: usize);
}

/// What a probe that does not count for itself is taken to stand for.
const DEFAULT_WORK: i32 = 64;

/// Adapts `preserve_most`, under which the callee keeps every integer register but `r11`, to the
/// C convention. The caller has saved its own vector registers.
#[unsafe(naked)]
extern "C-unwind" fn trampoline<T: SlowPath>() {
    naked_asm!(
        ".cfi_startproc",
        "sub dword ptr fs:[{countdown}], {work}",
        "js 2f",
        "ret",
        "2:",
        "mov dword ptr fs:[{countdown}], 0",
        "cmp byte ptr fs:[{armed}], 0",
        "je 3f",
        "mov byte ptr fs:[{armed}], 0",
        // Nine pushes realign the stack.
        ".irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11",
        "push \\register",
        ".cfi_adjust_cfa_offset 8",
        ".endr",
        "mov rdi, [rsp + 72]",
        "call {slow_path}",
        ".irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax",
        "pop \\register",
        ".cfi_adjust_cfa_offset -8",
        ".endr",
        "mov byte ptr fs:[{armed}], 1",
        "3:",
        "ret",
        ".cfi_endproc",
        countdown = const COUNTDOWN,
        armed = const ARMED,
        work = const DEFAULT_WORK,
        slow_path = sym T::slow_path,
    )
}

/// Whether the executable, or any library loaded so far, was compiled with probes.
pub fn process_has_probes() -> bool {
    let mut has_note = false;
    super::loaded::visit_notes(PROBES_NOTE, |_| has_note = true);
    has_note
}
