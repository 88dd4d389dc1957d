//! Seeded random C programs give the same results with and without probes, even when they yield at
//! every one.

use std::fmt::Write;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::build::Project;
use crate::run::{serve, succeed};

const FUNCTIONS: usize = 24;

/// Every loop and call burns fuel, so every program ends. All arithmetic is defined.
const PRELUDE: &str = r#"
#include <concord.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
typedef float floats __attribute__((vector_size(32)));
typedef uint64_t function(uint64_t, double, floats);
extern function *const table[];
static _Thread_local long fuel;
static _Thread_local uint32_t cells[1024];
static uint64_t bits(double x) { uint64_t b; memcpy(&b, &x, 8); return b; }
static void handle(void *app, void *local, const uint8_t *request, size_t len, concord_response *response) {
    char text[32] = {0};
    memcpy(text, request, len);
    memset(cells, 0, sizeof cells);
    fuel = 300;
    uint64_t result = table[atoi(text)](len, 0.5, (floats){1, 2, 3, 4, 5, 6, 7, 8});
    for (int i = 0; i < 1024; i++) result = result * 31 + cells[i];
    concord_respond(response, text, sprintf(text, "%lx", result));
}
int main(int argc, char **argv) { return concord_main(&(concord_app){.handle = handle}, argc, argv); }
"#;

struct Writer {
    rng: SmallRng,
    labels: u32,
}

impl Writer {
    fn integer(&mut self) -> String {
        let (name, constant) = (self.rng.random_range(0..10), self.rng.random_range(1..64));
        match self.rng.random_range(0..5) {
            0 => format!("(n{name} >> {constant})"),
            1 => format!("cells[n{name} % 1024]"),
            2 => format!("(n{name} * {constant} + {})", self.integer()),
            3 => format!("({} ^ n{name} / {constant})", self.integer()),
            _ => format!("n{name}"),
        }
    }

    fn block(&mut self, depth: u32) -> String {
        let count = self.rng.random_range(1..4);
        format!("{{\n{}}}", (0..count).map(|_| self.statement(depth) + "\n").collect::<String>())
    }

    fn statement(&mut self, depth: u32) -> String {
        let (n, callee) = (self.rng.random_range(0..10), self.rng.random_range(0..FUNCTIONS));
        let (value, inner) = (self.integer(), depth.saturating_sub(1));
        match self.rng.random_range(0..if depth == 0 { 8 } else { 17 }) {
            0 | 1 => format!("n{n} += {value};"),
            2 => format!("x = x * 0.75 + {value} % 1000; wide = wide / 3 + x;"),
            3 => format!(
                "v = v * 0.5f + (float)({value} % 64) + __builtin_shufflevector(v, v, 7, 6, 5, 4, 3, 2, 1, 0) / 8;"
            ),
            4 => format!("cells[{value} % 1024] += n{n};"),
            5 => format!(
                "for (size_t i = {value} % 300, end = 300 + n{n} % 700; i < end; i++) cells[i] = cells[i] * 3 + i;"
            ),
            6 => format!(
                "for (size_t i = 0, end = {value} % 1024; i < end && cells[i] % 512 != 77; i++) n{n} = n{n} * 5 + i, x += 1;"
            ),
            7 => format!(
                "{{ size_t i = {value} % 1024; while (i < 1024 && cells[i] < {n}) i++; n{n} += i; }}"
            ),
            14 => format!(
                "for (size_t i = {value} % 1024; i < 1024; i++) {{ if (!(cells[i] & 4)) continue; \
                 if (fuel-- <= 0) break; n{n} += i; {} }}",
                self.block(inner)
            ),
            15 => format!("if ({value} % 3) {} else {}", self.block(inner), self.block(inner)),
            8 => format!("for (int i = 0; i < {n} && fuel-- > 0; i++) {}", self.block(inner)),
            9 => format!("while ({value} % 8 && fuel-- > 0) {}", self.block(inner)),
            10 => format!("if (fuel-- > 0) n{n} ^= f{callee}({value}, x, v);"),
            11 => format!("if (fuel-- > 0) n{n} ^= table[{value} % {FUNCTIONS}](n{n}, x, v);"),
            12 => format!(
                "switch ({value} % 4) {{ case 0: {} case 1: {} break; case 2: n{n}++; }}",
                self.block(inner),
                self.block(inner)
            ),
            13 => format!("if ({value} % 16 == 0 && fuel-- > 0) return f{callee}(n{n}, x, v);"),
            _ => {
                self.labels += 1;
                let (label, first, second) = (self.labels, self.block(inner), self.block(inner));
                format!(
                    "if ({value} & 1) goto b{label}; a{label}: {first} b{label}: {second} \
                     if (fuel-- > 0 && n{n} % 5) goto *(n{n} & 2 ? &&a{label} : &&b{label});"
                )
            }
        }
    }
}

