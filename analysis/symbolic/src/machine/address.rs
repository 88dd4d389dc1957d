//! Resolves an address to an object and an offset, and reads or writes there.

use iced_x86::{Mnemonic, Register};

use super::{Access, Offset, Step, Stop, Write};
use crate::explore::Goal;
use crate::expr::{Expr, Op, Sum, Untracked};
use crate::leaks::Channel;
use crate::line_range::LineRange;
use crate::solver::Answer;
use crate::world::{ELSEWHERE, ObjectId, ObjectOrigin, STACK, STACK_BYTES};

/// A read from a wider range of a constant table gives an untracked value.
const MAX_TABLE_BYTES: u64 = 1 << 16;
/// Bounds that are further apart than this are worth asking the solver about.
const LOOSE_BYTES: u64 = 1024;
/// The size of a local array is not known. For costs, an index with wider bounds than this is taken
/// to stay within its array, which may be any part of the stack.
const MAX_LOCAL_BYTES: u64 = 1 << 16;

fn is_anywhere_on_stack(object: ObjectId, offset: Offset) -> bool {
    object == STACK && offset.most == u64::MAX
}

impl Step<'_, '_> {
    /// The address of the memory operand.
    pub(super) fn address(&self) -> Result<Expr, Stop> {
        let instruction = &self.instruction;
        if self.is_thread_local() && self.explorer.goal != Goal::Costs {
            return Err(Stop::Unsupported(
                self.here("thread-local storage or a stack protector is used"),
            ));
        }
        let value = |register: Register| register.is_gpr().then(|| self.register(register));
        let (base, index) = (value(instruction.memory_base()), value(instruction.memory_index()));
        let displacement = Expr::number(
            instruction.memory_displacement64(),
            base.or(index).map_or(64, |part| part.width),
        );
        let parts = base
            .into_iter()
            .chain(index.map(|index| index.times(instruction.memory_index_scale().into())));
        Ok(parts.fold(displacement, |sum, part| sum + part).extend(64, false))
    }

    fn is_thread_local(&self) -> bool {
        matches!(self.instruction.segment_prefix(), Register::FS | Register::GS)
    }

    /// The address as `lea` gives it. A global's includes the slide, because the program can now
    /// look at it.
    pub(super) fn taken_address(&self) -> Result<Expr, Stop> {
        let (address, world) = (self.address()?, &self.explorer.world);
        let global = (address.value())
            .filter(|at| {
                self.instruction.is_ip_rel_memory_operand() && !world.program.code.contains_key(at)
            })
            .and_then(|at| world.object_near(at));
        Ok(global.map_or(address, |id| address + world.objects[id].slide))
    }

    /// Reads `bytes` bytes, in parts of up to eight.
    pub(super) fn load(&mut self, address: Expr, bytes: u32) -> Result<Vec<Expr>, Stop> {
        let (object, offset) = self.locate(address, bytes)?;
        self.record(object, offset, bytes, None);
        (0..bytes)
            .step_by(8)
            .map(|start| self.fetch(object, offset.plus(start), (bytes - start).min(8)))
            .collect()
    }

    fn fetch(&mut self, object: ObjectId, offset: Offset, bytes: u32) -> Result<Expr, Stop> {
        let world = &mut self.explorer.world;
        let why = offset.value.untracked.unwrap_or(Untracked::Elsewhere(self.state.ip));
        if object == ELSEWHERE || is_anywhere_on_stack(object, offset) {
            return Ok(world.untracked(why, false, 8 * bytes));
        }
        if world.objects[object].origin == ObjectOrigin::Constant && offset.value.value().is_none()
        {
            let (image, span) = (world.objects[object].image, offset.span(bytes.into()));
            let table = image.get(
                offset.least as usize..image.len().min((*span.end() as usize).saturating_add(1)),
            );
            return match table.filter(|table| (1..=MAX_TABLE_BYTES).contains(&(table.len() as u64)))
            {
                Some(table) => Ok(Expr::plain(
                    Op::ConstantTable(table),
                    8 * bytes,
                    &[offset.value.plus(offset.least.wrapping_neg())],
                )),
                None => Ok(self.untracked(&[offset.value], 8 * bytes)),
            };
        }
        let value = self.state.load(world, object, offset, bytes);
        self.explorer.findings.has_read_secret |= value.has_secret;
        if world.pointer_at(object, offset.value).is_some() {
            // The pointer becomes a new input, which hides what its offset depended on. So the
            // offset must be known in terms of the inputs, and be the same in each turn of a loop.
            let varying = self.state.summarised_loop().filter(|_| offset.value.has_index);
            if self.explorer.goal == Goal::Costs
                && (varying.is_some() || !self.is_known(offset.value))
            {
                let why = varying.map_or(why, Untracked::InLoop);
                return Ok(self.explorer.world.untracked(why, false, 8 * bytes));
            }
            if let Some(head) = varying {
                return Err(Stop::CannotSummarise(head));
            }
            let known = self.require_known(offset.value, "the place of a pointer")?;
            if known != offset.value {
                return self.fetch(object, Offset { value: known, ..offset }, bytes);
            }
        }
        Ok(self.unless_overwritten(object, offset, value))
    }

