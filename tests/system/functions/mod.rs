//! `concord analyze` on single functions, against Valgrind's counts of an ordinary build.

mod cache;
mod interfaces;
mod language;
mod leaks;
mod ordinary;
mod pointers;
mod random;
mod random_pointers;
mod stand_ins;
mod third_party;

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::build::{self, Project};
use crate::run::{Output, output_beside_others};
use crate::running::can_run;

/// A project with the examples, the drivers and the library in it.
struct Lab(Project);

/// One call: its arguments in Python, and its instructions and accesses.
struct Counted {
    arguments: String,
    cost: [i64; 2],
}

/// The first `count` seeds, or those that `CONCORD_TEST_SEEDS=FIRST..END` gives.
fn seeds(count: u64) -> std::ops::Range<u64> {
    let chosen = std::env::var("CONCORD_TEST_SEEDS").unwrap_or_default();
    chosen
        .split_once("..")
        .map_or(0..count, |(first, end)| first.parse().unwrap()..end.parse().unwrap())
}

impl Lab {
    fn new() -> Option<Self> {
        ["valgrind", "z3"].iter().all(|tool| can_run(Command::new(tool).arg("--version"))).then(
            || {
                let project = Project::copy_of("functions");
                for directory in ["../examples/analysis", "../analysis/symbolic/c"] {
                    for file in fs::read_dir(build::source(directory)).unwrap().map(Result::unwrap)
                    {
                        fs::copy(file.path(), project.path(file.file_name().to_str().unwrap()))
                            .unwrap();
                    }
                }
                Self(project)
            },
        )
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path(name)).unwrap()
    }

    #[track_caller]
    fn run(&self, line: &str) -> Output {
        let mut words = line.split_whitespace();
        let ran = output_beside_others(self.0.command(words.next().unwrap()).args(words));
        assert!(ran.status.success(), "{line}\n{}{}", ran.stdout, ran.stderr);
        ran
    }

    #[track_caller]
    fn analyze(&self, words: &str, status: i32) -> Output {
        let ran = output_beside_others(
            self.0.command("concord").arg("analyze").args(words.split_whitespace()),
        );
        assert_eq!(ran.status.code(), Some(status), "{words}\n{}{}", ran.stdout, ran.stderr);
        ran
    }

    #[track_caller]
    fn json(&self, words: &str, status: i32) -> Value {
        serde_json::from_str(&self.analyze(&words.replacen(' ', " --json ", 1), status).stdout)
            .unwrap()
    }

    /// Whether the interface, which must be complete, leaves a branch or a loop to its caller.
    #[track_caller]
    fn needs_counter(&self, words: &str) -> bool {
        !self.json(&format!("interface {words}"), 0)["counters"].as_array().unwrap().is_empty()
    }

    /// Writes `f.c`, with the usual headers and a `sink` that keeps a compiler from removing a branch.
    fn write_c(&self, source: &str) {
        let headers = "#include <stdint.h>\n#include <string.h>\n";
        self.write("f.c", format!("{headers}volatile int sink;\n{source}"));
    }

    /// What `program` prints, beside what `out.py` defines.
    #[track_caller]
    fn python(&self, program: &str) -> String {
        self.write(
            "main.py",
            format!("from types import SimpleNamespace as S\nfrom out import *\n{program}"),
        );
        self.run("python3 -B main.py").stdout.trim().to_owned()
    }

    /// Seeded calls of `entry` in `files`, which may include flags for the driver.
    fn count(&self, files: &str, entry: &str, calls: usize) -> Vec<Counted> {
        let build = format!(
            "clang-22 -O2 -I. -rdynamic -DENTRY={entry} -DCALLS={calls} driver.c concord_nf.c {files}"
        );
        let wrapped = "map_get map_put map_erase flows_find flows_use flows_use_number flows_expire lpm_lookup";
        let wrap =
            String::from_iter(wrapped.split(' ').map(|name| format!(" -Wl,--wrap=concord_{name}")));
        self.run(&format!("{build} -o real"));
        self.run(&format!("{build} -o observed -DOBSERVE {wrap}"));
        let (costs, calls_made) = (self.callgrind(entry, "./real"), self.run("./observed").stdout);
        let counted = calls_made.lines().zip(costs);
        let counted = Vec::from_iter(
            counted.map(|(line, cost)| Counted { arguments: line.to_owned(), cost }),
        );
        assert_eq!(counted.len(), calls);
        counted
    }

    /// The instructions and accesses of each call of `entry` that `command` makes.
    fn callgrind(&self, entry: &str, command: &str) -> Vec<[i64; 2]> {
        // Unless told, Valgrind leaves out the loads whose results are not used.
        self.run(&format!(
            "valgrind --tool=callgrind --cache-sim=yes --vex-iropt-level=0 --toggle-collect={entry} \
             --toggle-collect=bpf_map_lookup_elem --dump-after={entry} --combine-dumps=yes --callgrind-out-file=counts {command}"
        ));
        let counts = self.read("counts");
        let totals = counts.lines().filter_map(|line| line.strip_prefix("totals: "));
        let costs = totals.map(|totals| {
            let events: Vec<i64> = totals.split(' ').map(|count| count.parse().unwrap()).collect();
            [events[0], events.iter().skip(1).take(2).sum()]
        });
        // The last dump is of the program's end.
        costs.filter(|cost| cost[0] > 0).collect()
    }

    /// Builds `./real` from a crate, as the analysis compiles it, and a driver. Flags may follow each.
    fn build_rust(&self, library: &str, driver: &str) {
        // Embedded bitcode, which Cargo turns off too, would change the optimiser's passes.
        let rustc = "env RUSTC_BOOTSTRAP=1 rustc -Cpanic=abort -Cembed-bitcode=no -Awarnings";
        self.run("clang-22 -O1 -c trace.c");
        self.run(&format!(
            "{rustc} {library} --crate-name=analysed --crate-type=lib --emit=obj,link -Copt-level=3 -Cdebuginfo=2 -Ccodegen-units=1 \
             -Zcross-crate-inline-threshold=never"
        ));
        self.run(&format!(
            "{rustc} {driver} --edition=2024 --extern analysed=libanalysed.rlib -Crelocation-model=dynamic-no-pic \
             -Clink-arg=trace.o -Cstrip=debuginfo -o real"
        ));
    }

    /// Asserts that `out.py` gives the instructions of each call that `./real` traces, and returns
    /// its predictions with the default named costs. `entry` is a pattern for the symbol, and the
    /// program's arguments may follow it.
    #[track_caller]
    fn assert_exact(&self, entry: &str) -> Vec<[i64; 2]> {
        let compared = self.run(&format!("python3 -B compare.py ./real {entry}")).stdout;
        let call = |line: &str| {
            let numbers =
                Vec::from_iter(line.split(' ').take(4).map(|word| word.parse::<i64>().unwrap()));
            assert_eq!(numbers[0], numbers[1], "{line}\n{}", self.read("out.py"));
            [numbers[2], numbers[3]]
        };
        assert_ne!(compared, "");
        compared.lines().map(call).collect()
    }

    /// The greatest errors of `out.py`, in instructions and in accesses.
    #[track_caller]
    fn errors(&self, counted: &[Counted]) -> [i64; 2] {
        let line = |call: &Counted| {
            format!(
                "print(*(latency({}, metric=metric) for metric in ('instructions', 'accesses')))\n",
                call.arguments
            )
        };
        let predictions = self.python(&String::from_iter(counted.iter().map(line)));
        let (mut worst, mut culprits) = ([0; 2], [String::new(), String::new()]);
        for (call, line) in counted.iter().zip(predictions.lines()) {
            for (metric, predicted) in line.split(' ').enumerate() {
                let error = (predicted.parse::<i64>().unwrap() - call.cost[metric]).abs();
                if error > worst[metric] {
                    worst[metric] = error;
                    culprits[metric] = format!("{line} for {:?}: {}", call.cost, call.arguments);
                }
            }
        }
        println!("{}", culprits.join("\n"));
        assert_eq!(predictions.lines().count(), counted.len());
        worst
    }
}
