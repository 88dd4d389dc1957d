//! Writing probes into the IR, and recognising them again. [`concord_abi`] shows their forms.

use std::collections::{HashMap, HashSet};

use concord_abi::{PROBES_NOTE, offset};
use concord_placement::{LoopBound, Probe, Work};

use crate::cost;
use crate::form::Form;
use crate::llvm::{Block, Builder, CountedExit, Function, Instruction, Module, NaturalLoop};

const PACING_BYTE: u64 = offset::PACING as u64;
const LISTENING_BYTE: u64 = offset::LISTENING as u64;
const COUNTDOWN: u64 = offset::COUNTDOWN as u64;
const SLOW_PATH: u64 = offset::SLOW_PATH as u64;

/// On every function that has its probes, as some pipelines run the pass twice.
pub(crate) const DONE_MARK: &str = "concord-probed";

/// On the instructions that the pass adds, with one of the three values below.
const PART_TAG: &str = "concord.part";
const PACING_START: u64 = 0;
const LISTENING_START: u64 = 1;
const BOOKKEEPING: u64 = 2;

const EXTRA_WORK_TAG: &str = "concord.extra";
/// On a preheader's terminator.
const SHORT_TAG: &str = "concord.short";
const GATED_TAG: &str = "concord.gated";
/// On the branch that ends each iteration of a strip-mined loop.
const STRIP_TAG: &str = "concord.strip";

/// Tells the runtime that this code has probes.
fn probes_note() -> Vec<u8> {
    let name = [PROBES_NOTE.name.as_bytes(), b"\0"].concat();
    let mut note = [name.len() as u32, 0, PROBES_NOTE.version].map(u32::to_le_bytes).concat();
    note.extend(name);
    note.resize(note.len().next_multiple_of(4), 0);
    note
}

/// Adds probes to one module.
pub(crate) struct Emitter {
    module: Module,
    /// The functions that hold a whole probe, by name. Each is made when it is first needed.
    shared: HashMap<String, Function>,
}

impl Emitter {
    pub(crate) fn new(module: Module) -> Self {
        module.add_note(c"concord_probes_v1", &probes_note());
        Self { module, shared: HashMap::new() }
    }

    pub(crate) fn probe(&mut self, before: Instruction, kind: Probe, form: Form) {
        let work = if let Form::Call(work) = form { work } else { cost::BETWEEN_PROBES };
        let shared = self.shared_probe(kind, work);
        let (start, call_at) = match form {
            Form::Call(_) => (None, before),
            Form::Test => {
                let (start, rare) = test(before, kind);
                (Some(start), rare)
            }
            Form::Counting => {
                let (start, rare) = test(before, kind);
                (Some(start), count_down(rare, cost::BETWEEN_FREQUENT_PROBES))
            }
            Form::Subtracting => {
                let (start, has_run_out) =
                    Builder::before(before).count_down_by_thread_byte(COUNTDOWN, PACING_BYTE);
                (Some(start), before.insert_rare_block(has_run_out))
            }
        };
        let call = Builder::before(call_at).call_preserving(shared);
        let start = start.unwrap_or(call);
        start.set_tag(PART_TAG, if kind == Probe::Pacing { PACING_START } else { LISTENING_START });
    }

    /// The linker keeps one function of each name, so the name says all that the body depends on.
    fn shared_probe(&mut self, kind: Probe, work: Work) -> Function {
        let name = match kind {
            Probe::Pacing => format!("concord.v1.pace{work}"),
            Probe::Listening => "concord.v1.listen".to_owned(),
        };
        *self.shared.entry(name).or_insert_with_key(|name| {
            let (function, its_return) = self.module.add_preserving_function(name);
            function.mark(DONE_MARK);
            let (_, mut rare) = test(its_return, kind);
            if kind == Probe::Pacing {
                rare = count_down(rare, work);
            }
            Builder::before(rare).jump_to_thread_function(SLOW_PATH);
            function
        })
    }

