//! How much work an instruction is: about one unit for each machine instruction, and more for the
//! few that take many cycles.

use std::collections::HashSet;

use concord_placement::Work;

use crate::emit;
use crate::llvm::{Block, Instruction, NaturalLoop, Opcode};

/// Division, square roots and locked instructions.
const SLOW: Work = 20;
/// A maths function that the code generator turns into a call.
const LIBRARY_MATHS: Work = 48;
/// The call or jump, and the callee's saving and restoring of registers.
const CALL: Work = 4;
/// Charged to a load by which a loop follows pointers, since it may miss the cache in every iteration.
const POINTER_CHASE: Work = 64;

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

/// Makes each load count as more work if its address depends on what it returned in the previous iteration.
pub(crate) fn charge_pointer_chases(the_loop: &NaturalLoop) {
    let blocks: HashSet<Block> = the_loop.blocks.iter().copied().collect();
    let phis = the_loop.blocks[0].instructions().take_while(|phi| phi.opcode() == Opcode::LLVMPHI);
    for load in phis.flat_map(|phi| loads_on_cycle(phi, &blocks)) {
        // An interpreter's jumps make its next instruction depend on the last, but those lie side by side.
        if !load.block().ends_in_computed_jump() {
            emit::charge(load, POINTER_CHASE);
        }
    }
}

/// The last load on each chain of values that leads from `phi` back to it.
fn loads_on_cycle(phi: Instruction, blocks: &HashSet<Block>) -> Vec<Instruction> {
    /// Real chains are short, and this keeps huge loops cheap to compile.
    const MAX_VISITS: usize = 64;
    let mut seen = HashSet::new();
    let mut loads = Vec::new();
    let mut pending = vec![(phi, None)];
    while let Some((instruction, load)) = pending.pop()
        && seen.len() < MAX_VISITS
    {
        let load = load.or((instruction.opcode() == Opcode::LLVMLoad).then_some(instruction));
        for source in instruction.operands().filter_map(|operand| operand.as_instruction()) {
            if source == phi {
                loads.extend(load);
            } else if blocks.contains(&source.block()) && seen.insert((source, load)) {
                pending.push((source, load));
            }
        }
    }
    loads
}
