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

/// Whether a stand-in is for the C library. The others are for eBPF helpers.
pub(crate) fn is_in_libc(function: &str) -> bool {
    ESTIMATES.iter().any(|estimate| estimate.0 == function)
}

/// Adds the named costs of one call of `function`. Only those of the C library depend on `size`.
pub(crate) fn charge(cost: &mut PathCost, function: &str, size: Expr) {
    let size = is_in_libc(function).then_some(size);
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
        None => "0".to_owned(),
    }
}

/// The instructions of a concrete run, with the default for each named cost.
pub(crate) fn estimate(cost: &PathCost) -> i64 {
    let named = cost.terms.iter().filter_map(|(term, counts)| {
        let Op::NamedCost(name) = &term.op else { return None };
        let ([call, block], size) = (line(name)?, term.args.first()?.value()?);
        Some(counts[0] * (call + block.saturating_mul(size) / BLOCK_BYTES) as i64)
    });
    cost.fixed[0] + named.sum::<i64>()
}
