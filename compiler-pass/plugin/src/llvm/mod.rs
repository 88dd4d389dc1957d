//! Safe handles on the parts of LLVM that the pass needs.
//!
//! Only functions that LLVM 19 has may be called, although the bindings are those of 22.
//!
//! Handles exist only while LLVM has lent a module to the pass, which uses none after
//! it has deleted the thing, so they are always valid. Their types stand for LLVM's classes. That is the safety argument
//! of every call in this module.

mod bridge;
mod builder;
mod handles;

pub(crate) use bridge::{Analyses, Frame, NaturalLoop, unroll};
pub(crate) use builder::Builder;
pub(crate) use handles::{Block, Function, Instruction, Module, Value};
pub(crate) use llvm_sys::LLVMOpcode as Opcode;

/// Calls into LLVM with handles of the right classes.
macro_rules! llvm {
    ($call:expr) => {
        // SAFETY: see this module's documentation.
        unsafe { $call }
    };
}
use llvm;
