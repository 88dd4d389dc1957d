//! `concord load` against real stores.

use std::net::SocketAddr;

use serde_json::Value;

use super::reference::Redis;
use super::{Client, Running, build, server_command};
use crate::run::{Output, output};

const POINTS: &str = "recordcount=300\nreadproportion=2\nupdateproportion=1\ninsertproportion=1\n\
    readmodifywriteproportion=1\nrequestdistribution=latest\n";
const RANGES: &str = "recordcount=300\nscanproportion=3\ninsertproportion=1\nmaxscanlength=100\n";
const TRACE: &str = "0,a,8,100,1,get,0\n0,b,8,0,1,get,0\n0,b,8,50,1,set,0\n0,a,8,0,1,delete,0\n";
const COMMANDS: &str = r#"version = 1
preload = [{ text = "SET greeting 'good day'", expect = { text = "OK" } }]
[[class]]
name = "any"
payloads = [
    { text = "GET greeting", expect = { text = "good day" } },
    { text = "*2\r\n$3\r\nGET\r\n$4\r\nnone\r\n", expect = { text = "$-1\r\n" } },
    { text = "INCR visits" },
]
"#;

fn load(url: &str, workload: &str, flags: &[&str]) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, workload).unwrap();
    let mut command = build::concord();
    command.args([
        "load",
        url,
        "--rate=1k",
        "--duration=200ms",
        "--threads=2",
        "--json",
        "--workload",
    ]);
    output(command.arg(file.path()).args(flags))
}

#[track_caller]
fn assert_completes(url: &str, workload: &str) -> Value {
    let output = load(url, workload, &[]);
    assert!(output.status.success(), "{url}: {}", output.stderr);
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    assert!(
        report["sent"].as_u64().unwrap() > 100 && report["completed"] == report["sent"],
        "{report}"
    );
    report
}

#[track_caller]
fn assert_refused(output: &Output, status: i32, words: &str) {
    assert!(
        output.status.code() == Some(status) && output.stderr.contains(words),
        "{}",
        output.stderr
    );
}

fn commands(texts: &[&str]) -> String {
    let payloads: Vec<_> = texts.iter().map(|text| format!("{{ text = '{text}' }}")).collect();
    format!("version = 1\n[[class]]\nname = 'any'\npayloads = [{}]", payloads.join(", "))
}

/// Runs may follow each other, until another program writes one of their keys.
fn assert_keeps_other_programs_strings(address: SocketAddr) {
    let (url, mut client) = (format!("redis://{address}"), Client::new(address));
    for (workload, key) in
        [(POINTS, "user6284781860667377211"), (TRACE, "b_______"), (COMMANDS, "visits")]
    {
        assert_completes(&url, workload);
        assert_completes(&url, workload);
        client.call(&format!("SET {key} 7"));
        assert_refused(&load(&url, workload, &[]), 2, &format!("key {key:?} has a value"));
        assert_completes(&url, &commands(&[&format!("GET {key}")]));
        assert_eq!(client.call(&format!("GET {key}")).0, "\"7");
        assert!(load(&url, workload, &["--overwrite"]).status.success());
        assert_ne!(client.call(&format!("GET {key}")).0, "\"7");
    }
    client.call("SET theirs hello");
    for command in ["del theirs", "MSET mine 1 theirs 2", "FLUSHALL"] {
        assert_refused(&load(&url, &commands(&[command]), &[]), 2, "--overwrite");
    }
    assert_eq!(client.call("GET theirs").0, "\"hello");
}

