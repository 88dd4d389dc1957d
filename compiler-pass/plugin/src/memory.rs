//! Makes large calls of `memcpy`, `memmove` and `memset` preemptible.
//!
//! Each call goes to a shared function instead. That jumps on to the C library if the size is small, as the linker's stub
//! would have. Otherwise it calls the library for one piece after another, with a probe in between.

use crate::emit::{DONE_MARK, Emitter};
use crate::llvm::{Function, Instruction};

/// This takes about a microsecond from main memory, and is enough for the library's fastest method.
const PIECE_BYTES: u64 = 8 << 10;

/// Redirects the calls that may be large. It replaces them, so no handle on one may be used afterwards.
pub(crate) fn split_large_copies(functions: &[Function], emitter: &mut Emitter) {
    let may_be_large = |call: &Instruction| {
        let bytes = || call.operands().nth(2)?.as_integer();
        call.is_library_copy() && bytes().is_none_or(|bytes| bytes > PIECE_BYTES)
    };
    let instructions = functions.iter().flat_map(|function| function.instructions());
    for call in instructions.filter(may_be_large).collect::<Vec<_>>() {
        call.copy_in_pieces(PIECE_BYTES, emitter.heavy_probe()).mark(DONE_MARK);
    }
}
