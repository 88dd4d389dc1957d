//! The drivers together with ccache and sccache.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;
use std::time::SystemTime;

use crate::build::Project;
use crate::run::succeed_beside_others as succeed;
use crate::running::{Running, can_run, eventually};

/// The loop is short under the default bound only.
const SOURCE: &str =
    "int sum(int *p) { int s = 0; for (int i = 0; i < 50 && *p; i++) s += *p++ / 3; return s; }\n";
const SETTINGS: [(&str, &str); 5] = [
    ("CONCORD_BOUND", "8192"),
    ("CONCORD_BOUND", "300"),
    ("CONCORD_PLACEMENT", "paper"),
    ("CONCORD_COUNT", "1"),
    ("CONCORD_BOUND", "8192"),
];

/// A project with a cache of its own, which has its default configuration.
struct Cached {
    project: Project,
    variables: Vec<(&'static str, String)>,
}

impl Cached {
    fn new(cache: &str) -> Option<Self> {
        can_run(Command::new(cache).arg("--version")).then_some(())?;
        let project = Project::empty();
        fs::write(project.path("sum.c"), SOURCE).unwrap();
        // A cache distrusts a source that has only just been written.
        File::open(project.path("sum.c")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        let directory = project.path("cache").display().to_string();
        let variables = vec![("CCACHE_DIR", directory.clone()), ("SCCACHE_DIR", directory)];
        Some(Self { project, variables })
    }

    /// Puts a link to ccache with this name first on the `PATH`.
    fn masquerade_as(&mut self, name: &str) {
        let ccache = succeed(Command::new("which").arg("ccache")).stdout;
        fs::create_dir(self.project.path("links")).unwrap();
        symlink(ccache.trim(), self.project.path("links").join(name)).unwrap();
        let [links, bin] =
            ["links", "bin"].map(|name| self.project.path(name).display().to_string());
        self.variables.push(("PATH", format!("{links}:{bin}:{}", std::env::var("PATH").unwrap())));
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut command = self.project.command(words.next().unwrap());
        command.args(words).env_remove("CONCORD_REPORT").envs(self.variables.iter().cloned());
        command
    }

    fn object(&self, command: &mut Command) -> Vec<u8> {
        let flags = "-O2 -Werror -pedantic -MD -c sum.c -o sum.o";
        assert_eq!(succeed(command.args(flags.split(' '))).stderr, "");
        assert_eq!(
            fs::read_to_string(self.project.path("sum.d")).unwrap().replace(" /dev/null", ""),
            "sum.o: sum.c\n"
        );
        fs::read(self.project.path("sum.o")).unwrap()
    }

    /// `compiler` gives what the driver alone does, whatever it has been asked before.
    fn assert_follows_settings(&self, compiler: &str) {
        let mut previous = Vec::new();
        for (name, value) in SETTINGS {
            let mut alone = self.command("concord cc");
            let expected = self.object(alone.env("CCACHE_DISABLE", "1").env(name, value));
            assert!(expected != previous, "{name} changes nothing");
            let cached = self.object(self.command(compiler).env(name, value));
            assert!(cached == expected, "{compiler} is stale with {name}={value}");
            previous = expected;
        }
        for _ in 0..2 {
            self.object(self.command(compiler).env("CONCORD_REPORT", self.project.path("report")));
            assert_eq!(self.project.report()["functions"][0]["name"], "sum", "{compiler}");
            fs::remove_file(self.project.path("report")).unwrap();
        }
    }

    fn ccache_hits(&self) -> u64 {
        let statistics = succeed(&mut self.command("ccache --print-stats")).stdout;
        let hits = statistics.lines().filter_map(|line| line.split_once("_cache_hit\t"));
        hits.map(|(_, count)| count.parse::<u64>().unwrap()).sum()
    }
}

#[test]
fn ccache_reuses_an_object_only_for_the_same_settings() {
    for (compiler, link) in [
        ("ccache concord-cc", None),
        ("ccache concord cc", None),
        ("concord-cc", Some("concord-cc")),
        ("concord-cc", Some("clang-22")),
    ] {
        let Some(mut cached) = Cached::new("ccache") else { return };
        link.inspect(|name| cached.masquerade_as(name));
        cached.assert_follows_settings(compiler);
        assert_eq!(cached.ccache_hits(), 1, "{compiler} {link:?}");
    }
}

#[test]
fn ccache_is_right_in_its_other_modes() {
    for (name, value) in [
        ("CCACHE_NODIRECT", "1"),
        ("CCACHE_DEPEND", "1"),
        ("CCACHE_SLOPPINESS", "time_macros,system_headers,include_file_ctime"),
    ] {
        let Some(mut cached) = Cached::new("ccache") else { return };
        cached.variables.push((name, value.to_owned()));
        cached.assert_follows_settings("ccache concord-cc");
    }
}

#[test]
fn ccache_sees_a_new_clang_even_behind_a_link_to_itself() {
    let Some(mut cached) = Cached::new("ccache") else { return };
    let clang = succeed(Command::new("which").arg("clang-22")).stdout;
    cached.masquerade_as("clang-22");
    let with_flag = |flag: &str| {
        let script = cached.project.path("bin/clang-22");
        fs::write(&script, format!("#!/bin/sh\nexec {} \"$@\" {flag}\n", clang.trim())).unwrap();
        fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
        cached.object(&mut cached.command("ccache concord-cc"))
    };
    assert!(with_flag("-fno-function-sections") != with_flag("-ffunction-sections"));
}

#[test]
fn ccache_as_cmakes_launcher_follows_the_settings() {
    let Some(cached) = Cached::new("ccache") else { return };
    let lists = "cmake_minimum_required(VERSION 3.16)\nproject(sum C)\nadd_library(sum sum.c)";
    fs::write(cached.project.path("CMakeLists.txt"), lists).unwrap();
    succeed(&mut cached.command("cmake -S. -Bout -DCMAKE_C_COMPILER_LAUNCHER=ccache"));
    let [first, second, third] = ["bounded", "paper", "bounded"].map(|placement| {
        succeed(
            cached.command("cmake --build out --clean-first").env("CONCORD_PLACEMENT", placement),
        );
        fs::read(cached.project.path("out/CMakeFiles/sum.dir/sum.c.o")).unwrap()
    });
    assert!(first != second && first == third);
    assert_eq!(cached.ccache_hits(), 1);
}

#[test]
fn sccache_follows_the_settings_for_c_and_rust() {
    let Some(mut cached) = Cached::new("sccache") else { return };
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    cached.variables.push(("SCCACHE_SERVER_PORT", address.port().to_string()));
    let in_foreground = [("SCCACHE_START_SERVER", "1"), ("SCCACHE_NO_DAEMON", "1")];
    let _server = Running::spawn(cached.command("sccache").envs(in_foreground));
    eventually("sccache to listen", || std::net::TcpStream::connect(address).ok());
    cached.assert_follows_settings("sccache concord-cc");
    let passed_on = succeed(&mut cached.command("sccache concord-cc -x c -E -P sum.c"));
    assert_eq!(passed_on.stdout, SOURCE);

    let manifest = "[package]\nname = 'sum'\nedition = '2024'\n[lib]\npath = 'sum.rs'";
    fs::write(cached.project.path("Cargo.toml"), manifest).unwrap();
    fs::write(
        cached.project.path("sum.rs"),
        "#[inline(never)] pub fn spin(go: fn() -> bool) { while go() {} }",
    )
    .unwrap();
    for _ in 0..2 {
        let mut cargo = cached.command("concord cargo build --release --offline --target-dir out");
        cargo.env("RUSTC_WRAPPER", "sccache").env("CONCORD_REPORT", "report");
        succeed(&mut cargo);
        assert_eq!(cached.project.report()["functions"][0]["name"], "sum::spin");
        fs::remove_file(cached.project.path("report")).unwrap();
        fs::remove_dir_all(cached.project.path("out")).unwrap();
    }
}
