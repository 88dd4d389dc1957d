//! What an operator can see of slow requests, and what becomes of unwanted ones.

use std::net::Shutdown;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;

use super::*;
use crate::run::{answer, query, succeed};
use crate::running::eventually;

fn server(flags: &str) -> Running {
    Running::start(
        &mut Command::new(build::server("servers/inspected.c")),
        &format!("--tcp 0 {flags}"),
    )
}

fn inspect(page: &str, server: &Running) -> Command {
    let mut command = build::concord();
    command.args(["inspect", page, &server.addresses("http")[0].port().to_string()]);
    command
}

fn send(server: &Running, class: &str) -> Client {
    let mut client = Client::tcp(server.tcp());
    client.send(1, format!("{class} s3cret"));
    client
}

fn wait_for_counts(server: &Running, counts: &str) {
    eventually(counts, || (send(server, "count").receive().1 == counts.as_bytes()).then_some(()));
}

#[test]
fn the_log_names_a_held_lock_a_slow_back_end_and_a_long_computation() {
    let server = server("--busy-poll --workers 0");
    let mut holder = send(&server, "hold");
    server.wait_for_metric("requests_in_progress", 1);
    for class in ["lock", "call", "compute"] {
        send(&server, class).expect(1, Status::Ok, "started");
    }
    holder.expect(1, Status::Ok, "started");
    let log = answer(&mut inspect("slow", &server));
    for (class, cause) in [
        ("hold", "sleeping"),
        ("lock", "waiting for a lock"),
        ("call", "waiting for I/O"),
        ("compute", "running"),
    ] {
        let line = log.lines().find(|line| line.starts_with(class)).expect(&log);
        let split = line.split_once("ago  ").unwrap().1;
        // Other tests may take the CPU for most of the time.
        assert!(
            split.starts_with(cause)
                || class == "compute" && split.starts_with("stalled") && split.contains(cause),
            "{log}"
        );
    }
    assert!(!log.contains("s3cret"));
    assert_eq!(server.metric("class_requests_total{class=\"call\",result=\"ok\"}"), 1.0);
    assert!(server.metric("class_latency_seconds_sum{class=\"call\"}") >= 0.4);
}

#[test]
fn endless_requests_are_listed_logged_once_and_cannot_keep_the_server_from_stopping() {
    let mut server = server("--overdue-after 200ms --drain-timeout 1s");
    let _clients = ["endless", "endless", "polite", "blocked"].map(|class| send(&server, class));
    server.wait_for_metric("overdue_total", 4);
    let list = eventually("every place", || {
        let list = answer(&mut inspect("requests", &server));
        (list.matches("spin_for_ever").count() == 2
            && list.contains("now sleeping")
            && list.contains("usleep"))
        .then_some(list)
    });
    assert!(
        list.starts_with("4 request(s)")
            && list.contains("now in a blocking call")
            && list.contains("pause"),
        "{list}"
    );
    assert!(!list.contains("s3cret") && !list.contains("concord_context"), "{list}");
    eventually("the log", || (server.log().matches("--overdue-after").count() == 4).then_some(()));
    server.signal(Signal::TERM);
    assert_eq!(server.wait().code(), Some(1));
    let log = server.log();
    assert!(log.contains("class `endless`") && log.contains("ends with 3 request(s)"), "{log}");
    assert_eq!(log.matches("--overdue-after").count(), 4, "{log}");
}

#[test]
fn an_overdue_blocking_call_is_named_without_metrics() {
    let server = Running::spawn(
        Command::new(build::server("servers/inspected.c"))
            .args(["--tcp=0", "--overdue-after=50ms"]),
    );
    eventually("the server to listen", || server.addresses("tcp").pop());
    let _client = send(&server, "blocked");
    eventually("the log", || server.log().contains("pause").then_some(()));
}

#[test]
fn an_upgrade_takes_no_name_from_the_executable_and_gives_a_library_no_wrong_one() {
    let project = build::Project::empty();
    let server = r#"#include <concord.h>
        void spin(void);
        static void serve(void *app, void *local, const uint8_t *request, size_t len, concord_response *response) {
            spin();
            concord_respond(response, "done", 4);
        }
        int main(int argc, char **argv) { return concord_main(&(concord_app){.handle = serve}, argc, argv); }"#;
    let library =
        "__attribute__((noinline)) static void VERSION(void) { for (volatile int on = 1; on;); }
        void spin(void) { VERSION(); }";
    std::fs::write(project.path("server.c"), server).unwrap();
    std::fs::write(project.path("library.c"), library).unwrap();
    let install = |version: &str| {
        for flags in [
            &format!("-shared -fPIC -DVERSION={version} library.c -o libspin.so"),
            "server.c -L. -lspin -Wl,-rpath,$ORIGIN -lconcord -o server",
        ] {
            succeed(project.command("concord-cc").args(["-O2", "-g"]).args(flags.split(' ')));
        }
    };
    install("released");
    let server = Running::start(&mut Command::new(project.path("server")), "--tcp 0");
    let _client = send(&server, "endless");
    let stack = || {
        eventually("the stack", || {
            Some(answer(&mut inspect("requests", &server))).filter(|list| list.contains("serve at"))
        })
    };
    let before = stack();
    assert!(before.contains("released at ") && before.contains("library.c:1"), "{before}");
    install("upgraded");
    let after = stack();
    assert!(!after.contains("upgraded") && after.contains("/libspin.so\n"), "{after}");
}

