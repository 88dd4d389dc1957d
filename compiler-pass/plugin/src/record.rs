//! Writes down what the pass did, for `concord probes`.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::Path;

use concord_pass_interface::{Call, FunctionRecord, Placement, RECORD_VERSION};
use concord_placement::Work;

use crate::callees::Target;
use crate::emit;
use crate::llvm::{Function, Instruction, Module};
use crate::model::Model;

/// For a function that has its probes. `model` is from before it had them.
pub(crate) fn describe(
    function: Function,
    model: &Model,
    placement: Placement,
    longest_gap: Option<Work>,
) -> FunctionRecord {
    // Instructions that the optimiser made up have no line.
    let place = |instruction: Instruction| {
        let from_here =
            instruction.block().instructions().skip_while(|&other| other != instruction);
        from_here
            .filter_map(Instruction::place)
            .next()
            .or_else(|| function.place())
            .unwrap_or_default()
    };
    let call_out = |&(node, target): &(usize, Target)| {
        let call = model.starts[node];
        let callee =
            call.callee().filter(|callee| target == Target::Unprobed || !callee.is_emitted())?;
        if placement == Placement::Bounded && call.is_library_copy() {
            return None;
        }
        let name = callee.name();
        // A volatile `llvm.memcpy.p0.p0.i64` becomes a call to `memcpy`.
        let symbol =
            name.strip_prefix("llvm.").and_then(|name| name.split('.').next()).unwrap_or(&name);
        Some(Call { symbol: symbol.to_owned(), place: place(call) })
    };
    let instructions = function.instructions();
    FunctionRecord {
        version: RECORD_VERSION,
        symbol: function.name().into_owned(),
        aliases: Vec::new(),
        place: function.place().unwrap_or_default(),
        probes: instructions
            .filter(|&instruction| emit::probe_at(instruction).is_some())
            .map(place)
            .collect(),
        longest_gap,
        calls_out: model.calls.iter().filter_map(call_out).collect(),
    }
}

pub(crate) fn add_aliases(module: Module, records: &mut [FunctionRecord]) {
    for (alias, function) in module.aliases() {
        if let Some(record) = records.iter_mut().find(|record| record.symbol == function.name()) {
            record.aliases.push(alias);
        }
    }
}

/// Parallel compilers share the file, so each holds its lock while it writes.
pub(crate) fn append(path: &Path, records: &[FunctionRecord]) -> io::Result<()> {
    let mut lines = Vec::new();
    for record in records {
        serde_json::to_writer(&mut lines, record)?;
        lines.push(b'\n');
    }
    let mut file = OpenOptions::new().create(true).append(true).open(path)?;
    file.lock()?;
    file.write_all(&lines)
}
