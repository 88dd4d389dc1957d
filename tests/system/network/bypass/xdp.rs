//! The fast path in the kernel.

use rustix::process::Signal;

use super::*;
use crate::namespace::{ip, tool};

fn in_kernel(server: &Running, rule: &str) -> f64 {
    server.metric(&format!("fast_path_kernel_total{{rule=\"{rule}\"}}"))
}

fn is_attached(interface: &str) -> bool {
    ip(&format!("link show {interface}")).contains("prog/xdp")
}

#[test]
fn an_ordinary_socket_gets_the_same_answers_from_the_kernel() {
    let Some(program) = build::with_features("concord-test-server") else { return };
    namespace::run(|| {
        let [mut client, mut second, mut stray] = namespace::across_a_link(1, || {
            // So that the client's kernel both makes and verifies checksums.
            tool("ethtool", "--offload client rx off tx off");
            ip("route add default via 10.0.0.1");
            [SERVER, "10.0.0.1:9001", "10.9.9.9:9000"].map(far_client)
        });
        tool("ethtool", "--offload server rx off tx off");
        ip("address add 10.0.0.1/24 dev server");
        let server = Running::start(
            &mut with_rules(&program),
            "--udp 0.0.0.0:9000 --udp 10.0.0.1:9001 --xdp server",
        );
        assert!(server.log().contains("XDP is on for server"), "{}", server.log());

        stray.send(1, "ping");
        client.meet_the_rules(usize::MAX);
        assert_eq!(
            ["ping", "drop", "fixed", "upper", "fill"].map(|rule| in_kernel(&server, rule)),
            [2.0, 17.0, 2.0, 0.0, 0.0]
        );
        assert_eq!(server.metric(ANSWERED_PINGS), 2.0);
        assert_eq!(client.call("key-hits 101"), b"2");
        client.send(2, "reset");
        client.expect(2, Status::Rejected, "fast-path rule");

        assert_eq!(second.call("ping"), b"second");
        assert_eq!(client.call("remove-port 0"), b"1");
        assert_eq!(client.call("replace-ping 5"), b"5");
        assert_eq!(second.call("ping"), b"5");
        assert_eq!(in_kernel(&server, "ping"), 3.0);

        assert!(is_attached("server"));
        let log = server.stop();
        assert!(!is_attached("server"));
        // The kernel's counts outlast the program.
        assert!(log.contains("key 101 has Some(2) hits"), "{log}");
    });
}

#[test]
fn it_says_why_it_is_off_and_leaves_when_the_server_is_killed() {
    let Some(program) = build::with_features("concord-test-server") else { return };
    namespace::run(|| {
        let serves_with_warning = |command: &mut Command, flags, warning| {
            let server = Running::start(command.env("FAST_PATH", "1"), flags);
            assert!(
                server.log().contains("warning: XDP is off") && server.log().contains(warning),
                "{}",
                server.log()
            );
            assert_eq!(Client::udp(server.addresses("udp")[0]).call("ping"), b"pong\n");
        };
        let flags = "--udp 0 --xdp lo";
        serves_with_warning(
            Command::new("setpriv").arg("--bounding-set=-all").arg(&program),
            flags,
            "it needs root",
        );
        serves_with_warning(
            &mut Command::new(&program),
            "--udp [::1]:0 --xdp lo",
            "no --udp address is among",
        );

        let (input, leash) = std::io::pipe().unwrap();
        let mut first =
            Running::start(with_rules(&program).stdin(input), "--udp 0 --xdp lo --xdp lo");
        serves_with_warning(&mut Command::new(&program), flags, "already has an XDP program");
        Client::udp(first.addresses("udp")[0]).meet_the_rules(usize::MAX);
        assert_eq!(in_kernel(&first, "ping"), 2.0);
        // Its child has copies of its descriptors.
        Client::udp(first.addresses("udp")[0]).call("linger 0");
        first.signal(Signal::KILL);
        first.wait();
        running::eventually("the program to leave", || (!is_attached("lo")).then_some(()));
        drop(leash);
    });
}
