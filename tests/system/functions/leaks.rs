//! Timing that depends on a secret.

use super::Lab;
use crate::run::output_beside_others;

#[test]
fn leaks_have_a_line_and_two_inputs_and_their_constant_time_forms_are_clear() {
    let Some(lab) = Lab::new() else { return };
    let source = lab.read("secrets.c");
    for (entry, channel, code) in [
        ("equal", "branch", "secret[index] != guess"),
        ("is_padded", "branch", "count == 0"),
        ("substitute", "address", "[input ^ secret]"),
    ] {
        let report = lab.json(&format!("leaks secrets.c --entry {entry} --secret secret"), 1);
        let (leak, line) =
            (&report["leaks"][0], 1 + source.lines().position(|line| line.contains(code)).unwrap());
        assert_eq!(
            (&leak["channel"], &leak["file"], &leak["line"]),
            (&channel.into(), &"secrets.c".into(), &line.into())
        );
        for (name, value) in leak["inputs"][0].as_object().unwrap() {
            assert_eq!(leak["inputs"][1][name] != *value, name == "secret", "{leak}");
        }
        lab.analyze(&format!("leaks secrets.c --entry {entry}_constant_time --secret secret"), 0);
    }
    for flags in ["-O0", "-O2", "-O3 -mavx2"] {
        lab.analyze(
            &format!("leaks secrets.c --entry chacha20_block --secret secret -- {flags}"),
            0,
        );
    }
}

#[test]
fn a_secret_is_followed_through_loops_memory_and_libraries() {
    let Some(lab) = Lab::new() else { return };
    let cases = [
        ("if (key[0] == 0x12345678) sink = 1;", 1),
        ("if (!__builtin_memcmp(key, out, n)) sink = 1;", 1),
        (
            "unsigned sum = 0; for (int i = 0; i < n; i++) sum = 3 * sum + key[i]; if (sum) sink = 1;",
            1,
        ),
        ("for (int i = 0; i < n; i++) out[i] = key[i] + 1; if (out[0]) sink = 1;", 1),
        (
            "switch (key[0] % 8) { case 0: sink = 1; case 1: sink = 5; case 2: sink = 7; case 3: sink = 9; case 5: sink = 3; }",
            1,
        ),
        ("for (int i = 0; i < n; i++) out[i] ^= key[i % 4]; if (n > 9) sink = 1;", 0),
        ("volatile unsigned same = key[0]; if (same - key[0]) sink = 1;", 0),
        ("if (key[0] * 0.5 > n) sink = 1;", 3),
        ("void other(const unsigned *); other(key);", 3),
    ];
    for (body, status) in cases {
        lab.write(
            "f.c",
            format!(
                "volatile int sink; void f(unsigned *out, const unsigned *key, int n) {{ {body} }}"
            ),
        );
        lab.analyze("leaks f.c --entry f --secret key", status);
    }
}

#[test]
fn a_secret_is_found_however_it_is_passed() {
    let Some(lab) = Lab::new() else { return };
    let cases = [
        ("struct Tag {}; int f(Tag, unsigned key) { return table[key & 255]; }", 1),
        (
            "struct [[gnu::packed]] P { char a; int b; }; int f(P p, unsigned key) { return table[key & 255] + p.b; }",
            1,
        ),
        (
            "struct D { int a; ~D(); }; D f(const D &d, unsigned key) { return {table[key & 255]}; }",
            1,
        ),
        ("union U { char *p; long v; }; int f(U key) { return table[key.v & 255]; }", 1),
        ("struct S { char *data_ptr; long v; }; int f(S key) { return table[key.v & 255]; }", 1),
        ("int f(const char *start, const char *key) { return table[key[0] & 255]; }", 1),
        ("int f(const std::string &key) { return key[0] ^ key[1]; }", 0),
        ("int f(const std::string &key) { return table[key[0] & 255]; }", 1),
        ("int f(const char *key) { return (long)key % 8 ? table[key[0] & 255] : 0; }", 1),
        (
            "int f(long key) { asm volatile(\"bt %0, (%1)\" :: \"r\"(key), \"r\"(table)); return 0; }",
            3,
        ),
    ];
    for (source, status) in cases {
        lab.write("f.cc", format!("#include <string>\nint table[256]; {source}"));
        lab.analyze("leaks f.cc --entry f --secret key", status);
    }
    lab.write("f.c", "char table[256]; int f(const char *start, const char *end) { return table[end[0] & 255]; }");
    lab.analyze("leaks f.c --entry f --secret end", 1);
    lab.write("f.rs", "pub struct P(u8, u8); #[unsafe(no_mangle)] pub fn f(p: P, key: u8) -> u8 { p.0 ^ p.1 ^ key }");
    assert!(lab.analyze("leaks f.rs --entry f --secret key", 2).stderr.contains("by value"));
}

#[test]
fn a_division_of_a_secret_or_by_one_is_a_leak() {
    let Some(lab) = Lab::new() else { return };
    for (result, status) in [
        ("(key + 7) / 3329", 1),
        ("n % (key | 1)", 1),
        ("key + n / 3329", 0),
        ("key / (n + 0.5)", 3),
    ] {
        lab.write_c(&format!("unsigned f(unsigned key, unsigned n) {{ return {result}; }}"));
        let report = lab.json("leaks f.c --entry f --secret key -- -Oz", status);
        assert_eq!(report["leaks"][0]["channel"] == "division", status == 1, "{report}");
    }
}

#[test]
fn a_leak_that_needs_a_long_loop_is_not_missed() {
    let Some(lab) = Lab::new() else { return };
    let turns = "for (uint64_t i = 0; i < n; i++)";
    for (body, status) in [
        (format!("{turns} sink = 0; if (n >> 33) sink = table[key];"), 1),
        (format!("{turns} sink = 0; if (n >> 62) sink = table[key];"), 1),
        (format!("{turns} if (i == 1ul << 33) sink = table[key]; else sink = 0;"), 3),
    ] {
        lab.write_c(&format!("char table[256]; void f(uint64_t n, uint8_t key) {{ {body} }}"));
        lab.analyze("leaks f.c --entry f --secret key -- -O1", status);
    }
}

#[test]
fn every_global_of_that_name_is_secret() {
    let Some(lab) = Lab::new() else { return };
    for (name, one, other) in [("key", "a", "b"), ("key", "b", "a"), ("pass", "a", "b")] {
        let globals =
            format!("namespace a {{ int {name}; }} namespace b {{ int {name}; }} int table[256];");
        lab.write(
            "f.cc",
            format!("{globals} int f() {{ return {one}::{name} + table[{other}::{name} & 255]; }}"),
        );
        lab.analyze(&format!("leaks f.cc --entry f --secret {name}"), 1);
    }
}

#[test]
fn a_failure_does_not_pass_for_a_leak() {
    let Some(lab) = Lab::new() else { return };
    let mut concord = lab.0.command("concord");
    concord.env("TMPDIR", lab.0.path("absent"));
    let ran = output_beside_others(
        concord.args("analyze leaks secrets.c --entry equal --secret secret".split(' ')),
    );
    assert_eq!(ran.status.code(), Some(2), "{}", ran.stderr);
}
