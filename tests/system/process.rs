//! The runtime among what else a process may have: plug-ins, allocators, crash handlers and an odd machine.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use rustix::process::Signal;

use crate::build::{self, Project};
use crate::run::{Output, serve, server_output, succeed};
use crate::running::Running;

/// Builds `NAME.c` against the shared library, and `plugin.so`.
fn build(name: &str, flags: &[&str]) -> Project {
    let project = Project::copy_of("programs/process");
    let mut program = project.command("concord-cc");
    program.args(["-O2", "-Wall", "-Werror", &format!("{name}.c"), "-oprogram"]).args(flags);
    succeed(program.args(build::shared_library_flags()));
    succeed(project.command("cc").args(["-shared", "-fPIC", "plugin.c", "-oplugin.so"]));
    project
}

fn run(project: &Project, arguments: &[impl AsRef<str>]) -> Output {
    server_output(project.command("./program").args(arguments.iter().map(AsRef::as_ref)))
}

#[track_caller]
fn assert_succeeded(output: &Output) {
    assert!(output.status.success(), "{}: {}{}", output.status, output.stdout, output.stderr);
}

#[test]
fn a_crash_handler_keeps_its_flags_and_its_mask() {
    let project = build("crash_handler", &[]);
    let crashed = run(&project, &["one-shot"]);
    assert_eq!(crashed.status.signal(), Some(Signal::SEGV.as_raw()), "{}", crashed.status);
    assert_eq!(crashed.stdout, "SIGUSR1 1, SIGSEGV 0");
    assert_succeeded(&run(&project, &["ignored"]));
}

#[test]
fn a_signal_through_glibc_ends_a_wait_and_no_wait_ends_early_before_that_is_possible() {
    let project = build("bypass", &[]);
    for way in ["replaced", "dlsym", "dlvsym", "deepbind", "dlmopen"] {
        let output = run(&project, &[way]);
        assert_succeeded(&output);
        assert_eq!(output.stdout, "0", "{way}");
    }
}

#[test]
fn an_allocator_may_lock_after_libraries_with_thread_locals_are_loaded() {
    let project = build("locking_allocator", &["-fno-builtin"]);
    // The loader's table has room for 14 more than it started with.
    let plugins: Vec<_> = (0..40).map(|number| format!("./{number}.so")).collect();
    for plugin in &plugins {
        fs::copy(project.path("plugin.so"), project.path(plugin)).unwrap();
    }
    assert_succeeded(&run(&project, &plugins));
}

#[test]
fn a_program_may_define_a_function_that_the_static_library_replaces() {
    let program = build::server("programs/process/own_functions.c");
    assert_eq!(server_output(&mut Command::new(program)).stdout, "2");
}

#[test]
fn a_sleep_ends_although_the_cores_counters_differ() {
    assert_succeeded(&run(&build("skewed_counter", &[]), &[""]));
}

#[test]
fn an_exception_is_ended_by_the_library_of_the_plugin_that_threw_it() {
    for linkage in ["-shared-libgcc", "-static-libstdc++"] {
        let thrower = build::scratch(&format!("thrower{linkage}.so"));
        let project = build("plugin_host", &[&format!("-DTHROWER={thrower:?}")]);
        let mut gcc = project.command("g++");
        succeed(gcc.args(["-shared", "-fPIC", linkage, "thrower.cpp", "-o"]).arg(&thrower));
        let requests = ["throw", "throw", "count", "count"];
        let served = serve(&project.path("program"), "--workers 0 --contexts 1", &requests);
        let texts: Vec<_> = served.replies.iter().map(|reply| &reply.text[..]).collect();
        let thrown = "the handler threw std::range_error";
        assert_eq!(texts, [thrown, thrown, "0", "0"], "{linkage}");
    }
}

/// Where huge pages are "always", every mapping gets them unless it says otherwise.
#[test]
fn memory_that_is_mostly_unused_takes_no_huge_pages() {
    let mut command = Command::new(build::plain("echo"));
    let flags = "--tcp 0 --udp 0 --contexts 8 --stack-size 8MiB --max-connections 100";
    let server = Running::start(&mut command, flags);
    let maps = fs::read_to_string(format!("/proc/{}/smaps", server.pid().as_raw_pid())).unwrap();
    let values = |field| maps.lines().filter_map(move |line| line.strip_prefix(field));
    let kilobytes = |size: &str| size.trim_end_matches("kB").trim().parse::<u64>().unwrap();
    let large: Vec<_> = values("Size:")
        .zip(values("VmFlags:"))
        .filter(|&(size, flags)| kilobytes(size) >= 4096 && flags.contains(" wr "))
        .collect();
    assert!(large.len() > 8, "{large:?}");
    assert!(large.iter().all(|(_, flags)| flags.contains(" nh ")), "{large:?}");
}
