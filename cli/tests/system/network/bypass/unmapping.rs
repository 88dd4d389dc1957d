//! `--lazy-unmap`.

use super::*;

#[test]
fn memory_is_returned_later_and_nothing_that_takes_its_place_is_harmed() {
    let program = build::server("servers/unmapping.c");
    let unmaps = |server: &Running| {
        ["lazy", "direct"].map(|way| server.metric(&format!("unmaps_total{{way=\"{way}\"}}")))
    };
    let server = Running::start(&mut Command::new(&program), "--tcp 0 --lazy-unmap 1MiB");
    let mut client = Client::tcp(server.tcp());
    for scenario in ["in place", "holes", "at once", "fork"] {
        assert_eq!(client.call(scenario), b"ok");
    }
    assert_eq!(unmaps(&server), [12.0, 7.0]);

    // It holds less than they release in a batch's time.
    let server =
        Running::start(&mut Command::new(&program), "--tcp 0 --lazy-unmap 16KiB --stress 1");
    let mut client = Client::tcp(server.tcp());
    (0..40).for_each(|_| client.send(1, "churn"));
    (0..40).for_each(|_| client.expect(1, Status::Ok, "ok"));
    let [lazy, direct] = unmaps(&server);
    assert!(lazy > 0.0 && direct > 0.0 && lazy + direct == 4_000.0, "{lazy} {direct}");
    server.wait_for_metric("unmap_held_bytes", 0);
}
