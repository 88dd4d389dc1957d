//! What a release has promised. Add to `tests/released/` when there is more, and never change what is in it.

use std::fs;
use std::io::{Read, Write};
use std::process::Command;

use serde_json::Value;

use crate::build::{self, Project};
use crate::run::{output, output_beside_others, succeed};
use crate::running::{Running, can_run, connect, rest};

fn concord(project: &Project, line: &str) -> String {
    let output = output(project.command("concord").args(line.split(' ')));
    assert!(
        output.status.code() == Some(line.contains("leaks").into()),
        "{line}: {}{}",
        output.stdout,
        output.stderr
    );
    output.stdout
}

/// `new` has every field that `old` has, with the same type. A figure may be null in either.
fn assert_has_shape(old: &Value, new: &Value, place: &str) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => old.iter().for_each(|(key, old)| {
            let place = format!("{place}.{key}");
            assert_has_shape(
                old,
                new.get(key).unwrap_or_else(|| panic!("{place} is gone")),
                &place,
            );
        }),
        (Value::Array(old), Value::Array(new)) => old
            .first()
            .zip(new.first())
            .into_iter()
            .for_each(|(old, new)| assert_has_shape(old, new, place)),
        (Value::Null, _) | (_, Value::Null) => {}
        _ => assert_eq!(std::mem::discriminant(old), std::mem::discriminant(new), "{place}"),
    }
}

#[test]
fn the_c_api_compiles_and_links_with_both_libraries() {
    let project = Project::copy_of("released");
    concord(&project, "install-c-library prefix");
    for library in ["prefix/lib/libconcord.a", "prefix/lib/libconcord.so"] {
        succeed(project.command("gcc").args([
            "-Wall",
            "-Werror",
            "-Iprefix/include",
            "abi.c",
            library,
        ]));
    }
}

#[test]
fn every_flag_and_metric_is_still_there() {
    for line in fs::read_to_string(build::source("released/flags.txt")).unwrap().lines() {
        let (command, flags) = line.split_once(": ").unwrap();
        let mut words = command.split(' ');
        let program = words.next().unwrap();
        let mut command = if program == "concord" {
            build::concord()
        } else {
            Command::new(build::probed(program))
        };
        let help = output_beside_others(command.args(words).arg("--help")).stdout;
        let offered: Vec<_> = help
            .lines()
            .flat_map(|line| line.split([' ', ',']).filter(|word| !word.is_empty()).take(2))
            .collect();
        assert!(help.contains("Example"), "{line}");
        flags
            .split(' ')
            .for_each(|flag| assert!(offered.contains(&flag), "{command:?} has lost {flag}"));
    }
    let page = Running::start(
        &mut Command::new(build::probed("concord-leveldb")),
        "--tcp 0 --hot-keys 1 --temporary",
    )
    .scrape();
    for line in fs::read_to_string(build::source("released/metrics.txt")).unwrap().lines() {
        assert!(page.lines().any(|new| new.starts_with(&format!("{line} "))), "{line} is gone");
    }
}

#[test]
fn saved_workloads_run_and_give_json_of_the_saved_shape() {
    if !can_run(Command::new("which").args(["valgrind", "z3"])) {
        return;
    }
    let project = Project::copy_of("released/v1");
    succeed(project.command("concord-cc").env("CONCORD_COUNT", "1").args([
        "-O2",
        "server.c",
        "-lconcord",
        "-obin/server",
    ]));
    std::os::unix::fs::symlink(build::plain("echo"), project.path("bin/echo")).unwrap();
    for name in ["concord-leveldb", "concord-synthetic"] {
        std::os::unix::fs::symlink(build::probed(name), project.path("bin").join(name)).unwrap();
    }
    let server =
        Running::start(&mut Command::new(build::probed("concord-leveldb")), "--tcp 0 --temporary");
    for line in fs::read_to_string(project.path("commands.txt")).unwrap().lines() {
        let (saved, command) = line.split_once(": ").unwrap();
        let old: Value = serde_json::from_slice(&fs::read(project.path(saved)).unwrap()).unwrap();
        let new: Value = serde_json::from_str(&concord(
            &project,
            &command.replace("ADDRESS", &server.tcp().to_string()),
        ))
        .unwrap();
        assert_has_shape(&old, &new, saved);
        // These follow from the saved inputs alone.
        for key in ["kind", "workload", "arrivals", "judged"] {
            assert_eq!(old[key], new[key], "{saved}: {key}");
        }
        if ["merge", "interface"].map(Value::from).contains(&old["kind"]) {
            let figures = |document: &Value| {
                [&document["latency_us"], &document["tree"]]
                    .map(|part| part.to_string().replace(".0,", ",").replace(".0}", "}"))
            };
            assert_eq!(figures(&old), figures(&new), "{saved}");
        }
    }
}

#[test]
fn a_saved_database_opens_whole_and_speaks_the_released_bytes() {
    let project = Project::copy_of("released/v1");
    let mut command = Command::new(build::probed("concord-leveldb"));
    let server =
        Running::start(command.arg("--data").arg(project.path("database")), "--tcp 0 --resp 0");
    let mut redis = connect(server.addresses("tcp")[1]);
    redis.get_mut().write_all(b"RANGE '' ''\r\nQUIT\r\n").unwrap();
    assert_eq!(
        rest(&mut redis),
        "*4\r\n$3\r\nlog\r\n$3\r\nnew\r\n$5\r\ntable\r\n$3\r\nold\r\n+OK\r\n"
    );

    let mut native = connect(server.tcp());
    for (request, reply) in [
        (&b"G\x03\0\0\0log"[..], &b"Vnew"[..]),
        (b"W\x03\0\0\0lognewer", b"Vnew"),
        (b"P\x01\0\0\0ab", b"D"),
        (b"S\x01\0\0\0b\x01\0\0\0", b"S\x01\0\0\0\0\0\0\0\x08\0\0\0\0\0\0\0"),
        (b"D\x01\0\0\0a", b"D"),
        (b"G\x01\0\0\0a", b"M"),
    ] {
        let header = |status, payload: &[u8]| {
            [0xc0, 1, status, 0, payload.len() as u8, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8]
        };
        native.get_mut().write_all(&[&header(0, request), request].concat()).unwrap();
        let mut answer = vec![0; 32 + reply.len()];
        native.read_exact(&mut answer).unwrap();
        assert_eq!((&answer[..16], &answer[32..]), (&header(1, reply)[..], reply));
    }
}