fn program(seed: u64) -> String {
    let mut writer = Writer { rng: SmallRng::seed_from_u64(seed), labels: 0 };
    let names = (0..FUNCTIONS).map(|index| format!("f{index}")).collect::<Vec<_>>().join(", ");
    let mut source =
        format!("{PRELUDE} static function {names}; function *const table[] = {{{names}}};\n");
    for index in 0..FUNCTIONS {
        let locals: String =
            (1..10).map(|n| format!("uint64_t n{n} = n0 * {} + {index};", 2 * n + 1)).collect();
        let sum: String = (0..10).map(|n| format!("n{n} * {} + ", 2 * n + 3)).collect();
        let body = writer.block(3) + &writer.block(3);
        writeln!(
            source,
            "static uint64_t f{index}(uint64_t n0, double x, floats v) {{ long double wide = x; {locals} {body} \
             return {sum} bits(x) + bits(wide) + bits(v[0] + v[3]) + bits(v[4] + v[7]); }}"
        )
        .unwrap();
    }
    source
}

#[test]
fn probes_change_no_result() {
    let project = Project::empty();
    let requests: Vec<_> = (0..FUNCTIONS).map(|index| index.to_string()).collect();
    let avx2 = if is_x86_feature_detected!("avx2") { "-mavx2" } else { "-msse2" };
    let avx512 = if is_x86_feature_detected!("avx512vl") { "-mavx512vl" } else { avx2 };
    if avx2 != "-mavx2" {
        crate::running::skip("this processor lacks AVX2");
    }
    let clangs: Vec<_> = crate::drop_in_c::clangs().collect();
    for (seed, (level, vectors, bound)) in [
        ("-O0", avx2, 8192),
        ("-O1", "-msse2", 256),
        ("-O2", avx2, 8192),
        ("-O2", "-msse2", 1024),
        ("-O3", avx2, 512),
        ("-O3", avx512, 8192),
    ]
    .into_iter()
    .enumerate()
    {
        std::fs::write(project.path("random.c"), program(seed as u64)).unwrap();
        let clang = &clangs[seed % clangs.len()];
        let flags = [level, vectors, "-w", "-ffp-contract=off", "random.c"];
        succeed(
            project.command(clang).args(flags).args(["-c", "-I"]).arg(crate::build::include_dir()),
        );
        succeed(project.command("concord-cc").args(["random.o", "-lconcord", "-oplain"]));
        let mut compiler = project.command("concord-cc");
        compiler
            .env("CONCORD_CLANG", clang)
            .env("CONCORD_BOUND", bound.to_string())
            .args(flags)
            .args(["-lconcord", "-oprobed"]);
        assert_eq!(succeed(&mut compiler).stderr, "", "seed {seed}");

        let results = |server, flags| {
            let replies = serve(&project.path(server), flags, &requests).replies;
            let preemptions: u32 = replies.iter().map(|reply| u32::from(reply.preemptions)).sum();
            (replies.into_iter().map(|reply| reply.text).collect::<Vec<_>>(), preemptions)
        };
        let (expected, _) = results("plain", "--workers 0");
        assert_eq!(results("probed", "--workers 0 --quantum off").0, expected, "seed {seed}");
        let (stressed, preemptions) = results("probed", "--workers 1 --stress every");
        assert_eq!(stressed, expected, "seed {seed}");
        assert!(preemptions > 500, "seed {seed}: {preemptions}");
    }
}
