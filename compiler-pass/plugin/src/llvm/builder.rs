//! Adding instructions.

use llvm_sys::core::*;
use llvm_sys::prelude::*;
use llvm_sys::{LLVMCallConv, LLVMInlineAsmDialect, LLVMIntPredicate};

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

    /// Tests the byte at `offset` from the thread pointer, which is either 0 or 255. Returns the
    /// first instruction added, and the result.
    pub(crate) fn is_thread_byte_set(&self, offset: u64) -> (Instruction, Value) {
        let byte = llvm!(LLVMInt8TypeInContext(self.context));
        if std::env::var_os("CX_LOAD").is_some() {
            let load = self.load_thread(byte, offset);
            llvm!(LLVMSetVolatile(load, 1));
            return (Instruction(load), self.compare_with_zero(LLVMIntPredicate::LLVMIntNE, load));
        }
        // A comparison with a register fuses with its branch into one operation, and one with a
        // constant does not. The stack pointer is aligned, so its low byte is always below 255.
        let (code, result) = (format!("cmpb %spl, %fs:{offset}"), "={@cca},~{flags}");
        let signature = llvm!(LLVMFunctionType(byte, std::ptr::null_mut(), 0, 0));
        let (has_side_effects, dialect) = (1, LLVMInlineAsmDialect::LLVMInlineAsmDialectATT);
        let assembly = llvm!(LLVMGetInlineAsm(
            signature,
            code.as_ptr().cast(),
            code.len(),
            result.as_ptr().cast(),
            result.len(),
            has_side_effects,
            0,
            dialect,
            0
        ));
        let test = llvm!(LLVMBuildCall2(
            self.builder,
            signature,
            assembly,
            std::ptr::null_mut(),
            0,
            UNNAMED
        ));
        Instruction(test).add_call_attribute("nounwind");
        (Instruction(test), self.compare_with_zero(LLVMIntPredicate::LLVMIntNE, test))
    }

    /// Subtracts `amount` from the 32-bit integer at `offset` from the thread pointer, and says
    /// whether it is now negative.
    pub(crate) fn count_down_thread_integer(&self, offset: u64, amount: u64) -> Value {
        let integer = llvm!(LLVMInt32TypeInContext(self.context));
        let old = self.load_thread(integer, offset);
        let new = llvm!(LLVMBuildSub(self.builder, old, LLVMConstInt(integer, amount, 0), UNNAMED));
        llvm!(LLVMBuildStore(self.builder, new, self.thread_address(offset)));
        self.compare_with_zero(LLVMIntPredicate::LLVMIntSLT, new)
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
