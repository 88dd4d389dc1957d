//! The named costs of the functions that `support.c` stands in for, whose real code is not
//! analysed.

use crate::expr::{Expr, Op};
use crate::machine::PathCost;

const METRICS: [&str; 3] = ["instructions", "accesses", "misses"];
const BLOCK_BYTES: u64 = 128;

/// The cost of a call, and what each block of bytes adds.
type Line = [u64; 2];

/// Instructions and accesses, fitted to Callgrind's counts of glibc 2.36 with AVX2, up to 2 KiB.
const ESTIMATES: [(&str, [Line; 2]); 8] = [
    ("memcpy", [[15, 14], [7, 8]]),
    ("memmove", [[15, 13], [7, 8]]),
    ("memset", [[17, 7], [5, 4]]),
    ("memcmp", [[22, 17], [6, 8]]),
    ("memchr", [[30, 14], [4, 4]]),
    ("strlen", [[26, 11], [4, 4]]),
    ("strcmp", [[40, 24], [7, 8]]),
    ("strncmp", [[40, 27], [7, 8]]),
];

/// Instructions and accesses, as Callgrind counts them in glibc 2.36 for a small block that the
/// allocator has had before.
const ALLOCATOR: [(&str, [u64; 2]); 4] =
    [("malloc", [43, 18]), ("calloc", [201, 60]), ("realloc", [133, 43]), ("free", [88, 43])];

/// Whether a function's cost depends on the number of bytes that it goes through.
pub(crate) fn takes_size(function: &str) -> bool {
    ESTIMATES.iter().any(|estimate| estimate.0 == function)
}

pub(crate) fn is_allocator(function: &str) -> bool {
    ALLOCATOR.iter().any(|estimate| estimate.0 == function)
}

/// Whether a function writes as many bytes as its third argument says, at its first.
pub(crate) fn writes(function: &str) -> bool {
    ["memcpy", "memmove", "memset"].contains(&function)
}

/// Adds the named costs of one call of `function`.
pub(crate) fn charge(cost: &mut PathCost, function: &str, size: Expr) {
    let size = takes_size(function).then_some(size);
    for (index, metric) in METRICS.iter().enumerate() {
        let name = Op::NamedCost(format!("{function}_{metric}"));
        let counts = std::array::from_fn(|own| (own == index).into());
        cost.add(Expr::plain(name, 64, size.as_slice()), counts);
    }
}

fn line(name: &str) -> Option<Line> {
    let (function, metric) = name.rsplit_once('_')?;
    let (_, lines) = ESTIMATES.iter().find(|estimate| estimate.0 == function)?;
    Some(lines.get(METRICS.iter().position(|&one| one == metric)?).copied().unwrap_or_default())
}

/// The default of a named cost, in Python.
pub(crate) fn default(name: &str) -> String {
    match line(name) {
        Some([call, 0]) => format!("lambda size: {call}"),
        Some([call, block]) => format!("lambda size: {call} + {block}*size//{BLOCK_BYTES}"),
        None => constant(name).unwrap_or(0).to_string(),
    }
}

fn constant(name: &str) -> Option<u64> {
    let (function, metric) = name.rsplit_once('_')?;
    let (_, counts) = ALLOCATOR.iter().find(|estimate| estimate.0 == function)?;
    counts.get(METRICS.iter().position(|&one| one == metric)?).copied()
}

/// The instructions of a concrete run, with the default for each named cost.
pub(crate) fn estimate(cost: &PathCost) -> i64 {
    let named = cost.terms.iter().filter_map(|(term, counts)| {
        let Op::NamedCost(name) = &term.op else { return None };
        let Some([call, block]) = line(name) else {
            return Some(counts[0] * constant(name)? as i64);
        };
        let size = term.args.first()?.value()?;
        Some(counts[0] * (call + block.saturating_mul(size) / BLOCK_BYTES) as i64)
    });
    cost.fixed[0] + named.sum::<i64>()
}
