//! The Rust side of `bridge/`.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_void};

use super::handles::text;
use super::{Block, Function, Instruction, Module, Value, llvm};

/// The compiler's cache of facts about functions.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Analyses(*mut c_void);

/// A loop with a single way in.
pub(crate) struct NaturalLoop {
    pub(crate) preheader: Block,
    /// The header comes first.
    pub(crate) blocks: Vec<Block>,
}

/// A function of the source that an instruction is in, perhaps by inlining.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Frame {
    /// Tells this inlined call from all others.
    pub(crate) call: usize,
    function: *const c_char,
    function_len: usize,
    file: *const c_char,
    file_len: usize,
    pub(crate) line: u32,
}

impl Frame {
    pub(crate) fn function(&self) -> Cow<'_, str> {
        text(self.function, self.function_len)
    }

    pub(crate) fn file(&self) -> Cow<'_, str> {
        text(self.file, self.file_len)
    }
}

type LoopVisitor = extern "C" fn(&mut Vec<NaturalLoop>, Block, *const Block, usize);

#[allow(improper_ctypes, reason = "C++ only passes the visitor's state back")]
unsafe extern "C" {
    fn concord_is_branch(instruction: Instruction) -> bool;
    fn concord_forget(analyses: Analyses, function: Function);
    fn concord_prepare(analyses: Analyses, function: Function);
    fn concord_visit_loops(
        analyses: Analyses,
        function: Function,
        state: &mut Vec<NaturalLoop>,
        visit: LoopVisitor,
    );
    fn concord_max_trips(analyses: Analyses, header: Block) -> u32;
    fn concord_has_fixed_trips(analyses: Analyses, header: Block) -> bool;
    fn concord_frame(instruction: Instruction, depth: u32, frame: *mut Frame) -> bool;
    fn concord_first_real(block: Block) -> Instruction;
    fn concord_insert_assembly(before: Instruction, text: *const u8, len: usize);
    fn concord_frequency(analyses: Analyses, block: Block) -> f64;
    fn concord_is_library_function(analyses: Analyses, caller: Function, callee: Function) -> bool;
    fn concord_is_tail_call(instruction: Instruction) -> bool;
    fn concord_has_only_direct_callers(function: Function) -> bool;
    fn concord_is_final(function: Function) -> bool;
    fn concord_insert_rare_block(condition: Value, before: Instruction) -> Instruction;
    fn concord_promote_to_register(variable: Instruction);
    fn concord_is_cold(analyses: Analyses, block: Block) -> bool;
    fn concord_unroll(blocks: *const Block, len: usize) -> bool;
    fn concord_is_library_copy(call: Instruction) -> bool;
    fn concord_copy_in_pieces(call: Instruction, piece_bytes: u64, probe: Function) -> Function;
    fn concord_add_preserving_function(module: Module, name: *const u8, len: usize) -> Function;
    fn concord_require_symbol(module: Module, name: *const c_char);
    fn concord_stop_requiring_symbol(module: Module, name: *const c_char);
    fn concord_fail(module: Module, message: *const u8, len: usize);
    fn concord_add_note(module: Module, name: *const c_char, bytes: *const u8, size: usize);
}

impl Analyses {
    /// Must follow any change to the function's control flow.
    pub(crate) fn forget(self, function: Function) {
        llvm!(concord_forget(self, function));
    }

    /// Makes room for probes without changing the machine code: fixed allocations go first, each
    /// tail call gets its own return, and loops get blocks of their own to enter and leave by.
    pub(crate) fn prepare(self, function: Function) {
        llvm!(concord_prepare(self, function));
    }

    /// The loops that have a preheader, inner ones first.
    pub(crate) fn loops(self, function: Function) -> Vec<NaturalLoop> {
        extern "C" fn collect(
            loops: &mut Vec<NaturalLoop>,
            preheader: Block,
            blocks: *const Block,
            len: usize,
        ) {
            loops.push(NaturalLoop {
                preheader,
                blocks: llvm!(std::slice::from_raw_parts(blocks, len)).to_vec(),
            });
        }
        let mut loops = Vec::new();
        llvm!(concord_visit_loops(self, function, &mut loops, collect));
        loops
    }

    pub(crate) fn max_trips(self, the_loop: &NaturalLoop) -> Option<u64> {
        Some(llvm!(concord_max_trips(self, the_loop.blocks[0])).into()).filter(|&trips| trips > 0)
    }

    pub(crate) fn has_fixed_trips(self, the_loop: &NaturalLoop) -> bool {
        llvm!(concord_has_fixed_trips(self, the_loop.blocks[0]))
    }

