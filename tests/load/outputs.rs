//! Saved results: comparing them, merging them, and writing them as CSV and HTML.

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::{Folder, LOAD, assert_has};

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        compare_makes_one_table_for_each_workload,
        compare_fails_only_beyond_noise,
        labelled_sweeps_take_turns_and_can_be_compared,
        sweeps_are_judged_only_against_the_same_objectives,
        logs_merge_into_the_percentiles_of_all_samples,
        users_text_stays_text,
        files_are_checked_first_and_kept_until_there_is_a_result,
    ]
}

fn save(folder: &Folder, name: &str, words: &str) -> Value {
    let printed = folder.run(words, 0);
    folder.write(name, &printed.stdout);
    printed.json()
}

fn compare_makes_one_table_for_each_workload() {
    let folder = Folder::new();
    for (file, flags) in
        [("a.json", "tpcc --label first+one"), ("b.json", "fixed-1us"), ("c.json", "tpcc")]
    {
        save(&folder, file, &format!("{LOAD} --json --workload {flags} -- ./mock synthetic"));
    }
    let printed = folder.run("compare a.json b.json c.json", 0).stdout;
    let (tpcc, fixed) = printed.split_once("fixed-1us (").unwrap();
    assert_has(tpcc, &["tpcc (replay: no network)", "first one", "p99.9", "p95<=50x MISSED"]);
    assert_has(fixed, &["\nb: objectives", "b was not judged", "no regression"]);
    assert_has(
        &folder.run("compare echo.toml", 2).stderr,
        &["echo.toml:2: this is not the output"],
    );
}

/// The mock takes 400 µs if it is `plain`, and 500 µs otherwise.
fn compare_fails_only_beyond_noise() {
    let folder = Folder::new();
    for (file, flags, mock) in [
        ("fast", "--seed 1", "synthetic plain"),
        ("again", "--seed 2", "synthetic plain"),
        ("slow", "--seed 1", "synthetic"),
        ("slow-once", "--label fast", "synthetic"),
    ] {
        let load = format!(
            "load --rate 400 --duration 10s --workload fixed-1us --json {flags} -- ./mock {mock}"
        );
        let mut report = folder.run(&load, 0).json();
        // The mock's latencies are made up, but the stalls are this machine's.
        report["stall_floor"]["spoils"] = serde_json::json!([]);
        folder.write(file, &report.to_string());
        report["stall_floor"]["spoils"] = serde_json::json!(["p50", "p95", "p99", "p99.9"]);
        report["stall_floor"]["longest_us"] = 1_000.into();
        folder.write(&format!("{file}-stalled"), &report.to_string());
    }
    assert_has(
        &folder.run("compare fast slow", 1).stdout,
        &["REGRESSION: slow against fast", "p50 of fixed rose"],
    );
    assert!(
        !folder.run("compare fast slow --json", 1).json()["regressions"]
            .as_array()
            .unwrap()
            .is_empty()
    );
    for fine in [
        "fast again",
        "slow fast",
        "fast slow --tolerance 50%",
        "fast slow-once slow",
        "fast slow-stalled",
    ] {
        assert_has(
            &folder.run(&format!("compare {fine}"), 0).stdout,
            &["no regression beyond noise"],
        );
    }
    assert_has(
        &folder.run("compare fast slow-once", 2).stderr,
        &["no two results could be judged"],
    );
    let few = "load --rate 5k --duration 1ms --arrivals uniform --workload fixed-1us --json -- ./mock synthetic";
    let mut report = save(&folder, "few", few);
    report["classes"]["fixed"]["completed"] = 0.into();
    folder.write("broken", &report.to_string());
    assert_has(
        &folder.run("compare few broken", 1).stdout,
        &["100.00% of fixed was not completed"],
    );
    assert!(!folder.run("compare fast slow --tolerance off", 0).stdout.contains("egression"));
}

fn labelled_sweeps_take_turns_and_can_be_compared() {
    let folder = Folder::new();
    let logged = |name: &str, mock| {
        folder.write(
            &format!("{name}.sh"),
            &format!("printf {} >>order; exec ./mock {mock}", &name[..1]),
        );
        format!("{name}=sh+{name}.sh")
    };
    let targets = [logged("fast", "echo plain"), logged("slow", "echo")].join(" ");
    let sweep = format!(
        "sweep --workload echo.toml --slo p95<=3ms --json --report page.html --csv rows.csv {targets}"
    );
    let report = save(&folder, "both.json", &sweep);
    let [fast, slow] = [0, 1].map(|index| &report["targets"][index]);
    assert_eq!(
        json!([report["kind"], fast["label"], slow["label"]]),
        json!(["sweeps", "fast", "slow"])
    );
    assert!(folder.read("order").matches("fs").count() >= 8, "{}", folder.read("order"));
    let points = [fast, slow].map(|sweep| sweep["points"].as_array().unwrap().len());
    assert_eq!(folder.read("rows.csv").lines().count(), 1 + 3 * (points[0] + points[1]));
    let page = folder.read("page.html");
    assert_has(
        &page,
        &["Latency against load", "objective: p95&lt;=3ms", "sh slow.sh", "percentile"],
    );
    assert!(page.matches("<svg").count() == 8 && !page.contains("href") && !page.contains("src="));
    assert_has(
        &folder.run("compare both.json", 1).stdout,
        &["slow against fast", "the highest rate fell"],
    );
}

