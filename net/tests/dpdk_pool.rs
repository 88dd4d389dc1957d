//! A process can start DPDK only once, so this test has a process to itself.

use concord_net::dpdk::{self, Config, Station, Unsent};

/// The ring driver loops each frame back, and the frame holds its buffer until it is received.
#[test]
fn an_empty_pool_is_survived() {
    let eal = "--no-huge --no-pci --no-shconf --no-telemetry --vdev net_ring0".into();
    let config = Config { eal, address: [10, 0, 0, 1].into(), buffers: 128 };
    let host = &mut dpdk::open(&config, 1).unwrap()[0];
    let mac = host.resolve(config.address, std::time::Duration::from_secs(60)).unwrap();
    let itself = Station { mac, ip: config.address.octets(), port: 1 };
    for round in 0..3 {
        (0..config.buffers).for_each(|_| host.push(2, &itself, &[round]).unwrap());
        assert_eq!((host.push(2, &itself, &[round]), host.flush()), (Err(Unsent::NoBuffer), 0));
        let mut payloads = Vec::new();
        while host.receive(|datagram| payloads.extend_from_slice(datagram.unwrap().payload)) > 0 {}
        assert_eq!(payloads, [round; 128]);
    }
}