    /// Makes `bound` true of the loop that `entry`, its preheader's terminator, leads to.
    pub(crate) fn bound_loop(
        &mut self,
        entry: Instruction,
        header: Block,
        bound: LoopBound,
        iteration_work: Work,
        exit: Option<CountedExit>,
    ) {
        match bound {
            LoopBound::Short(trips) => entry.set_tag(SHORT_TAG, trips),
            LoopBound::Gated(period) => {
                entry.set_tag(GATED_TAG, period);
                let (gate, period) = match exit {
                    Some(exit) => {
                        let latch = exit.branch.block();
                        let gate = header.strip_mine_loop(entry.block(), exit, period.ilog2());
                        latch.terminator().set_tag(STRIP_TAG, period);
                        (gate, 1 << period.ilog2())
                    }
                    None => (header.gate_loop(entry.block(), period as u32), period),
                };
                // Rounded, so that gates share a few functions.
                self.probe(gate, Probe::Pacing, Form::Call(1 << (period * iteration_work).ilog2()));
            }
        }
    }
}

/// Returns the test's first instruction, and the end of the block that runs if the byte is set.
fn test(before: Instruction, kind: Probe) -> (Instruction, Instruction) {
    let byte = if kind == Probe::Pacing { PACING_BYTE } else { LISTENING_BYTE };
    let (start, is_set) = Builder::before(before).is_thread_byte_set(byte);
    (start, before.insert_rare_block(is_set))
}

/// Returns the end of the block that runs if the countdown has run out.
fn count_down(before: Instruction, work: Work) -> Instruction {
    let has_run_out = Builder::before(before).count_down_thread_integer(COUNTDOWN, work);
    before.insert_rare_block(has_run_out)
}

/// Runs `change`, and marks whatever it adds to `function` as no part of the program's work.
pub(crate) fn as_bookkeeping(function: Function, change: impl FnOnce()) {
    let original: HashSet<_> = function.instructions().collect();
    change();
    let added = function.instructions().filter(|instruction| !original.contains(instruction));
    added
        .filter(|&added| probe_at(added).is_none())
        .for_each(|added| added.set_tag(PART_TAG, BOOKKEEPING));
}

/// What [`Emitter::bound_loop`] did to the loop. A gated one must still hold a probe.
pub(crate) fn bound_of(the_loop: &NaturalLoop) -> Option<LoopBound> {
    let entry = the_loop.preheader.terminator();
    let mut instructions = the_loop.blocks.iter().flat_map(|block| block.instructions());
    let mut has_probe =
        || instructions.any(|instruction| probe_at(instruction) == Some(Probe::Pacing));
    let gated = || entry.tag(GATED_TAG).filter(|_| has_probe()).map(LoopBound::Gated);
    entry.tag(SHORT_TAG).map(LoopBound::Short).or_else(gated)
}

/// The block's successors, without the back edge within a strip. What is left has the shape of
/// the original loop.
pub(crate) fn successors(block: Block) -> impl Iterator<Item = Block> {
    block.successors().take(if block.terminator().tag(STRIP_TAG).is_some() {
        1
    } else {
        usize::MAX
    })
}

/// Makes the instruction count as that much more work.
pub(crate) fn charge(instruction: Instruction, work: Work) {
    instruction.set_tag(EXTRA_WORK_TAG, work);
}

pub(crate) fn extra_work(instruction: Instruction) -> Work {
    instruction.tag(EXTRA_WORK_TAG).unwrap_or(0)
}

pub(crate) fn is_bookkeeping(instruction: Instruction) -> bool {
    instruction.tag(PART_TAG) == Some(BOOKKEEPING)
}

/// The probe that starts at the instruction, if any.
pub(crate) fn probe_at(instruction: Instruction) -> Option<Probe> {
    match instruction.tag(PART_TAG)? {
        PACING_START => Some(Probe::Pacing),
        LISTENING_START => Some(Probe::Listening),
        _ => None,
    }
}
