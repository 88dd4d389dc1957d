//! Executes one x86 instruction on expressions.
//!
//! When a path forks, the copy runs the same instruction again from its start. So an instruction
//! must make its decisions before it changes the state, and its accesses count only once it is
//! done.

mod address;
mod builtins;
mod calls;
mod control;
mod decide;
mod flags;
mod integer;
mod join;
mod memory;
mod state;
mod unmodelled;
mod unspecified;
mod vector;

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

pub(crate) use self::flags::Flags;
pub(crate) use self::memory::Offset;
pub(crate) use self::state::*;
use crate::explore::{Explorer, Goal};
use crate::expr::{Expr, Sum, Untracked};
use crate::line_range::LineRange;
use crate::path::Path;
use crate::world::{ObjectId, ObjectOrigin, STACK};

/// A general register's index in the state, its lowest bit and its width.
fn part(register: Register) -> (usize, u32, u32) {
    let is_high_byte = (Register::AH..=Register::BH).contains(&register);
    (
        register.full_register().number(),
        if is_high_byte { 8 } else { 0 },
        8 * register.size() as u32,
    )
}

pub(crate) struct Step<'a, 'program> {
    explorer: &'a mut Explorer<'program>,
    state: &'a mut State,
    /// Receives the paths that fork from this one.
    forks: &'a mut Vec<Path>,
    instruction: Instruction,
    accesses: Vec<Access>,
    next: u64,
}

impl<'a, 'program> Step<'a, 'program> {
    pub(crate) fn run(
        explorer: &'a mut Explorer<'program>,
        state: &'a mut State,
        forks: &'a mut Vec<Path>,
    ) -> Result<(), Stop> {
        let code = explorer.world.program.code.get(&state.ip);
        let mut step = Self::new(explorer, state, forks);
        let Some(code) = code.filter(|_| !step.is_replaced()) else { return step.leave_code() };
        code.names.iter().for_each(|(name, register)| step.name(name, *register));
        step.note_secrets();
        step.state.has_exposed_stack |= step.exposes_stack();
        let is_charged = step.state.model_depth.is_none();
        let done = step
            .control()
            .or_else(|| step.integer())
            .or_else(|| step.vector())
            .unwrap_or_else(|| step.unmodelled());
        if is_charged && matches!(done, Ok(()) | Err(Stop::Returned)) {
            step.charge();
        }
        done.map(|()| step.state.go_to(step.next))
    }

    fn new(
        explorer: &'a mut Explorer<'program>,
        state: &'a mut State,
        forks: &'a mut Vec<Path>,
    ) -> Self {
        let code = explorer.world.program.code.get(&state.ip);
        let instruction = code.map(|code| code.instruction).unwrap_or_default();
        let next = instruction.next_ip();
        Self { explorer, state, forks, instruction, accesses: Vec::new(), next }
    }

    /// Whether the instruction gives the program the address of a local variable.
    fn exposes_stack(&self) -> bool {
        let (instruction, world) = (&self.instruction, &self.explorer.world);
        let is_local = |register: Register| {
            register.is_gpr64()
                && self.register(register).slide() == Some(world.objects[STACK].slide)
        };
        let saves_frame = |address| {
            let before = world.program.code.get(&address).map(|code| code.instruction);
            before.is_some_and(|one| {
                (one.mnemonic(), one.op0_register()) == (Mnemonic::Push, Register::RBP)
            })
        };
        match (instruction.mnemonic(), instruction.op0_register()) {
            _ if self.state.has_exposed_stack => false,
            (Mnemonic::Push, register) => register == Register::RSP,
            (_, Register::RSP) => false,
            (Mnemonic::Mov, Register::RBP) if saves_frame(self.state.came_from) => false,
            (Mnemonic::Lea, _) => is_local(instruction.memory_base()),
            _ => (1..instruction.op_count())
                .any(|operand| is_local(instruction.op_register(operand))),
        }
    }

    fn note_secrets(&mut self) {
        if self.explorer.goal == Goal::Leaks && !self.explorer.findings.has_read_secret {
            let operands = (0..self.instruction.op_count())
                .map(|operand| self.instruction.op_register(operand));
            let mut registers =
                operands.chain([self.instruction.memory_base(), self.instruction.memory_index()]);
            self.explorer.findings.has_read_secret = registers.any(|register| {
                unmodelled::indices(register).any(|index| self.state.registers[index].has_secret)
            });
        }
    }

    fn name(&mut self, name: &str, register: Register) {
        let value = self.register(register).narrowest();
        if value.value().is_none() {
            self.explorer.world.names.insert(value, name.to_owned());
        }
    }

    fn charge(&mut self) {
        // A stand-in touches the data that the real function does, but by other instructions.
        let is_real = !self.explorer.world.program.is_stand_in(self.state.ip);
        if is_real {
            self.count_costs();
        }
        if self.explorer.goal == Goal::Cache
            && (is_real || !self.instruction.is_stack_instruction())
        {
            self.trace(is_real);
        }
    }

