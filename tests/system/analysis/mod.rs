//! `concord analyze`, on handlers whose costs are known.

mod interfaces;
mod live;
mod reports;

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::build::{self, Project};
use crate::run::{Output, output, succeed};
use crate::running::can_run;

/// The number of buckets in `costs.c`.
const BUCKETS: u64 = 1 << 16;

/// A project with `costs.c` built as `server`.
struct Desk(Project);

impl Desk {
    fn new() -> Option<Self> {
        can_run(Command::new("valgrind").arg("--version")).then(|| {
            let desk = Self(Project::empty());
            desk.build("server", "1", "");
            desk
        })
    }

    fn build(&self, name: &str, counts: &str, flags: &str) {
        let mut cc = self.0.command("concord-cc");
        cc.env("CONCORD_COUNT", counts)
            .env_remove("CONCORD_REPORT")
            .args(["-O2", "-Wall", "-Werror"]);
        cc.args(flags.split_whitespace()).arg(build::source("servers/costs.c"));
        assert_eq!(succeed(cc.args(["-lconcord", "-o", name])).stderr, "");
    }

    /// Writes `NAME.toml`, with a class for each letter.
    fn workload(
        &self,
        name: &str,
        preload: &[(char, u64)],
        letters: &str,
        numbers: impl Iterator<Item = u64> + Clone,
    ) {
        let payload = |(letter, number): (char, u64)| {
            format!("{{ hex = '{:02x}{:016x}' }},", letter as u8, number.swap_bytes())
        };
        let mut text = format!(
            "version = 1\npreload = [{}]\n",
            String::from_iter(preload.iter().copied().map(payload))
        );
        for letter in letters.chars() {
            let payloads =
                String::from_iter(numbers.clone().map(|number| payload((letter, number))));
            text += &format!("[[class]]\nname = '{letter}'\npayloads = [{payloads}]\n");
        }
        fs::write(self.0.path(&format!("{name}.toml")), text).unwrap();
    }

    #[track_caller]
    fn concord(&self, words: &str, status: i32) -> Output {
        let ran = output(self.0.command("concord").args(words.split_whitespace()));
        assert_eq!(ran.status.code(), Some(status), "{words}\n{}{}", ran.stdout, ran.stderr);
        ran
    }

    /// A short study.
    #[track_caller]
    fn analyze(&self, words: &str, server: &str, status: i32) -> Output {
        self.concord(&format!("analyze {words} --samples 160 --requests 100 -- {server}"), status)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path(name)).unwrap()
    }

    /// The value of a Python expression, beside what the module defines. It is `None` for an unknown request.
    #[track_caller]
    fn evaluate(&self, module: &str, expression: &str) -> Option<f64> {
        let program =
            format!("from {module} import *\ntry: print({expression})\nexcept Unknown: pass");
        self.python(&program).parse().ok()
    }

    fn python(&self, program: &str) -> String {
        succeed(self.0.command("python3").args(["-B", "-c", program])).stdout.trim().to_owned()
    }

    #[track_caller]
    fn assert_near(&self, module: &str, expression: &str, expected: f64, tolerance: f64) {
        let value = self.evaluate(module, expression).unwrap();
        let program = self.read(&format!("{module}.py"));
        assert!(
            (value - expected).abs() <= tolerance,
            "{expression} is {value}, not {expected}\n{program}"
        );
    }
}

fn json(output: &Output) -> Value {
    serde_json::from_str(&output.stdout).unwrap()
}

/// Keys of the first 40 that collide, with as many that do not in between, so that a key's size says nothing.
fn keys() -> impl Iterator<Item = u64> + Clone {
    (1..=40).flat_map(|place| [place * BUCKETS, place * BUCKETS + place])
}
