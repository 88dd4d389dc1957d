//! Where pointers lead is an input too: their order, their alignment, and whether they overlap.

use super::Lab;

const TABLE: &str = "const uint8_t table[256] = {7};";

#[test]
fn a_branch_on_an_address_gets_a_counter_and_is_followed_for_leaks() {
    let Some(lab) = Lab::new() else { return };
    let conditions = [
        "a > b",
        "b - a < 16",
        "a && a == b",
        "pair->last < pair->at",
        "a == (void *)-1",
        "a == buffer + 1",
        "(uintptr_t)a % 8",
        "(uintptr_t)a * 0x9e3779b97f4a7c15 >> 63",
        "(uintptr_t)&own & 32",
        "(uintptr_t)buffer % 4096 == 4095",
    ];
    for condition in conditions {
        lab.write_c(&format!(
            "{TABLE} char buffer[3]; struct pair {{ char *last, *at; }};
             void f(char *a, char *b, struct pair *pair, uint8_t key) {{
                 int own; if ({condition}) sink = table[key];
             }}"
        ));
        assert!(lab.needs_counter("f.c --entry f"), "{condition}");
        lab.analyze("leaks f.c --entry f --secret key", 1);
    }
}

#[test]
fn a_branch_that_no_place_changes_is_complete() {
    let Some(lab) = Lab::new() else { return };
    let cases = [
        ("a + n < a + 9", ""),
        ("(n & 1 ? a : a + 4) < a + n", ""),
        ("a[0] && a + 14 == 0", ""),
        ("a == own", ""),
        ("(uintptr_t)own % 16", ""),
        ("a && a == b", "--assume separate(a,b)"),
        ("(uintptr_t)a - (uintptr_t)b < 32", "--assume separate"),
        ("a < b", "--assume a==b"),
        ("(uintptr_t)(a + n) % 8", "--assume aligned(a,8)"),
    ];
    for (condition, flags) in cases {
        lab.write_c(&format!(
            "void f(char *a, char *b, uint8_t n) {{ char own[32]; if ({condition}) sink = 1; }}"
        ));
        let interface = lab.json(&format!("interface f.c --entry f {flags} -- -O0"), 0);
        assert_ne!(interface["replayed"], 0, "{condition}");
    }
    assert!(lab.needs_counter("f.c --entry f --assume aligned(a,4)"));
    for assumption in ["aligned(a,3)", "aligned(a)", "separate(a,n)"] {
        let said = lab.analyze(&format!("interface f.c --entry f --assume {assumption}"), 2).stderr;
        assert!(said.contains(assumption), "{said}");
    }
}

#[test]
fn a_call_in_place_leaks_unless_it_is_ruled_out() {
    let Some(lab) = Lab::new() else { return };
    let source = |qualifier| {
        format!(
            "{TABLE} int f(uint8_t *{qualifier} to, const uint8_t *from, uint8_t key) {{ *to = key; return table[*from]; }}"
        )
    };
    lab.write_c(&source("restrict"));
    lab.analyze("leaks f.c --entry f --secret key", 0);
    lab.write_c(&source(""));
    let report = lab.json("leaks f.c --entry f --secret key", 1);
    assert_eq!(report["leaks"][0]["inputs"][0]["address of from_2"], "address of to", "{report}");
    lab.analyze("leaks f.c --entry f --secret key --assume separate(to,from)", 0);

    // Only an overlap by one byte leaks here.
    lab.write_c(&source("").replace("*to = key", "to[1] = key"));
    lab.analyze("leaks f.c --entry f --secret key", 3);
}

#[test]
fn a_read_after_a_write_that_may_change_it_gets_a_counter() {
    let Some(lab) = Lab::new() else { return };
    let cases = [
        ("*bytes = 1", "*number", true),
        ("*number = 1", "state->count", true),
        ("*state->data = 1", "state->count", true),
        ("shared[1] = 1", "*bytes", true),
        ("*bytes = 1", "shared[1]", true),
        ("for (int i = 0; i < n; i++) bytes[i] = i", "*number", true),
        ("*wide = 1", "*number", false),
        ("total++", "bytes[12]", false),
        ("hidden[n & 7]++", "*bytes", false),
    ];
    for (write, read, may_change) in cases {
        lab.write_c(&format!(
            "char shared[8]; long total; static char hidden[8]; struct state {{ int count; char *data; }};
             void f(char *bytes, int *number, long *wide, struct state *state, int n) {{
                 {write}; __asm__ volatile(\"\" ::: \"memory\"); if ({read}) sink = 1;
             }}"
        ));
        assert_eq!(lab.needs_counter("f.c --entry f -- -O1"), may_change, "{write}");
        assert!(!lab.needs_counter("f.c --entry f --assume separate -- -O1"), "{write}");
    }
    lab.write_c("void f(long *wide, int *number) { *wide = 1; if (*number) sink = 1; }");
    assert!(lab.needs_counter("f.c --entry f -- -fno-strict-aliasing"));

    for (to, may_change) in [("&mut u8", false), ("*mut u8", true)] {
        lab.write(
            "f.rs",
            format!("#[unsafe(no_mangle)] pub unsafe fn f(to: {to}, from: *const u8) {{ unsafe {{ (&raw mut *to).write_volatile(1); if from.read_volatile() == 0 {{ (&raw mut *to).write_volatile(2) }} }} }}"),
        );
        assert_eq!(lab.needs_counter("f.rs --entry f"), may_change, "{to}");
    }
}

#[test]
fn a_pointer_called_end_may_be_null_or_come_first() {
    let Some(lab) = Lab::new() else { return };
    lab.write_c(&format!(
        "{TABLE} void f(const char *at, const char *end, uint8_t key) {{
             if (!end) sink = table[key], sink = 1; else while (at < end) sink = *at++;
         }}"
    ));
    lab.analyze("leaks f.c --entry f --secret key", 1);
    lab.analyze("interface f.c --entry f -o out.py -- -O1", 0);
    let accesses = "[latency(*call, 0, metric='accesses') for call in [(b'', None), (b'', ...), (bytes(9), ...)]]";
    assert_eq!(lab.python(&format!("print({accesses})")), "[4, 1, 19]");

    for (check, status) in [("", 0), ("if (end && end < key) return table[pin];", 1)] {
        lab.write_c(&format!(
            "{TABLE} int f(const uint8_t *key, const uint8_t *end, uint8_t pin) {{
                 {check} int all = 0; while (key < end) all |= *key++; return all;
             }}"
        ));
        lab.analyze("leaks f.c --entry f --secret key --secret pin -- -O1", status);
        lab.analyze("leaks f.c --entry f --secret key --secret pin --assume key<=end -- -O1", 0);
    }
}

#[test]
fn a_pointer_that_is_chosen_by_a_mask_is_not_taken_for_the_public_one() {
    let Some(lab) = Lab::new() else { return };
    lab.write_c(&format!(
        "{TABLE} int f(const uint8_t *open, const uint8_t *key, uintptr_t mask) {{
             return table[open[((uintptr_t)key - (uintptr_t)open) & mask]];
         }}"
    ));
    lab.analyze("leaks f.c --entry f --secret key", 3);
}
