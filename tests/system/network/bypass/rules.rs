//! The fast path on the dispatcher.

use super::*;
use crate::run;

fn start(flags: &str) -> Running {
    Running::start(&mut with_rules(&build::probed("concord-test-server")), flags)
}

#[test]
fn rules_decide_on_udp_and_tcp_and_can_be_replaced() {
    let server = start("--tcp 0 --udp 0");
    let [mut tcp, mut udp] = Client::both(&server);
    for client in [&mut tcp, &mut udp] {
        client.meet_the_rules(usize::MAX);
    }
    assert_eq!(tcp.call("key-hits 101"), b"4");
    assert_eq!(tcp.call("replace-ping 5"), b"5");
    assert_eq!(udp.call("ping"), b"5");
    assert_eq!(server.metric(ANSWERED_PINGS), 5.0);
    assert_eq!(server.metric("fast_path_requests_total{rule=\"drop\",verdict=\"drop\"}"), 34.0);

    udp.send(2, "reset");
    udp.expect(2, Status::Rejected, "fast-path rule");
    tcp.send(2, "reset");
    let Client::Tcp(mut stream) = tcp else { unreachable!() };
    assert_eq!(stream.fill_buf().unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
}

#[test]
fn a_datagram_is_answered_while_every_context_is_taken_and_a_waiting_request_counts_once() {
    let server = start("--tcp 0 --udp 0 --contexts 1");
    let [mut tcp, mut udp] = Client::both(&server);
    tcp.send(1, "nap 1000");
    server.wait_for_metric("requests_in_progress", 1);
    tcp.send(2, "fill 1");
    udp.send(3, "fill 1");
    assert_eq!(udp.call("ping"), b"pong\n");
    udp.expect(3, Status::Ok, "x");
    assert_eq!(server.metric("fast_path_requests_total{rule=\"fill\",verdict=\"pass\"}"), 2.0);
}

#[test]
fn answers_keep_their_place_on_a_connection_in_order() {
    let mut command = with_rules(&build::probed("concord-test-server"));
    let server = Running::start(command.env("FRAME_LINES", "in-order"), "--tcp 0");
    let input = "nap 20\nping\nno-drop\nfill 1\n".to_owned() + &"ping\n".repeat(1_000);
    assert_eq!(
        framing::exchange(&server, &input),
        "20\npong\nx\n".to_owned() + &"pong\n".repeat(1_000)
    );
}

#[test]
fn a_c_server_has_a_fast_path_in_a_replay() {
    let requests = ["get a;", "twice a", "twice b", "-drop", "get b;", "get a;", "-drop"];
    let replies = run::serve(&build::server("servers/rules.c"), "--contexts 1", &requests).replies;
    let texts: Vec<_> = replies.iter().map(|reply| &*reply.text).collect();
    let (reset, dropped) =
        ("a fast-path rule refused the request", "a fast-path rule dropped the request");
    assert_eq!(texts, ["one", "oneone", reset, dropped, "1 1 2 1 1", "1 2 -1 0 0", "1 2 -1 0 0"]);
}

#[test]
fn the_http_example_filters_requests() {
    let server = Running::start(&mut Command::new(build::plain("http")), "--tcp 0");
    let requests = [
        "GET /",
        "PUT /blocked/",
        "GET /",
        "GET /primes/9",
        "TRACE /",
        "DELETE /blocked/",
        "GET /",
    ];
    let responses = framing::exchange(
        &server,
        &requests.map(|request| format!("{request} HTTP/1.1\r\n\r\n")).concat(),
    );
    let statuses: Vec<_> =
        responses.split("HTTP/1.1 ").skip(1).map(|response| &response[..3]).collect();
    assert_eq!(statuses, ["200", "200", "403", "200", "501", "200", "200"]);
}
