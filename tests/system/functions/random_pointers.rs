//! Seeded random programs with lists, arrays that may overlap, and loops that fit no formula.

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::{Lab, seeds};

const PROGRAMS: u64 = 8;
const LEVELS: [&str; 4] = ["-O2", "-O1", "-Os", "-O0"];

const PRELUDE: &str = "#include <stdint.h>\n#include <stdlib.h>\n#include <string.h>
volatile int sink;
struct node { struct node *next; int32_t key; };
__attribute__((noinline)) int clamp(int32_t *at, int most) { if (*at > most) return sink = *at = most; return 0; }
__attribute__((noinline)) int depth(struct node *at, int key) {
    if (!at || at->key == key) return 0;
    int rest = depth(at->next, key);
    if (rest & 1) sink = rest;
    return rest + at->key;
}
int f(struct node *list, int32_t *p, int32_t *q, const uint8_t *s, uint32_t n, int (*g)(int32_t *)) {
int32_t a = s[0], b = p[1], local[8] = {1, 2, 3, n}, *r = local;\n";

struct Generator {
    rng: Xoshiro256PlusPlus,
    /// The variables of the loops around the current statement.
    indices: Vec<String>,
    names: usize,
}

impl Generator {
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices.choose(&mut self.rng).unwrap()
    }

    fn simple(&mut self) -> String {
        match (self.rng.random_range(0..5), self.indices.choose(&mut self.rng)) {
            (0 | 1, Some(index)) => index.clone(),
            (2, _) => self.rng.random_range(0..8).to_string(),
            _ => self.pick(&["a", "b", "(int)n"]).to_owned(),
        }
    }

    fn place(&mut self) -> String {
        format!("{}[{} & 3]", self.pick(&["p", "q", "r", "local"]), self.simple())
    }

    fn value(&mut self) -> String {
        match self.rng.random_range(0..6) {
            0 | 1 => self.place(),
            2 => format!("s[{} & 15]", self.simple()),
            3 => format!("({} {} {})", self.place(), self.pick(&["+", "^", "*"]), self.simple()),
            _ => self.simple(),
        }
    }

    fn condition(&mut self) -> String {
        match self.rng.random_range(0..8) {
            0 => self
                .pick(&["p == q", "r == p", "list", "list && list->key > a", "r != local"])
                .to_owned(),
            _ => {
                format!("{} {} {}", self.value(), self.pick(&["<", "==", ">=", "&"]), self.simple())
            }
        }
    }

    fn statements(&mut self, depth: u32) -> String {
        Vec::from_iter((0..self.rng.random_range(1..3)).map(|_| self.statement(depth))).join("\n")
    }

    fn statement(&mut self, depth: u32) -> String {
        let (value, place, condition) = (self.value(), self.place(), self.condition());
        match self.rng.random_range(0..if depth == 0 { 9 } else { 20 }) {
            0 | 1 => format!("{} = {value};", self.pick(&["a", "b", "sink"])),
            2 | 3 => format!("{place} = {value};"),
            4 => format!("r = {condition} ? {} : q + 1;", self.pick(&["p", "local", "local + 2"])),
            5 => format!("a += clamp(&{place}, b);"),
            6 => self
                .pick(&[
                    "b = g(r);",
                    "b = depth(list, a);",
                    "a = strlen((char *)s + (b & 7));",
                    "memmove(r, q, b & 12);",
                    "if (s[15]) abort();",
                ])
                .to_owned(),
            7 | 8 if !self.indices.is_empty() => {
                format!("if ({condition}) {};", self.pick(&["break", "continue", "return a"]))
            }
            7 | 8 => format!("if ({condition}) sink = 2;"),
            9 => format!(
                "switch ({value} & 7) {{ case 0: sink = 1; case 1: sink = 2; break; case 2: sink = a; case 3: sink = 4; case 5: {} }}",
                self.statement(0)
            ),
            10..=13 => format!(
                "if ({condition}) {{ sink = 1; {} }} else {{ {} }}",
                self.statements(depth - 1),
                self.statement(0)
            ),
            _ => self.a_loop(depth),
        }
    }

    fn a_loop(&mut self, depth: u32) -> String {
        self.names += 1;
        let (i, start, condition) = (format!("i{}", self.names), self.value(), self.condition());
        let kind = self.rng.random_range(0..7);
        self.indices.push(if kind == 0 { format!("{i}->key") } else { i.clone() });
        let (body, other) = (self.statements(depth - 1), self.statement(0));
        self.indices.pop();
        match kind {
            0 => format!("for (struct node *{i} = list; {i}; {i} = {i}->next) {{ {body} }}"),
            1 => format!("for (int {i} = {start} & 15; {i}; {i} = {i} * 3 / 4) {{ {body} }}"),
            2 => format!("for (int {i} = 0; {i} < 8; {i} += 1 + (r[{i} & 3] & 3)) {{ {body} }}"),
            3 => format!("for (int {i} = 0; s[{i}]; {i}++) {{ {body} }}"),
            // It has two entries.
            4 => format!(
                "{{ int {i} = 0; if ({condition}) goto in_{i}; for (; {i} < (n & 3); {i}++) {{ {other} sink = 3; in_{i}: {body} }} }}"
            ),
            _ => format!(
                "for (int {i} = 0; {i} < {}; {i}++) {{ {body} }}",
                self.pick(&["(n & 7)", "5"])
            ),
        }
    }
}

fn program(seed: u64) -> String {
    let mut generator =
        Generator { rng: Xoshiro256PlusPlus::seed_from_u64(seed), indices: Vec::new(), names: 0 };
    let body = Vec::from_iter((0..3).map(|_| generator.statement(2))).join("\n");
    format!("{PRELUDE}{body}\nif (a + *r > b) sink = local[n & 3];\nreturn a;\n}}\n")
}

#[test]
fn interfaces_agree_with_native_runs() {
    let Some(lab) = Lab::new() else { return };
    lab.run("clang-22 -O1 -c trace.c pointers_driver.c");
    for seed in seeds(PROGRAMS) {
        let flags = format!("{} -fwrapv -w", LEVELS[seed as usize % LEVELS.len()]);
        lab.write("f.c", program(seed));
        println!("seed {seed}, {flags}\n{}", program(seed));
        lab.analyze(&format!("interface f.c --entry f -o out.py -- {flags}"), 0);
        lab.run(&format!("clang-22 {flags} -no-pie f.c trace.o pointers_driver.o -o real"));
        lab.assert_exact("f");
    }
}
