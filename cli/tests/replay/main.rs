//! The `concord` command against a mock server, which is this very program.

mod mock_server;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use concord_net::replay::Injector;
use libtest_mimic::{Arguments, Trial};
use serde_json::{Value, json};

macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        vec![$(Trial::test(stringify!($test), || {
            $test();
            Ok(())
        })),*]
    };
}

fn main() -> ExitCode {
    if let Some(injector) = Injector::from_env().unwrap() {
        mock_server::serve(injector);
        return ExitCode::SUCCESS;
    }
    let trials = trials![
        load_prints_one_json_object,
        load_prints_tables_with_the_set_up,
        only_explicit_objectives_decide_the_exit_status,
        an_overloaded_server_loses_requests,
        key_value_replies_are_checked,
        service_times_come_from_the_best_source,
        failed_requests_fail_the_run_but_rejected_ones_do_not,
        a_faulty_server_is_named_with_its_fault,
        bad_usage_is_explained,
        the_server_dies_with_the_command,
        sweep_confirms_the_rate_that_it_finds,
        sweep_fails_when_no_rate_passes,
        compare_makes_one_table_for_each_workload,
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

const LOAD: &str = "load --rate 1k --duration 200ms";

const ECHO_WORKLOAD: &str = r#"
version = 1
preload = [{ text = "hello", expect = { text = "hello" } }]

[[class]]
name = "timed"
service_time = "2ms"
payloads = [{ hex = "00ff", expect = { hex = "00ff" } }]

[[class]]
name = "untimed"
payloads = [{ text = "ping" }]
expect = { text = "ping" }
"#;

/// A folder with `echo.toml` and `./mock`.
struct Folder(tempfile::TempDir);

struct Printed {
    stdout: String,
    stderr: String,
}

impl Folder {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("echo.toml"), ECHO_WORKLOAD).unwrap();
        std::os::unix::fs::symlink(env::current_exe().unwrap(), folder.path().join("mock"))
            .unwrap();
        Self(folder)
    }

    /// Words are split at spaces, and a `+` stands for a space within one.
    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_concord"));
        command.current_dir(&self.0).args(words.split(' ').map(|word| word.replace('+', " ")));
        command
    }

    #[track_caller]
    fn run(&self, words: &str, exit_status: i32) -> Printed {
        let output = self.command(words).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(exit_status), "{words}\n{stdout}{stderr}");
        Printed { stdout, stderr }
    }
}

