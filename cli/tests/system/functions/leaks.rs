//! Timing that depends on a secret.

use super::Lab;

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
