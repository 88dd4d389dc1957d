//! From an address to a place in an object, and reading and writing there.

use iced_x86::Register;

use super::super::explore::Goal;
use super::super::expr::{Expr, Op, Sum};
use super::super::leaks::Channel;
use super::super::world::{ObjectId, Origin, STACK};
use super::{Access, Offset, Step, Stop};

/// The most of a constant table that an input may index.
const MAX_TABLE_BYTES: u64 = 1 << 16;
/// Bounds that are further apart than this are worth asking the solver about.
const LOOSE_BYTES: u64 = 1024;

impl Step<'_, '_> {
    /// Of the operand in memory.
    pub(super) fn address(&self) -> Result<Expr, Stop> {
        let instruction = &self.instruction;
        if matches!(instruction.segment_prefix(), Register::FS | Register::GS) {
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

    /// In parts of up to eight bytes.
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
        if world.objects[object].origin == Origin::Constant && offset.value.value().is_none() {
            let (image, span) = (world.objects[object].image, offset.span(bytes.into()));
            let table = image.get(
                offset.least as usize..image.len().min((*span.end() as usize).saturating_add(1)),
            );
            return match table.filter(|table| table.len() as u64 <= MAX_TABLE_BYTES) {
                Some(table) => Ok(Expr::plain(
                    Op::Table(table),
                    8 * bytes,
                    &[offset.value.plus(offset.least.wrapping_neg())],
                )),
                None => Ok(self.lost(&[offset.value], 8 * bytes)),
            };
        }
        let value = self.state.load(world, object, offset, bytes);
        self.explorer.findings.has_read_secret |= value.has_secret;
        // Each turn would need an object of its own.
        let is_pointer_of_a_turn =
            offset.value.has_index && world.pointer_at(object, offset.value).is_some();
        match self.state.summarised_loop() {
            Some(head) if is_pointer_of_a_turn => Err(Stop::Misfit(head)),
            _ => Ok(value),
        }
    }

    pub(super) fn store(&mut self, address: Expr, parts: &[Expr]) -> Result<(), Stop> {
        let bytes = parts.iter().map(|part| part.width / 8).sum();
        let (object, offset) = self.locate(address, bytes)?;
        if self.explorer.world.objects[object].origin == Origin::Constant {
            return Err(Stop::Crashed(self.here("it writes to a constant")));
        }
        self.record(object, offset, bytes, Some(parts));
        (0..)
            .step_by(8)
            .zip(parts)
            .for_each(|(start, &part)| self.state.store(object, offset.plus(start), part));
        Ok(())
    }

    /// To read and write one place is one access.
    fn record(&mut self, object: ObjectId, offset: Offset, bytes: u32, written: Option<&[Expr]>) {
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
                    reads: !writes,
                    writes,
                    writes_zero,
                    at,
                });
            }
        }
    }

    pub(super) fn locate(&mut self, whole: Expr, bytes: u32) -> Result<(ObjectId, Offset), Stop> {
        self.expose(whole, Channel::Address)?;
        if self.explorer.goal == Goal::Cache {
            self.require_known(whole, "an address")?;
        }
        let near =
            |step: &Self, address| step.explorer.world.object_near(Sum::of(address).constant);
        let address = if near(self, whole).is_some() && !self.is_table_of_offsets(whole) {
            whole
        } else {
            self.settle(whole)?
        };
        let first = near(self, address).ok_or_else(|| self.stray(address))?;
        let is_inside = self.is_inside(first, address, bytes);
        let has_parted =
            self.state.decisions.iter().any(|decision| decision.condition == is_inside);
        if self.check_bounds(is_inside)? {
            return Ok((first, self.offset(first, address)));
        }
        // The constant part of `table[index - 1]` lies in whatever comes before the table.
        let second = self
            .explorer
            .world
            .object_near(self.state.facts.witness.value_of(address))
            .filter(|_| !has_parted);
        match second {
            Some(second) if self.check_bounds(self.is_inside(second, address, bytes))? => {
                Ok((second, self.offset(second, address)))
            }
            _ if first == STACK && address.value().is_some() => {
                Err(Stop::Spent(self.here("the stack grows beyond 1 MB")))
            }
            _ => Err(Stop::Unsupported(self.here(format_args!(
                "an access can lie outside {}",
                self.explorer.world.describe(second.unwrap_or(first))
            )))),
        }
    }

    /// Position-independent code keeps the distances from a table to other constants in that table.
    fn is_table_of_offsets(&self, address: Expr) -> bool {
        Sum::of(address).terms.iter().any(|&(term, times)| {
            times == 1
                && term.op == (Op::Extend { signed: true })
                && matches!(term.args[0].op, Op::Table(_))
                && term.args[0].width == 32
        })
    }

    fn check_bounds(&mut self, is_inside: Expr) -> Result<bool, Stop> {
        if is_inside.lost.is_some()
            && self.explorer.solver.follows(&self.state.facts.conditions, is_inside)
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
        // Elsewhere, loose bounds only make expressions longer.
        let needs_bounds = match object.origin {
            Origin::Stack => offset.most - offset.least > LOOSE_BYTES,
            Origin::Constant => offset.most >= object.image.len() as u64,
            _ => false,
        };
        if !needs_bounds {
            return offset;
        }
        let (least, most) = self.explorer.solver.bounds(&self.state.facts, offset.value);
        Offset { least, most, ..offset }
    }

    /// For an instruction that keeps only the lowest bits of its first operand.
    pub(super) fn note_alignment_test(&mut self) {
        let (register, world) = (self.instruction.op0_register(), &self.explorer.world);
        let Some(whole) = register.is_gpr().then(|| self.register(register.full_register())) else {
            return;
        };
        let is_input = |id: ObjectId| {
            matches!(world.objects[id].origin, Origin::Pointee(_) | Origin::Behind(..))
                && world.objects[id].address > u32::MAX.into()
        };
        let is_open = |node: Expr| {
            matches!(node.op, Op::Sum(..) | Op::Extend { .. } | Op::Extract(0) | Op::Or | Op::Xor)
        };
        let has_pointer = whole.depth < 8
            && whole.nodes_within(&is_open).iter().any(|node| matches!(node.op, Op::Pointer(_)));
        if has_pointer || world.object_near(Sum::of(whole).constant).is_some_and(is_input) {
            self.explorer.caveats.note_alignment_test(self.state.site(world));
        }
    }

    fn stray(&self, address: Expr) -> Stop {
        let undefined = self.explorer.world.program.undefined_at(Sum::of(address).constant);
        match (address.lost, undefined, address.value()) {
            (Some(lost), ..) => self.stop_for(lost, "an address"),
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
