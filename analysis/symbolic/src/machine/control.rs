//! Jumps, calls, the stack, and the built-in functions that contracts call.

use iced_x86::{Mnemonic, OpKind};

use super::{ARGUMENT_REGISTERS, RAX, RSP, Step, Stop};
use crate::explore::Goal;
use crate::expr::{Expr, Sum};
use crate::leaks::Channel;
use crate::stand_ins;
use crate::world::{IMAGE, ObjectId, ObjectOrigin};

const RBP: usize = 5;
const MAX_NAME_BYTES: u32 = 64;
/// Parts of the names of functions that never return.
const NEVER_RETURNING: [&str; 9] = [
    "core::panicking::",
    "core::slice::index::",
    "unwrap_failed",
    "expect_failed",
    "len_mismatch_fail",
    "std::__throw_",
    "std::terminate",
    "__assert_fail",
    "__stack_chk_fail",
];
/// The first this many of `NEVER_RETURNING` can unwind the stack.
const THROWING: usize = 6;

impl Step<'_, '_> {
    /// `None` for another kind of instruction.
    pub(super) fn control(&mut self) -> Option<Result<(), Stop>> {
        Some(match self.instruction.mnemonic() {
            _ if self.instruction.is_jcc_short_or_near() => self.branch(),
            Mnemonic::Jmp => self.target().map(|target| self.next = target),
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

    fn target(&mut self) -> Result<u64, Stop> {
        if self.instruction.op0_kind() == OpKind::NearBranch64 {
            return Ok(self.instruction.near_branch_target());
        }
        let target = self.read(0)?;
        self.check_for_leak(target, Channel::Branch)?;
        // A jump table's entries are relative to the table, so the target includes the image's
        // slide. Remove that.
        let is_of_image = |slide: &Expr| slide.source().is_some_and(|source| source.id == IMAGE);
        let slide = target.slide().filter(is_of_image);
        let target = self.resolve_choices(slide.map_or(target, |slide| target - slide))?;
        let target = self.without_unspecified(target);
        target.value().ok_or_else(|| match target.untracked {
            Some(untracked) => self.stop_for(untracked, "a jump"),
            None => Stop::Unsupported(
                self.here("a function is called through a pointer that is an input"),
            ),
        })
    }

    fn call(&mut self) -> Result<(), Stop> {
        let target = self.target()?;
        self.push(Expr::word(self.next))?;
        self.state.calls.push(self.state.ip..self.next);
        self.next = target;
        Ok(())
    }

    fn leave_function(&mut self) -> Result<(), Stop> {
        self.state.model_depth.take_if(|depth| *depth == self.state.calls.len());
        self.next = self.state.calls.pop().ok_or(Stop::Returned)?.end;
        Ok(())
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

    /// Whether a contract replaces the function that starts here. A contract describes only costs,
    /// so other goals follow the real code.
    pub(super) fn enters_model(&self) -> bool {
        self.explorer.goal == Goal::Costs
            && self.explorer.world.program.models.contains_key(&self.state.ip)
    }

    /// Handles the entry to a function that has a contract, or has no code.
    pub(super) fn leave_code(&mut self) -> Result<(), Stop> {
        let (program, address) = (self.explorer.world.program, self.state.ip);
        let name = program.name_at(address).unwrap_or_else(|| format!("{address:#x}"));
        if let Some(&model) =
            program.models.get(&address).filter(|_| self.explorer.goal != Goal::Leaks)
        {
            if !program.is_stand_in(model) {
                self.explorer.caveats.note_model(name);
            }
            self.state.model_depth.get_or_insert(self.state.calls.len());
            (self.state.ip, self.state.has_used_contract) = (model, true);
            return Ok(());
        }
        let [owner, label, least, most, ..] =
            ARGUMENT_REGISTERS.map(|index| self.state.registers[index]);
        match &name[..] {
            "concord_charge" => [(owner, [1, 0, 0]), (label, [0, 1, 0]), (least, [0, 0, 1])]
                .into_iter()
                .try_for_each(|(times, counts)| {
                    self.require_known(times, "a charge")
                        .map(|times| self.state.cost.add(times, counts))
                })?,
            "concord_charge_named" => self.charge_named(owner, label)?,
            "concord_uncertain" => {
                self.require_single_turn()?;
                self.state.uncertainty = self.state.uncertainty.saturating_add(owner.most);
            }
            "concord_unknown" => {
                let bounds = least.value().zip(most.value()).filter(|(least, most)| least <= most);
                let (least, most) = bounds.ok_or_else(|| {
                    Stop::Unsupported(self.here("`concord_unknown` lacks constant bounds in order"))
                })?;
                let name = self.unknown_name(owner, label)?;
                self.state.registers[RAX] = self.explorer.world.unknown_number(&name, least, most);
            }
            "concord_unknown_memory" => {
                let name = self.unknown_name(owner, label)?;
                let owner = self.owner(owner);
                let id = self.explorer.world.unknown_memory(&name, owner);
                self.state.lent.insert(id, self.state.unknowns.len());
                self.state.registers[RAX] = self.explorer.world.objects[id].start();
            }
            _ if self.goes_on_after(&name) => {
                return Err(Stop::Unsupported(self.here(format_args!(
                    "`{name}` throws, and the code that then runs is not followed,"
                ))));
            }
            _ if ["abort", "exit", "_exit"].contains(&&name[..])
                || NEVER_RETURNING.iter().any(|ending| name.contains(ending)) =>
            {
                return Err(Stop::Crashed(self.here(format_args!("it ends in `{name}`"))));
            }
            _ => {
                return Err(Stop::Unsupported(
                    self.here(format_args!("`{name}`, which has no source or contract, is called")),
                ));
            }
        }
        self.pop()?;
        self.leave_function().map(|()| self.state.ip = self.next)
    }

    fn charge_named(&mut self, function: Expr, size: Expr) -> Result<(), Stop> {
        let function = self.text(function)?;
        self.state.has_used_contract = true;
        // A contract costs only what it charges, whatever it calls to give its results.
        if self.state.model_depth.is_some() && stand_ins::is_in_libc(&function) {
            return Ok(());
        }
        if matches!(self.explorer.goal, Goal::Costs | Goal::ConcreteRun) {
            let size = self.require_known(size, "a size")?;
            stand_ins::charge(&mut self.state.cost, &function, size);
        }
        self.explorer.caveats.note_stand_in(function);
        Ok(())
    }

    /// Whether `name` throws to code that affects the result: a `catch`, or when looking for leaks,
    /// any clean-up code.
    fn goes_on_after(&self, name: &str) -> bool {
        let program = self.explorer.world.program;
        let cleans_up = self.explorer.goal == Goal::Leaks && program.has_landing_pads;
        NEVER_RETURNING[..THROWING].iter().any(|ending| name.contains(ending))
            && (cleans_up || program.catches())
    }

    /// Stops a loop from being summarised, for an operation that needs a separate value in each
    /// turn.
    fn require_single_turn(&self) -> Result<(), Stop> {
        self.state.summarised_loop().map_or(Ok(()), |head| Err(Stop::CannotSummarise(head)))
    }

    /// The text of a constant C string.
    fn text(&mut self, pointer: Expr) -> Result<String, Stop> {
        let (object, start) = self.locate(pointer, 1)?;
        let world = &mut self.explorer.world;
        let mut letter = |index| {
            self.state.load(world, object, start.plus(index), 1).value().filter(|&byte| byte != 0)
        };
        Ok((0..MAX_NAME_BYTES).map_while(|index| Some(letter(index)? as u8 as char)).collect())
    }

    fn owner(&self, pointer: Expr) -> Option<ObjectId> {
        let world = &self.explorer.world;
        world.object_near(Sum::of(pointer).constant).map(|id| world.root(id))
    }

    /// The keyword for a contract's unknown. A name that a path uses again gets a number appended.
    fn unknown_name(&mut self, owner: Expr, label: Expr) -> Result<String, Stop> {
        self.require_single_turn()?;
        let label = self.text(label)?;
        let name = match self.owner(owner).map(|id| &self.explorer.world.objects[id].origin) {
            Some(ObjectOrigin::Global(owner) | ObjectOrigin::Pointee(owner)) => {
                format!("{owner}_{label}")
            }
            _ => label,
        };
        self.state.unknowns.push(name.clone());
        Ok(match self.state.unknowns.iter().filter(|&earlier| *earlier == name).count() {
            1 => name,
            number => format!("{name}_{number}"),
        })
    }
}