    pub(super) fn store(&mut self, address: Expr, parts: &[Expr]) -> Result<(), Stop> {
        let bytes = parts.iter().map(|part| part.width / 8).sum();
        let (object, offset) = self.locate(address, bytes)?;
        if self.explorer.world.objects[object].origin == ObjectOrigin::Constant {
            return Err(Stop::Crashed(self.here("it writes to a constant")));
        }
        self.record(object, offset, bytes, Some(parts));
        if object == ELSEWHERE || is_anywhere_on_stack(object, offset) {
            let why = address.untracked.unwrap_or(Untracked::Elsewhere(self.state.ip));
            self.state.forget(&mut self.explorer.world, why, Write::to_all_of(object), None);
            return Ok(());
        }
        (0..)
            .step_by(8)
            .zip(parts)
            .for_each(|(start, &part)| self.state.store(object, offset.plus(start), part));
        Ok(())
    }

    /// Notes an access. A read and then a write of the same address count as one.
    fn record(&mut self, object: ObjectId, offset: Offset, bytes: u32, written: Option<&[Expr]>) {
        let line_range = self.line_range(object, offset, bytes).filter(|_| object != ELSEWHERE);
        self.state.memory.entry(object).or_default();
        let (offset, writes) = (offset.value, written.is_some());
        let writes_zero =
            written.is_some_and(|parts| parts.iter().all(|part| part.value() == Some(0)));
        match self.accesses.last_mut() {
            Some(read) if writes && (read.object, read.offset) == (object, offset) => {
                read.writes = true
            }
            _ => {
                let at = if self.explorer.goal == Goal::Cache {
                    self.state.site(&self.explorer.world)
                } else {
                    0
                };
                self.accesses.push(Access {
                    object,
                    offset,
                    bytes,
                    line_range,
                    reads: !writes,
                    writes,
                    writes_zero,
                    at,
                });
            }
        }
    }

    fn line_range(&self, id: ObjectId, offset: Offset, bytes: u32) -> Option<LineRange> {
        if !matches!(self.explorer.goal, Goal::Costs | Goal::Cache) {
            return None;
        }
        let (world, (first, last)) = (&self.explorer.world, offset.span(bytes.into()).into_inner());
        let object = &world.objects[id];
        let last = last.min(object.size.map_or(u64::MAX, |size| size.most.saturating_sub(1)));
        let (first, last) = (object.address.checked_add(first)?, object.address.checked_add(last)?);
        // A section holds many constants. The witness's address tells which of them is being
        // indexed.
        let table = (object.origin == ObjectOrigin::Constant && offset.value.value().is_none())
            .then(|| object.address.wrapping_add(self.state.facts.witness.value_of(offset.value)))
            .and_then(|address| world.program.table_at(address));
        match table {
            Some(table) => LineRange::between(first.max(table.start), last.min(table.end - 1)),
            None => LineRange::between(first, last),
        }
    }

