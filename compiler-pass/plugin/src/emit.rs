//! Writing probes into the IR, and recognising them again. [`concord_abi`] shows their forms.

use std::collections::{HashMap, HashSet};

use concord_abi::{PROBES_NOTE, offset};
use concord_placement::{NodeId, Probe, Tally, Work};

use crate::llvm::{Builder, Function, Instruction, Module, NaturalLoop};

const PACING_BYTE: u64 = offset::PACING as u64;
const LISTENING_BYTE: u64 = offset::LISTENING as u64;
const COUNTDOWN: u64 = offset::COUNTDOWN as u64;
const SLOW_PATH: u64 = offset::SLOW_PATH as u64;

/// How many pacing probes a full tally counts as.
const HEAVY_PROBE: u64 = 32;
/// This many of an interpreter's instructions do about as much work as a full tally.
const BATCH: u8 = 128;

/// On every function that has its probes, as some pipelines run the pass twice.
pub(crate) const DONE_MARK: &str = "concord-probed";

/// On the instructions that the pass adds, with one of the four values below.
const PART_TAG: &str = "concord.part";
const PACING_START: u64 = 0;
const LISTENING_START: u64 = 1;
const TALLYING_START: u64 = 2;
const BOOKKEEPING: u64 = 3;

const EXTRA_WORK_TAG: &str = "concord.extra";
/// On a preheader's terminator.
const SHORT_TAG: &str = "concord.short";

/// Tells the runtime that this code has probes.
fn probes_note() -> Vec<u8> {
    let name = [PROBES_NOTE.name.as_bytes(), b"\0"].concat();
    let mut note = [name.len() as u32, 0, PROBES_NOTE.version].map(u32::to_le_bytes).concat();
    note.extend(name);
    note.resize(note.len().next_multiple_of(4), 0);
    note
}

/// The shapes of a pacing or listening probe.
#[derive(Clone, Copy)]
pub(crate) enum Form {
    /// A call to a function that holds the probe: 5 bytes, and a few cycles.
    Call,
    /// The test in line, with that call behind it: 20 to 30 bytes.
    Inline,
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

    /// Adds a pacing or a listening probe.
    pub(crate) fn probe(&mut self, before: Instruction, kind: Probe, form: Form) {
        let paces = kind == Probe::Pacing;
        let name = if paces { "concord.v1.pace" } else { "concord.v1.listen" };
        let shared = self.shared(name.into(), |its_return| test(its_return, paces).1);
        let start = match form {
            Form::Call => Builder::before(before).call_preserving(shared),
            Form::Inline => {
                let (start, rare) = test(before, paces);
                Builder::before(rare).call_preserving(shared);
                start
            }
        };
        start.set_tag(PART_TAG, if paces { PACING_START } else { LISTENING_START });
    }

    /// Adds all the tallying probes of `function`. `starts` has the instruction for each node.
    pub(crate) fn tallies(
        &mut self,
        function: Function,
        tallies: &[Tally],
        starts: &[Instruction],
    ) {
        if tallies.is_empty() {
            return;
        }
        let count = Count::new(function);
        for tally in tallies {
            tally
                .entries
                .iter()
                .for_each(|&node| count.carry_after(tally.first_period, starts[node]));
            for &node in &tally.probes {
                self.count_run(&count, tally.period, starts[node])
                    .set_tag(PART_TAG, TALLYING_START);
            }
        }
        count.0.promote_to_register();
    }

    /// Adds pacing probes that count together in a register, which survives calls. They pace once for each [`BATCH`] runs.
    pub(crate) fn batched_probes(
        &mut self,
        function: Function,
        nodes: &[NodeId],
        starts: &[Instruction],
    ) {
        if nodes.is_empty() {
            return;
        }
        let first = function.instructions().next().expect("it has a body");
        let count = Count::new(function);
        count.carry_after(BATCH, first);
        for &node in nodes {
            self.count_run(&count, BATCH, starts[node]).set_tag(PART_TAG, PACING_START);
        }
        count.0.promote_to_register();
    }

    /// Adds a probe that counts, and paces when the count carries. Returns its first instruction.
    fn count_run(&mut self, count: &Count, period: u8, before: Instruction) -> Instruction {
        let (start, has_carried) = Builder::before(before).add_thread_byte(count.0, PACING_BYTE);
        let rare = before.insert_rare_block(has_carried);
        Builder::before(rare).call_preserving(self.heavy_probe());
        count.carry_after(period, rare);
        start
    }

    /// A function that paces for much work at once: a full tally, or a piece of a large copy.
    pub(crate) fn heavy_probe(&mut self) -> Function {
        self.shared(format!("concord.v1.pace{HEAVY_PROBE}"), |its_return| {
            let (_, is_set) = Builder::before(its_return).is_thread_byte_set(PACING_BYTE);
            let counting = its_return.insert_rare_block(is_set);
            let has_run_out =
                Builder::before(counting).count_down_thread_integer(COUNTDOWN, HEAVY_PROBE);
            counting.insert_rare_block(has_run_out)
        })
    }

    /// `add_test` adds code before a return, and gives the end of the block that takes the slow path. The linker keeps one
    /// function of each name, so a change to that code needs a new name.
    fn shared(
        &mut self,
        name: String,
        add_test: impl FnOnce(Instruction) -> Instruction,
    ) -> Function {
        *self.shared.entry(name).or_insert_with_key(|name| {
            let (function, its_return) = self.module.add_preserving_function(name);
            function.mark(DONE_MARK);
            Builder::before(add_test(its_return)).jump_to_thread_function(SLOW_PATH);
            function
        })
    }
}

/// A byte to which probes add the pacing byte. It is never zero, so a signal makes it carry at once.
struct Count(Instruction);

impl Count {
    fn new(function: Function) -> Self {
        let first = function.instructions().next().expect("it has a body");
        Self(Builder::before(first).byte_variable())
    }

    fn carry_after(&self, runs: u8, before: Instruction) {
        Builder::before(before).store_byte(self.0, runs.wrapping_neg());
    }
}

/// Returns the test's first instruction, and the end of the block that runs if the slow path is due.
fn test(before: Instruction, paces: bool) -> (Instruction, Instruction) {
    let builder = Builder::before(before);
    let (start, is_due) = if paces {
        builder.count_down_by_thread_byte(COUNTDOWN, PACING_BYTE)
    } else {
        builder.is_thread_byte_set(LISTENING_BYTE)
    };
    (start, before.insert_rare_block(is_due))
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

/// Notes that a loop has no probe, because it ends within so many iterations. `entry` is its preheader's terminator.
pub(crate) fn mark_short(entry: Instruction, trips: u64) {
    entry.set_tag(SHORT_TAG, trips);
}

pub(crate) fn trips_of_short_loop(the_loop: &NaturalLoop) -> Option<u64> {
    the_loop.preheader.terminator().tag(SHORT_TAG)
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
        TALLYING_START => Some(Probe::Tallying),
        _ => None,
    }
}