impl Printed {
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

#[track_caller]
fn concord(words: &str, exit_status: i32) -> Printed {
    Folder::new().run(words, exit_status)
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

fn load_prints_one_json_object() {
    let printed = concord(&format!("{LOAD} --workload bimodal-ycsb --json -- ./mock synthetic"), 0);
    assert_eq!(printed.stderr, "mock: on standard output\nmock: a warning\n");
    let report = printed.json();
    assert_eq!((&report["version"], &report["mode"]), (&json!(1), &json!("replay: no network")));
    assert_eq!(report["server"]["quantum_us"], 5.0);
    for figures in [&report, &report["classes"]["short"], &report["classes"]["long"]] {
        let count = |name: &str| figures[name].as_u64().unwrap();
        assert!(count("completed") > 0 && count("preemptions") == count("completed"));
        assert_eq!(
            ["completed", "rejected", "failed", "lost"].map(count).iter().sum::<u64>(),
            count("sent")
        );
        let levels: Vec<_> = figures["latency_us"].as_object().unwrap().keys().collect();
        assert_eq!(levels, ["max", "p50", "p95", "p99", "p99.9"]);
    }
}

fn load_prints_tables_with_the_set_up() {
    let printed = concord(&format!("{LOAD} --workload tpcc -- ./mock synthetic"), 0);
    let parts = [
        "replay: no network",
        "quantum 5us, probes",
        "new-order",
        "p99.9",
        "stalls:",
        "--quantum 10us",
    ];
    assert_has(&printed.stdout, &parts);
}

fn only_explicit_objectives_decide_the_exit_status() {
    let run = |slo, status| {
        concord(&format!("{LOAD} --workload fixed-1us --slo {slo} -- ./mock synthetic"), status)
    };
    assert_has(&run("p95<=1ns", 1).stderr, &["objectives not met (fixed:p95<=1ns"]);
    assert_has(&run("p95<=1s", 0).stdout, &["result:   objectives met"]);
    let by_default = concord(&format!("{LOAD} --workload fixed-1us -- ./mock synthetic"), 0);
    assert_has(&by_default.stdout, &["p95<=50x MISSED"]);
}

fn an_overloaded_server_loses_requests() {
    let load = "load --rate 20k --duration 200ms --workload fixed-1us --json";
    let report = concord(&format!("{load} -- ./mock synthetic"), 0).json();
    let count = |name: &str| report[name].as_u64().unwrap();
    assert!(count("lost") > 0 && count("lost") + count("completed") == count("sent"));
    assert_eq!(json!([report["met"], report["backlog"]["growing"]]), json!([false, true]));
    assert_eq!(report["latency_us"]["p95"], Value::Null);
}

fn key_value_replies_are_checked() {
    let load = format!("{LOAD} --workload zippydb --json -- ./mock kv");
    assert!(concord(&load, 0).json()["classes"]["SCAN"]["completed"].as_u64().unwrap() > 0);
    let printed = concord(&format!("{load} forget-deletes"), 1);
    assert_has(&printed.stderr, &["wrong reply to request", "(SCAN", "while the store held"]);
}

fn service_times_come_from_the_best_source() {
    let run = |flags: &str| {
        let report =
            concord(&format!("{LOAD} --workload echo.toml {flags} -- ./mock echo"), 0).json();
        let class = |name| {
            json!([
                report["classes"][name]["service_us"],
                report["classes"][name]["service_source"]
            ])
        };
        json!([class("timed"), class("untimed"), report["service_source"]])
    };
    assert_eq!(run("--json"), json!([[2000.0, "file"], [500.0, "instrumented"], "instrumented"]));
    let with_baseline = run("--json --baseline ./mock+echo+plain");
    assert_eq!(with_baseline, json!([[400.0, "baseline"], [400.0, "baseline"], "baseline"]));
}

fn failed_requests_fail_the_run_but_rejected_ones_do_not() {
    let load = "load --rate 1k --duration 50ms --workload exp-1us --json -- ./mock synthetic";
    let failed = concord(&format!("{load} fail"), 1);
    assert_has(&failed.stderr, &["request 20 (exponential", "the handler ran out of luck"]);
    assert_eq!(failed.json()["failed"], 1);
    let rejected = concord(&format!("{load} reject"), 0).json();
    assert_eq!((&rejected["rejected"], &rejected["latency_us"]["max"]), (&json!(1), &Value::Null));
}

fn a_faulty_server_is_named_with_its_fault() {
    let victim = mock_server::VICTIM;
    for (rest, words) in [
        (
            "fixed-1us -- ./mock synthetic corrupt",
            &*format!("wrong reply to request {victim} (fixed"),
        ),
        ("echo.toml -- ./mock echo corrupt", "but got"),
        ("get-scan -- ./mock echo", "is this the right server"),
        ("get-scan -- ./mock kv fail", &format!("did not complete request {victim} (preload)")),
        (
            "fixed-1us -- ./mock synthetic crash",
            &format!("(exit status: 7) after answering {victim} of"),
        ),
        ("fixed-1us -- ./mock synthetic quit", "exited early"),
        ("fixed-1us --timeout 1s -- ./mock synthetic hang", "was stopped"),
        (
            "fixed-1us --timeout 300ms -- sh -c trap+''+TERM;exec+sleep+600",
            "did not begin to serve",
        ),
        ("fixed-1us -- true", "built on Concord's runtime"),
        ("fixed-1us -- false", "before it began to serve"),
    ] {
        let printed =
            concord(&format!("load --rate 100 --duration 60s --json --workload {rest}"), 1);
        assert_has(&printed.stderr, &[words]);
        assert_eq!(printed.stdout, "");
    }
}

fn bad_usage_is_explained() {
    for (rest, words) in [
        ("--workload tpcc udp://127.0.0.1:9", "only replay is supported"),
        ("--workload tpcc", "no server is given"),
        ("--workload tpcc ./mock", "`-- SERVER ARGS`"),
        ("--workload tpcc -- ./absent", "was not found"),
        ("--workload tpcc -- sh -c exit+2", "refused its arguments"),
        ("--workload tpc -- ./mock", "did you mean `tpcc`?"),
        ("--workload absent.toml -- ./mock", "absent.toml: No such file"),
        ("--workload zippydb --slo get:p95<=9us -- ./mock", "did you mean `GET`?"),
        ("--workload tpcc --duration 5 -- ./mock", "has no unit"),
        ("--workload tpcc --duration 0s -- ./mock", "above zero"),
        ("--workload tpcc --duration 1us -- ./mock", "less than one request"),
        ("--workload tpcc --duration 1e6s -- ./mock", "lower the rate or the duration"),
    ] {
        assert_has(&concord(&format!("load --rate 1k {rest}"), 2).stderr, &[words]);
    }
    let sweep = concord("sweep --workload echo.toml --duration 1ms -- ./mock echo", 2);
    assert_has(&sweep.stderr, &["make --duration at least 100ms"]);
}

fn the_server_dies_with_the_command() {
    let folder = Folder::new();
    let mut command =
        folder.command(&format!("{LOAD} --workload fixed-1us -- ./mock synthetic hang"));
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let pid = lines.find_map(|line| line.strip_prefix("mock: hanging as ").map(str::to_owned));
    // The link cannot be read once the process is dead, even if nobody has waited for it.
    let program = Path::new("/proc").join(pid.unwrap()).join("exe");
    assert!(program.exists());
    child.kill().unwrap();
    child.wait().unwrap();
    let still_alive = (0..3_000).all(|_| {
        thread::sleep(Duration::from_millis(10));
        program.exists()
    });
    assert!(!still_alive);
}

fn sweep_fails_when_no_rate_passes() {
    let printed = concord(
        "sweep --workload echo.toml --duration 200ms --slo p50<=1ns --json -- ./mock echo",
        1,
    );
    assert_eq!(printed.stderr.matches("mock: a warning").count(), 1);
    let report = printed.json();
    assert_eq!((&report["max_rate"], &report["useful_cores"]), (&json!(0.0), &json!(0.0)));
    assert!(report["points"].as_array().unwrap().len() > 1);
}

fn sweep_confirms_the_rate_that_it_finds() {
    let report =
        concord("sweep --workload echo.toml --slo p95<=10ms --json -- ./mock echo", 0).json();
    let last = report["points"].as_array().unwrap().last().unwrap();
    assert_eq!(
        json!([last["phase"], last["duration_s"], last["met"]]),
        json!(["confirm", 5.0, true])
    );
    assert_eq!(last["rate"], report["max_rate"]);
    let rate = report["max_rate"].as_f64().unwrap();
    assert!((1_400.0..2_000.0).contains(&rate), "{rate}/s, where 500us a request allows 2k/s");
    let cores = rate * 1_250e-6;
    assert!((report["useful_cores"].as_f64().unwrap() - cores).abs() < 1e-9);
}

fn compare_makes_one_table_for_each_workload() {
    let folder = Folder::new();
    for (file, flags) in
        [("a", "tpcc --label first+one"), ("b", "fixed-1us"), ("c", "tpcc --slo p95<=1ns")]
    {
        let load = format!("{LOAD} --json --workload {flags} -- ./mock synthetic");
        let saved = folder.run(&load, i32::from(file == "c")).stdout;
        fs::write(folder.0.path().join(format!("{file}.json")), saved).unwrap();
    }
    let printed = folder.run("compare a.json b.json c.json", 0).stdout;
    let (tpcc, fixed) = printed.split_once("fixed-1us: latency").unwrap();
    assert_has(
        tpcc,
        &["tpcc: latency (replay: no network)", "first one", "p99.9", "p95<=1ns MISSED"],
    );
    assert_has(fixed, &["\nb: objectives"]);
    assert_has(
        &folder.run("compare echo.toml", 2).stderr,
        &["echo.toml:2: this is not the output"],
    );
}
