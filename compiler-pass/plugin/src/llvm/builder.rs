//! Adding instructions.

use llvm_sys::core::*;
use llvm_sys::prelude::*;
use llvm_sys::{LLVMCallConv, LLVMIntPredicate};

use super::{Instruction, Value, llvm};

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
        let context = llvm!(LLVMGetValueContext(instruction.0));
        let builder = llvm!(LLVMCreateBuilderInContext(context));
        llvm!(LLVMPositionBuilderBefore(builder, instruction.0));
        Self { builder, context }
    }

    fn thread_address(&self, offset: u64) -> LLVMValueRef {
        let offset = llvm!(LLVMConstInt(LLVMInt64TypeInContext(self.context), offset, 0));
        llvm!(LLVMConstIntToPtr(offset, LLVMPointerTypeInContext(self.context, THREAD_RELATIVE)))
    }

    /// Volatile, so that it is never hoisted or merged with another.
    fn load_thread(&self, kind: LLVMTypeRef, offset: u64) -> LLVMValueRef {
        let load = llvm!(LLVMBuildLoad2(self.builder, kind, self.thread_address(offset), UNNAMED));
        llvm!(LLVMSetVolatile(load, 1));
        load
    }

    /// The load of the byte at `offset` from the thread pointer, and whether it is not zero.
    pub(crate) fn is_thread_byte_set(&self, offset: u64) -> (Instruction, Value) {
        let byte = llvm!(LLVMInt8TypeInContext(self.context));
        let load = self.load_thread(byte, offset);
        let is_set = llvm!(LLVMBuildICmp(
            self.builder,
            LLVMIntPredicate::LLVMIntNE,
            load,
            LLVMConstNull(byte),
            UNNAMED
        ));
        (Instruction(load), Value(is_set))
    }

    /// Subtracts `amount` from the 32-bit integer at `offset` from the thread pointer.
    pub(crate) fn decrease_thread_integer(&self, offset: u64, amount: u64) {
        let integer = llvm!(LLVMInt32TypeInContext(self.context));
        let old = self.load_thread(integer, offset);
        let new = llvm!(LLVMBuildSub(self.builder, old, LLVMConstInt(integer, amount, 0), UNNAMED));
        llvm!(LLVMSetVolatile(LLVMBuildStore(self.builder, new, self.thread_address(offset)), 1));
    }

    /// Calls the `preserve_most` function whose address is at `offset` from the thread pointer.
    pub(crate) fn call_thread_function(&self, offset: u64) {
        let function = self.load_thread(llvm!(LLVMPointerTypeInContext(self.context, 0)), offset);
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
        // `preserve_all` would be cheaper still, but does not keep the upper halves of vectors.
        llvm!(LLVMSetInstructionCallConv(call, LLVMCallConv::LLVMPreserveMostCallConv as u32));
        Instruction(call).add_call_attribute("nounwind");
    }
}

impl Drop for Builder {
    fn drop(&mut self) {
        llvm!(LLVMDisposeBuilder(self.builder));
    }
}
