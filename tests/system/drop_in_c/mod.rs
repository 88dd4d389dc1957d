//! `concord-cc` and `concord-c++` in place of `CC` and `CXX`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::build::{self, Project};
use crate::run::{output, succeed_beside_others as succeed};
use crate::running::can_run;

mod machine_code;
mod object_caches;

/// The oldest and the newest that Concord supports, as far as they are installed.
pub(crate) fn clangs() -> impl Iterator<Item = String> {
    let is_there =
        |major: &u32| can_run(Command::new(format!("llvm-config-{major}")).arg("--libs"));
    [19, 22].into_iter().filter(is_there).map(|major| format!("clang-{major}"))
}

const PROBED: &str = "849637 849637 probed\n";

fn project() -> Project {
    Project::copy_of("programs/project")
}

#[test]
fn make_gets_probes_at_every_level_and_with_every_kind_of_lto() {
    let all_flags = [
        "-O0 -g",
        "-O1",
        "-O2 -g -fPIC",
        "-O3",
        "-Os",
        "-O2 -flto",
        "-O2 -flto=thin",
        "-O0 -flto=thin",
        "-O2 -flto -fuse-ld=gold -Qunused-arguments",
    ];
    for (clang, flags) in clangs().flat_map(|clang| all_flags.map(|flags| (clang.clone(), flags))) {
        let project = project();
        let made = succeed(
            project.command("make").env("CONCORD_CLANG", &clang).arg(format!("CFLAGS={flags}")),
        );
        assert_eq!(made.stderr, "", "{clang} {flags}");
        assert_eq!(project.run("main", &[]), PROBED, "{clang} {flags}");
        assert!(fs::read_to_string(project.path("main.d")).unwrap().contains("concord.h"));
        project.assert_each_function_was_done_once();
    }
}

#[test]
fn cmake_builds_a_library_that_is_probed_when_loaded() {
    let project = project();
    succeed(project.command("cmake").args(["-S.", "-Bout", "-DCMAKE_BUILD_TYPE=RelWithDebInfo"]));
    succeed(project.command("cmake").args(["--build", "out"]));
    assert_eq!(project.run("out/main", &["out/libcollatz.so"]), PROBED);
}

/// CMake 3.28 runs this command for each file of C++20.
#[test]
fn the_scan_for_modules_finds_the_header() {
    let project = project();
    fs::write(project.path("module.cpp"), "#include <concord.h>\n#include <vector>\n").unwrap();
    if can_run(Command::new("clang-scan-deps-22").arg("--version")) {
        for (program, subcommand) in [("bin/concord-c++", None), ("bin/concord", Some("c++"))] {
            let mut scan = project.command("concord-clang-scan-deps");
            scan.args(["-format=p1689", "--"]).arg(project.path(program)).args(subcommand);
            scan.args(
                "-std=gnu++20 -x c++ module.cpp -c -o module.o -MT module.ddi -MD -MF module.d"
                    .split(' '),
            );
            assert!(succeed(&mut scan).stdout.contains("primary-output"));
            assert!(fs::read_to_string(project.path("module.d")).unwrap().contains("concord.h"));
        }
    }
}

#[test]
fn a_tool_that_is_missing_beside_clang_is_named_with_its_package() {
    let project = Project::empty();
    let clang = project.path("lone-clang");
    fs::write(&clang, "#!/bin/sh\nexec clang-22 \"$@\"\n").unwrap();
    fs::set_permissions(&clang, fs::Permissions::from_mode(0o755)).unwrap();
    let scan = output(project.command("concord-clang-scan-deps").env("CONCORD_CLANG", clang));
    assert!(scan.stderr.contains("clang-tools-22"), "{}", scan.stderr);
}

#[test]
fn flags_in_response_files_count() {
    let project = project();
    fs::write(project.path("outer.rsp"), "-O2 @inner.rsp -o 'the program'").unwrap();
    fs::write(project.path("inner.rsp"), "-flto=thin -x c main.c -x c++ library.cpp").unwrap();
    succeed(project.command("concord-c++").arg("@outer.rsp"));
    assert_eq!(project.run("the program", &[]), PROBED);
}

#[test]
fn steps_that_stop_early_work_and_do_not_warn() {
    let project = project();
    for (flag, expected) in [("-E", "collatz_steps"), ("-S", "%fs:96"), ("-MM", "library.o:")] {
        let result = succeed(project.command("concord-c++").args([
            flag,
            "-O2",
            "-Werror",
            "library.cpp",
            "-o-",
        ]));
        assert!(
            result.stdout.contains(expected) && result.stderr.is_empty(),
            "{flag}: {}",
            result.stderr
        );
    }
    assert!(
        succeed(project.command("concord-cc").arg("--version")).stdout.contains("clang version 22")
    );
    assert!(succeed(project.command("concord-cc").arg("-v")).stderr.contains("clang version 22"));
    assert!(output(&mut project.command("concord-cc")).stderr.contains("no input files"));
}

#[test]
fn lto_flags_do_not_turn_other_steps_into_links() {
    let project = project();
    fs::write(project.path("header.h"), "int f(void);").unwrap();
    succeed(project.command("concord-cc").args([
        "-flto",
        "-x",
        "c-header",
        "header.h",
        "-o",
        "header.pch",
    ]));
    succeed(project.command("concord-cc").args(["-flto", "-v"]).env("CONCORD_CLANG", "concord-cc"));
    assert!(!output(project.command("concord-cc").args(["-c", "main.c", "-o"])).status.success());
}

