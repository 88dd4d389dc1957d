//! The Rust side of `bridge/bridge.cpp`.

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

/// A test at the end of a loop's iteration that leaves after a number of iterations known at its start.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct CountedExit {
    pub(crate) branch: Instruction,
    /// How often it goes back to the header.
    repeats: Value,
    has_other_exits: bool,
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
    fn concord_gate_loop(preheader: Block, header: Block, period: u32) -> Instruction;
    fn concord_count_exit(analyses: Analyses, header: Block, exit: *mut CountedExit) -> bool;
    fn concord_strip_mine_loop(
        preheader: Block,
        header: Block,
        exit: CountedExit,
        bits: u32,
    ) -> Instruction;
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

    /// If the loop has such an exit and counting is cheap, has its preheader count the iterations.
    pub(crate) fn count_exit(self, the_loop: &NaturalLoop) -> Option<CountedExit> {
        let mut exit = std::mem::MaybeUninit::uninit();
        llvm!(
            concord_count_exit(self, the_loop.blocks[0], exit.as_mut_ptr())
                .then(|| exit.assume_init())
        )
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
    /// Whether every use is a call in this module, and not a tail call.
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

    /// Adds a block to the loop with this header that runs once in `period` iterations. Returns its
    /// terminator.
    pub(crate) fn gate_loop(self, preheader: Block, period: u32) -> Instruction {
        llvm!(concord_gate_loop(preheader, self, period))
    }

    /// Like [`gate_loop`](Self::gate_loop), for a period of `2^bits`, at no cost in each iteration:
    /// the gate's counter takes the place of the loop's own test. The latch's first successor then
    /// leads to the gate, and its second to the next iteration.
    pub(crate) fn strip_mine_loop(
        self,
        preheader: Block,
        exit: CountedExit,
        bits: u32,
    ) -> Instruction {
        llvm!(concord_strip_mine_loop(preheader, self, exit, bits))
    }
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
