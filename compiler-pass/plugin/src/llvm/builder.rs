//! Adding instructions.

use llvm_sys::core::*;
use llvm_sys::prelude::*;
use llvm_sys::{LLVMCallConv, LLVMIntPredicate, LLVMTailCallKind};

use super::{Function, Instruction, Value, llvm};

/// The address space that x86-64 reaches through the FS segment.
const THREAD_RELATIVE: u32 = 257;
const UNNAMED: *const std::ffi::c_char = c"".as_ptr();

/// Inserts instructions before a given one, with its source location.
pub(crate) struct Builder {
    builder: LLVMBuilderRef,
    context: LLVMContextRef,
}

impl Builder {
    pub(crate) fn before(instruction: Instruction) -> Self {
        let context = llvm!(LLVMGetTypeContext(LLVMTypeOf(instruction.0)));
        let builder = llvm!(LLVMCreateBuilderInContext(context));
        llvm!(LLVMPositionBuilderBefore(builder, instruction.0));
        Self { builder, context }
    }

    fn thread_address(&self, offset: u64) -> LLVMValueRef {
        let offset = llvm!(LLVMConstInt(LLVMInt64TypeInContext(self.context), offset, 0));
        llvm!(LLVMConstIntToPtr(offset, LLVMPointerTypeInContext(self.context, THREAD_RELATIVE)))
    }

    fn load_thread(&self, kind: LLVMTypeRef, offset: u64) -> LLVMValueRef {
        llvm!(LLVMBuildLoad2(self.builder, kind, self.thread_address(offset), UNNAMED))
    }

    fn compare_with_zero(&self, predicate: LLVMIntPredicate, value: LLVMValueRef) -> Value {
        Value(llvm!(LLVMBuildICmp(
            self.builder,
            predicate,
            value,
            LLVMConstNull(LLVMTypeOf(value)),
            UNNAMED
        )))
    }

    fn load_thread_byte(&self, offset: u64) -> LLVMValueRef {
        let load = self.load_thread(llvm!(LLVMInt8TypeInContext(self.context)), offset);
        // A volatile load is never hoisted, or merged with another.
        llvm!(LLVMSetVolatile(load, 1));
        load
    }

    /// The load of the byte at `offset` from the thread pointer, and whether it is not zero.
    pub(crate) fn is_thread_byte_set(&self, offset: u64) -> (Instruction, Value) {
        let load = self.load_thread_byte(offset);
        (Instruction(load), self.compare_with_zero(LLVMIntPredicate::LLVMIntNE, load))
    }

    /// Subtracts `amount` from the 32-bit integer at `offset` from the thread pointer, and says whether it is now negative.
    pub(crate) fn count_down_thread_integer(&self, offset: u64, amount: u64) -> Value {
        self.count_down(
            offset,
            llvm!(LLVMConstInt(LLVMInt32TypeInContext(self.context), amount, 0)),
        )
    }

    /// Subtracts the byte at `byte_offset` from the 32-bit integer at `offset`. Returns that byte's load, and whether the
    /// integer is now negative.
    pub(crate) fn count_down_by_thread_byte(
        &self,
        offset: u64,
        byte_offset: u64,
    ) -> (Instruction, Value) {
        let integer = llvm!(LLVMInt32TypeInContext(self.context));
        let load = self.load_thread_byte(byte_offset);
        let amount = llvm!(LLVMBuildZExt(self.builder, load, integer, UNNAMED));
        (Instruction(load), self.count_down(offset, amount))
    }

    fn count_down(&self, offset: u64, amount: LLVMValueRef) -> Value {
        let old = self.load_thread(llvm!(LLVMTypeOf(amount)), offset);
        let new = llvm!(LLVMBuildSub(self.builder, old, amount, UNNAMED));
        llvm!(LLVMBuildStore(self.builder, new, self.thread_address(offset)));
        self.compare_with_zero(LLVMIntPredicate::LLVMIntSLT, new)
    }

    pub(crate) fn byte_variable(&self) -> Instruction {
        Instruction(llvm!(LLVMBuildAlloca(
            self.builder,
            LLVMInt8TypeInContext(self.context),
            UNNAMED
        )))
    }

    pub(crate) fn store_byte(&self, variable: Instruction, value: u8) {
        let value = llvm!(LLVMConstInt(LLVMInt8TypeInContext(self.context), value.into(), 0));
        llvm!(LLVMBuildStore(self.builder, value, variable.0));
    }

    /// Adds the byte at `offset` from the thread pointer to `variable`. Returns that byte's load, and whether the sum has carried.
    pub(crate) fn add_thread_byte(
        &self,
        variable: Instruction,
        offset: u64,
    ) -> (Instruction, Value) {
        let old = llvm!(LLVMBuildLoad2(
            self.builder,
            LLVMInt8TypeInContext(self.context),
            variable.0,
            UNNAMED
        ));
        let load = self.load_thread_byte(offset);
        let new = llvm!(LLVMBuildAdd(self.builder, old, load, UNNAMED));
        llvm!(LLVMBuildStore(self.builder, new, variable.0));
        let has_carried =
            llvm!(LLVMBuildICmp(self.builder, LLVMIntPredicate::LLVMIntULT, new, old, UNNAMED));
        (Instruction(load), Value(has_carried))
    }

    /// Calls with `preserve_most`, under which the caller saves only the vector registers that it
    /// needs. `preserve_all` would be cheaper still, but does not keep their upper halves.
    fn call(&self, function: LLVMValueRef) -> Instruction {
        let signature = llvm!(LLVMFunctionType(
            LLVMVoidTypeInContext(self.context),
            std::ptr::null_mut(),
            0,
            0
        ));
        let call = llvm!(LLVMBuildCall2(
            self.builder,
            signature,
            function,
            std::ptr::null_mut(),
            0,
            UNNAMED
        ));
        llvm!(LLVMSetInstructionCallConv(call, LLVMCallConv::LLVMPreserveMostCallConv as u32));
        Instruction(call)
    }

    /// Calls a function made by `Module::add_preserving_function`.
    pub(crate) fn call_preserving(&self, function: Function) -> Instruction {
        self.call(function.0)
    }

    /// Replaces the terminator of this builder's block, in a `preserve_most` function, with a jump
    /// to the address at `offset` from the thread pointer.
    pub(crate) fn jump_to_thread_function(self, offset: u64) {
        let replaced = llvm!(LLVMGetBasicBlockTerminator(LLVMGetInsertBlock(self.builder)));
        let call =
            self.call(self.load_thread(llvm!(LLVMPointerTypeInContext(self.context, 0)), offset));
        llvm!(LLVMSetTailCallKind(call.0, LLVMTailCallKind::LLVMTailCallKindMustTail));
        llvm!(LLVMBuildRetVoid(self.builder));
        llvm!(LLVMInstructionEraseFromParent(replaced));
    }
}

impl Drop for Builder {
    fn drop(&mut self) {
        llvm!(LLVMDisposeBuilder(self.builder));
    }
}