#[test]
fn other_distributions_names_for_the_target_get_probes() {
    let arguments = ["--target=x86_64-redhat-linux", "-O1", "-S", "-o-", "-nostdinc", "loop.c"];
    let project = Project::empty();
    fs::write(project.path("loop.c"), "void f(volatile int *go) { while (*go); }").unwrap();
    assert!(succeed(project.command("concord-cc").args(arguments)).stdout.contains("%fs:96"));
}

#[test]
fn the_report_knows_a_constructor_by_all_its_names() {
    let project = Project::empty();
    fs::write(project.path("a.cpp"), "struct K { K(int); int n; }; K::K(int n) : n(n) {}").unwrap();
    fs::write(project.path("b.cpp"), "struct K { K(int); int n; }; int main() { return K(0).n; }")
        .unwrap();
    succeed(project.command("concord-c++").args(["-O1", "a.cpp", "b.cpp"]));
    let text = succeed(project.command("concord").args(["probes", "report"])).stdout;
    assert!(text.ends_with(" 0 call(s) into unprobed code\n"), "{text}");
}

#[test]
fn an_lto_object_cannot_be_linked_without_its_probes() {
    let project = project();
    for (clang, lto) in
        clangs().flat_map(|clang| ["-flto", "-flto=thin"].map(|lto| (clang.clone(), lto)))
    {
        let mut compile = project.command("concord-c++");
        succeed(compile.env("CONCORD_CLANG", &clang).args([
            "-O2",
            lto,
            "-fPIC",
            "-c",
            "library.cpp",
        ]));
        let linked =
            output(project.command(&clang).args([lto, "-fuse-ld=lld", "-shared", "library.o"]));
        assert!(!linked.status.success(), "{clang} {lto}");
        assert!(linked.stderr.contains("link_lto_objects_with_concord_cc"), "{}", linked.stderr);
    }
}

#[test]
fn compiling_its_own_output_adds_no_second_set_of_probes() {
    let project = project();
    let compile = |input, output| {
        succeed(project.command("concord-c++").args([
            "-O0",
            "-S",
            "-emit-llvm",
            input,
            "-o",
            output,
        ]));
        fs::read_to_string(project.path(output)).unwrap().matches("call preserve_mostcc").count()
    };
    let once = compile("library.cpp", "once.ll");
    assert!(once > 0);
    assert_eq!(compile("once.ll", "twice.ll"), once);
}

#[test]
fn special_functions_stay_correct() {
    let project = Project::copy_of("programs");
    for flags in [&["-O0"][..], &["-O2"], &["-O2", "-static"], &["-O0", "-static"]] {
        for placement in ["bounded", "paper"] {
            let mut compiler = project.command("concord-cc");
            compiler
                .env("CONCORD_PLACEMENT", placement)
                .args(flags)
                .args(["special.c", "-ospecial"]);
            assert_eq!(succeed(&mut compiler).stderr, "");
            assert_eq!(project.run("special", &[]), "1 42 7 3 50000000\n", "{flags:?} {placement}");
        }
    }
}

#[test]
fn the_report_gives_lines_and_only_calls_that_lead_to_unprobed_code() {
    let project = project();
    succeed(project.command("make").arg("CFLAGS=-O1"));
    let text =
        succeed(project.command("concord").args(["probes", "report", "--only=collatz"])).stdout;
    assert!(text.starts_with("collatz_steps at library.cpp:3: "), "{text}");
    assert!(text.contains("    probe at library.cpp:"), "{text}");
    assert!(text.contains("    unprobed call to __cxa_throw at library.cpp:9"), "{text}");

    let refused = output(project.command("concord").args(["probes", "main.c"]));
    assert_eq!(refused.status.code(), Some(2));
    assert!(refused.stderr.contains("main.c: line 1 is not a record"), "{}", refused.stderr);
}

#[test]
fn a_wrong_compiler_or_setting_is_named_with_its_remedy() {
    let project = project();
    fs::write(project.path("old-clang"), "#!/bin/sh\necho 14.0.6\n").unwrap();
    fs::set_permissions(project.path("old-clang"), fs::Permissions::from_mode(0o755)).unwrap();
    for (variable, value, message) in [
        (
            "CONCORD_CLANG",
            "./old-clang",
            "is version 14.0.6, but this Concord has plugins only for clang ",
        ),
        ("PATH", "/nowhere", "22: install it (Debian: clang-22 and lld-22)"),
        ("CONCORD_BOUND", "7", "must be a number of instructions from 256"),
        ("CONCORD_PLACEMENT", "dense", "must be bounded or paper"),
        ("CONCORD_REPORT", "/nowhere/report", "cannot write the probe report /nowhere/report"),
    ] {
        let mut compiler: Command = build::concord();
        compiler.current_dir(project.path("")).env(variable, value).args([
            "c++",
            "-c",
            "library.cpp",
        ]);
        let refused = output(&mut compiler);
        assert!(
            !refused.status.success() && refused.stderr.contains(message),
            "{}",
            refused.stderr
        );
    }
}

#[test]
fn the_doctor_passes_this_toolchain_and_fails_a_missing_one() {
    let healthy = succeed(build::concord().arg("doctor")).stdout;
    assert!(
        ["clang 22", "LLVM 22", "cores", "clock", "stalls"]
            .iter()
            .all(|part| healthy.contains(part)),
        "{healthy}"
    );
    let sick = output(build::concord().arg("doctor").env("CONCORD_CLANG", "/nowhere/clang"));
    assert_eq!(sick.status.code(), Some(1));
    assert!(sick.stdout.contains("FAILED   C and C++"), "{}", sick.stdout);
}
