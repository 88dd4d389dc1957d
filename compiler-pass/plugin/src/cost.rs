//! How much work an instruction is: about one unit for each machine instruction, and more for the
//! few that take many cycles.

use std::collections::HashSet;

use concord_placement::Work;

use crate::llvm::{Block, Instruction, NaturalLoop, Opcode};

/// Division, square roots and locked instructions.
const SLOW: Work = 20;
/// A maths function that the code generator turns into a call.
const LIBRARY_MATHS: Work = 48;
/// The call or jump, and the callee's saving and restoring of registers.
const CALL: Work = 4;
/// Charged to each iteration of a loop that follows pointers, since every iteration may miss the cache.
pub(crate) const POINTER_CHASE: Work = 64;

/// The work that a probe outside a gate subtracts from the countdown.
pub(crate) const BETWEEN_PROBES: Work = 64;
/// The work that a frequent probe subtracts. The runtime puts the same amount in the pacing byte.
pub(crate) const BETWEEN_FREQUENT_PROBES: Work = 32;

/// Up to this size, a fixed `memcpy` or `memset` is plain work.
const SMALL_COPY_BYTES: u64 = 1024;
const COPY_BYTES_PER_UNIT: u64 = 16;

const FREE_INTRINSICS: &[&str] =
    &["lifetime.", "assume", "experimental.noalias.", "invariant.", "dbg.", "expect", "fake.use"];
const MATHS_INTRINSICS: &[&str] =
    &["pow", "exp.", "exp2", "exp10", "log", "sin", "cos", "tan", "asin", "acos", "atan"];

/// The work of an instruction, or `None` for a call whose work depends on the callee.
pub(crate) fn work(instruction: Instruction) -> Option<Work> {
    use Opcode::*;
    let has_constant =
        |index| instruction.operands().nth(index).is_some_and(|operand| operand.is_constant());
    Some(match instruction.opcode() {
        LLVMPHI | LLVMAlloca | LLVMBitCast | LLVMPtrToInt | LLVMIntToPtr | LLVMTrunc | LLVMZExt
        | LLVMFreeze | LLVMExtractValue | LLVMInsertValue | LLVMUnreachable | LLVMGetElementPtr => {
            0
        }
        LLVMBr if instruction.operands().len() == 1 => 0,
        LLVMUDiv | LLVMSDiv | LLVMURem | LLVMSRem if has_constant(1) => 4,
        LLVMUDiv | LLVMSDiv | LLVMURem | LLVMSRem | LLVMFDiv | LLVMAtomicRMW
        | LLVMAtomicCmpXchg | LLVMFence => SLOW,
        LLVMFRem => LIBRARY_MATHS,
        LLVMSwitch | LLVMRet => 4,
        _ if instruction.is_inline_assembly() => 4,
        _ if instruction.is_call() => return intrinsic_work(instruction),
        _ => 1,
    })
}

/// The caller's part of a call.
pub(crate) fn call_overhead(call: Instruction) -> Work {
    CALL + call.operands().len() as Work
}

fn intrinsic_work(call: Instruction) -> Option<Work> {
    let callee = call.callee().filter(|callee| callee.is_intrinsic())?;
    let name = callee.name();
    let is_any =
        |prefixes: &[&str]| prefixes.iter().any(|prefix| name["llvm.".len()..].starts_with(prefix));
    if is_any(&["memcpy", "memmove", "memset"]) {
        let bytes =
            call.operands().nth(2)?.as_integer().filter(|&bytes| bytes <= SMALL_COPY_BYTES)?;
        Some(2 + bytes / COPY_BYTES_PER_UNIT)
    } else if is_any(FREE_INTRINSICS) {
        Some(0)
    } else if is_any(MATHS_INTRINSICS) {
        Some(LIBRARY_MATHS)
    } else if is_any(&["sqrt", "x86.sse2.pause", "masked.gather", "masked.scatter"]) {
        Some(SLOW)
    } else {
        Some(1)
    }
}

/// Whether some load's address depends on what a load in the previous iteration returned.
pub(crate) fn chases_pointers(the_loop: &NaturalLoop) -> bool {
    let blocks: HashSet<Block> = the_loop.blocks.iter().copied().collect();
    let header = the_loop.blocks[0].instructions();
    header
        .take_while(|phi| phi.opcode() == Opcode::LLVMPHI)
        .any(|phi| feeds_itself_through_load(phi, &blocks))
}

fn feeds_itself_through_load(phi: Instruction, blocks: &HashSet<Block>) -> bool {
    /// Real chains are short, and this keeps huge loops cheap to compile.
    const MAX_VISITS: usize = 64;
    let mut seen = HashSet::new();
    let mut pending = vec![(phi, false)];
    while let Some((instruction, past_load)) = pending.pop()
        && seen.len() < MAX_VISITS
    {
        let past_load = past_load || instruction.opcode() == Opcode::LLVMLoad;
        for source in instruction.operands().filter_map(|operand| operand.as_instruction()) {
            if source == phi && past_load {
                return true;
            }
            if source != phi && blocks.contains(&source.block()) && seen.insert((source, past_load))
            {
                pending.push((source, past_load));
            }
        }
    }
    false
}
