//! The native protocol.

use std::collections::HashMap;
use std::net::Shutdown;

use rand::prelude::*;

use super::*;
use crate::running::can_run;

#[test]
fn a_short_request_overtakes_a_long_one_on_every_transport_and_each_reply_has_its_times() {
    let has_ipv6 = UdpSocket::bind("[::1]:0").is_ok() || can_run(Command::new("false").arg("IPv6"));
    let server = test_server(&format!(
        "--workers 0 --tcp 0 --udp 0 {}",
        if has_ipv6 { "--tcp [::1]:0 --udp [::1]:0" } else { "" }
    ));
    let tcp = server.addresses("tcp").into_iter().map(Client::tcp);
    for mut client in tcp.chain(server.addresses("udp").into_iter().map(Client::udp)) {
        client.send(u64::MAX, "fibonacci 38");
        client.send(2, "fill 1");
        let [(short, _), (long, sum)] = [client.receive(), client.receive()];
        assert_eq!((short.id, long.id), (2, u64::MAX));
        assert!(sum.starts_with(b"63245985 ") && long.service > short.service);
        client.send(3, "nap 50");
        let (asleep, _) = client.receive();
        assert!((asleep.queued + asleep.service).0 >= 50_000_000, "{asleep:?}");
    }
}

#[test]
fn every_pipelined_request_is_echoed_once_whatever_its_size_and_however_it_is_cut() {
    for flags in ["--workers 0", "--workers 1", "--workers 3 --stress every --contexts 3"] {
        let server = Running::start(Command::new(build::plain("echo")).arg("--tcp=0"), flags);
        let check = |seed| {
            let mut rng = StdRng::seed_from_u64(seed);
            let mut payload = |id| {
                let bits = if id % 50 == 0 { 20 } else { rng.random_range(0..12) };
                let mut bytes = vec![0; rng.random_range(0..=1 << bits)];
                rng.fill_bytes(&mut bytes);
                (id, bytes)
            };
            let mut sent: HashMap<u64, Vec<u8>> = (0..300).map(&mut payload).collect();
            let wire = (0..300).map(|id| message(id, &sent[&id])).collect::<Vec<_>>().concat();
            let mut client = Client::tcp(server.tcp());
            wire.chunks(rng.random_range(500..70_000)).for_each(|piece| client.write(piece));
            while !sent.is_empty() {
                let (header, body) = client.receive();
                assert!(sent.remove(&header.id) == Some(body), "{flags}: {header:?}");
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|seed| drop(scope.spawn(move || check(seed)))));
        server.wait_for_metric("buffered_bytes", 0);
        server.stop();
    }
}

#[test]
fn failures_and_sizes_past_the_limits_are_answered_and_the_client_goes_on() {
    let server = test_server("--tcp 0 --udp 0 --max-request 1000 --max-response 100000");
    for mut client in Client::both(&server) {
        client.send(1, "panic 7");
        client.expect(1, Status::Failed, "panicked: number 7");
        client.send(2, [b'x'; 1001]);
        client.expect(2, Status::Rejected, "--max-request");
        client.send(3, "fill 100001");
        client.expect(3, Status::Failed, "--max-response");
        client.send(4, format!("fill {:0995}", 65_475));
        client.expect(4, Status::Ok, "xxx");
    }
    let [_, mut udp] = Client::both(&server);
    udp.send(5, "fill 65476");
    udp.expect(5, Status::Failed, "use TCP");
}

#[test]
fn another_protocol_or_version_is_told_so() {
    let server = test_server("--tcp 0 --udp 0");
    let mut newer = message(5, "fill 1");
    newer[1] = 2;
    let [mut tcp, mut udp] = Client::both(&server);
    tcp.write(&newer);
    tcp.expect(5, Status::Rejected, "only version 1");
    tcp.expect_close();

    let mut tcp = Client::tcp(server.tcp());
    tcp.write(&b"GET / HTTP/1.1\r\n".repeat(100_000));
    tcp.expect(0, Status::Rejected, "native protocol");
    tcp.expect_close();

    for unanswerable in [&b""[..], b"hello", &ReplyHeader::default().encode()] {
        udp.write(unanswerable);
    }
    udp.write(&newer);
    udp.expect(5, Status::Rejected, "only version 1");
    udp.write(&message(6, "fill 1")[..20]);
    udp.expect(6, Status::Rejected, "size");
    assert_eq!(server.metric("datagrams_dropped_total"), 3.0);
}

#[test]
fn a_client_that_has_finished_sending_gets_its_replies() {
    let server = test_server("--tcp 0");
    let mut client = Client::tcp(server.tcp());
    client.write(&[message(1, "nap 30"), message(2, "cut short")[..20].into()].concat());
    let Client::Tcp(stream) = &client else { unreachable!() };
    stream.get_ref().shutdown(Shutdown::Write).unwrap();
    client.expect(1, Status::Ok, "30");
    client.expect_close();
    server.wait_for_metric("connections", 0);
}

/// A connected socket takes replies from no other address. The wildcard is a new namespace's.
#[test]
fn a_udp_reply_comes_from_the_address_that_the_request_went_to() {
    let in_namespace = || {
        let mut unshare = Command::new("unshare");
        unshare.args(["--map-root-user", "--net"]);
        unshare
    };
    if !can_run(in_namespace().args(["ip", "link", "set", "lo", "up"])) {
        return;
    }
    let script = r#"ip link set lo up
        coproc timeout 60 "$0" --udp 0.0.0.0:9000 --workers 0 2>&1
        until [[ $line == listening* ]]; do read -r line <&"${COPROC[0]}" || exit; done
        exec 3<>/dev/udp/127.0.0.7/9000
        printf '\xc0\x01\0\0\x05\0\0\0\x01\0\0\0\0\0\0\0hello' >&3
        timeout 20 head -c 37 <&3 | tail -c 5
        kill "$COPROC_PID""#;
    let echoed =
        crate::run::succeed(in_namespace().args(["bash", "-c", script]).arg(build::plain("echo")));
    assert_eq!(echoed.stdout, "hello");
}

#[test]
fn the_dispatchers_system_calls_do_not_count_against_a_quantum() {
    let server = test_server("--workers 0 --tcp 0");
    let mut client = Client::tcp(server.tcp());
    for size in (10..18).cycle().take(400) {
        let burst: Vec<_> = (0..8).map(|id| message(id, format!("fibonacci {size}"))).collect();
        client.write(&burst.concat());
        let mut latest = 0;
        for (reply, _) in burst.iter().map(|_| client.receive()) {
            let was_overtaken = reply.id < latest;
            assert!(!was_overtaken || reply.service.0 >= 5_000, "{reply:?}");
            latest = latest.max(reply.id);
        }
    }
}
