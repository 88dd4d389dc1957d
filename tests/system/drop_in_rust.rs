//! `concord cargo` in place of `cargo`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::build::{Project, source};
use crate::run::{output, output_beside_others, succeed_beside_others as succeed};

fn cargo(project: &Project, arguments: &str) -> Command {
    let mut cargo = project.command("concord");
    // The workspace has fetched `cc` already.
    cargo.args(["cargo", "--offline"]).args(arguments.split_whitespace());
    cargo.env_remove("CARGO_TARGET_DIR").env_remove("RUSTFLAGS");
    cargo
}

fn script(project: &Project, name: &str, body: &str) -> std::path::PathBuf {
    fs::write(project.path(name), format!("#!/bin/sh\n{body}\n")).unwrap();
    fs::set_permissions(project.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    project.path(name)
}

#[test]
fn every_profile_and_lto_mode_probes_the_program_and_nothing_else() {
    let project = Project::copy_of("programs/crate");
    for (index, settings) in [
        "",
        "opt-level=3",
        "opt-level=3 lto='off'",
        "opt-level=3 lto='thin'",
        "opt-level=3 lto='fat'",
        // This makes the dependency `no_builtins`.
        "opt-level=3 lto='fat' codegen-units=1 panic='abort'",
        "opt-level='z' incremental=false",
        "lto='thin' package.dependency.opt-level=3",
        "lto='fat' package.dependency.opt-level=3",
    ]
    .into_iter()
    .enumerate()
    {
        let mut run = cargo(&project, "run --quiet");
        run.args(
            settings.split_whitespace().map(|setting| format!("--config=profile.dev.{setting}")),
        );
        // A setting that differs makes everything build again, so the report is whole.
        run.env("CONCORD_BOUND", (4_000 + index).to_string());
        let _ = fs::remove_file(project.path("report"));
        let ran = succeed(&mut run);
        assert_eq!(
            (&ran.stdout[..], &ran.stderr[..]),
            ("[3, 4950, 100] false\n", ""),
            "{settings}"
        );

        let report = project.report();
        let count = |name: &str| {
            let functions = report["functions"].as_array().unwrap().iter();
            functions
                .filter(|function| {
                    function["name"].as_str().unwrap().ends_with(name)
                        && function["probes"][0].is_string()
                })
                .count()
        };
        let names = [
            "loop_in_main",
            "loop_in_dependency",
            "loop_in_c",
            "loop_in_build_script",
            "loop_in_macro",
        ];
        assert_eq!(names.map(count), [1, 1, 1, 0, 0], "{settings}");
    }
    assert!(!project.path("target/debug").exists(), "the ordinary target directory is left alone");
}

#[test]
fn the_users_flags_and_wrapper_are_kept_and_nothing_is_built_twice() {
    let project = Project::copy_of("programs/crate");
    let wrapper = script(&project, "wrapper", r#"echo "$@" >>"$0.log"; exec "$@""#);
    fs::create_dir(project.path(".cargo")).unwrap();
    let config = format!("[build]\nrustflags = ['--cfg=from_user']\nrustc-wrapper = {wrapper:?}");
    fs::write(project.path(".cargo/config.toml"), config).unwrap();

    assert!(succeed(&mut cargo(&project, "run")).stdout.ends_with("true\n"));
    assert!(fs::read_to_string(project.path("wrapper.log")).unwrap().contains("-Zllvm-plugins"));
    assert!(!succeed(&mut cargo(&project, "build")).stderr.contains("Compiling"));
    assert!(succeed(&mut cargo(&project, "test")).stdout.contains("results_are_right ... ok"));
    assert!(
        succeed(cargo(&project, "run").env("RUSTFLAGS", "-Copt-level=1"))
            .stdout
            .ends_with("false\n")
    );

    fs::remove_file(project.path("report")).unwrap();
    succeed(&mut cargo(&project, "rustc --release -- -Clinker-plugin-lto"));
    assert!(project.report().to_string().contains("loop_in_main"));

    fs::write(project.path("src/main.rs"), "#![feature(never_type)] fn main() {}").unwrap();
    assert!(!output(&mut cargo(&project, "build")).status.success(), "stable Rust stays stable");
}

#[test]
fn build_scripts_and_unstable_features_fare_as_under_plain_cargo() {
    let project = Project::empty();
    fs::create_dir(project.path("src")).unwrap();
    let script = r#"fn main() {
        let mut rustc = std::process::Command::new(std::env::var("RUSTC_WRAPPER").unwrap());
        let answer = rustc.arg(std::env::var("RUSTC").unwrap()).arg("-vV").output().unwrap().stdout;
        assert!(answer.starts_with(b"rustc 1."));
        println!("cargo::rustc-env=SCRIPT_HAS_FLAG={}", cfg!(from_user));
    }"#;
    let program = r#"fn main() { print!(env!("SCRIPT_HAS_FLAG")) }"#;
    for (file, text) in [
        ("Cargo.toml", "[package]\nname = 'own'\nedition = '2024'\n[workspace]"),
        ("build.rs", script),
        ("src/main.rs", program),
    ] {
        fs::write(project.path(file), text).unwrap();
    }
    let with_flag =
        |arguments| succeed(cargo(&project, arguments).env("RUSTFLAGS", "--cfg from_user")).stdout;
    assert_eq!(with_flag("run"), "true");
    assert_eq!(with_flag("run --target x86_64-unknown-linux-gnu"), "false");

    for (bootstrap, allows_features) in
        [("0", false), ("-1", false), ("other", false), ("other,own", true), ("1", true)]
    {
        for (features, builds) in [("", true), ("#![feature(never_type)]", allows_features)] {
            fs::write(project.path("src/main.rs"), format!("{features} {program}")).unwrap();
            let built =
                output_beside_others(cargo(&project, "build").env("RUSTC_BOOTSTRAP", bootstrap));
            assert_eq!(built.status.success(), builds, "{bootstrap} {features}: {}", built.stderr);
        }
    }
}

#[test]
fn a_wrong_rustc_or_target_is_named_with_its_remedy() {
    let project = Project::copy_of("programs/crate");
    let newer = script(
        &project,
        "rustc",
        "rustc -vV | sed 's/^release.*/release: 1.99.0/; s/^LLVM.*/LLVM version: 99.1.0/'",
    );
    let refused = output(cargo(&project, "build").env("RUSTC", newer));
    let message = "rustc 1.99.0 has LLVM 99.1.0, but this Concord has plugins only for LLVM ";
    assert!(!refused.status.success() && refused.stderr.contains(message), "{}", refused.stderr);

    let refused = output(&mut cargo(&project, "build --target wasm32-wasip1"));
    assert_eq!(refused.status.code(), Some(2));
    assert!(refused.stderr.contains("use plain cargo for wasm32-wasip1"), "{}", refused.stderr);
}

#[test]
fn a_default_toolchain_with_another_llvm_gives_way_to_ours_unless_it_is_named() {
    let project = Project::empty();
    script(&project, "bin/rustc", "printf 'release: 1.99.0\\nLLVM version: 99.1.0\\n'");
    script(&project, "bin/cargo", r#"printf %s "$RUSTUP_TOOLCHAIN""#);
    let chosen = |first: &str, named: Option<&str>| {
        let mut cargo = project.command("concord");
        cargo.args(["cargo", first]).env_remove("RUSTUP_TOOLCHAIN");
        succeed(cargo.envs(named.map(|name| ("RUSTUP_TOOLCHAIN", name)))).stdout
    };
    let ours = script(&project, "ours", "printf 'release: 1.95.0\\nLLVM version: 22.1.0\\n'");
    script(&project, "bin/rustup", &format!("echo {ours:?}"));
    assert_eq!(
        [chosen("build", None), chosen("+stable", None), chosen("build", Some("beta"))],
        ["1.95.0", "", "beta"]
    );
    fs::rename(project.path("bin/rustc"), project.path("newer")).unwrap();
    fs::copy(&ours, project.path("bin/rustc")).unwrap();
    assert_eq!(chosen("build", None), "", "the project's own toolchain is used if it can be");
    fs::rename(project.path("newer"), project.path("bin/rustc")).unwrap();
    script(&project, "bin/rustup", "exit 1");
    assert_eq!(chosen("build", None), "");

    let pinned = fs::read_to_string(source("../rust-toolchain.toml")).unwrap();
    assert!(pinned.contains(concat!("channel = \"", env!("CARGO_PKG_RUST_VERSION"), "\"")));
}
