//! Blocking client libraries, unchanged, against real servers on loopback.

use std::fs;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use super::{SEEN, compile, has_header, project, run};
use crate::build::Project;
use crate::redis::reference::Redis;
use crate::run::{serve, succeed};
use crate::running::{Running, eventually, skip};
use crate::safety;

fn clients() -> Option<Project> {
    let headers = ["hiredis/hiredis.h", "postgresql/libpq-fe.h", "curl/curl.h"];
    headers.into_iter().all(has_header).then_some(())?;
    let project = project();
    compile(&project, "clients", &["-lconcord", "-lhiredis", "-lpq", "-lcurl"]);
    Some(project)
}

fn check(project: &Project, library: &str, back_end: &str) {
    for way in SEEN {
        run(project.command("./program").args([library, way]).env("BACK_END", back_end));
    }
}

#[test]
fn hiredis() {
    let Some((project, redis)) = clients().zip(Redis::start(&[])) else { return };
    check(&project, "hiredis", &redis.address.port().to_string());
}

#[test]
fn the_redis_crate() {
    let Some(redis) = Redis::start(&[]) else { return };
    let requests = |name, count| vec![format!("{name} {}", redis.address.port()); count];
    let requests = [requests("redis-pop", 20), requests("redis-push", 20)].concat();
    for flags in &SEEN[1..] {
        let served = serve(&safety::rust(), flags, &requests);
        assert!(served.replies.iter().all(|reply| reply.text == "42"), "{:?}", served.replies);
    }
}

#[test]
fn libcurl_with_tls() {
    let Some(project) = clients() else { return };
    let certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test \
        -addext subjectAltName=DNS:localhost -keyout key.pem -out certificate.pem";
    succeed(project.command("openssl").args(certificate.split_whitespace()));
    let server = Running::spawn(project.command("/usr/bin/python3").arg("https_server.py"));
    let address = eventually("the server to listen", || server.addresses("https").pop());
    check(&project, "libcurl", &format!("https://localhost:{}/", address.port()));
}

/// Debian keeps the server's programs off the `PATH`.
fn postgres_programs() -> Option<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let found = versions.map(|it| it.path().join("bin")).find(|it| it.join("initdb").exists());
    found.or_else(|| {
        skip("PostgreSQL is not installed");
        None
    })
}

#[test]
fn libpq() {
    const NOBODY: u32 = 65_534;
    let Some((project, programs)) = clients().zip(postgres_programs()) else { return };
    let directory = tempfile::tempdir().unwrap();
    // PostgreSQL refuses to run as root.
    let user = rustix::process::geteuid().is_root().then_some(NOBODY);
    std::os::unix::fs::chown(&directory, user, None).unwrap();
    let program = |name| {
        let mut command = Command::new(programs.join(name));
        command.current_dir(&directory).args(["-D", "data"]);
        if let Some(user) = user {
            command.uid(user);
        }
        command
    };
    succeed(program("initdb").args(["--no-sync", "--auth=trust", "--username=test", "--locale=C"]));
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let server =
        Running::spawn(program("postgres").args(["-h", "127.0.0.1", "-k", "", "-p", &port]));
    eventually("PostgreSQL to listen", || server.log().contains("ready to accept").then_some(()));
    check(&project, "libpq", &format!("host=localhost port={port} user=test dbname=postgres"));
}