fn sweeps_are_judged_only_against_the_same_objectives() {
    let folder = Folder::new();
    let sim = "sim --workload exp-1us --workers 1 --profile ideal --duration 2ms --json";
    save(&folder, "loose", &format!("{sim} --slo p95<=50us"));
    save(&folder, "tight", &format!("{sim} --slo p95<=4us"));
    assert_has(
        &folder.run("compare loose tight", 2).stdout,
        &["tight was not judged", "a sweep for exponential:p95<=4us"],
    );
    // Many targets with many classes make a result larger than any file that people write.
    folder.write("large", &(folder.read("loose") + &" ".repeat(17 << 20)));
    assert_has(&folder.run("compare loose large", 0).stdout, &["no regression"]);
}

fn logs_merge_into_the_percentiles_of_all_samples() {
    let folder = Folder::new();
    folder.write("odd.toml", "version = 1\n[[class]]\nname = 'a, 100% µ'\nservice_time = '1us'");
    let run = |name: &str, rate| {
        folder.run(&format!("load --rate {rate} --duration 200ms --arrivals uniform --workload odd.toml --json --hdr {name} -- ./mock synthetic"), 0).json()
    };
    let (idle, overloaded) = (run("a.hlog", "1k"), run("b.hlog", "6k"));
    (0..7).for_each(|copy| folder.write(&copy.to_string(), &folder.read("a.hlog")));
    assert_has(&folder.run("merge a.hlog ./a.hlog", 2).stderr, &["given twice"]);
    let merged = folder.run("merge 0 1 2 3 4 5 6 b.hlog --json", 0).json();
    assert_eq!(merged["classes"]["a, 100% µ"]["samples"], 7 * 180 + 1_080);
    let p50 = |report: &Value| report["latency_us"]["p50"].as_f64().unwrap();
    assert!(
        (p50(&merged) / p50(&idle) - 1.0).abs() < 0.001 && p50(&overloaded) > 10.0 * p50(&idle)
    );
    assert!(overloaded["lost"].as_u64().unwrap() > 0 && merged["latency_us"]["max"].is_null());

    folder
        .write("dos.hlog", &format!("\u{feff}{}", folder.read("a.hlog").replace('\n', "\r\n\r\n")));
    assert_eq!(folder.run("merge dos.hlog", 0).stdout, folder.run("merge a.hlog", 0).stdout);
    folder.write("cut.hlog", folder.read("a.hlog").trim_end().rsplit_once("A").unwrap().0);
    assert_has(&folder.run("merge cut.hlog", 2).stderr, &["cut.hlog:15: "]);
    assert_has(
        &folder.run("merge odd.toml", 2).stderr,
        &["odd.toml:1: this is no HdrHistogram log"],
    );
}

fn users_text_stays_text() {
    let folder = Folder::new();
    folder.write(
        "odd.toml",
        "version = 1\nname = '</title><script>'\n[[class]]\nname = '@a\",&'\nservice_time = '1us'",
    );
    folder.run(&format!("{LOAD} --workload odd.toml --label =<script>, --csv a.csv --report a.html -- ./mock synthetic"), 0);
    assert_has(&folder.read("a.csv"), &["\n1,\"'=<script>,\",", ",\"'@a\"\",&\","]);
    assert!(
        !folder.read("a.html").contains("<script")
            && folder.read("a.html").contains("&lt;script&gt;")
    );
}

fn files_are_checked_first_and_kept_until_there_is_a_result() {
    let folder = Folder::new();
    folder.write("old.csv", "old");
    let load = |flags: &str, status| {
        folder.run(&format!("{LOAD} --workload echo.toml {flags}"), status).stderr
    };
    assert!(!load("--report absent/a.html -- ./mock echo", 2).contains("mock:"));
    assert_has(&load("--csv ./echo.toml -- ./mock echo", 2), &["already reads or writes it"]);
    load("--csv old.csv --report new.html -- ./mock echo crash", 1);
    assert!(folder.read("old.csv") == "old" && !folder.0.path().join("new.html").exists());
    load("--csv old.csv -- ./mock echo", 0);
    assert!(folder.read("old.csv").starts_with("version,label,"));
}
