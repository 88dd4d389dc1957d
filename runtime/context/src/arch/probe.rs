//! The runtime's half of a probe: the state that it reads, and the way into its slow path. [`concord_abi`] shows the
//! half that the compiler pass emits.

use std::arch::{asm, naked_asm};
use std::mem::offset_of;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU8, AtomicUsize};

use concord_abi::{PROBES_NOTE, offset};

use super::ThreadPointer;

const BLOCK_OFFSET: usize = offset::PACING;
const ARMED: usize = BLOCK_OFFSET + offset_of!(ProbeBlock, armed);
const COUNTDOWN: usize = offset::COUNTDOWN;

const _: () = assert!(
    offset::LISTENING == BLOCK_OFFSET + offset_of!(ProbeBlock, listening)
        && offset::COUNTDOWN == BLOCK_OFFSET + offset_of!(ProbeBlock, countdown)
        && offset::SLOW_PATH == BLOCK_OFFSET + offset_of!(ProbeBlock, slow_path)
);

/// The pacing byte while it is set, which is also what a probe counts for. So the countdown is a number of probes.
const PACING: u8 = 1;
/// The same, with a request for a heartbeat.
const HEARTBEAT: u8 = PACING + 1;
/// The same from a signal until the core has seen it. It fills a tally at once, and a countdown within a few probes.
const HURRYING: u8 = u8::MAX;

/// One thread's probe state. The dispatcher and the watchdog set the two signal bytes and may zero the countdown. All else is written by whoever runs
/// with this thread's storage.
#[repr(C)]
pub struct ProbeBlock {
    /// For pacing probes. It is 0 unless set.
    pacing: AtomicU8,
    /// For listening probes. It is set exactly while the turn should end.
    listening: AtomicU8,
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

    /// Asks for the turn to end. All probes count down, and take the slow path when they reach zero.
    #[inline]
    pub fn raise(&self) {
        // Frequent probes keep writing the countdown, and so may undo this. They are the ones that the pacing byte hurries.
        self.set_countdown(0);
        self.listening.store(u8::MAX, Relaxed);
        self.pacing.store(HURRYING, Release);
    }

    /// Whether the turn should end.
    #[inline]
    pub fn is_raised(&self) -> bool {
        self.listening.load(Relaxed) != 0
    }

    /// The same, and if so has the probes count at their usual speed from now on.
    #[inline]
    pub fn acknowledge_signal(&self) -> bool {
        let is_raised = self.is_raised();
        if is_raised {
            self.pace();
        }
        is_raised
    }

    /// Makes pacing probes count down, which are few enough to leave counting all the time.
    #[inline]
    pub fn pace(&self) {
        self.pacing.store(PACING, Relaxed);
    }

    /// Makes the core take the slow path once, to show that it is not stuck. Says whether it has been signalled
    /// anyway, or has yet to answer an earlier request.
    pub fn request_heartbeat(&self) -> bool {
        let request = |pacing| (pacing <= PACING).then_some(HEARTBEAT);
        self.pacing.fetch_update(Relaxed, Relaxed, request).is_err() || self.is_raised()
    }

    /// Makes the core take the slow path as soon as a signal would, but does not ask for the turn to end. That upsets the pace
    /// of a core that times itself, so it is for rare requests.
    pub fn hurry(&self) {
        self.set_countdown(0);
        self.pacing.store(HURRYING, Relaxed);
    }

    /// Stops the pacing probes, unless the turn should end. That also answers a request for a heartbeat.
    #[inline]
    pub fn stop_pacing(&self) {
        self.set_countdown(0);
        // A signal sets the other byte first. So either this sees that, or the signal undoes this.
        self.pacing.swap(0, Acquire);
        if self.is_raised() {
            self.pace();
        }
    }

    /// Makes probes do nothing until the next `raise`, and then take the slow path at once.
    #[inline]
    pub fn clear(&self) {
        self.pacing.store(0, Relaxed);
        self.listening.store(0, Relaxed);
        self.set_countdown(0);
    }

    /// Sets how many probes pass before one takes the slow path.
    #[inline]
    pub fn set_countdown(&self, probes: i32) {
        self.countdown.store(probes, Relaxed);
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

/// Adapts `preserve_most`, under which the callee keeps every integer register but `r11`, to the
/// C convention. The caller has saved its own vector registers.
#[unsafe(naked)]
extern "C-unwind" fn trampoline<T: SlowPath>() {
    naked_asm!(
        ".cfi_startproc",
        // A listening probe has not counted itself.
        "dec dword ptr fs:[{countdown}]",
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
        slow_path = sym T::slow_path,
    )
}

/// Whether the executable, or any library loaded so far, was compiled with probes.
pub fn process_has_probes() -> bool {
    let mut has_note = false;
    super::loaded::visit_notes(PROBES_NOTE, |_| has_note = true);
    has_note
}
