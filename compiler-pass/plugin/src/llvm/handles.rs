//! Reading and marking the IR.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::iter::successors;

use llvm_sys::core::*;
use llvm_sys::prelude::*;
use llvm_sys::{LLVMAttributeFunctionIndex, LLVMCallConv, LLVMLinkage, LLVMTypeKind};

use super::{Opcode, llvm};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Module(pub(super) LLVMModuleRef);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(crate) struct Function(pub(super) LLVMValueRef);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(crate) struct Block(LLVMBasicBlockRef);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(crate) struct Instruction(pub(super) LLVMValueRef);

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Value(pub(super) LLVMValueRef);

fn present<T>(pointer: *mut T) -> Option<*mut T> {
    (!pointer.is_null()).then_some(pointer)
}

/// LLVM's intrusive lists, each of which ends in null.
fn list<T>(
    first: *mut T,
    next: unsafe extern "C" fn(*mut T) -> *mut T,
) -> impl Iterator<Item = *mut T> {
    successors(present(first), move |&item| present(llvm!(next(item))))
}

pub(super) fn text<'a>(start: *const c_char, len: usize) -> Cow<'a, str> {
    match len {
        0 => "".into(),
        _ => String::from_utf8_lossy(llvm!(std::slice::from_raw_parts(start.cast(), len))),
    }
}

/// `file:line` of a function or an instruction, if it has debug information.
fn place(value: LLVMValueRef) -> Option<String> {
    let line = Some(llvm!(LLVMGetDebugLocLine(value))).filter(|&line| line != 0)?;
    let mut len = 0;
    let file = llvm!(LLVMGetDebugLocFilename(value, &mut len));
    Some(format!("{}:{line}", text(file, len as usize)))
}

fn name<'a>(value: LLVMValueRef) -> Cow<'a, str> {
    let mut len = 0;
    let start = llvm!(LLVMGetValueName2(value, &mut len));
    text(start, len)
}

fn attribute_kind(name: &str) -> u32 {
    llvm!(LLVMGetEnumAttributeKindForName(name.as_ptr().cast(), name.len()))
}

impl Module {
    pub(crate) fn functions(self) -> impl Iterator<Item = Function> {
        list(llvm!(LLVMGetFirstFunction(self.0)), LLVMGetNextFunction).map(Function)
    }

    pub(crate) fn ifunc_resolvers(self) -> impl Iterator<Item = Function> {
        list(llvm!(LLVMGetFirstGlobalIFunc(self.0)), LLVMGetNextGlobalIFunc)
            .filter_map(|ifunc| Value(llvm!(LLVMGetGlobalIFuncResolver(ifunc))).as_function())
    }

    /// The further names of functions, such as C++ constructors have.
    pub(crate) fn aliases(self) -> impl Iterator<Item = (String, Function)> {
        list(llvm!(LLVMGetFirstGlobalAlias(self.0)), LLVMGetNextGlobalAlias).filter_map(|alias| {
            Some((
                name(alias).into_owned(),
                Value(llvm!(LLVMAliasGetAliasee(alias))).as_function()?,
            ))
        })
    }

    pub(crate) fn target(self) -> String {
        llvm!(CStr::from_ptr(LLVMGetTarget(self.0))).to_string_lossy().into_owned()
    }
}

impl Function {
    pub(crate) fn place(self) -> Option<String> {
        place(self.0)
    }

    /// Where it is defined: an empty file and line zero without debug information.
    pub(crate) fn file_and_line(self) -> (String, u32) {
        let mut len = 0;
        let file = llvm!(LLVMGetDebugLocFilename(self.0, &mut len));
        (text(file, len as usize).into_owned(), llvm!(LLVMGetDebugLocLine(self.0)))
    }

