//! Any other instruction. It is counted, and its accesses and secrets are followed, but its results
//! are untracked.

use iced_x86::{
    FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register, RflagsBits,
};

use super::{Flags, Step, Stop, VECTORS};
use crate::expr::{Expr, Untracked};
use crate::leaks::Channel;

/// Parts of the mnemonics of instructions that take tens of cycles or more.
const SLOW_MNEMONICS: [&str; 8] =
    ["div", "sqrt", "rdtsc", "rdrand", "rdseed", "cpuid", "fsin", "fcos"];

/// Parts of the mnemonics of instructions whose time depends on their operands.
const DIVIDING: [&str; 5] = ["div", "sqrt", "fprem", "fsin", "fcos"];
const STATUS_FLAGS: u32 =
    RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::CF | RflagsBits::PF;

/// These access memory beyond their operands, or change what later instructions do.
const HIDDEN_EFFECTS: [Mnemonic; 6] =
    [Mnemonic::Bt, Mnemonic::Bts, Mnemonic::Btr, Mnemonic::Btc, Mnemonic::Xlatb, Mnemonic::Std];

fn reads(access: OpAccess) -> bool {
    !matches!(access, OpAccess::Write | OpAccess::None | OpAccess::NoMemAccess)
}

fn writes(access: OpAccess) -> bool {
    matches!(
        access,
        OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite
    )
}

/// The register's indices in the state. The range is empty if the register is not modelled.
pub(super) fn indices(register: Register) -> std::ops::Range<usize> {
    let number = register.full_register().number();
    match number {
        _ if register.is_gpr() => number..number + 1,
        ..16 if register.is_vector_register() => VECTORS + 2 * number..VECTORS + 2 * number + 2,
        _ => 0..0,
    }
}

impl Step<'_, '_> {
    pub(super) fn unmodelled(&mut self) -> Result<(), Stop> {
        let (instruction, mut factory) = (self.instruction, InstructionInfoFactory::new());
        let info = factory.info(&instruction);
        let in_memory = (0..instruction.op_count())
            .filter(|&operand| instruction.op_kind(operand) == OpKind::Memory);
        let (memory, bytes) = (info.used_memory(), instruction.memory_size().size() as u32);
        let is_masked =
            instruction.op_mask() != Register::None || self.mnemonic().contains("maskmov");
        if instruction.flow_control() != FlowControl::Next
            || instruction.is_privileged()
            || instruction.is_vsib()
            || instruction.is_stack_instruction()
            || instruction.is_string_instruction()
            || HIDDEN_EFFECTS.contains(&instruction.mnemonic())
            || in_memory.count() != memory.len()
            || !memory.is_empty() && (is_masked || bytes == 0)
        {
            return Err(Stop::Unsupported(
                self.here(format_args!("`{}`, which is not modelled, is run", self.mnemonic())),
            ));
        }

        let read = info
            .used_registers()
            .iter()
            .filter(|used| reads(used.access()))
            .map(|used| used.register());
        let mut inputs: Vec<Expr> =
            read.clone().flat_map(indices).map(|index| self.state.registers[index]).collect();
        if memory.iter().any(|used| reads(used.access())) {
            inputs.extend(self.load(self.address()?, bytes)?);
        }
        let is_hidden = |register: Register| {
            indices(register).is_empty() && !register.is_segment_register() || register.size() > 16
        };
        let is_secret = inputs.iter().any(|input| input.has_secret)
            || instruction.rflags_read() != 0 && self.state.flags.has_secret()
            || self.state.has_hidden_secret && read.clone().any(is_hidden);
        let why = Untracked::At(self.state.ip);
        let untracked =
            |step: &mut Self, width| step.explorer.world.untracked(why, is_secret, width);
        let result = untracked(self, 64);
        if SLOW_MNEMONICS.iter().any(|part| self.mnemonic().contains(part)) {
            self.note_slow_instruction();
        }
        // `divide` has already checked the operands of an integer division.
        let is_integer = matches!(instruction.mnemonic(), Mnemonic::Div | Mnemonic::Idiv);
        if !is_integer && DIVIDING.iter().any(|part| self.mnemonic().contains(part)) {
            self.check_for_leak(result, Channel::Division)?;
        }

        if memory.iter().any(|used| writes(used.access())) {
            let parts: Vec<_> = (0..bytes)
                .step_by(8)
                .map(|start| untracked(self, 8 * (bytes - start).min(8)))
                .collect();
            self.store(self.address()?, &parts)?;
        }
        for register in info
            .used_registers()
            .iter()
            .filter(|used| writes(used.access()))
            .map(|used| used.register())
        {
            for index in indices(register) {
                // A write to 8 or 16 bits keeps the rest of the register, which may be secret.
                let is_whole = register.size() >= 4;
                self.state.registers[index] = if is_whole {
                    untracked(self, 64)
                } else {
                    self.untracked(&[result, self.state.registers[index]], 64)
                };
            }
        }
        self.state.has_hidden_secret |= is_secret;
        if instruction.rflags_modified() != 0 {
            let keeps_secret = instruction.rflags_modified() & STATUS_FLAGS != STATUS_FLAGS
                && self.state.flags.has_secret();
            self.state.flags = Flags::of_untracked(self.explorer.world.untracked(
                why,
                is_secret || keeps_secret,
                64,
            ));
        }
        Ok(())
    }

    /// Notes for a warning that this instruction takes far longer than most.
    pub(super) fn note_slow_instruction(&mut self) {
        if self.state.model_depth.is_none() {
            let (site, mnemonic) = (self.state.site(&self.explorer.world), self.mnemonic());
            self.explorer.caveats.note_slow_instruction(site, mnemonic);
        }
    }
}
