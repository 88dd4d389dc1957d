//! One path, as far as it has come.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::flags::Flags;
use super::memory::{Contents, Offset};
use crate::expr::{Expr, Op, Source, Untracked};
use crate::line_range::{LineRange, merge_overlapping};
use crate::solver::Facts;
use crate::world::{Call, ELSEWHERE, ObjectId, ObjectOrigin, STACK, STACK_BYTES, World};

pub(crate) const RAX: usize = 0;
pub(crate) const RSP: usize = 4;
/// RDI, RSI, RDX, RCX, R8 and R9.
pub(crate) const ARGUMENT_REGISTERS: [usize; 6] = [7, 6, 2, 1, 8, 9];
/// The registers that a function leaves as it found them: RSP, RBX, RBP and R12 to R15.
pub(super) const PRESERVED: [usize; 7] = [RSP, 3, 5, 12, 13, 14, 15];
/// After the general registers come the lower and the upper half of each XMM register.
pub(crate) const VECTORS: usize = 16;
/// The return address's offset in the stack. There is room above it for arguments.
pub(crate) const STACK_START: u64 = STACK_BYTES - (1 << 16) - 8;

#[derive(Clone)]
pub(crate) struct State {
    pub(crate) ip: u64,
    /// The address of the instruction before.
    pub(crate) came_from: u64,
    pub(crate) registers: [Expr; VECTORS + 32],
    pub(crate) flags: Flags,
    /// Whether a register that is not modelled may hold a secret.
    pub(crate) has_hidden_secret: bool,
    /// An entry for each object that has been touched.
    pub(crate) memory: FxHashMap<ObjectId, Rc<Contents>>,
    /// Once any object may have been written, what they all hold in place of their initial contents.
    pub(super) scrambled: Option<Source>,
    /// Whether the address of a local variable has been taken, so that a pointer can lead there.
    pub(crate) has_exposed_stack: bool,
    /// The objects that have been written to, except the stack.
    pub(super) written: BTreeMap<ObjectId, Written>,
    /// For each object from `concord_unknown_memory`, the step at which it was handed out. Earlier writes are
    /// already part of its initial contents.
    pub(super) lent: FxHashMap<ObjectId, u64>,
    pub(crate) facts: Facts,
    pub(crate) decisions: Vec<Decision>,
    pub(crate) cost: PathCost,
    /// The addresses that have counted as a miss.
    pub(super) missed: Vec<(ObjectId, Expr)>,
    /// The instructions that step through an array, and so do not miss. They are remembered because
    /// a loop's last turn, seen alone, has no stride.
    pub(crate) streams: FxHashSet<u64>,
    /// The calls that have not returned.
    pub(crate) calls: Vec<CallFrame>,
    /// How many calls were open when a contract's model was entered.
    pub(super) model_depth: Option<usize>,
    pub(crate) has_used_contract: bool,
    /// By how much the contracts say that the cost may be wrong.
    pub(crate) uncertainty: u64,
    /// What contracts have named, in order. Each has the condition for that, which always holds
    /// unless paths have been joined.
    pub(super) unknowns: Vec<(String, Expr)>,
    pub(crate) loops: Vec<LoopFrame>,
    /// The writes of the turn that is being summarised.
    pub(crate) writes: Vec<Write>,
    /// Recorded only for the analysis of caches.
    pub(crate) trace: Vec<TraceEvent>,
    pub(crate) steps: u64,
}

#[derive(Clone)]
pub(crate) struct CallFrame {
    /// The call instruction.
    pub(super) site: Range<u64>,
    /// The values of `PRESERVED` on entry to the function.
    pub(super) preserved: [Expr; PRESERVED.len()],
}

#[derive(Clone, Copy, Default)]
pub(super) struct Written {
    /// The step of the last write.
    pub(super) time: u64,
    pub(super) is_secret: bool,
}

/// A branch at which the path forked.
#[derive(Clone, Copy)]
pub(crate) struct Decision {
    pub(crate) condition: Expr,
    pub(crate) holds: bool,
    pub(crate) at: u64,
    /// How many of the path's facts, and of its events, came before it.
    pub(crate) facts: usize,
    pub(crate) events: usize,
}

