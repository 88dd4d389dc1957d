//! The load generator's commands against mock servers. The one for replay is this very program.

macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        vec![$(Trial::test(stringify!($test), || {
            $test();
            Ok(())
        })),*]
    };
}

mod http;
mod mock_http;
mod mock_network;
mod mock_server;
mod network;
mod outputs;
mod overwriting;
mod replay;
mod sim;
mod time;

use std::process::{Child, Command, ExitCode};
use std::{env, fs};

use concord_net::replay::Injector;
use libtest_mimic::Arguments;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

fn main() -> ExitCode {
    if let Some(injector) = Injector::from_env().unwrap() {
        mock_server::serve(injector);
        return ExitCode::SUCCESS;
    }
    let trials = [
        replay::trials(),
        network::trials(),
        http::trials(),
        time::trials(),
        outputs::trials(),
        overwriting::trials(),
        sim::trials(),
    ]
    .into_iter()
    .flatten()
    .collect();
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

    fn write(&self, name: &str, contents: &str) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// Words are split at spaces, and a `+` stands for a space within one.
    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_concord"));
        command
            .current_dir(&self.0)
            .args(words.split_whitespace().map(|word| word.replace('+', " ")));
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

/// Presses Ctrl-C, and returns the JSON that the command prints.
fn interrupt(child: Child) -> Value {
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(130));
    serde_json::from_slice(&output.stdout).unwrap()
}