    /// The object that an address is in, and the address without that object's slide.
    fn without_slide(&mut self, whole: Expr) -> Result<(ObjectId, Expr), Stop> {
        let near =
            |step: &Self, address| step.explorer.world.object_near(Sum::of(address).constant);
        let address = match near(self, whole) {
            Some(_) if self.is_table_of_offsets(whole) => self.resolve_choices(whole)?,
            Some(id) => self.resolve_member(id, whole)?,
            None => self.resolve_choices(whole)?,
        };
        if let Some(id) = near(self, address) {
            let object = &self.explorer.world.objects[id];
            // An address that is encoded in the instruction has no slide to subtract.
            let is_named = object.is_in_image()
                && Sum::of(address).terms.iter().all(|term| term.0 != object.slide);
            let nominal = if is_named { address } else { address - object.slide };
            // The distance between two objects, added to a pointer that is not known, only looks
            // like an address in a third.
            let is_slide = |term: &(Expr, u64)| term.0.is_unspecified() && term.0.args.is_empty();
            let is_astray =
                nominal.untracked.is_some() && Sum::of(nominal).terms.iter().any(is_slide);
            return if is_astray { self.elsewhere_for(address) } else { Ok((id, nominal)) };
        }
        // The address may have been rounded or masked, which hides its constant part.
        let Some(id) = near(self, address.at_nominal_layout()) else {
            return self.elsewhere_for(address);
        };
        Ok((id, self.without_unspecified(address - self.explorer.world.objects[id].slide)))
    }

    /// For an address in no object that is known. Only costs can be found without knowing which.
    fn elsewhere_for(&self, address: Expr) -> Result<(ObjectId, Expr), Stop> {
        match self.stop_for_invalid_address(address) {
            crash @ Stop::Crashed(_) => Err(crash),
            _ if self.explorer.goal == Goal::Costs => Ok((ELSEWHERE, address)),
            stop => Err(stop),
        }
    }

    pub(super) fn locate(&mut self, whole: Expr, bytes: u32) -> Result<(ObjectId, Offset), Stop> {
        if whole.has_secret {
            self.check_for_leak(
                whole.slide().map_or(whole, |slide| whole - slide),
                Channel::Address,
            )?;
        }
        let (first, mut address) =
            if self.is_thread_local() { (ELSEWHERE, whole) } else { self.without_slide(whole)? };
        if first == ELSEWHERE {
            return Ok((first, Offset::new(address)));
        }
        // Arithmetic on the addresses of two objects can lead from one to the other.
        if self.explorer.goal == Goal::Leaks
            && self.explorer.world.may_lead_to_secret(first, address)
        {
            return Err(Stop::Unspecified(self.here("an address is made from that of a secret")));
        }
        if self.explorer.goal == Goal::Cache {
            address = self.require_known(address, "an address")?;
        }
        if let Some(place) = self.within_jump_table(first, address) {
            return Ok(place);
        }
        if self.explorer.goal == Goal::Costs && first == STACK && address.value().is_none() {
            let offset = self.offset(first, address);
            let is_bounded =
                offset.most < STACK_BYTES && offset.most - offset.least <= MAX_LOCAL_BYTES;
            return Ok((
                first,
                if is_bounded { offset } else { Offset { least: 0, most: u64::MAX, ..offset } },
            ));
        }
        let is_inside = self.is_inside(first, address, bytes);
        // A call that leaves an object is not covered, so what cannot be checked is assumed. But
        // among the program's own objects, only the check shows which one is meant.
        if self.explorer.goal == Goal::Costs && !self.is_known(is_inside) {
            let is_certain = !self.explorer.world.objects[first].is_in_image()
                || self.explorer.solver.entails(&self.state.facts.conditions, is_inside);
            return Ok(match is_certain {
                true => (first, self.offset(first, address)),
                false => (ELSEWHERE, Offset::new(address)),
            });
        }
        let has_forked =
            self.state.decisions.iter().any(|decision| decision.condition == is_inside);
        if self.check_bounds(is_inside)? {
            return Ok((first, self.offset(first, address)));
        }
        // The constant part of `table[index - 1]` lies in the object before the table, so also try
        // the object that the witness's address is in.
        let second =
            self.explorer.world.object_near(self.state.facts.witness.value_of(address)).filter(
                |&id| {
                    !has_forked
                        && self.explorer.world.objects[id].slide
                            == self.explorer.world.objects[first].slide
                },
            );
        match second {
            Some(second) if self.check_bounds(self.is_inside(second, address, bytes))? => {
                Ok((second, self.offset(second, address)))
            }
            _ if first == STACK && address.value().is_some() => {
                Err(Stop::LimitReached(self.here("the stack grows beyond 1 MB")))
            }
            _ => Err(Stop::OutOfBounds(self.here(format_args!(
                "an access can lie outside {}",
                self.explorer.world.describe(second.unwrap_or(first))
            )))),
        }
    }

