//! Applications' own protocols.

use super::*;
use crate::run::succeed;
use crate::running::{can_run, connect, rest};

fn lines_server(order: &str, flags: &str) -> Running {
    let mut command = Command::new(build::probed("concord-test-server"));
    Running::start(command.env("FRAME_LINES", order).arg("--tcp=0"), flags)
}

/// Sends `input` and no more, and returns all that comes back.
pub(super) fn exchange(server: &Running, input: &str) -> String {
    let mut stream = connect(server.tcp());
    stream.get_mut().write_all(input.as_bytes()).unwrap();
    stream.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    rest(&mut stream)
}

#[test]
fn a_framing_chooses_whether_requests_run_in_order() {
    assert_eq!(exchange(&lines_server("in-order", ""), "nap 100\nfill 1\n"), "100\nx\n");
    let unordered = lines_server("any", "--workers 0");
    assert_eq!(exchange(&unordered, "gate-wait 1\ngate-open 1\n"), "1\n1\n");
}

#[test]
fn refusals_keep_their_place_and_a_panic_in_the_framing_costs_one_connection() {
    let server = lines_server("in-order", "--max-request 128");
    let input = format!("nap 20\npanic 1\nfill {:0200}\nfill 1\n!\nfill 2\n", 1);
    let expected = "20\nFailed: the handler panicked: number 1\nTooLarge: the request is larger than --max-request\n\
                    x\nInvalid: the server's framing panicked\n";
    assert_eq!(exchange(&server, &input), expected);
    assert!(exchange(&server, &"endless".repeat(100_000)).starts_with("TooLarge"));
}

#[test]
fn a_panic_in_the_framing_does_not_wait_for_a_suspended_request() {
    let server = lines_server("in-order", "--workers 0");
    let mut holder = connect(server.tcp());
    holder.get_mut().write_all(b"hold-log 1\n").unwrap();
    server.wait_for_metric("requests_in_progress", 1);
    let refused = "Invalid: the server's framing panicked\n";
    assert_eq!(exchange(&server, "!\n"), refused);
    // Here the framing runs as the request before it ends.
    assert_eq!(exchange(&server, "fill 1\n!\n"), format!("x\n{refused}"));
    assert_eq!(exchange(&server, "gate-open 2\npanic 3\n").lines().next(), Some("2"));
    drop(holder);
    let log = server.stop();
    assert_eq!(log.matches("the framing was told to panic").count(), 2, "{log}");
    assert_eq!(log.matches("thread '<unnamed>'").count(), 1, "{log}");
}

#[test]
fn a_framing_never_sees_the_thread_locals_of_a_request_that_it_interrupts() {
    let server = lines_server("any", "--workers 0");
    assert_eq!(exchange(&server, &"keep-mark 20000\n".repeat(50)), "20000\n".repeat(50));
}

#[test]
fn a_c_framing_frames_skips_refuses_and_closes() {
    let server = Running::start(
        &mut Command::new(build::server("../examples/lines.c")),
        "--tcp 0 --max-request 128",
    );
    assert_eq!(exchange(&server, "one\n\nthree\nquit\nlate\n"), "1 4\n1 6\n1 5\n");
    let refused = "error 2: the request is larger than --max-request\n2 2\n";
    assert_eq!(exchange(&server, &format!("{:200}\na\n", "")), refused);
}

#[test]
fn curl_and_wrk_drive_the_http_example() {
    let server =
        Running::start(&mut Command::new(build::plain("http")), "--tcp 0 --max-request 1000");
    let url = |path: &str| format!("http://{}{path}", server.tcp());
    assert!(
        exchange(&server, "POST /echo HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n")
            .starts_with("HTTP/1.1 400")
    );
    assert!(
        exchange(&server, "HEAD / HTTP/1.0\r\n\r\nGET / HTTP/1.0\r\n\r\n")
            .ends_with("Length: 6\r\n\r\n")
    );
    if can_run(Command::new("curl").arg("--version")) {
        let curl = |arguments: &[&str]| {
            succeed(
                Command::new("curl")
                    .args(["-s", "--noproxy", "*", "-w", "%{http_code} "])
                    .args(arguments),
            )
            .stdout
        };
        assert_eq!(curl(&[&url("/"), &url("/primes/100000")]), "hello\n200 9592\n200 ");
        assert_eq!(curl(&["-d", "body", &url("/echo")]), "body200 ");
        assert!(curl(&["-d", &"x".repeat(1000), &url("/echo")]).ends_with("--max-request413 "));
    }
    if can_run(Command::new("which").arg("wrk")) {
        let report =
            succeed(Command::new("wrk").args(["-t1", "-c20", "-d1s", "--timeout=60s", &url("/")]))
                .stdout;
        assert!(!report.contains("errors") && !report.contains("Non-2xx"), "{report}");
        assert!(server.metric("requests_total{result=\"ok\"}") > 100.0, "{report}");
    }
}
