//! The examples in the docs, as they stand there. Those in Rust are doctests of the runtime, those of the function
//! analysis are in `functions/`, and `src/examples.rs` parses every command.

use std::fs;
use std::os::unix::fs::symlink;

use crate::build::{self, Project};
use crate::namespace;
use crate::run::succeed;

fn page(name: &str) -> String {
    fs::read_to_string(build::source("../docs").join(name)).unwrap()
}

fn blocks(name: &str, language: &str) -> Vec<String> {
    let block = |rest: &str| rest.split_once("```").unwrap().0.to_owned();
    page(name).split(&format!("```{language}\n")).skip(1).map(block).collect()
}

/// With Concord installed, the examples at hand, and an echo server under each name that the docs give a user's.
fn desk() -> Project {
    let project = Project::empty();
    for name in ["concord-leveldb", "concord-synthetic"] {
        symlink(build::probed(name), project.path("bin").join(name)).unwrap();
    }
    symlink(build::plain("echo"), project.path("server")).unwrap();
    symlink(build::source("../examples"), project.path("examples")).unwrap();
    project
}

/// Waits for each server that the script starts, as a person would, and stops it at the end.
fn run(project: &Project, script: &str) -> String {
    let script = script.replace(
        " &\n",
        " 2>log & until grep -qs listening log; do kill -0 $!; sleep 0.05; done\n",
    );
    let script = format!("set -e; rm -f log; trap 'jobs -p | xargs -r kill; wait' EXIT\n{script}");
    succeed(project.command("bash").env_remove("CONCORD_REPORT").args(["-c", &script])).stdout
}

#[test]
fn the_examples_of_servers_and_load_run() {
    let project = desk();
    assert!(run(&project, &blocks("servers.md", "sh")[0]).contains("hello"));
    // Their ports are fixed.
    namespace::run(|| {
        assert_eq!(run(&project, &blocks("leveldb.md", "sh")[0]), "OK\n");
        assert!(run(&project, &blocks("load-testing.md", "sh")[1]).contains("short"));
        assert_eq!(run(&project, &blocks("porting.md", "sh")[0]), "100 25\n3000000 216816\n");
        fs::write(project.path("client.py"), &blocks("networking.md", "python")[0]).unwrap();
        let server = &blocks("networking.md", "sh")[0];
        assert_eq!(
            run(&project, &format!("{} &\npython3 client.py", server.trim())),
            "1 42 b'hello'\n"
        );
    });
}

#[test]
fn the_example_workloads_run() {
    let project = desk();
    let files = [blocks("workloads.md", "toml"), blocks("workloads.md", "csv")].concat();
    let [queue, keys, payloads, template, web, trace] = &files[..] else {
        panic!("there is a new example")
    };
    for (file, text, server) in [
        ("a.toml", queue, "concord-synthetic"),
        ("b.toml", keys, "concord-leveldb"),
        ("c.csv", trace, "concord-leveldb"),
    ] {
        fs::write(project.path(file), text).unwrap();
        assert!(
            run(
                &project,
                &format!("concord load --workload {file} --rate 500 --duration 100ms -- {server}")
            )
            .contains("p95")
        );
    }
    for (text, url) in [(template, "redis"), (web, "http")] {
        fs::write(project.path("e.toml"), text).unwrap();
        namespace::run(|| {
            let refusal = run(
                &project,
                &format!("! concord load {url}://127.0.0.1 --workload e.toml --rate 500 2>&1"),
            );
            assert!(refusal.contains("nothing is listening"), "{refusal}");
        });
    }
    // It is for a server of the user's, so it can only be read.
    fs::write(project.path("d.toml"), payloads)
        .and_then(|()| fs::write(project.path("report-query.bin"), ""))
        .unwrap();
    let refusal = run(&project, "! concord load --workload d.toml --rate 500 -- ./server 2>&1");
    assert!(refusal.contains("wrong reply") && refusal.contains("open index"), "{refusal}");
}

#[test]
fn the_porting_guide_shows_the_port_as_it_is() {
    let (project, guide) = (desk(), page("porting.md").replace('\n', " "));
    let [before, after] = ["pool", "ported"].map(|name| {
        fs::read_to_string(project.path(&format!("examples/porting/{name}.cpp"))).unwrap()
    });
    assert!(after.contains(&blocks("porting.md", "cpp")[0]));
    let changes = run(
        &project,
        "g++ -Wall -Werror -fsyntax-only examples/porting/pool.cpp; ! diff examples/porting/{pool,ported}.cpp",
    );
    let [added, removed] =
        ['>', '<'].map(|mark| changes.lines().filter(|line| line.starts_with(mark)).count());
    assert!(guide.contains(&format!("server of {} lines", before.lines().count())));
    assert!(guide.contains(&format!("adds {added} lines and removes {removed},")));
}

#[test]
fn every_link_leads_somewhere() {
    let docs = build::source("../docs");
    let pages = fs::read_dir(&docs)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([docs.join("../README.md")]);
    for path in pages.filter(|path| path.extension().is_some_and(|extension| extension == "md")) {
        let text = fs::read_to_string(&path).unwrap();
        for link in text
            .split("](")
            .skip(1)
            .map(|rest| rest.split_once(')').unwrap().0)
            .filter(|link| !link.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let anchor = |line: &str| {
                line.to_lowercase()
                    .replace(' ', "-")
                    .replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
            };
            let has_heading = |text: String| {
                text.lines().any(|line| {
                    line.starts_with('#') && anchor(line.trim_start_matches(['#', ' '])) == heading
                })
            };
            assert!(
                target.exists()
                    && (heading.is_empty() || has_heading(fs::read_to_string(target).unwrap())),
                "{}: {link}",
                path.display()
            );
        }
    }
}
