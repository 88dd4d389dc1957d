//! Seeded random programs. The executor must agree with the processor, and the Python with Valgrind.

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::{Lab, seeds};

const PROGRAMS: u64 = 8;
const LEVELS: [&str; 4] = ["-O2", "-O1", "-Os", "-O0"];
const TYPES: [&str; 8] =
    ["uint8_t", "int8_t", "uint16_t", "int16_t", "uint32_t", "int32_t", "uint64_t", "int64_t"];

struct Generator {
    rng: Xoshiro256PlusPlus,
    in_loop: bool,
}

impl Generator {
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices.choose(&mut self.rng).unwrap()
    }

    fn value(&mut self, depth: u32) -> String {
        let (small, ty) = (self.rng.random_range(1..30), self.pick(&TYPES));
        if depth == 0 {
            return match self.rng.random_range(0..7) {
                0 => small.to_string(),
                1 => format!("bytes[{}]", 60 + small),
                2 => format!("((const {ty} *)bytes)[{}]", 8 + small % 7),
                3 if self.in_loop => self.pick(&["i", "bytes[i]"]).to_owned(),
                _ => self.pick(&["a", "b", "len", "port"]).to_owned(),
            };
        }
        let (a, b) = (self.value(depth - 1), self.value(0));
        match self.rng.random_range(0..13) {
            0 => format!("({ty})({a})"),
            1 => format!("(({ty})({a}) >> {})", small % 8),
            2 => format!("((uint32_t)({a}) << ({b} & 7))"),
            3 => format!("((int16_t)({a}) {} {small})", self.pick(&["/", "%", "*"])),
            4 => format!(
                "{}({a} | 1)",
                self.pick(&[
                    "__builtin_bswap32",
                    "__builtin_ctz",
                    "__builtin_clz",
                    "__builtin_bswap16"
                ])
            ),
            5 => format!("({a} < {b} ? {} : {small})", self.value(0)),
            6 => format!("{}[{a} & 7]", self.pick(&["table", "local", "bytes"])),
            7 => format!("__builtin_rotateleft32({a}, {small})"),
            _ => format!("({a} {} {b})", self.pick(&["+", "-", "&", "|", "^"])),
        }
    }

    fn statement(&mut self, depth: u32) -> String {
        let (value, other) = (self.value(2), self.value(0));
        match self.rng.random_range(0..if depth == 0 { 3 } else { 9 }) {
            0 => format!("{} = {value};", self.pick(&["a", "b"])),
            1 => format!("local[{other} & 7] = {value};"),
            2 => format!("sink = {value};"),
            3 => format!(
                "switch ({other} & 7) {{ case 0: sink = 1; case 1: sink = 2; break; case 2: sink = a; case 3: sink = 4; case 5: {} }}",
                self.statement(0)
            ),
            4 | 5 if !self.in_loop => {
                self.in_loop = true;
                let (body, exit) =
                    (self.statement(depth - 1), self.pick(&["", "if (bytes[i] > 200) break;"]));
                self.in_loop = false;
                let (limit, step) =
                    (self.pick(&["(len & 7)", "port % 5", "6"]), self.pick(&["1", "1", "3"]));
                format!("for (int i = 0; i < {limit}; i += {step}) {{ {body} {exit} }}")
            }
            _ => {
                let comparison = self.pick(&["<", ">=", "==", ">"]);
                format!(
                    "if ({value} {comparison} {other}) {{ sink = 1; {} }} else {{ {} }}",
                    self.statement(depth - 1),
                    self.statement(0)
                )
            }
        }
    }
}

fn program(seed: u64) -> String {
    let mut generator = Generator { rng: Xoshiro256PlusPlus::seed_from_u64(seed), in_loop: false };
    let (a, b) = (generator.pick(&TYPES), generator.pick(&TYPES));
    let body = Vec::from_iter((0..3).map(|_| generator.statement(2))).join("\n");
    format!(
        "#include <stdint.h>\nvolatile int sink; static const int16_t table[] = {{3, -1, 400, 1, -500, 9, 2, 6}};\n\
         int f(const uint8_t *bytes, uint64_t len, uint16_t port) {{\n\
         {a} a = bytes[70]; {b} b = bytes[71] - 99; int local[8] = {{1, 2, 3, 4, 5, 6, 7, port}};\n{body}\nreturn a + 3 * b + local[len & 7];\n}}\n"
    )
}

#[test]
fn the_executor_agrees_with_native_execution() {
    let Some(lab) = Lab::new() else { return };
    for seed in seeds(PROGRAMS) {
        let flags =
            format!("{} -fwrapv -fno-strict-aliasing -w", LEVELS[seed as usize % LEVELS.len()]);
        lab.write("f.c", program(seed));
        println!("seed {seed}, {flags}\n{}", program(seed));
        let interface =
            lab.json(&format!("interface f.c --entry f --budget 120s -o out.py -- {flags}"), 0);
        assert_ne!(interface["replayed"], 0);
        lab.run(&format!("clang-22 {flags} -c f.c"));
        let [instructions, accesses] = lab.errors(&lab.count("f.o", "f", 200));
        // Valgrind tests a bit of a register by way of the stack.
        let tests_bits =
            || lab.run(&format!("clang-22 {flags} -S -o - f.c")).stdout.contains("\tbt");
        assert!(instructions == 0 && (accesses == 0 || tests_bits()), "{}", lab.read("out.py"));
    }
}