#[test]
fn redis_keeps_other_programs_values_of_every_type() {
    let Some(redis) = Redis::start(&[]) else { return };
    assert_keeps_other_programs_strings(redis.address);
    let (url, mut client) = (format!("redis://{}", redis.address), Client::new(redis.address));
    client.call("HSET record field precious");
    for workload in [
        "op,key\ndelete,record\n".to_owned(),
        commands(&["HSET record field x"]),
        commands(&["SUNIONSTORE record nothing"]),
        commands(&[r#"EVAL "redis.call([[DEL]], [[record]])" 0"#]),
    ] {
        assert_refused(&load(&url, &workload, &[]), 2, "--overwrite");
    }
    let own = commands(&["HGETALL record", "HINCRBY counts record 1", "LPUSH queue record"]);
    assert_completes(&url, &own);
    assert_completes(&url, &own);
    client.call("LPUSH queue theirs");
    assert_refused(&load(&url, &own, &[]), 2, "key \"queue\" has a value");
    assert_eq!(client.call("HGET record field").0, "\"precious");
}

#[test]
fn a_replay_keeps_the_values_in_a_lasting_database() {
    let data = tempfile::tempdir().unwrap();
    let call = |command| {
        let server = Running::start(server_command().arg("--data").arg(data.path()), "--workers 0");
        let reply = Client::new(server.tcp()).call(command).0;
        server.stop();
        reply
    };
    let replay = || {
        let mut load = build::concord();
        load.args(["load", "--workload=get-scan", "--rate=100", "--duration=100ms", "--"]);
        output(load.arg(build::probed("concord-leveldb")).arg("--data").arg(data.path()))
    };
    assert!(replay().status.success() && replay().status.success());
    call("SET key-000000014999 precious");
    assert_refused(&replay(), 2, "key \"key-000000014999\" has a value");
    assert_eq!(call("GET key-000000014999"), "\"precious");
}

#[test]
fn every_operation_runs_on_leveldb_over_every_protocol() {
    let data = tempfile::tempdir().unwrap();
    let server = Running::start(
        server_command().arg("--data").arg(data.path()),
        "--workers 0 --tcp 0 --udp 0",
    );
    let url = |line: &str| Some(line.strip_prefix("listening on ")?.to_owned());
    let native = server
        .log()
        .lines()
        .filter_map(url)
        .filter(|url| !url.starts_with("http"))
        .collect::<Vec<_>>();
    let resp = server.addresses("tcp").pop().unwrap();
    for url in
        native.iter().map(|url| url.replace(&format!("tcp://{resp}"), &format!("redis://{resp}")))
    {
        for workload in [POINTS, RANGES, TRACE] {
            let report = assert_completes(&url, workload);
            assert_eq!(report["slowdown"].is_null(), url.starts_with("redis"));
        }
    }
    assert_keeps_other_programs_strings(resp);
    assert_refused(
        &load(&format!("redis://{}", server.tcp()), POINTS, &[]),
        1,
        "does not speak Redis's protocol",
    );
}

#[test]
fn redis_is_loaded_after_logging_in_and_its_limits_are_named() {
    let Some(redis) = Redis::start(&["--requirepass", "s3cr@t"]) else { return };
    let url = format!("redis://:s3cr%40t@{}/2", redis.address);
    for workload in [POINTS, TRACE] {
        assert!(!assert_completes(&url, workload).to_string().contains("s3cr"));
    }
    assert_completes(&url, COMMANDS);
    let stuck = "version = 1\n[[class]]\nname = 'quick'\npayloads = [{ text = 'PING' }]\n\
        [[class]]\nname = 'slow'\npayloads = [{ text = 'BLPOP nothing 0.3' }]";
    let output = load(&url, stuck, &["--connections=4", "--separate-classes"]);
    let classes = &serde_json::from_str::<Value>(&output.stdout).unwrap()["classes"];
    assert!(classes["quick"]["lost"] == 0 && classes["slow"]["lost"] != 0, "{classes}");
    let mut client = Client::new(redis.address);
    let replies =
        ["AUTH s3cr@t", "DBSIZE", "SELECT 2", "GET greeting"].map(|command| client.call(command).0);
    assert_eq!(replies, ["+OK", ":0", "+OK", "\"good day"]);

    client.call("SET theirs hello");
    assert_completes(&url, "op,key,size\nget,theirs,0\n");
    assert_refused(&load(&url, RANGES, &[]), 1, "has no RANGE command");
    assert_refused(
        &load(&url, &COMMANDS.replace("\"good day", "\"bye"), &[]),
        1,
        "expected \"bye\", but got \"good day\"",
    );
    assert_refused(
        &load(&url, &COMMANDS.replace("INCR visits", "INCR greeting"), &[]),
        1,
        "not an integer",
    );
    assert_refused(&load(&url, &COMMANDS.replace("*2", "*3"), &[]), 2, "not one Redis command");
    assert_refused(&load(&url, POINTS, &["--slo=p95<=50x"]), 2, "reports no service times");
    assert_refused(&load(&url.replace("%40", "a"), POINTS, &[]), 1, "refused AUTH: WRONGPASS");
    assert_refused(&load(&format!("redis://{}", redis.address), POINTS, &[]), 1, "NOAUTH");
}