impl Decision {
    pub(crate) fn outcome(&self) -> Expr {
        if self.holds { self.condition } else { !self.condition }
    }
}

/// Instructions, accesses and likely misses.
pub(crate) type Counts = [i64; 3];

#[derive(Clone, Default)]
pub(crate) struct PathCost {
    pub(crate) fixed: Counts,
    /// Pairs of a multiplier and the counts that it multiplies.
    pub(crate) terms: Vec<(Expr, Counts)>,
    /// For each table, how many accesses may miss. `add_table_misses` adds them to the cost when
    /// the path ends.
    pub(crate) table_misses: Vec<(LineRange, Expr)>,
}

impl PathCost {
    pub(crate) fn add(&mut self, times: Expr, counts: Counts) {
        let (sum, times) = match (times.value(), self.terms.iter().position(|term| term.0 == times))
        {
            (Some(times), _) => (&mut self.fixed, times as i64),
            (None, Some(known)) => (&mut self.terms[known].1, 1),
            (None, None) => return self.terms.push((times, counts)),
        };
        sum.iter_mut()
            .zip(counts)
            .for_each(|(sum, count)| *sum = sum.wrapping_add(count.wrapping_mul(times)));
    }

    /// Adds the misses in tables, at most one for each of a table's lines.
    pub(crate) fn add_table_misses(&mut self) {
        for (line_range, misses) in merge_overlapping(std::mem::take(&mut self.table_misses)) {
            let lines = Expr::word(line_range.lines());
            self.add(lines.below(misses).choose(lines, misses), [0, 0, 1]);
        }
    }
}

/// A loop that the path is in.
#[derive(Clone)]
pub(crate) struct LoopFrame {
    pub(crate) head: u64,
    /// How many calls were open at its head.
    pub(crate) depth: usize,
    pub(crate) mode: LoopMode,
}

#[derive(Clone)]
pub(crate) enum LoopMode {
    /// No branch in it has depended on an input so far. `entry` is the state to summarise it from
    /// if one does.
    Concrete { entry: Rc<State>, turns: u32 },
    /// It has no formula, so each turn is followed.
    Unrolled,
    /// One turn with a symbolic index is being run, to summarise them all.
    AnyTurn,
    /// The turn after the summarised ones. `is_certain` says that it is proved to leave the loop.
    LastTurn { is_certain: bool },
    /// The path is to stop once it has left these instructions and the calls that they make, or
    /// without any, once the function returns. It lies beneath the frame of the loop itself.
    Boundary(Option<Rc<FxHashSet<u64>>>),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Write {
    pub(crate) object: ObjectId,
    pub(crate) offset: Expr,
    pub(crate) bytes: u64,
    pub(crate) is_secret: bool,
}

impl Write {
    pub(crate) fn to_all_of(object: ObjectId) -> Self {
        Self { object, offset: Expr::word(0), bytes: u64::MAX, is_secret: false }
    }
}

#[derive(Clone, PartialEq)]
pub(crate) enum TraceEvent {
    /// The instructions in this range of addresses ran, one after the other.
    Code(Range<u64>),
    Data(Access),
    /// A summarised loop. Each turn has the events of that entry of `turns` whose condition holds.
    Loop {
        index: Expr,
        count: Expr,
        turns: Vec<(Expr, Vec<TraceEvent>)>,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Access {
    pub(crate) object: ObjectId,
    pub(crate) offset: Expr,
    pub(crate) bytes: u32,
    /// The lines that it may touch, if its offset has bounds.
    pub(crate) line_range: Option<LineRange>,
    pub(crate) reads: bool,
    pub(crate) writes: bool,
    pub(crate) writes_zero: bool,
    pub(crate) at: u64,
}

/// Why a path goes no further.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Stop {
    Returned,
    /// The function aborts or faults. This variant and the next four carry a message for the user.
    Crashed(String),
    Unsupported(String),
    /// An access can lie outside its object.
    OutOfBounds(String),
    /// The path depends on an address or on uninitialised stack.
    Unspecified(String),
    /// A limit was reached.
    LimitReached(String),
    /// No input takes it.
    Infeasible,
    /// A turn in [`LoopMode::AnyTurn`] came back to the loop's head.
    BackAtHead,
    /// A turn in [`LoopMode::AnyTurn`] left the loop, or the path crossed a [`LoopMode::Boundary`].
    LeftLoop,
    /// A loop in [`LoopMode::Concrete`] has come to depend on an input.
    NeedsSummary,
    /// The loop with this head fits no formula, and must be unrolled.
    CannotSummarise(u64),
}

impl Stop {
    /// Why the path was not followed to its end.
    pub(crate) fn gap(&self) -> Option<&String> {
        match self {
            Self::Unsupported(why)
            | Self::OutOfBounds(why)
            | Self::Unspecified(why)
            | Self::LimitReached(why) => Some(why),
            _ => None,
        }
    }