    pub(crate) fn name(&self) -> Cow<'_, str> {
        name(self.0)
    }

    /// The entry comes first.
    pub(crate) fn blocks(self) -> impl Iterator<Item = Block> {
        list(llvm!(LLVMGetFirstBasicBlock(self.0)), LLVMGetNextBasicBlock).map(Block)
    }

    pub(crate) fn instructions(self) -> impl Iterator<Item = Instruction> {
        self.blocks().flat_map(Block::instructions)
    }

    pub(crate) fn callees(self) -> impl Iterator<Item = Function> {
        self.instructions().filter_map(Instruction::callee)
    }

    /// Whether this module will emit its code.
    pub(crate) fn is_emitted(self) -> bool {
        llvm!(
            LLVMIsDeclaration(self.0) == 0
                && LLVMGetLinkage(self.0) != LLVMLinkage::LLVMAvailableExternallyLinkage
        )
    }

    /// Whether any other copy that the linker may choose was compiled from the same source.
    pub(crate) fn is_same_everywhere(self) -> bool {
        matches!(
            llvm!(LLVMGetLinkage(self.0)),
            LLVMLinkage::LLVMLinkOnceODRLinkage | LLVMLinkage::LLVMWeakODRLinkage
        )
    }

    /// Whether it must leave every register as it was, even those that it was not compiled to use.
    pub(crate) fn keeps_all_registers(self) -> bool {
        self.has_mark("no_caller_saved_registers")
            || llvm!(LLVMGetFunctionCallConv(self.0)) == LLVMCallConv::LLVMX86INTRCallConv as u32
    }

    pub(crate) fn is_intrinsic(self) -> bool {
        llvm!(LLVMGetIntrinsicID(self.0)) != 0
    }

    pub(crate) fn is_in_section(self, section: &str) -> bool {
        let own = llvm!(LLVMGetSection(self.0));
        !own.is_null() && llvm!(CStr::from_ptr(own)).to_bytes() == section.as_bytes()
    }

    /// For one of LLVM's own attributes, such as `naked`.
    pub(crate) fn has_attribute(self, name: &str) -> bool {
        !llvm!(LLVMGetEnumAttributeAtIndex(
            self.0,
            LLVMAttributeFunctionIndex,
            attribute_kind(name)
        ))
        .is_null()
    }

    pub(crate) fn has_mark(self, mark: &str) -> bool {
        let (start, len) = (mark.as_ptr().cast(), mark.len() as u32);
        !llvm!(LLVMGetStringAttributeAtIndex(self.0, LLVMAttributeFunctionIndex, start, len))
            .is_null()
    }

    pub(crate) fn mark(self, mark: &str) {
        let (start, len) = (mark.as_ptr().cast(), mark.len() as u32);
        let attribute = llvm!(LLVMCreateStringAttribute(
            LLVMGetTypeContext(LLVMTypeOf(self.0)),
            start,
            len,
            start,
            0
        ));
        llvm!(LLVMAddAttributeAtIndex(self.0, LLVMAttributeFunctionIndex, attribute));
    }
}

impl Block {
    pub(crate) fn ends_in_computed_jump(self) -> bool {
        self.terminator().opcode() == Opcode::LLVMIndirectBr
    }

    pub(crate) fn instructions(self) -> impl Iterator<Item = Instruction> {
        list(llvm!(LLVMGetFirstInstruction(self.0)), LLVMGetNextInstruction).map(Instruction)
    }

    pub(crate) fn terminator(self) -> Instruction {
        Instruction(llvm!(LLVMGetBasicBlockTerminator(self.0)))
    }

    pub(crate) fn successors(self) -> impl Iterator<Item = Block> {
        let last = self.terminator().0;
        (0..llvm!(LLVMGetNumSuccessors(last)))
            .map(move |index| Block(llvm!(LLVMGetSuccessor(last, index))))
    }
}

impl Instruction {
    pub(crate) fn place(self) -> Option<String> {
        place(self.0)
    }

    pub(crate) fn opcode(self) -> Opcode {
        // LLVM 23 has two opcodes in its place, which are no values of this type.
        if self.is_branch() { Opcode::LLVMBr } else { llvm!(LLVMGetInstructionOpcode(self.0)) }
    }

