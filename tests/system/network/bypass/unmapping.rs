//! `--lazy-unmap`.

use std::path::PathBuf;
use std::sync::LazyLock;

use super::*;

fn program() -> &'static Path {
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| build::server("servers/unmapping.c"));
    &PROGRAM
}

#[test]
fn memory_is_returned_later_and_nothing_that_takes_its_place_is_harmed() {
    let unmaps = |server: &Running| {
        ["lazy", "direct"].map(|way| server.metric(&format!("unmaps_total{{way=\"{way}\"}}")))
    };
    let server = Running::start(&mut Command::new(program()), "--tcp 0 --lazy-unmap 1MiB");
    let mut client = Client::tcp(server.tcp());
    for scenario in ["in place", "holes", "at once", "fork"] {
        assert_eq!(client.call(scenario), b"ok");
    }
    assert_eq!(unmaps(&server), [12.0, 8.0]);

    // It holds less than they release in a batch's time.
    let server =
        Running::start(&mut Command::new(program()), "--tcp 0 --lazy-unmap 16KiB --stress 1");
    let mut client = Client::tcp(server.tcp());
    (0..40).for_each(|_| client.send(1, "churn"));
    (0..40).for_each(|_| client.expect(1, Status::Ok, "ok"));
    let [lazy, direct] = unmaps(&server);
    assert!(lazy > 0.0 && direct > 0.0 && lazy + direct == 4_000.0, "{lazy} {direct}");
    server.wait_for_metric("unmap_held_bytes", 0);
}

#[test]
fn without_the_flag_a_preloaded_library_sees_the_calls() {
    let project = build::Project::empty();
    std::fs::write(
        project.path("hook.c"),
        "void _exit(int); int munmap(void *_, long len) { if (len == 65536) _exit(7); return 0; }",
    )
    .unwrap();
    crate::run::succeed(project.command("gcc").args(["-shared", "hook.c", "-ohook.so"]));
    let mut command = project.command(program().to_str().unwrap());
    let mut server = Running::start(command.env("LD_PRELOAD", "./hook.so"), "--tcp 0");
    Client::tcp(server.tcp()).send(1, "holes");
    assert_eq!(server.wait().code(), Some(7));
}