    /// Whether it is a gap for which the analysis is to blame, and not the function.
    pub(crate) fn is_obstacle(&self) -> bool {
        self.gap().is_some() && !matches!(self, Self::OutOfBounds(_))
    }

    /// Why the path has no result, if that is for the user to know.
    pub(crate) fn reason(&self) -> Option<&str> {
        if let Self::Crashed(why) = self { Some(why) } else { self.gap().map(String::as_str) }
    }
}

impl State {
    pub(crate) fn new(world: &World<'_>, call: &Call, facts: Facts) -> Self {
        let mut state = Self {
            ip: world.program.entry,
            came_from: 0,
            registers: [Expr::word(0); _],
            flags: Flags::of_logic(Expr::word(0)),
            has_hidden_secret: false,
            memory: FxHashMap::default(),
            scrambled: None,
            has_exposed_stack: false,
            written: BTreeMap::new(),
            lent: FxHashMap::default(),
            facts,
            decisions: Vec::new(),
            cost: PathCost::default(),
            missed: Vec::new(),
            streams: FxHashSet::default(),
            calls: Vec::new(),
            model_depth: None,
            has_used_contract: false,
            uncertainty: 0,
            unknowns: Vec::new(),
            loops: Vec::new(),
            writes: Vec::new(),
            trace: Vec::new(),
            steps: 0,
        };
        state.registers[RSP] = world.objects[STACK].start().plus(STACK_START);
        state.pass(call, |value| value);
        state
    }

    /// Puts the arguments in place, as `evaluate` gives them.
    pub(crate) fn pass(&mut self, call: &Call, evaluate: impl Fn(Expr) -> Expr) {
        let vectors = (VECTORS..).step_by(2).zip(&call.floats);
        for (index, &value) in ARGUMENT_REGISTERS.into_iter().zip(&call.registers).chain(vectors) {
            self.registers[index] = evaluate(value);
        }
        let stack = (STACK_START + 8..)
            .step_by(8)
            .zip(&call.stack)
            .map(|(offset, &value)| (STACK, offset, value));
        for (object, offset, value) in stack.chain(call.stored.iter().copied()) {
            self.store(object, Offset::new(Expr::word(offset)), evaluate(value));
        }
    }

    /// Whether it has used no contract, and touched only objects that are known.
    pub(crate) fn can_run_natively(&self) -> bool {
        !self.has_used_contract && !self.memory.contains_key(&ELSEWHERE)
    }

    /// An argument of the function that has just been entered.
    pub(crate) fn argument(&self, index: usize) -> Expr {
        self.registers[ARGUMENT_REGISTERS[index]]
    }

    /// The head of the innermost loop that is being summarised.
    pub(crate) fn summarised_loop(&self) -> Option<u64> {
        self.loops
            .iter()
            .rfind(|frame| matches!(frame.mode, LoopMode::AnyTurn))
            .map(|frame| frame.head)
    }

    /// The address to report: the current instruction's, or inside a stand-in, that of the call to
    /// it.
    pub(crate) fn site(&self, world: &World<'_>) -> u64 {
        let mut sites =
            [self.ip].into_iter().chain(self.calls.iter().rev().map(|call| call.site.start));
        sites
            .find(|&site| {
                !world.program.is_stand_in(site) && world.program.code.contains_key(&site)
            })
            .unwrap_or(world.program.entry)
    }