    pub(crate) fn block(self) -> Block {
        Block(llvm!(LLVMGetInstructionParent(self.0)))
    }

    /// For a call: its arguments, and last of all what it calls.
    pub(crate) fn operands(self) -> impl DoubleEndedIterator<Item = Value> + ExactSizeIterator {
        (0..llvm!(LLVMGetNumOperands(self.0)) as u32)
            .map(move |index| Value(llvm!(LLVMGetOperand(self.0, index))))
    }

    pub(crate) fn is_call(self) -> bool {
        matches!(self.opcode(), Opcode::LLVMCall | Opcode::LLVMInvoke | Opcode::LLVMCallBr)
    }

    pub(crate) fn callee(self) -> Option<Function> {
        self.is_call().then(|| self.operands().next_back()?.as_function())?
    }

    pub(crate) fn is_inline_assembly(self) -> bool {
        self.is_call() && !llvm!(LLVMIsAInlineAsm(LLVMGetCalledValue(self.0))).is_null()
    }

    /// Whether this is a call that, or whose callee, has one of LLVM's attributes.
    pub(crate) fn calls_with_attribute(self, name: &str) -> bool {
        let kind = attribute_kind(name);
        self.is_call()
            && !llvm!(LLVMGetCallSiteEnumAttribute(self.0, LLVMAttributeFunctionIndex, kind))
                .is_null()
            || self.callee().is_some_and(|callee| callee.has_attribute(name))
    }

    fn tag_kind(self, name: &str) -> u32 {
        llvm!(LLVMGetMDKindIDInContext(
            LLVMGetTypeContext(LLVMTypeOf(self.0)),
            name.as_ptr().cast(),
            name.len() as u32
        ))
    }

    /// Attaches a number, as metadata.
    pub(crate) fn set_tag(self, name: &str, number: u64) {
        let context = llvm!(LLVMGetTypeContext(LLVMTypeOf(self.0)));
        let mut number =
            llvm!(LLVMValueAsMetadata(LLVMConstInt(LLVMInt64TypeInContext(context), number, 0)));
        let node =
            llvm!(LLVMMetadataAsValue(context, LLVMMDNodeInContext2(context, &mut number, 1)));
        llvm!(LLVMSetMetadata(self.0, self.tag_kind(name), node));
    }

    /// Removes it too.
    pub(crate) fn take_tag(self, name: &str) -> Option<u64> {
        let number = self.tag(name)?;
        llvm!(LLVMSetMetadata(self.0, self.tag_kind(name), std::ptr::null_mut()));
        Some(number)
    }

    pub(crate) fn tag(self, name: &str) -> Option<u64> {
        (llvm!(LLVMHasMetadata(self.0)) != 0).then_some(())?;
        let node = present(llvm!(LLVMGetMetadata(self.0, self.tag_kind(name))))?;
        Value(llvm!(LLVMGetOperand(node, 0))).as_integer()
    }
}

impl Value {
    pub(crate) fn as_function(self) -> Option<Function> {
        present(llvm!(LLVMIsAFunction(self.0))).map(Function)
    }

    pub(crate) fn as_instruction(self) -> Option<Instruction> {
        present(llvm!(LLVMIsAInstruction(self.0))).map(Instruction)
    }

    pub(crate) fn is_constant(self) -> bool {
        llvm!(LLVMIsConstant(self.0)) != 0
    }

    /// Its value, if it is an integer constant of at most 64 bits.
    pub(crate) fn as_integer(self) -> Option<u64> {
        let constant = present(llvm!(LLVMIsAConstantInt(self.0)))?;
        let is_scalar =
            llvm!(LLVMGetTypeKind(LLVMTypeOf(constant))) == LLVMTypeKind::LLVMIntegerTypeKind;
        (is_scalar && llvm!(LLVMGetIntTypeWidth(LLVMTypeOf(constant))) <= 64)
            .then(|| llvm!(LLVMConstIntGetZExtValue(constant)))
    }
}