    /// The place of a read from a `switch`'s table of cases. A compiler leaves out the check of the
    /// index if the language rules out other values, as for an enum, so the table gives the bounds.
    fn within_jump_table(&mut self, near: ObjectId, address: Expr) -> Option<(ObjectId, Offset)> {
        let (instruction, world) = (&self.instruction, &self.explorer.world);
        let is_read = instruction.mnemonic() == Mnemonic::Movsxd
            && instruction.memory_index_scale() == 4
            && instruction.memory_base().is_gpr64();
        let base = is_read.then(|| self.register(instruction.memory_base()))?;
        let table = base.at_nominal_layout().value()?;
        // The constant part of the address may lie in a neighbour, as for `switch (n - 1)`.
        let id = world
            .object_near(table)
            .filter(|&id| world.objects[id].slide == world.objects[near].slide)?;
        let bytes = world.program.jump_table(table, world.program.code[&self.state.ip].function)?;
        let is_case = address.plus(table.wrapping_neg()).below(Expr::word(bytes));
        let facts = &mut self.state.facts;
        if !facts.witness.holds(is_case)
            && let Answer::Sat(witness) = self.explorer.solver.find(&facts.conditions, is_case)
        {
            facts.witness = witness;
        }
        facts.conditions.push(is_case);
        let (value, least) = (
            address.plus(world.objects[id].address.wrapping_neg()),
            table - world.objects[id].address,
        );
        Some((id, Offset { value, least, most: least + bytes - 4 }))
    }

    /// Whether the address adds an entry from a table of offsets, which position-independent code
    /// uses in place of a table of pointers.
    fn is_table_of_offsets(&self, address: Expr) -> bool {
        Sum::of(address).terms.iter().any(|&(term, times)| {
            times == 1
                && term.op == (Op::Extend { signed: true })
                && matches!(term.args[0].op, Op::ConstantTable(_))
                && term.args[0].width == 32
        })
    }

    fn check_bounds(&mut self, is_inside: Expr) -> Result<bool, Stop> {
        if (is_inside.untracked.is_some() || is_inside.has_unspecified)
            && self.explorer.solver.entails(&self.state.facts.conditions, is_inside)
        {
            return Ok(true);
        }
        self.decide(is_inside)
    }

    fn is_inside(&self, id: ObjectId, address: Expr, bytes: u32) -> Expr {
        let (object, bytes) = (&self.explorer.world.objects[id], Expr::word(bytes.into()));
        let offset = address.plus(object.address.wrapping_neg());
        object
            .size
            .map_or(Expr::truth(true), |size| !size.below(bytes) & !(size - bytes).below(offset))
    }

    fn offset(&mut self, id: ObjectId, address: Expr) -> Offset {
        let object = &self.explorer.world.objects[id];
        let offset = Offset::new(address.plus(object.address.wrapping_neg()));
        // Only the stack and constants need tight bounds. For other objects, loose ones just make
        // expressions longer.
        let needs_bounds = match object.origin {
            ObjectOrigin::Stack => offset.most - offset.least > LOOSE_BYTES,
            ObjectOrigin::Constant => offset.most >= object.image.len() as u64,
            _ => false,
        };
        if !needs_bounds {
            return offset;
        }
        let (least, most) = self.explorer.solver.bounds(&self.state.facts, offset.value);
        Offset { least, most, ..offset }
    }

    fn stop_for_invalid_address(&self, address: Expr) -> Stop {
        let undefined = self.explorer.world.program.undefined_at(Sum::of(address).constant);
        match (address.untracked, undefined, address.value()) {
            (Some(untracked), ..) => self.stop_for(untracked, "an address"),
            (_, Some(symbol), _) => {
                Stop::Unsupported(self.here(format_args!(
                    "`{}`, which no file defines, is used",
                    symbol.escape_debug()
                )))
            }
            (.., Some(..4096)) => Stop::Crashed(self.here("it follows a null pointer")),
            _ => Stop::Unsupported(self.here("a pointer that was made from a number is followed")),
        }
    }
}