    fn count_costs(&mut self) {
        self.state.cost.fixed[0] += 1;
        self.state.cost.fixed[1] += self.accesses.len() as i64;
        let is_step = |term: &(Expr, u64)| term.0.has_index && term.0.depth <= 2;
        let steps = |access: &Access| Sum::of(access.offset).terms.iter().any(is_step);
        let is_in_last_turn =
            self.state.loops.iter().any(|frame| matches!(frame.mode, LoopMode::LastTurn { .. }));
        if self.accesses.iter().any(steps) {
            self.state.streams.insert(self.state.ip);
            return;
        } else if is_in_last_turn && self.state.streams.contains(&self.state.ip) {
            return;
        }
        for access in &self.accesses {
            if let Some(place) = self.may_miss(access)
                && !self.state.missed.contains(&place)
            {
                self.state.missed.push(place);
                match access.line_range {
                    Some(line_range) => {
                        self.state.cost.table_misses.push((line_range, Expr::word(1)))
                    }
                    None => self.state.cost.fixed[2] += 1,
                }
            }
        }
    }

    /// If the access counts as a miss, its object and the varying part of its offset, which
    /// identify the line. In the paper's estimate, an access misses if its address depends on the
    /// input and was not fetched before. A small table is assumed to stay cached, like a variable.
    fn may_miss(&self, access: &Access) -> Option<(ObjectId, Expr)> {
        let object = &self.explorer.world.objects[access.object];
        let is_cached = (access.offset.value().is_some()
            || access.line_range.is_some_and(LineRange::is_resident))
            && !matches!(object.origin, ObjectOrigin::BehindPointer(..));
        (access.object != STACK && !object.is_packet && !is_cached)
            .then(|| (access.object, Sum::of(access.offset).variable_part()))
    }

    /// Adds the instruction to the trace. Consecutive instructions form one event, and their
    /// accesses follow it.
    fn trace(&mut self, has_code: bool) {
        let (state, own) = (&mut *self.state, self.instruction.ip()..self.instruction.next_ip());
        let since = state.decisions.last().map_or(0, |decision| decision.events);
        match state
            .trace
            .iter_mut()
            .skip(since)
            .rfind(|event| !matches!(event, TraceEvent::Data(_)))
        {
            _ if !has_code => {}
            Some(TraceEvent::Code(run)) if run.end == own.start => run.end = own.end,
            _ => state.trace.push(TraceEvent::Code(own)),
        }
        state.trace.extend(self.accesses.iter().copied().map(TraceEvent::Data));
    }

    /// `what`, followed by this instruction's source location.
    fn here(&self, what: impl std::fmt::Display) -> String {
        self.explorer.at(self.state, what)
    }

    fn mnemonic(&self) -> String {
        format!("{:?}", self.instruction.mnemonic()).to_lowercase()
    }

    /// A new untracked value for this instruction's result. It is secret if any of `inputs` is.
    fn untracked(&mut self, inputs: &[Expr], width: u32) -> Expr {
        self.explorer.world.untracked(
            Untracked::At(self.state.ip),
            inputs.iter().any(|input| input.has_secret),
            width,
        )
    }

    fn register(&self, register: Register) -> Expr {
        let (index, low, width) = part(register);
        self.state.registers[index].extract(low, width)
    }

    fn set_register(&mut self, register: Register, value: Expr) {
        let (index, low, width) = part(register);
        let old = self.state.registers[index];
        self.state.registers[index] = match (low, width) {
            (_, 32 | 64) => value.extend(64, false),
            (0, _) => old.extract(width, 64 - width).concat(value),
            _ => old.extract(16, 48).concat(value.concat(old.extract(0, 8))),
        };
    }

    /// An operand's width in bits. An immediate has the width of the first operand.
    fn width(&self, operand: u32) -> u32 {
        match self.instruction.op_kind(operand) {
            OpKind::Register => 8 * self.instruction.op_register(operand).size() as u32,
            OpKind::Memory => 8 * self.instruction.memory_size().size() as u32,
            _ if operand == 0 => 64,
            _ => self.width(0),
        }
    }

    fn read(&mut self, operand: u32) -> Result<Expr, Stop> {
        match self.instruction.op_kind(operand) {
            OpKind::Register => Ok(self.register(self.instruction.op_register(operand))),
            OpKind::Memory => Ok(self.load(self.address()?, self.width(operand) / 8)?[0]),
            _ => Ok(Expr::number(self.instruction.immediate(operand), self.width(operand))),
        }
    }

    fn write(&mut self, operand: u32, value: Expr) -> Result<(), Stop> {
        if self.instruction.op_kind(operand) == OpKind::Memory {
            return self.store(self.address()?, &[value]);
        }
        self.set_register(self.instruction.op_register(operand), value);
        Ok(())
    }
}
