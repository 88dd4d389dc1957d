//! What the pass did in a whole build, from the records that it left.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use concord_pass_interface::{FunctionRecord, RECORD_VERSION};
use serde::Serialize;

use crate::Error;

const MAX_LINE_BYTES: u64 = 64 << 20;

/// Each function's probes, and its calls into code that has none.
#[derive(Debug, Serialize)]
pub struct Report {
    version: u32,
    pub(crate) functions: Vec<Function>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Function {
    name: String,
    place: String,
    pub(crate) probes: Vec<String>,
    longest_gap: Option<u64>,
    unprobed_calls: Vec<UnprobedCall>,
}

#[derive(Debug, Serialize)]
struct UnprobedCall {
    callee: String,
    place: String,
}

impl Report {
    /// Reads the file that `CONCORD_REPORT` named. If a function was built twice, the last counts.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let records = read_records(path)
            .map_err(|problem| Error::Usage(format!("{}: {problem}", path.display())))?;
        let probed: HashSet<_> = records
            .iter()
            .flat_map(|record| record.aliases.iter().chain([&record.symbol]))
            .collect();
        let latest: BTreeMap<_, _> =
            records.iter().map(|record| ((&record.symbol, &record.place), record)).collect();
        let describe = |record: &FunctionRecord| Function {
            name: readable(&record.symbol),
            place: record.place.clone(),
            probes: record.probes.clone(),
            longest_gap: record.longest_gap,
            unprobed_calls: (record.calls_out.iter().filter(|call| !probed.contains(&call.symbol)))
                .map(|call| UnprobedCall {
                    callee: readable(&call.symbol),
                    place: call.place.clone(),
                })
                .collect(),
        };
        let mut functions: Vec<_> = latest.into_values().map(describe).collect();
        functions.sort_by(|first, second| first.name.cmp(&second.name));
        Ok(Self { version: RECORD_VERSION, functions })
    }

    /// Keeps only the functions whose name or place contains `text`.
    pub fn retain_matching(&mut self, text: &str) {
        self.functions
            .retain(|function| function.name.contains(text) || function.place.contains(text));
    }
}

fn read_records(path: &Path) -> Result<Vec<FunctionRecord>, String> {
    let mut file = BufReader::new(File::open(path).map_err(|error| error.to_string())?);
    let (mut records, mut line) = (Vec::new(), Vec::new());
    for number in 1.. {
        line.clear();
        match file.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
            Ok(0) => break,
            Ok(_) if line.trim_ascii().is_empty() => continue,
            Ok(_) => {}
            Err(error) => return Err(error.to_string()),
        }
        let record: FunctionRecord = serde_json::from_slice(&line)
            .map_err(|_| format!("line {number} is not a record written through CONCORD_REPORT"))?;
        if record.version != RECORD_VERSION {
            return Err(format!(
                "line {number} has version {}, which needs a newer Concord",
                record.version
            ));
        }
        records.push(record);
    }
    Ok(records)
}

fn readable(symbol: &str) -> String {
    let cxx = || cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok();
    match rustc_demangle::try_demangle(symbol) {
        Ok(rust) => format!("{rust:#}"),
        Err(_) => symbol.starts_with("_Z").then(cxx).flatten().unwrap_or_else(|| symbol.to_owned()),
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at =
            |place: &str| if place.is_empty() { String::new() } else { format!(" at {place}") };
        for function in &self.functions {
            write!(
                f,
                "{}{}: {} probe(s)",
                function.name,
                at(&function.place),
                function.probes.len()
            )?;
            match function.longest_gap {
                Some(gap) => writeln!(f, ", at most {gap} instructions without one")?,
                None => writeln!(f)?,
            }
            for place in &function.probes {
                writeln!(f, "    probe{}", at(place))?;
            }
            for call in &function.unprobed_calls {
                writeln!(f, "    unprobed call to {}{}", call.callee, at(&call.place))?;
            }
        }
        let total = |count: fn(&Function) -> usize| self.functions.iter().map(count).sum::<usize>();
        let (probes, calls) = (
            total(|function| function.probes.len()),
            total(|function| function.unprobed_calls.len()),
        );
        writeln!(
            f,
            "{} function(s), {probes} probe(s), {calls} call(s) into unprobed code",
            self.functions.len()
        )
    }
}
