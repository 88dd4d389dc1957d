//! Footprints, forecasts and distillates.

use super::Lab;

/// Cachegrind's misses for each lookup among so many keys, once the cache is warm.
fn misses(lab: &Lab, keys: u64) -> f64 {
    let [fewer, more] = [20_000, 60_000].map(|calls| {
        let ran = lab.run(&format!("valgrind --tool=cachegrind --cache-sim=yes --D1=32768,8,64 --cachegrind-out-file=/dev/null ./lookups {keys} {calls}"));
        let count = ran.stderr.split("D1  misses:").nth(1).unwrap().split_whitespace().next().unwrap();
        count.replace(',', "").parse::<f64>().unwrap()
    });
    (more - fewer) / 40_000.0
}

#[test]
fn six_arrays_take_six_lines_and_miss_when_cachegrind_says() {
    let Some(lab) = Lab::new() else { return };
    for (entry, lines) in [("lookup_parallel", 6), ("lookup_packed", 1)] {
        let report = lab.json(&format!("cache tables.c --entry {entry} --distinct 2000"), 0);
        let found = report["classes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|class| class["returns"].is_null())
            .unwrap();
        assert_eq!(
            (&found["data_lines"], &found["lines_by_input"]["key"]),
            (&lines.into(), &lines.into())
        );

        lab.run(&format!("clang-22 -O2 -DENTRY={entry} lookups.c tables.c -o lookups"));
        let [onset, forecast] =
            ["onset", "misses"].map(|key| found["forecast"][key].as_f64().unwrap());
        let [before, after, many] =
            [(onset / 1.1).ceil(), onset / 0.9, 2000.0].map(|keys| misses(&lab, keys as u64));
        println!(
            "| `{entry}` | {lines} | {onset} | {before:.3}; {after:.3} | {forecast}; {many:.3} |"
        );
        assert!(before < 0.05 && after >= 0.05 && (forecast / many - 1.0).abs() < 0.1);
    }
}

#[test]
fn an_error_path_that_clears_a_page_is_found_and_a_projector_sees_it_too() {
    let Some(lab) = Lab::new() else { return };
    let report = lab.analyze("cache tables.c --entry fetch -o out.py", 0).stdout;
    let line = 1 + lab.read("tables.c").lines().position(|line| line.contains("memset(")).unwrap();
    assert!(report.contains(&format!("warning: tables.c:{line} clears 4096 bytes of `page`, which evicts 64 lines, on a path that returns -2")), "{report}");
    let manual = include_str!("../../../docs/caches.md");
    let projector = manual.split("```python\n").nth(1).unwrap().split("```").next().unwrap();
    assert_eq!(lab.python(&projector.replace("from distillate", "from out")), "65");
}

#[test]
fn a_table_has_no_more_lines_or_misses_than_fit_in_it() {
    let Some(lab) = Lab::new() else { return };
    let write = |table: &str, index: &str, turns: &str| {
        lab.write_c(&format!(
            "_Alignas(64) {table} = {{1, 2}};
             int f(const {index} *at, int n) {{ int sum = 0; for (int i = 0; i < {turns}; i++) sum += table[at[i]]; return sum; }}"
        ));
    };
    for table in ["const uint8_t table[256]", "uint8_t table[256]"] {
        write(table, "uint8_t", "16");
        let class = &lab.json("cache f.c --entry f --budget 2s", 0)["classes"][0];
        assert_eq!((&class["data_lines"], &class["lines_by_input"]["at"]), (&5.into(), &4.into()));
        lab.analyze("interface f.c --entry f -o out.py", 0);
        assert_eq!(lab.python("print(latency(bytes(16), 0, metric='cycles') < 200)"), "True");
    }

    write("const uint8_t table[256]", "uint8_t", "n");
    let class = &lab.json("cache f.c --entry f --budget 8s -- -O1", 0)["classes"][0];
    let growth: f64 = class["lines_by_turns"]
        .as_object()
        .unwrap()
        .values()
        .map(|lines| lines.as_f64().unwrap())
        .sum();
    assert_eq!((&class["data_lines"], growth), (&5.into(), 1.0 / 64.0), "{class}");

    write("uint8_t table[65536]", "uint16_t", "n");
    assert!(
        lab.analyze("cache f.c --entry f --budget 8s -- -O1", 0).stdout.contains(", 1024) lines")
    );
    lab.analyze("interface f.c --entry f -o out.py -- -O1", 0);
    let misses = "import out\nout.cost = lambda *counts: dict(instructions=counts[2])\n";
    assert_eq!(
        lab.python(&format!("{misses}print(latency([], 100), latency([], 10**6))")),
        "100 1024"
    );
}

#[test]
fn a_loop_grows_the_footprint_and_the_distillates_agree_with_the_interface() {
    let Some(lab) = Lab::new() else { return };
    let report = lab.analyze("cache secrets.c --entry equal -o out.py", 0).stdout;
    assert!(report.contains("A loop adds up to 0.03125 × turns_at_line"), "{report}");
    let each = |count: &str| {
        format!(
            "print([{count} for call in [(bytes(9), bytes([0, 0, 0, 0, 1]), len) for len in range(9)]])"
        )
    };
    let distilled = lab.python(&each("len(list(data(*call)))"));
    assert_eq!(
        lab.python(
            "print(len(list(code(bytes(9), bytes(9), 9))) > len(list(code(bytes(9), bytes(9), 2))))"
        ),
        "True"
    );
    lab.analyze("interface secrets.c --entry equal -o out.py", 0);
    assert_eq!(lab.python(&each("latency(*call, metric='accesses')")), distilled);
}