#[test]
fn an_embedded_runtime_shows_its_stacks_and_counts_its_failures() {
    let server = Running::spawn(Command::new(build::server("servers/inspected.c")).arg("embedded"));
    eventually("the metrics' address", || server.addresses("http").pop());
    server.wait_for_metric("class_requests_total{class=\"other\",result=\"failed\"}", 1);
    eventually("the stack", || {
        query(&mut inspect("requests", &server)).stdout.contains("spin_for_ever").then_some(())
    });
}

#[test]
fn a_trace_has_each_turn_and_what_came_between() {
    let (server, file) = (server(""), tempfile::NamedTempFile::new().unwrap());
    let _sleeper = send(&server, "polite");
    server.wait_for_metric("requests_in_progress", 1);
    let mut impatient = running::connect(server.addresses("http")[0]);
    impatient.get_mut().write_all(b"GET /trace?duration=60s HTTP/1.1\r\n\r\n").unwrap();
    std::thread::sleep(Duration::from_millis(200));
    drop(impatient);
    answer(inspect("trace", &server).args(["--duration", "500ms", "-o"]).arg(file.path()));
    let trace: Value = serde_json::from_reader(file).unwrap();
    let count = |name: &str| {
        trace["traceEvents"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|event| event["name"] == name)
            .count()
    };
    assert!(
        count("polite") > 3
            && count("sleeping") + 1 >= count("polite")
            && count("thread_name") >= 2,
        "{trace:.2000}"
    );
    assert_eq!(trace["otherData"]["version"], 1);

    let refused = query(inspect("trace", &server).args(["--duration", "100s", "-o", "/dev/null"]));
    assert!(
        refused.status.code() == Some(2) && refused.stderr.contains("to 60s"),
        "{}",
        refused.stderr
    );
    let wrong_port = query(build::concord().args(["inspect", "slow", &server.tcp().to_string()]));
    assert!(
        wrong_port.stderr.contains("does not answer as the --metrics"),
        "{}",
        wrong_port.stderr
    );
}

#[test]
fn a_request_whose_client_has_gone_is_told_so_or_never_starts() {
    let server = server("--contexts 2");
    let running = [(); 2].map(|()| send(&server, "polite"));
    server.wait_for_metric("requests_in_progress", 2);
    let waiting = send(&server, "polite");
    server.wait_for_metric("requests_set_aside", 1);
    std::thread::sleep(Duration::from_millis(100));
    drop(waiting);
    std::thread::sleep(Duration::from_millis(100));
    drop(running);
    wait_for_counts(&server, "2 started, 2 given up");
    assert_eq!(server.metric("class_requests_total{class=\"polite\",result=\"refused\"}"), 1.0);
}

#[test]
fn a_client_that_only_ends_its_input_still_gets_its_reply() {
    let server = server("--drain-timeout 2s");
    server.signal(Signal::STOP);
    let mut client = send(&server, "polite");
    let Client::Tcp(stream) = &client else { unreachable!() };
    stream.get_ref().shutdown(Shutdown::Write).unwrap();
    server.signal(Signal::CONT);
    std::thread::sleep(Duration::from_millis(200));
    wait_for_counts(&server, "1 started, 0 given up");
    server.stop();
    client.expect(1, Status::Ok, "1 given up");
}

#[test]
fn a_deadline_ends_a_request_and_keeps_another_from_starting() {
    let server = server("--contexts 1 --class brief:deadline=1s");
    send(&server, "brief").expect(1, Status::Ok, "1 started, 1 given up");
    let occupant = send(&server, "polite");
    server.wait_for_metric("requests_in_progress", 1);
    send(&server, "brief").expect(1, Status::Overloaded, "deadline");
    drop(occupant);
    wait_for_counts(&server, "2 started, 2 given up");
}

#[test]
fn cheap_requests_get_through_a_flood_of_dear_ones_on_the_same_connection() {
    use concord_net::synthetic::Request;
    let server = Running::start(
        &mut Command::new(build::probed("concord-synthetic")),
        "--tcp 0 --workers 0 --max-queue-delay 20ms",
    );
    let request =
        |micros| Request { work: concord_base::Nanos::from_micros(micros), nonce: 0 }.encode();
    let mut client = Client::tcp(server.tcp());
    for _ in 0..5 {
        client.send(0, request(20_000));
        client.expect(0, Status::Ok, "");
    }
    client.write(&[message(1, request(20_000)).repeat(500), message(2, request(1))].concat());
    let replies: Vec<_> = (0..501).map(|_| client.receive().0).collect();
    let place = replies.iter().position(|reply| (reply.id, reply.status) == (2, Status::Ok));
    assert!(place.is_some_and(|place| place < 20), "{place:?}");
    assert!(replies.iter().any(|reply| reply.status == Status::Overloaded));
}