    /// Whether size matters more than speed there, by the source, the compiler's options or the build's profile.
    pub(crate) fn is_cold(self, block: Block) -> bool {
        llvm!(concord_is_cold(self, block))
    }

    /// How often the block is expected to run for each call of its function.
    pub(crate) fn frequency(self, block: Block) -> f64 {
        llvm!(concord_frequency(self, block))
    }

    /// Whether `callee` has the name and type of a function of the C or C++ library.
    pub(crate) fn is_library_function(self, caller: Function, callee: Function) -> bool {
        llvm!(concord_is_library_function(self, caller, callee))
    }
}

impl Function {
    /// Whether every use is a call in this module.
    pub(crate) fn has_only_direct_callers(self) -> bool {
        llvm!(concord_has_only_direct_callers(self))
    }

    /// Whether the optimiser may take calls to reach this very body, and not another copy.
    pub(crate) fn is_final(self) -> bool {
        llvm!(concord_is_final(self))
    }
}

impl Instruction {
    /// Whether it is a `br`, with a condition or without.
    pub(super) fn is_branch(self) -> bool {
        llvm!(concord_is_branch(self))
    }

    /// The outermost comes first. There are none without debug information.
    pub(crate) fn frames(self) -> Vec<Frame> {
        let frame = |depth| {
            let mut frame = std::mem::MaybeUninit::uninit();
            llvm!(concord_frame(self, depth, frame.as_mut_ptr()).then(|| frame.assume_init()))
        };
        let mut frames: Vec<_> = (0..).map_while(frame).collect();
        frames.reverse();
        frames
    }

    /// Adds assembly before this, which may change the flags and no other register.
    pub(crate) fn insert_assembly(self, text: &str) {
        llvm!(concord_insert_assembly(self, text.as_ptr(), text.len()));
    }

    /// Whether this is a call that may become a jump. Nothing may be put after one.
    pub(crate) fn is_tail_call(self) -> bool {
        llvm!(concord_is_tail_call(self))
    }

    /// Whether this is, or will become, a call of the C library's `memcpy`, `memmove` or `memset` that may be done in pieces.
    pub(crate) fn is_library_copy(self) -> bool {
        llvm!(concord_is_library_copy(self))
    }

    /// Replaces such a call with one of a shared function, which it returns. That calls `probe` after each piece.
    pub(crate) fn copy_in_pieces(self, piece_bytes: u64, probe: Function) -> Function {
        llvm!(concord_copy_in_pieces(self, piece_bytes, probe))
    }

    /// Replaces a local variable with the values that are stored in it.
    pub(crate) fn promote_to_register(self) {
        llvm!(concord_promote_to_register(self));
    }

    /// Adds a rarely run block before this, entered if `condition`. Returns its terminator.
    pub(crate) fn insert_rare_block(self, condition: Value) -> Instruction {
        llvm!(concord_insert_rare_block(condition, self))
    }
}

impl Block {
    /// The first instruction that another may go before.
    pub(crate) fn first_real(self) -> Instruction {
        llvm!(concord_first_real(self))
    }
}

/// Puts a copy of `blocks` in front of them, inside their loop. They are that loop's header and then the rest of some of its
/// cycles. Where the copy leaves those cycles, it goes on in the original loop. Says whether they could be copied.
pub(crate) fn unroll(blocks: &[Block]) -> bool {
    llvm!(concord_unroll(blocks.as_ptr(), blocks.len()))
}

impl Module {
    /// Makes linking this module fail unless something in the same program defines `symbol`.
    pub(crate) fn require_symbol(self, symbol: &CStr) {
        llvm!(concord_require_symbol(self, symbol.as_ptr()));
    }

    pub(crate) fn stop_requiring_symbol(self, symbol: &CStr) {
        llvm!(concord_stop_requiring_symbol(self, symbol.as_ptr()));
    }

    /// Adds a hidden `preserve_most` function, of which the linker keeps one copy. Also returns its
    /// one instruction, a return.
    pub(crate) fn add_preserving_function(self, name: &str) -> (Function, Instruction) {
        let function = llvm!(concord_add_preserving_function(self, name.as_ptr(), name.len()));
        (function, function.instructions().next().expect("it has a body"))
    }

    /// Has the compiler report an error.
    pub(crate) fn fail(self, message: &str) {
        llvm!(concord_fail(self, message.as_ptr(), message.len()));
    }

    /// Adds an ELF note, of which the linker keeps one copy.
    pub(crate) fn add_note(self, symbol: &CStr, bytes: &[u8]) {
        llvm!(concord_add_note(self, symbol.as_ptr(), bytes.as_ptr(), bytes.len()));
    }
}
