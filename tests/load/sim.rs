//! `concord sim`, with costs that are given, or measured on a mock.

use libtest_mimic::Trial;
use serde_json::json;

use crate::{Folder, assert_has, concord};

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        lists_are_swept_and_labelled_as_simulated,
        a_rate_gets_a_plan,
        cores_make_the_groups_that_a_server_would,
        a_plan_for_faster_cores_has_fewer,
        a_saved_profile_gives_the_same_run,
        a_quiet_part_of_a_trace_is_not_passed_off_as_its_rate,
        impossible_set_ups_are_explained,
        costs_are_measured_unless_the_machine_is_busy
    ]
}

fn lists_are_swept_and_labelled_as_simulated() {
    let folder = Folder::new();
    let sim = "sim --workload bimodal-ycsb --workers 3 --duration 50ms --pooled";
    let report = folder
        .run(&format!("{sim} --profile paper,shinjuku --quantum 2us --json --report a.html"), 0)
        .json();
    let [paper, shinjuku] = [0, 1].map(|index| &report["targets"][index]);
    assert_eq!(
        json!([paper["label"], paper["mode"], paper["points"][0]["objectives"][0]["class"]]),
        json!(["paper", "simulated", "(all)"])
    );
    assert!(
        paper["useful_cores"].as_f64().unwrap() > 1.2 * shinjuku["useful_cores"].as_f64().unwrap()
    );
    assert_has(&folder.read("a.html"), &["(all): p95 (simulated)"]);
    assert_has(
        &folder.run(&format!("{sim} --profile ideal"), 0).stdout,
        &["useful cores (simulated)"],
    );
}

fn a_rate_gets_a_plan() {
    let sim =
        "sim --workload bimodal-ycsb --rate 50k --duration 100ms --profile ideal --quantum off,5us";
    let plan = concord(&format!("{sim} --json"), 0).json();
    assert_eq!(json!([plan["best"], plan["choices"][1]["server"]["workers"]]), json!([1, 2]));
    assert_has(&concord(&format!("{sim} --slo p50<=1ns"), 1).stdout, &["none serves 50k/s"]);
    // Exactly five cores of work, which five cores seem to keep up with for a short while.
    let full = "sim --workload fixed-1us --rate 5M --duration 1ms --profile ideal --quantum off";
    assert_has(&concord(full, 0).stdout, &["6 cores for 5M/s, with --workers 5 --quantum off"]);
}

fn cores_make_the_groups_that_a_server_would() {
    let sim = "sim --workload tpcc --cores 20 --rate 100k --duration 10ms --profile ideal --json";
    let server = &concord(sim, 0).json()["server"];
    assert_eq!(json!([server["dispatchers"], server["workers"]]), json!([2, 18]));
}

fn a_plan_for_faster_cores_has_fewer() {
    let folder = Folder::new();
    folder.write("fast.toml", "version = 1\nslowdown = 0.5");
    let sim = "sim --workload fixed-1us --rate 5M --duration 2ms --profile fast.toml --quantum off";
    assert_has(&folder.run(sim, 0).stdout, &["3 cores for 5M/s"]);
}

fn a_saved_profile_gives_the_same_run() {
    let folder = Folder::new();
    let sim = "sim --workload tpcc --workers 4 --dispatchers 2 --rate 100k --duration 20ms --policy least-attained --jbsq 2 --json";
    let first = folder.run(&format!("{sim} --profile paper --save-profile costs.toml"), 0).json();
    assert_eq!(
        folder.run(&format!("{sim} --profile costs.toml"), 0).json()["classes"],
        first["classes"]
    );
}

fn a_quiet_part_of_a_trace_is_not_passed_off_as_its_rate() {
    let folder = Folder::new();
    let times = (0..100).map(|row| row * 10).chain([1_000; 900]).map(|time| format!("{time}\n"));
    folder.write("late.csv", &format!("time_ms\n{}", times.collect::<String>()));
    let notes = |duration| {
        let sim =
            "sim --workload fixed-1us --arrivals late.csv --workers 1 --profile ideal --rate 1k";
        folder.run(&format!("{sim} --slo p50<=1s --duration {duration} --json"), 0).json()["notes"]
            .to_string()
    };
    assert_has(&notes("500ms"), &["really arrived at 102/s, not 1k/s"]);
    assert_eq!(notes("1s"), "[]");
}

fn impossible_set_ups_are_explained() {
    for (flags, words) in [
        ("tpcc --workers 0 --no-dispatcher-work", "--workers is 0"),
        ("tpcc --workers 16 --dispatchers 16 --contexts 3000", "must be from 1 to 2048"),
        ("tpcc --workers 2 --quantum 1ns", "must be from 100ns"),
        ("tpcc --workers 1,2,3,4,5 --jbsq 1,2,3,4", "more than 16"),
        ("bimodal-ycsb --rate 6M --duration 1ms --profile ideal", "at most 255 workers"),
        ("tpcc --workers 2 --profile idael", "is no file"),
        ("tpcc --workers 2 --slo pay:p50<=1ms", "names no class"),
        ("tpcc --workers 1,2 --rate 1k", "give no lists"),
        ("echo.toml --workers 2 --profile ideal", "the service time of untimed is not known"),
    ] {
        assert_has(&concord(&format!("sim --workload {flags}"), 2).stderr, &[words]);
    }
}

fn costs_are_measured_unless_the_machine_is_busy() {
    let folder = Folder::new();
    let directory = folder.0.path();
    std::os::unix::fs::symlink("mock", directory.join("concord-synthetic")).unwrap();
    let measure = |slowdown| {
        let sim = "sim --workload fixed-1us --workers 2 --rate 10k --duration 10ms --slo p50<=1s";
        let mut command = folder.command(&format!("{sim} --save-profile costs.toml"));
        let output =
            command.env("PATH", directory).env("MOCK_SLOWDOWN", slowdown).output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };
    let (status, stderr) = measure("2");
    if std::thread::available_parallelism().unwrap().get() == 1 {
        return assert_has(&stderr, &["takes two cores"]);
    }
    assert_eq!(status, Some(1), "{stderr}");
    assert_has(&stderr, &["too busy to measure, as work took 2.0 times"]);

    let (status, stderr) = measure("1");
    assert_eq!(status, Some(0), "{stderr}");
    let profile = folder.read("costs.toml");
    let cost = |key: &str| -> f64 {
        profile
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(" = ")?.parse().ok())
            .unwrap()
    };
    assert!((1.0..1.01).contains(&cost("slowdown")), "{profile}");
    assert!((100.0..105.0).contains(&cost("dispatch_ns")), "{profile}");
}
