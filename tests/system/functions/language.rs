//! What a function may be written in and take, and what happens beyond that.

use super::Lab;
use crate::run::output;

#[test]
fn structures_globals_and_pointers_have_their_names_and_signs() {
    let Some(lab) = Lab::new() else { return };
    lab.write(
        "f.cc",
        "namespace app {
         struct Rule { short bias; unsigned kind : 3, level : 5; Rule *next; int limits[2][3]; };
         int mode = 3; volatile int sink;
         int check(const Rule &rule, int row, int lambda) {
             if (rule.level == 9) return 0;
             sink = 1; if (!rule.next) return 1;
             sink = 2; if (rule.next->bias < lambda) return 2;
             sink = 3; if (rule.limits[row & 1][2] == -mode) return 3;
             sink = 4; return 4;
         } }",
    );
    let interface = lab.json("interface f.cc --entry check -o out.py", 0);
    assert_eq!((&interface["paths"], &interface["replayed"]), (&5.into(), &5.into()));
    let costs = lab.python(
        "rule = lambda **more: S(**dict(dict(kind=7, level=1, next=S(bias=-5), limits=[[0, 0, 0], [0, 0, -3]]), **more))\n\
         print(latency(rule(level=9), 0, 0) < latency(rule(next=None), 0, 0) < latency(rule(), 0, -4) < latency(rule(), -1, -5) \
               < latency(rule(), 0, -5) == latency(rule(), 1, -5, mode=4))",
    );
    assert_eq!(costs, "True", "{}", lab.read("out.py"));
}

#[test]
fn bitcode_needs_no_debug_information() {
    let Some(lab) = Lab::new() else { return };
    let program = "print([latency(bytes(9), bytes([0, 0, 0, 1]), len) for len in range(9)])";
    lab.analyze("interface secrets.c --entry equal -o out.py", 0);
    let from_source = lab.python(program);
    lab.run("clang-22 -O2 -c -emit-llvm secrets.c");
    lab.analyze("interface secrets.bc --entry equal -o out.py", 0);
    assert_eq!(lab.python(program), from_source);
}

#[test]
fn assumptions_and_sizes_bound_the_inputs() {
    let Some(lab) = Lab::new() else { return };
    lab.write("f.c", "int table[8]; int f(int index) { return table[index]; }");
    assert!(
        lab.analyze("interface f.c --entry f", 3)
            .stderr
            .contains("an access can lie outside `table` at f.c:1")
    );
    lab.analyze("interface f.c --entry f --assume index<8", 3);
    lab.analyze("interface f.c --entry f --assume index<8 --assume index>=0", 0);
    lab.analyze("interface secrets.c --entry equal --size guess=16", 3);
    lab.analyze("interface secrets.c --entry equal --size guess=len", 0);
    lab.analyze("interface secrets.c --entry equal --size guess=16 --assume len<=16", 0);
}

#[test]
fn what_cannot_be_followed_is_partial_and_names_its_place() {
    let Some(lab) = Lab::new() else { return };
    lab.write(
        "f.c",
        "volatile int sink;\nint f(int n) { __asm__ volatile(\"syscall\"); return 0; }",
    );
    let ran = lab.analyze("interface f.c --entry f -o out.py", 3);
    assert!(ran.stderr.contains("`syscall`") && ran.stdout.contains("# PARTIAL"), "{}", ran.stderr);
    assert!(lab.python("try: latency(0)\nexcept Unknown as why: print(why)").ends_with("at f.c:2"));

    // These are gaps only where each path is needed by itself.
    let cases = [
        ("int f(int n) { if (n * 0.37 > 5) sink = 1; return 0; }", "which is not modelled"),
        ("int f(unsigned n) { while (n > 1) sink = n = n % 2 ? 3 * n + 1 : n / 2; return 0; }", ""),
        ("int f(int n) { for (;;) sink = n; }", "over 2000000 instructions"),
        ("int f(int n) { sink = f(n + 1); return sink; }", "the stack"),
        (
            "struct node { struct node *next; } *head; int f(int n) { for (struct node *at = head; at; at = at->next) n++; return n; }",
            "over 64 turns",
        ),
        (
            "struct { char *start, *end; } span; int f(int n) { if (span.end - span.start > 9) sink = 1; return 0; }",
            "the address of what `span.end` leads to",
        ),
    ];
    for (source, reason) in cases {
        lab.write("f.c", format!("volatile int sink;\n{source}"));
        let budget = if reason.is_empty() { "500ms" } else { "100s" };
        let said = lab.analyze(&format!("cache f.c --entry f --budget {budget}"), 3).stdout;
        assert!(said.contains(reason) && said.contains("at f.c:2"), "{said}");
        lab.analyze("interface f.c --entry f", 0);
    }
}

#[test]
fn a_branch_on_a_pointer_at_a_place_that_has_no_formula_gets_a_counter() {
    let Some(lab) = Lab::new() else { return };
    let places = [
        "unsigned at = 0; for (int i = 0; i < n; i++) at = at * at + i;",
        "int at = n * 0.37;",
        "int at = (uintptr_t)slots >> 6;",
    ];
    for place in places {
        lab.write_c(&format!(
            "int f(char **slots, int n) {{ {place} if (slots[at & 7]) sink = 1; return 0; }}"
        ));
        assert!(lab.needs_counter("f.c --entry f -- -O1"), "{place}");
    }
}

