//! The entry to a function whose own code is not followed.

use super::{RAX, State, Step, Stop, Write};
use crate::explore::{Explorer, Goal};
use crate::expr::{Expr, Untracked};
use crate::path::Path;
use crate::program::Ending;
use crate::stand_ins;
use crate::world::{ELSEWHERE, MAX_OBJECT_BYTES, ObjectOrigin};

impl<'a, 'program> Step<'a, 'program> {
    /// Whether the code of the function that starts here is not to be followed. A contract describes
    /// only costs, so other goals follow the real code. So does the search for leaks, in a function
    /// that may use a secret before it aborts.
    pub(super) fn is_replaced(&self) -> bool {
        let (program, goal) = (self.explorer.world.program, self.explorer.goal);
        goal == Goal::Costs && program.models.contains_key(&self.state.ip)
            || self.ending().is_some()
    }

    fn ending(&self) -> Option<Ending> {
        let ending = self.explorer.world.program.endings.get(&self.state.ip).copied();
        ending.filter(|&ending| ending != Ending::Declared || self.explorer.goal != Goal::Leaks)
    }

    pub(super) fn leave_code(&mut self) -> Result<(), Stop> {
        let (program, goal) = (self.explorer.world.program, self.explorer.goal);
        let name = program.name_at(self.state.ip);
        let Some(name) = name.filter(|_| program.is_function(self.state.ip)) else {
            return Err(Stop::Crashed(self.here("it jumps to where there is no code")));
        };
        if let Some(&model) = program.models.get(&self.state.ip).filter(|_| goal != Goal::Leaks) {
            if !program.is_stand_in(model) {
                self.explorer.caveats.note_model(name);
            }
            self.state.model_depth.get_or_insert(self.state.calls.len());
            self.state.has_used_contract = true;
            self.state.go_to(model);
            return Ok(());
        }
        // What is thrown may reach a `catch`, and any clean-up code on its way may leak.
        let goes_on = program.catches || goal == Goal::Leaks && program.has_landing_pads;
        match self.ending() {
            Some(Ending::Throws | Ending::Declared) if goes_on => {
                Err(Stop::Unsupported(self.here(format_args!(
                    "`{name}` throws, and the code that then runs is not followed,"
                ))))
            }
            Some(_) => Err(Stop::Crashed(self.here(format_args!("it ends in `{name}`")))),
            None if let Some(done) = self.builtin(&name) => done,
            None if goal == Goal::Costs && !goes_on => {
                self.call_unknown(name);
                Ok(())
            }
            None => Err(Stop::Unsupported(
                self.here(format_args!("`{name}`, which has no source or contract, is called")),
            )),
        }?;
        self.state.return_at_once()
    }

    /// Charges the named cost of a function that may do anything but throw.
    pub(super) fn call_unknown(&mut self, name: String) {
        let why = Untracked::Elsewhere(self.state.site(&self.explorer.world));
        self.state.forget_for_call(&mut self.explorer.world, why);
        self.state.has_used_contract = true;
        stand_ins::charge(&mut self.state.cost, &name, Expr::word(0));
        self.explorer.caveats.note_unknown_function(name);
    }

    /// Does what the stand-in that starts here would, but leaves all its results untracked.
    pub(crate) fn pass_over_stand_in(
        explorer: &'a mut Explorer<'program>,
        state: &'a mut State,
        forks: &'a mut Vec<Path>,
    ) -> Result<(), Stop> {
        let mut step = Self::new(explorer, state, forks);
        let world = &mut step.explorer.world;
        let name = world.program.name_at(step.state.ip).expect("a stand-in has a name");
        let why = Untracked::Elsewhere(step.state.site(world));
        let [to, size] = [0, 2].map(|index| step.state.argument(index));
        let (result, size) = if stand_ins::writes(&name) {
            step.overwrite(to, size)?;
            (to, size)
        } else {
            (world.untracked(why, false, 64), world.untracked(why, false, 64))
        };
        step.charge_named(if name == "bcmp" { "memcmp".to_owned() } else { name }, size)?;
        step.state.forget_scratch_registers(&mut step.explorer.world, why);
        step.state.registers[RAX] = result;
        step.state.return_at_once()
    }

    /// Makes up to `size` bytes untracked.
    pub(super) fn overwrite(&mut self, address: Expr, size: Expr) -> Result<(), Stop> {
        let (object, offset) = self.locate(address, 1)?;
        let (world, bytes) = (&mut self.explorer.world, size.most.min(MAX_OBJECT_BYTES));
        let write = match object {
            ELSEWHERE => Write::to_all_of(object),
            _ => Write { object, offset: offset.value, bytes, is_secret: false },
        };
        if bytes > 0 && world.objects[object].origin != ObjectOrigin::Constant {
            self.state.forget(world, Untracked::Elsewhere(self.state.site(world)), write, None);
        }
        Ok(())
    }
}
