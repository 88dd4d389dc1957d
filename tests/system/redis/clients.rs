//! Real clients, unmodified.

use super::*;
use crate::run::succeed;
use crate::running::can_run;

fn tool(name: &str, server: &Running) -> Command {
    let mut command = Command::new(name);
    command.args(["-h", "127.0.0.1", "-p", &server.tcp().port().to_string()]);
    command
}

#[test]
fn redis_cli_runs_commands_loads_in_bulk_and_scans() {
    if !can_run(Command::new("redis-cli").arg("--version")) {
        return;
    }
    let server = Running::start(&mut leveldb(), "");
    let cli =
        |arguments: &str| succeed(tool("redis-cli", &server).args(arguments.split(' '))).stdout;
    assert_eq!(cli("set greeting hello") + &cli("-3 get greeting"), "OK\nhello\n");
    assert!(cli("info").contains("redis_version:"));

    let bulk = tempfile::NamedTempFile::new().unwrap();
    let commands: Vec<u8> =
        (0..100_000).flat_map(|number| encode(&["SET", &format!("key:{number}"), "v"])).collect();
    std::fs::write(&bulk, commands).unwrap();
    let loaded =
        succeed(tool("redis-cli", &server).arg("--pipe").stdin(bulk.reopen().unwrap())).stdout;
    assert!(loaded.contains("errors: 0, replies: 100000"), "{loaded}");
    assert_eq!(cli("--scan --pattern key:1*7").lines().count(), 1_111);
}

#[test]
fn redis_benchmark_runs_without_a_warning() {
    if !can_run(Command::new("redis-benchmark").arg("--version")) {
        return;
    }
    let server = Running::start(&mut leveldb(), "");
    for depth in ["1", "16"] {
        let flags = ["--csv", "-n", "4000", "-t", "ping,set,get,incr,mset", "-P", depth];
        let report = succeed(tool("redis-benchmark", &server).args(flags));
        assert_eq!(
            (report.stdout.lines().count(), &report.stderr[..]),
            (7, ""),
            "{}",
            report.stdout
        );
    }
    let counted = Client::new(server.tcp()).call("GET counter:__rand_int__").0;
    assert!(counted[1..].parse::<u32>().unwrap() >= 8_000);
}

#[test]
fn redis_py_works() {
    let python =
        || Command::new(std::env::var("REDIS_PY_PYTHON").unwrap_or("/usr/bin/python3".into()));
    if can_run(python().args(["-c", "import redis"])) {
        let server = Running::start(&mut leveldb(), "");
        let script = build::source("programs/redis_client.py");
        assert_eq!(
            succeed(python().arg(script).arg(server.tcp().port().to_string())).stdout,
            "done\n"
        );
    }
}