    pub(crate) fn load(
        &mut self,
        world: &mut World<'_>,
        object: ObjectId,
        offset: Offset,
        bytes: u32,
    ) -> Expr {
        self.memory.entry(object).or_default();
        self.peek(world, object, offset, bytes)
    }

    /// Like `load`, but the object does not count as touched.
    pub(crate) fn peek(
        &self,
        world: &mut World<'_>,
        object: ObjectId,
        offset: Offset,
        bytes: u32,
    ) -> Expr {
        let contents = self.memory.get(&object).cloned().unwrap_or_default();
        let is_spared = object == STACK || world.objects[object].origin == ObjectOrigin::Constant;
        contents.read(offset, bytes, &mut |offset, bytes| match self.scrambled {
            Some(source) if !is_spared => {
                let address = offset.value.plus(world.objects[object].address);
                Expr::plain(Op::Read(source), 8 * bytes, &[address])
            }
            _ => world.initial_contents(object, offset.value, bytes),
        })
    }

    pub(crate) fn store(&mut self, object: ObjectId, offset: Offset, value: Expr) {
        self.note(Write {
            object,
            offset: offset.value,
            bytes: (value.width / 8).into(),
            is_secret: value.has_secret,
        });
        Rc::make_mut(self.memory.entry(object).or_default()).write(offset, value);
    }

    /// Makes the bytes of `write` untracked, except those from `end` up. If it is to [`ELSEWHERE`],
    /// that is all of memory that a pointer can lead to.
    pub(crate) fn forget(
        &mut self,
        world: &mut World<'_>,
        why: Untracked,
        write: Write,
        end: Option<Expr>,
    ) {
        let source = world.untracked_source(why, write.is_secret);
        self.note(write);
        if write.object != ELSEWHERE {
            let span = Offset::new(write.offset).span(write.bytes);
            return Rc::make_mut(self.memory.entry(write.object).or_default())
                .forget(span, source, end);
        }
        self.scrambled = Some(source);
        self.written.clear();
        for (_, contents) in self.memory.iter_mut().filter(|entry| *entry.0 != STACK) {
            *contents = Rc::default();
        }
        if self.has_exposed_stack {
            self.forget(world, why, Write::to_all_of(STACK), None);
        }
    }

    /// Makes untracked all that the calling convention lets a function change.
    pub(crate) fn forget_for_call(&mut self, world: &mut World<'_>, why: Untracked) {
        self.forget(world, why, Write::to_all_of(ELSEWHERE), None);
        self.forget_scratch_registers(world, why);
    }

    pub(super) fn forget_scratch_registers(&mut self, world: &mut World<'_>, why: Untracked) {
        for index in (0..self.registers.len()).filter(|index| !PRESERVED.contains(index)) {
            self.registers[index] = world.untracked(why, false, 64);
        }
        self.flags = Flags::of_untracked(world.untracked(why, false, 64));
    }

    /// Goes back to the caller, from a function that has just been entered.
    pub(crate) fn return_at_once(&mut self) -> Result<(), Stop> {
        self.registers[RSP] = self.registers[RSP].plus(8);
        let next = self.leave_function()?;
        self.go_to(next);
        Ok(())
    }

    /// Closes the innermost call, and returns the address after it.
    pub(super) fn leave_function(&mut self) -> Result<u64, Stop> {
        self.model_depth.take_if(|depth| *depth == self.calls.len());
        let CallFrame { site, mut preserved } = self.calls.pop().ok_or(Stop::Returned)?;
        preserved[0] = preserved[0].plus(8);
        // They were saved on the stack, which may have been forgotten since.
        for (index, value) in PRESERVED.into_iter().zip(preserved) {
            if self.registers[index].untracked.is_some() {
                self.registers[index] = value;
            }
        }
        Ok(site.end)
    }

    pub(super) fn go_to(&mut self, address: u64) {
        self.came_from = std::mem::replace(&mut self.ip, address);
    }

    fn note(&mut self, write: Write) {
        if ![STACK, ELSEWHERE].contains(&write.object) {
            let written = self.written.entry(write.object).or_default();
            written.time = self.steps;
            written.is_secret |= write.is_secret;
        }
        if self.summarised_loop().is_some() {
            self.writes.push(write);
        }
    }
}
