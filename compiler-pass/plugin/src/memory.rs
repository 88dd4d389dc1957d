//! Makes large calls of `memcpy`, `memmove` and `memset` preemptible.
//!
//! Each call goes to a shared function instead. That jumps on to the C library if the size is small, as the linker's stub
//! would have. Otherwise it calls the library for one piece after another, with a probe in between.

use crate::emit::{DONE_MARK, Emitter};
use crate::llvm::{Function, Instruction, Module};

/// This takes about a microsecond from main memory, and is enough for the library's fastest method.
const PIECE_BYTES: u64 = 8 << 10;

/// Whether the call does at most one piece between probes, now or once it has been redirected.
pub(crate) fn is_bounded(call: Instruction) -> bool {
    call.memory_operation().is_some()
}

/// Redirects the calls that may be large. It replaces them, so no handle on one may be used afterwards.
pub(crate) fn split_large_calls(module: Module, functions: &[Function], emitter: &mut Emitter) {
    let instructions = functions.iter().flat_map(|function| function.instructions());
    let may_be_large = |call: Instruction| {
        let operation = call.memory_operation()?;
        let bytes = call.operands().nth(2)?.as_integer();
        bytes.is_none_or(|bytes| bytes > PIECE_BYTES).then_some((call, operation))
    };
    for (call, operation) in instructions.filter_map(may_be_large).collect::<Vec<_>>() {
        let in_pieces = module.add_piecewise(operation, PIECE_BYTES, emitter.heavy_probe());
        in_pieces.mark(DONE_MARK);
        call.redirect_memory_operation(in_pieces);
    }
}