#[test]
fn what_no_argument_gives_decides_no_branch() {
    let Some(lab) = Lab::new() else { return };
    let sources = [
        "int f(int n) { volatile int own[2]; own[0] = 1; if (own[n & 1]) sink = 1; return 0; }",
        "int f(const char *at) { if (at[-1]) sink = 1; return 0; }",
    ];
    for source in sources {
        lab.write_c(source);
        assert!(lab.needs_counter("f.c --entry f"), "{source}");
    }
    let throws =
        "#include <array>\nint f(std::array<int, 4> &all, unsigned n) { return all.at(n); }";
    lab.write("f.cc", throws);
    lab.analyze("interface f.cc --entry f", 0);
    lab.write(
        "f.cc",
        throws.replace("return all.at(n);", "try { return all.at(n); } catch (...) { return 0; }"),
    );
    assert!(lab.analyze("interface f.cc --entry f", 3).stderr.contains("throws"));
}

#[test]
fn a_loop_may_turn_as_often_as_its_counter_allows() {
    let Some(lab) = Lab::new() else { return };
    for (counter, many) in [("uint32_t", 3_u64 << 30), ("uint64_t", 1 << 40)] {
        lab.write_c(&format!(
            "int f({counter} n) {{ for ({counter} i = 0; i < n; i++) sink = 0; if (n > {many}) sink = 1, sink = 2; return 0; }}"
        ));
        lab.analyze("interface f.c --entry f -o out.py -- -O1", 0);
        let accesses = |n| format!("latency({n}, metric='accesses')");
        assert_eq!(lab.python(&format!("print({} - {})", accesses(many + 1), accesses(many))), "3");
    }
    lab.write("f.rs", "#[unsafe(no_mangle)] pub fn f(all: &[u8], key: u8) -> u8 { if all.len() >> 40 > 0 { all[key as usize] } else { 0 } }");
    lab.analyze("leaks f.rs --entry f --secret key", 1);
}

#[test]
fn a_division_is_warned_of_and_a_crash_is_no_gap() {
    let Some(lab) = Lab::new() else { return };
    lab.write("f.c", "unsigned f(unsigned a, unsigned b) { return a / b; }");
    assert!(
        lab.analyze("interface f.c --entry f -o out.py", 0)
            .stderr
            .contains("warning: `div` at f.c:1")
    );
    let printed = lab.python("print(latency(1, 2, metric='cycles') > 0)\ntry: latency(1, 0)\nexcept Unknown as why: print(why)");
    assert!(printed.starts_with("True\nit divides by zero"), "{printed}");
}

#[test]
fn bad_input_is_named() {
    let Some(lab) = Lab::new() else { return };
    lab.write("broken.c", "int f( {");
    lab.analyze("interface secrets.c --entry equal -o out.py", 0);
    let saved = lab.read("out.py");
    for (words, problem) in [
        ("interface secrets.c --entry nothing -o out.py", "no function `nothing`"),
        ("interface secrets.c", "--entry"),
        ("interface absent.c --entry f", "absent.c: cannot read it"),
        ("interface broken.c --entry f", "broken.c:1"),
        ("interface ipv4.h --entry f", "must end in"),
        ("interface secrets.c --entry equal --workload zippydb", "cannot be used with"),
        ("interface secrets.c --entry equal --assume size<3", "`size` is no number"),
        ("interface secrets.c --entry equal --assume len<0", "no input meets"),
        ("interface secrets.c --entry equal --assume len<9 --budget 1us", "--budget is too short"),
        ("leaks secrets.c --entry equal --secret key", "It takes (secret, guess, len)"),
        ("cache tables.c --entry fetch --cache 1000", "multiple of 512"),
        ("cache tables.c --entry fetch -o tables.c", "already reads"),
        ("diff out.py out.py", "interface of one function"),
    ] {
        assert!(lab.analyze(words, 2).stderr.contains(problem), "{words}");
    }
    assert_eq!(lab.read("out.py"), saved);

    let clang = lab.run("which clang-22").stdout;
    for (compiler, problem) in [("", "clang"), (clang.trim(), "z3")] {
        let mut concord = lab.0.command("concord");
        concord.env("PATH", lab.0.path("bin")).env("CONCORD_CLANG", compiler);
        let ran = output(
            concord.args("analyze leaks secrets.c --entry equal --secret secret".split(' ')),
        );
        assert!(ran.status.code() == Some(2) && ran.stderr.contains(problem), "{}", ran.stderr);
    }
}

#[test]
fn loops_of_many_shapes_are_exact() {
    let Some(lab) = Lab::new() else { return };
    let bodies = [
        "for (uint8_t *at = packet; at < packet + len && *at; at++) if (*at >= 'a' && *at <= 'z') *at -= 32;",
        "for (int row = 0; row < packet[70] % 8; row++) for (int column = 0; column < row; column++) sink = column;",
        "for (unsigned left = port; left; left >>= 1) sink = 1;",
        "int at = packet[12] == 0x86 ? 18 : 14; if (packet[at] >> 4 == 4 && packet[at + 4 * (packet[at] & 15) + 3] % 10 == 3) sink = 1;",
    ];
    for body in bodies {
        lab.write("f.c", format!("#include <stdint.h>\nvolatile int sink; int f(uint8_t *packet, uint64_t len, uint16_t port) {{ {body} return 0; }}"));
        lab.analyze("interface f.c --entry f --budget 600s -o out.py", 0);
        assert_eq!(lab.errors(&lab.count("f.c", "f", 200)), [0, 0], "{}", lab.read("out.py"));
    }
}
