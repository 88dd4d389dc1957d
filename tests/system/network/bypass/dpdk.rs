//! Servers and the load generator on DPDK's virtual devices.

use concord_net::dpdk::MAX_DATAGRAM;

use super::*;
use crate::namespace::tool;
use crate::run::{Output, output};

const NO_HARDWARE: &str = "--no-huge --no-pci --no-shconf --no-telemetry -m 256";

fn through(mut command: Command, device: &str) -> Command {
    command.args(["--dpdk", SERVER, "--eal", &format!("{NO_HARDWARE} --vdev {device}")]);
    command
}

fn start(command: Command, device: &str, flags: &str) -> Running {
    Running::start(&mut through(command, device), flags)
}

fn load(device: &str, arguments: &[&str]) -> Output {
    let mut command = build::concord();
    command.args(["load", "--dpdk=10.0.0.2", "--eal", &format!("{NO_HARDWARE} --vdev {device}")]);
    output(command.args(["--rate=500", "--duration=300ms", "--json"]).args(arguments))
}

#[test]
fn an_ordinary_socket_gets_right_answers_through_each_kind_of_port() {
    let Some(program) = build::with_features("concord-test-server") else { return };
    for (device, offload) in [
        ("net_af_packet0,iface=server", "on"),
        ("net_af_packet0,iface=server", "off"),
        ("net_af_xdp0,iface=server", "off"),
    ] {
        namespace::run(|| {
            let mut client = namespace::across_a_link(1, || {
                tool("ethtool", &format!("--offload client rx off tx {offload}"));
                far_client(SERVER)
            });
            let server =
                start(with_rules(&program), device, "--tcp 0 --workers 0 --dpdk-buffers 16383");
            client.meet_the_rules(MAX_DATAGRAM - REPLY_HEADER);
            client.send(1, "fibonacci 36");
            client.expect_service();
            client.expect(1, Status::Ok, "24157816");
            client.send(2, "fill 1441");
            client.expect(2, Status::Failed, "does not fit in a datagram");
            Client::tcp(server.tcp()).expect_service();
            server.stop();
            assert!(!namespace::ip("link show server").contains("prog/xdp"));
        });
    }
}

#[test]
fn each_dispatcher_has_a_queue_and_what_is_no_request_is_counted() {
    let Some(program) = build::with_features("concord-test-server") else { return };
    namespace::run(|| {
        let (mut clients, mut stray) = namespace::across_a_link(2, || {
            ([SERVER; 32].map(far_client), far_client("10.0.0.1:9001"))
        });
        let server = start(
            Command::new(&program),
            "net_af_packet0,iface=server,qpairs=2",
            "--dispatchers 2",
        );
        clients.iter_mut().for_each(Client::expect_service);
        let foreign = server.metric("frames_dropped_total{reason=\"foreign\"}");
        stray.send(1, "fill 1");
        running::eventually("a foreign frame", || {
            (server.metric("frames_dropped_total{reason=\"foreign\"}") > foreign).then_some(())
        });
        server.stop();
        for (device, dispatchers, words) in [
            ("net_af_packet0,iface=server,qpairs=2", "1", "`qpairs=1`"),
            ("net_memif0,role=server", "2", "one dispatcher only"),
        ] {
            let mut refused = Running::spawn(
                through(Command::new(&program), device).args(["--dispatchers", dispatchers]),
            );
            assert!(
                refused.wait().code() == Some(2) && refused.log().contains(words),
                "{}",
                refused.log()
            );
        }

        let server = start(Command::new(&program), "net_af_packet0,iface=server", "");
        // The client's kernel cuts it into two fragments.
        clients[0].send(1, [0; 2_000]);
        clients[0].expect_service();
        assert!(server.metric("frames_dropped_total{reason=\"malformed\"}") > 0.0);
    });
}

#[test]
fn the_load_generator_checks_a_server_over_memif_and_another_can_follow_it() {
    let Some(program) = build::with_features("concord-leveldb") else { return };
    namespace::run(|| {
        let server = start(
            Command::new(&program),
            "net_memif0,role=server,rsize=12",
            "--workers 0 --hot-keys 100 --temporary",
        );
        for _ in 0..3 {
            let output =
                load("net_memif0,rsize=12", &["udp://10.0.0.1:9000", "--workload=zippydb"]);
            if output.stderr.contains("lacks it") {
                return running::skip("`concord` was built without concord-loadgen/dpdk");
            }
            assert!(output.status.success(), "{}\n{}", output.stderr, server.log());
            let report: serde_json::Value = serde_json::from_str(&output.stdout).unwrap();
            assert!(
                report["client"]["dpdk"] == true && report["completed"].as_u64() > Some(50),
                "{report}"
            );
            assert_eq!(report["completed"], report["sent"]);
        }
        let absent =
            load("net_memif0", &["udp://10.0.0.3:9000", "--workload=zippydb", "--timeout=200ms"]);
        assert!(absent.stderr.contains("did not answer ARP"), "{}", absent.stderr);
        server.stop();
    });
}

#[test]
fn what_keeps_dpdk_from_starting_is_named() {
    let Some(program) = build::with_features("concord-test-server") else { return };
    for (address, eal, status, words) in [
        (SERVER, "", 1, "DPDK found no port"),
        (SERVER, "--vdev net_null0 --vdev net_null1", 2, "DPDK found 2 ports"),
        (SERVER, "--vdev net_null0 -m 8", 1, "give DPDK more memory"),
        (SERVER, "--vdev net_memif0,socket=concord-test-absent", 1, "must be listening first"),
        (SERVER, "--nonsense", 2, "DPDK refused the arguments"),
        (SERVER, "stray", 2, "no option of DPDK's"),
        (SERVER, "--vdev net_null0 --log-level pmd.net.null:info stray", 2, "Closing null ethdev"),
        (SERVER, "'", 2, "cannot read --eal"),
        ("10.0.0.1:0", "", 2, "a port other than 0"),
        ("0.0.0.0:9000", "", 2, "an address of the port's own"),
    ] {
        let mut command = Command::new("timeout");
        command.arg(TIME_LIMIT.as_secs().to_string()).arg(&program);
        let output =
            output(command.args(["--dpdk", address, "--eal", &format!("{NO_HARDWARE} {eal}")]));
        assert!(
            output.status.code() == Some(status) && output.stderr.contains(words),
            "{eal}: {}",
            output.stderr
        );
    }
}

/// Closing memif wakes DPDK's interrupt thread, which on a busy machine runs while the server is leaving.
#[test]
fn leaving_does_not_crash_the_interrupt_thread() {
    let Some(program) = build::with_features("concord-test-server") else { return };
    namespace::run(|| {
        for _ in 0..6 {
            let servers: [_; 6] = std::array::from_fn(|index| {
                let device = format!("net_memif0,role=server,socket=concord-test-{index}");
                Running::spawn(through(Command::new(&program), &device).arg("--dispatchers=2"))
            });
            for mut server in servers {
                assert_eq!(server.wait().code(), Some(2), "{}", server.log());
            }
        }
    });
}
