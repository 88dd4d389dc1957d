//! Programs that run the same jobs on plain threads and as requests, and must do the same either way.

mod clients;

use std::process::Command;

use crate::build::{self, Project};
use crate::run::{server_output, succeed};
use crate::running::can_run;

/// On one core with the watchdog off, a wait that keeps its core is a hang.
const SEEN: [&str; 4] = [
    "threads",
    "--workers 0 --watchdog off",
    "--workers 1 --watchdog off",
    "--workers 1 --watchdog off --stress every",
];
const WITH_WATCHDOG: [&str; 4] =
    ["threads", "--workers 0", "--workers 1", "--workers 1 --stress every"];

fn compile(project: &Project, name: &str, flags: &[impl AsRef<std::ffi::OsStr>]) {
    let mut compiler = project.command("concord-cc");
    compiler.args(["-O2", "-g", "-Wall", "-Werror", &format!("{name}.c"), "-oprogram"]);
    succeed(compiler.args(flags));
}

fn project() -> Project {
    Project::copy_of("programs/like_threads")
}

fn run(program: &mut Command) -> String {
    let output = server_output(program);
    assert!(output.status.success(), "{program:?}: {}\n{}", output.status, output.stderr);
    output.stdout
}

fn run_scenarios(project: &Project, ways: &[&str]) {
    let scenarios = run(&mut project.command("./program"));
    assert!(!scenarios.is_empty());
    for scenario in scenarios.lines() {
        for way in ways {
            run(project.command("./program").args([scenario, way]));
        }
    }
}

fn has_header(header: &str) -> bool {
    can_run(Command::new("cc").args(["-E", "-xc", "/dev/null", "-include", header]))
}

#[test]
fn calls_on_descriptors_give_what_the_kernel_gives_threads() {
    let project = project();
    compile(&project, "descriptors", &["-lconcord"]);
    for seed in ["1", "2"] {
        let results = SEEN.map(|way| run(project.command("./program").args([way, seed, "200"])));
        assert!(
            !results[0].contains("wrong") && results[0].ends_with("are low\n"),
            "{}",
            results[0]
        );
        for (way, result) in SEEN.iter().zip(&results) {
            for (on_threads, line) in results[0].lines().zip(result.lines()) {
                assert_eq!(on_threads, line, "seed {seed}, {way}");
            }
        }
    }
}

#[test]
fn a_wait_costs_no_core() {
    let project = project();
    compile(&project, "waits", &["-lconcord"]);
    run_scenarios(&project, &SEEN);
}

#[test]
fn a_request_has_what_a_thread_has() {
    let project = project();
    compile(&project, "identity", &["-lconcord"]);
    run_scenarios(&project, &SEEN);
    compile(&project, "identity", &build::shared_library_flags());
    run_scenarios(&project, &WITH_WATCHDOG[2..3]);
}

#[test]
fn threads_never_run_out_for_what_cannot_be_seen() {
    let project = project();
    compile(&project, "unseen", &["-lconcord", "-rdynamic"]);
    succeed(project.command("concord-cc").args(["-shared", "-fPIC", "plugin.c", "-oplugin.so"]));
    run_scenarios(&project, &WITH_WATCHDOG);
}

#[test]
fn a_collector_go_and_openmp_work() {
    if !(has_header("gc.h") && can_run(Command::new("go").arg("version"))) {
        return;
    }
    let project = project();
    let mut go = project.command("go");
    go.env("CC", "cc").env("GOCACHE", build::scratch("go"));
    succeed(go.args(["build", "-buildmode=c-shared", "-o", "libsum.so", "sum.go"]));
    let flags = ["-fopenmp", "-lconcord", "-lgc", "-L.", "-lsum", "-Wl,-rpath,$ORIGIN"];
    compile(&project, "runtimes", &flags);
    run_scenarios(&project, &WITH_WATCHDOG);
}
