//! The paper's estimate of cycles: a fixed cost for each instruction, and another for each miss in
//! the last-level cache.

use std::arch::asm;
use std::time::Instant;

use concord_analysis_interface::rounded;
use serde::Serialize;

/// Each figure is the best of this many rounds, since other work on the machine can only slow it.
const ROUNDS: usize = 15;
const TURNS: u64 = 50_000;
const LINES: usize = 512;

/// The cycles for an instruction and for a miss, as measured on this machine.
#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct CycleModel {
    pub(super) per_instruction: f64,
    pub(super) per_miss: f64,
}

impl CycleModel {
    pub(super) fn calibrate() -> Self {
        let best = |run: &dyn Fn() -> f64| (0..ROUNDS).map(|_| run()).fold(f64::INFINITY, f64::min);
        let cycle = best(&seconds_per_cycle);
        Self {
            per_instruction: rounded(best(&seconds_per_instruction) / cycle, 2),
            per_miss: rounded(best(&seconds_per_miss) / cycle, 2),
        }
    }
}

/// Times a chain of dependent additions, each of which takes one cycle.
fn seconds_per_cycle() -> f64 {
    let start = Instant::now();
    // SAFETY: the code touches no memory, and changes only the flags and its declared registers.
    unsafe {
        asm!("2:", ".rept 16", "add {sum}, {left}", ".endr", "dec {left}", "jnz 2b", sum = inout(reg) 0_u64 => _, left = inout(reg) TURNS => _, options(nomem, nostack));
    }
    start.elapsed().as_secs_f64() / (16 * TURNS) as f64
}

/// Times a mix like a packet handler's: loads, a hash, comparisons, a store and predictable
/// branches.
fn seconds_per_instruction() -> f64 {
    let (mut table, start) = ([1_u64; 256], Instant::now());
    // SAFETY: every index is one byte, so all accesses are within the 256 words of `table`. Every
    // register that changes is declared.
    unsafe {
        asm!(
            "2:",
            "movzx {index:e}, {hash:l}",
            "mov {value}, [{table} + 8 * {index}]",
            "test {value}, {value}",
            "jz 3f",
            "imul {hash}, {hash}, 0x2545f491",
            "add {hash}, {left}",
            "rol {hash}, 13",
            "cmp {value}, -1",
            "je 3f",
            "inc {value}",
            "mov [{table} + 8 * {index}], {value}",
            "3:",
            "dec {left}",
            "jnz 2b",
            table = in(reg) table.as_mut_ptr(),
            hash = inout(reg) 1_u64 => _,
            left = inout(reg) TURNS => _,
            index = out(reg) _,
            value = out(reg) _,
            options(nostack),
        );
    }
    start.elapsed().as_secs_f64() / (13 * TURNS) as f64
}

/// Times a chain of dependent loads from flushed lines. Each is on a page of its own, which defeats
/// prefetching.
fn seconds_per_miss() -> f64 {
    let mut pages = vec![[0_usize; 520]; LINES];
    for (index, page) in pages.iter_mut().enumerate() {
        page[0] = (index * 165 + 1) % LINES;
    }
    for page in &pages {
        // SAFETY: `page` is live memory, and flushing its line does not change its contents.
        unsafe { asm!("clflush [{}]", "mfence", in(reg) page.as_ptr(), options(nostack)) };
    }
    let start = Instant::now();
    std::hint::black_box((0..LINES).fold(0, |index, _| pages[index][0]));
    start.elapsed().as_secs_f64() / LINES as f64
}
