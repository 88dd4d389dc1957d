//! Writing probes into the IR, and recognising them again.
//!
//! ```text
//! if fs:[PACING or LISTENING] != 0 {      // almost never, except on a core that times itself
//!     fs:[COUNTDOWN] -= work;             // these two lines only in a pacing probe that runs
//!     if fs:[COUNTDOWN] < 0               // often; the slow path does the same for the others
//!         call fs:[SLOW_PATH];
//! }
//! ```
//!
//! `runtime/src/arch/probe.rs` is the other half, and says why these places are free to use.

use concord_placement::{LoopBound, Probe, Work};

use crate::llvm::{Block, Builder, Instruction, Module, NaturalLoop};

const PACING_BYTE: u64 = 0x60;
const LISTENING_BYTE: u64 = 0x61;
const COUNTDOWN: u64 = 0x64;
const SLOW_PATH: u64 = 0x68;

/// Tells the runtime that this code has probes. Its type, 1, is the version of the layout above.
const NOTE: &[u8] = b"\x08\0\0\0\0\0\0\0\x01\0\0\0Concord\0";

/// On the instructions that the pass adds, with one of the four values below.
const PART_TAG: &str = "concord.part";
const PACING_TEST: u64 = 0;
const LISTENING_TEST: u64 = 1;
const SLOW_PATH_END: u64 = 2;
const BOOKKEEPING: u64 = 3;

const EXTRA_WORK_TAG: &str = "concord.extra";
/// On a preheader's terminator.
const SHORT_TAG: &str = "concord.short";
const GATED_TAG: &str = "concord.gated";

pub(crate) fn note(module: Module) {
    module.add_note(c"concord_probes_v1", NOTE);
}

/// Inserts a probe. Given the `work` that it stands for, it counts down by itself.
pub(crate) fn probe(before: Instruction, kind: Probe, work: Option<Work>) {
    let (byte, tag) = match kind {
        Probe::Pacing => (PACING_BYTE, PACING_TEST),
        Probe::Listening => (LISTENING_BYTE, LISTENING_TEST),
    };
    let (test, is_set) = Builder::before(before).is_thread_byte_set(byte);
    let mut slow_path = before.insert_rare_block(is_set);
    let added = test.block().instructions().skip_while(|&instruction| instruction != test);
    added.for_each(|instruction| instruction.set_tag(PART_TAG, BOOKKEEPING));
    test.set_tag(PART_TAG, tag);
    slow_path.set_tag(PART_TAG, SLOW_PATH_END);
    if let Some(work) = work {
        let counting = slow_path.block();
        let has_run_out = Builder::before(slow_path).count_down_thread_integer(COUNTDOWN, work);
        slow_path = slow_path.insert_rare_block(has_run_out);
        for end in [counting.terminator(), slow_path] {
            end.set_tag(PART_TAG, SLOW_PATH_END);
        }
    }
    Builder::before(slow_path).call_thread_function(SLOW_PATH);
}

/// Makes `bound` true of the loop that `entry`, its preheader's terminator, leads to.
pub(crate) fn bound_loop(entry: Instruction, header: Block, bound: LoopBound, turn_work: Work) {
    match bound {
        LoopBound::Short(trips) => entry.set_tag(SHORT_TAG, trips),
        LoopBound::Gated(period) => {
            entry.set_tag(GATED_TAG, period);
            let gate = header.gate_loop(entry.block(), period as u32);
            header.instructions().for_each(|counting| counting.set_tag(PART_TAG, BOOKKEEPING));
            probe(gate, Probe::Pacing, Some(period * turn_work));
        }
    }
}

/// What [`bound_loop`] did to the loop. A gated one must still hold its probe.
pub(crate) fn bound_of(the_loop: &NaturalLoop) -> Option<LoopBound> {
    let entry = the_loop.preheader.terminator();
    let has_probe = || the_loop.blocks.iter().any(|&block| is_slow_path(block));
    let gated = || entry.tag(GATED_TAG).filter(|_| has_probe()).map(LoopBound::Gated);
    entry.tag(SHORT_TAG).map(LoopBound::Short).or_else(gated)
}

/// Makes the instruction count as that much more work.
pub(crate) fn charge(instruction: Instruction, work: Work) {
    instruction.set_tag(EXTRA_WORK_TAG, work);
}

pub(crate) fn extra_work(instruction: Instruction) -> Work {
    instruction.tag(EXTRA_WORK_TAG).unwrap_or(0)
}

pub(crate) fn is_ours(instruction: Instruction) -> bool {
    instruction.tag(PART_TAG).is_some()
}

/// The probe that starts at the instruction, if any.
pub(crate) fn probe_at(instruction: Instruction) -> Option<Probe> {
    match instruction.tag(PART_TAG)? {
        PACING_TEST => Some(Probe::Pacing),
        LISTENING_TEST => Some(Probe::Listening),
        _ => None,
    }
}

pub(crate) fn is_slow_path(block: Block) -> bool {
    block.terminator().tag(PART_TAG) == Some(SLOW_PATH_END)
}
