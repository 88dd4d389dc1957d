//! The functions that only contracts and stand-ins call, which `concord_model.h` and `support.c`
//! declare.

use super::{RAX, Step, Stop};
use crate::explore::Goal;
use crate::expr::{Expr, Sum, Untracked};
use crate::stand_ins;
use crate::world::{ObjectId, ObjectOrigin};

const MAX_NAME_BYTES: u32 = 64;

impl Step<'_, '_> {
    /// `None` for another function.
    pub(super) fn builtin(&mut self, name: &str) -> Option<Result<(), Stop>> {
        let [first, second, third, fourth] =
            std::array::from_fn(|index| self.state.argument(index));
        let result = match name {
            "concord_charge" => return Some(self.charge_counts([first, second, third])),
            "concord_charge_named" => {
                return Some(self.text(first).and_then(|name| self.charge_named(name, second)));
            }
            "concord_uncertain" => return Some(self.add_uncertainty(first.most)),
            "concord_overwrite" => return Some(self.overwrite(first, second)),
            "concord_finish" => return Some(Err(Stop::Returned)),
            "concord_unknown" => self.unknown_number(first, second, [third, fourth]),
            "concord_unknown_memory" => self.unknown_memory(first, second),
            "concord_allocate" if self.state.summarised_loop().is_none() => {
                let id = self.explorer.world.allocate();
                Ok(self.explorer.world.objects[id].start())
            }
            "concord_allocate" | "concord_any_address" => Ok(self.any_address()),
            _ => return None,
        };
        Some(result.map(|result| self.state.registers[RAX] = result))
    }

    fn charge_counts(&mut self, counts: [Expr; 3]) -> Result<(), Stop> {
        for (metric, times) in counts.into_iter().enumerate() {
            let times = self.require_known(times, "a charge")?;
            self.state.cost.add(times, std::array::from_fn(|own| (own == metric).into()));
        }
        Ok(())
    }

    pub(super) fn charge_named(&mut self, function: String, size: Expr) -> Result<(), Stop> {
        self.state.has_used_contract = true;
        // A contract costs only what it charges, whatever it calls to give its results.
        if self.state.model_depth.is_some() && stand_ins::takes_size(&function) {
            return Ok(());
        }
        if matches!(self.explorer.goal, Goal::Costs | Goal::ConcreteRun) {
            let size = self.require_known(size, "a size")?;
            stand_ins::charge(&mut self.state.cost, &function, size);
        }
        self.explorer.caveats.note_stand_in(function);
        Ok(())
    }

    fn add_uncertainty(&mut self, most: u64) -> Result<(), Stop> {
        if self.is_for_many_turns()? {
            self.explorer.caveats.note_repeated_uncertainty();
        }
        self.state.uncertainty = self.state.uncertainty.saturating_add(most);
        Ok(())
    }

    fn unknown_number(
        &mut self,
        owner: Expr,
        label: Expr,
        bounds: [Expr; 2],
    ) -> Result<Expr, Stop> {
        let bounds = bounds[0].value().zip(bounds[1].value()).filter(|(least, most)| least <= most);
        let (least, most) = bounds.ok_or_else(|| {
            Stop::Unsupported(self.here("`concord_unknown` lacks constant bounds in order"))
        })?;
        let name = self.unknown_name(owner, label)?;
        if self.is_for_many_turns()? {
            let (why, world) = (self.elsewhere(), &mut self.explorer.world);
            let value = Expr::variable(world.untracked_source(why, false), 64, least, most);
            world.names.insert(value, name);
            return Ok(value);
        }
        let name = self.numbered(name)?;
        Ok(self.explorer.world.unknown_number(&name, least, most))
    }

    fn unknown_memory(&mut self, owner: Expr, label: Expr) -> Result<Expr, Stop> {
        if self.is_for_many_turns()? {
            return Ok(self.any_address());
        }
        let name = self.unknown_name(owner, label).and_then(|name| self.numbered(name))?;
        let owner = self.owner(owner);
        let id = self.explorer.world.unknown_memory(&name, owner);
        self.state.lent.insert(id, self.state.steps);
        Ok(self.explorer.world.objects[id].start())
    }

    fn any_address(&mut self) -> Expr {
        let why = self.elsewhere();
        self.explorer.world.any_address(why)
    }

    fn elsewhere(&self) -> Untracked {
        let here = Untracked::Elsewhere(self.state.site(&self.explorer.world));
        self.state.summarised_loop().map_or(here, Untracked::InLoop)
    }

    /// Whether this stands for every turn of a loop. A keyword cannot have a value for each, so
    /// unless paths are being joined, the loop is unrolled.
    fn is_for_many_turns(&self) -> Result<bool, Stop> {
        match self.state.summarised_loop() {
            Some(head) if !self.explorer.is_joining => Err(Stop::CannotSummarise(head)),
            head => Ok(head.is_some()),
        }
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

    fn unknown_name(&mut self, owner: Expr, label: Expr) -> Result<String, Stop> {
        let label = self.text(label)?;
        Ok(match self.owner(owner).map(|id| &self.explorer.world.objects[id].origin) {
            Some(ObjectOrigin::Global(owner) | ObjectOrigin::Pointee(owner)) => {
                format!("{owner}_{label}")
            }
            _ => label,
        })
    }

    /// The keyword for a contract's unknown. A name that a run uses again gets a number appended.
    fn numbered(&mut self, name: String) -> Result<String, Stop> {
        let earlier = self.state.unknowns.iter().filter(|earlier| earlier.0 == name);
        let mut number = 1;
        for is_named in Vec::from_iter(earlier.map(|earlier| earlier.1)) {
            number += usize::from(self.decide(is_named)?);
        }
        self.state.unknowns.push((name.clone(), Expr::truth(true)));
        Ok(if number == 1 { name } else { format!("{name}_{number}") })
    }
}
