//! Jumps, calls and the stack.

use iced_x86::{Mnemonic, OpKind, Register};

use super::{CallFrame, PRESERVED, RSP, STACK_START, Step, Stop};
use crate::explore::Goal;
use crate::expr::{Expr, Op};
use crate::leaks::Channel;
use crate::world::{IMAGE, STACK};

const RBP: usize = 5;

impl Step<'_, '_> {
    /// `None` for another kind of instruction.
    pub(super) fn control(&mut self) -> Option<Result<(), Stop>> {
        Some(match self.instruction.mnemonic() {
            _ if self.instruction.is_jcc_short_or_near() => self.branch(),
            Mnemonic::Jmp => self.jump(),
            Mnemonic::Call => self.call(),
            Mnemonic::Ret => self.pop().and_then(|_| self.leave_function()),
            Mnemonic::Push if self.width(0) == 64 => {
                self.read(0).and_then(|value| self.push(value))
            }
            Mnemonic::Pop if self.width(0) == 64 => {
                self.pop().and_then(|value| self.write(0, value))
            }
            Mnemonic::Leave => self.load(self.state.registers[RBP], 8).map(|saved| {
                (self.state.registers[RSP], self.state.registers[RBP]) =
                    (self.state.registers[RBP].plus(8), saved[0]);
            }),
            Mnemonic::Ud1 | Mnemonic::Ud2 | Mnemonic::Int3 => {
                Err(Stop::Crashed(self.here("it traps")))
            }
            _ => return None,
        })
    }

    fn branch(&mut self) -> Result<(), Stop> {
        let condition = self.state.flags.hold(self.instruction.condition_code());
        self.check_for_leak(condition, Channel::Branch)?;
        if self.decide(condition)? {
            self.next = self.instruction.near_branch_target();
        }
        Ok(())
    }

    fn target(&mut self) -> Result<Expr, Stop> {
        if self.instruction.op0_kind() == OpKind::NearBranch64 {
            return Ok(Expr::word(self.instruction.near_branch_target()));
        }
        let target = self.read(0)?;
        self.check_for_leak(target, Channel::Branch)?;
        // A jump table's entries are relative to the table, so the target includes the image's
        // slide. Remove that.
        let is_of_image = |slide: &Expr| slide.source().is_some_and(|source| source.id == IMAGE);
        let slide = target.slide().filter(is_of_image);
        let target = self.resolve_choices(slide.map_or(target, |slide| target - slide))?;
        Ok(self.without_unspecified(target))
    }

    fn jump(&mut self) -> Result<(), Stop> {
        let target = self.target()?;
        if let Some(target) = target.value() {
            self.next = target;
            return Ok(());
        }
        // It is a tail call if the frame is gone, unless it may go through a table of cases.
        let first = self.explorer.world.objects[STACK].start().plus(STACK_START);
        let on_entry = self.state.calls.last().map_or(first, |call| call.preserved[0]);
        let is_plain =
            target.source().is_some() && self.instruction.memory_index() == Register::None;
        if self.state.registers[RSP] != on_entry || !(is_plain || target.op == Op::Pointer) {
            return Err(self.stop_for_target(target));
        }
        self.call_back(target)?;
        self.state.registers[RSP] = on_entry.plus(8);
        self.leave_function()
    }

    fn call(&mut self) -> Result<(), Stop> {
        let (target, top) = (self.target()?, self.state.registers[RSP]);
        self.push(Expr::word(self.next))?;
        let Some(target) = target.value() else {
            self.state.registers[RSP] = top;
            return self.call_back(target);
        };
        let preserved = PRESERVED.map(|index| self.state.registers[index]);
        self.state.calls.push(CallFrame { site: self.state.ip..self.next, preserved });
        self.next = target;
        Ok(())
    }

    /// Stands for the whole run of a function that is only known by a pointer to it.
    fn call_back(&mut self, pointer: Expr) -> Result<(), Stop> {
        let world = &self.explorer.world;
        if self.explorer.goal != Goal::Costs || world.program.catches {
            return Err(self.stop_for_target(pointer));
        }
        let name = match world.sole_object(pointer) {
            Some(id) => world.members_to(id).join("_"),
            None => format!("callback_at_line_{}", world.program.place(self.state.ip).line),
        };
        self.call_unknown(name);
        Ok(())
    }

    fn stop_for_target(&self, target: Expr) -> Stop {
        match target.untracked {
            Some(untracked) => self.stop_for(untracked, "a jump"),
            None => Stop::Unsupported(self.here("a jump goes through a pointer that is an input")),
        }
    }

    fn leave_function(&mut self) -> Result<(), Stop> {
        self.state.leave_function().map(|next| self.next = next)
    }

    fn push(&mut self, value: Expr) -> Result<(), Stop> {
        let top = self.state.registers[RSP].plus(8_u64.wrapping_neg());
        self.store(top, &[value]).map(|()| self.state.registers[RSP] = top)
    }

    fn pop(&mut self) -> Result<Expr, Stop> {
        let value = self.load(self.state.registers[RSP], 8)?[0];
        self.state.registers[RSP] = self.state.registers[RSP].plus(8);
        Ok(value)
    }
}
