//! A request that holds on to its thread does not strand those queued behind it.

use crate::build::{self, Project};
use crate::run::{serve, succeed};
use crate::safety::{rust, stressed};

/// Six requests of `scenario`, more than there are cores, end only after 50 later ones have.
fn warnings_with(scenario: &str, flags: &str) -> String {
    let stuck = (1..=6).map(|number| format!("{scenario} {number}"));
    let later = (1..=50).map(|number| format!("short {number}")).chain(["release-after 50".into()]);
    let requests: Vec<_> = stuck.chain(later).collect();
    let served = serve(&rust(), flags, &requests);
    for (request, reply) in requests.iter().zip(&served.replies) {
        assert!(request.ends_with(&format!(" {}", reply.text)), "{flags}: {request}: {reply:?}");
    }
    served.output.stderr
}

fn set_ups() -> impl Iterator<Item = String> {
    stressed()
        .chain(["--workers 1".into(), "--workers 1 --no-dispatcher-work --quantum off".into()])
}

#[test]
fn a_blocked_read_is_worked_around_and_logged_once() {
    for flags in set_ups() {
        let warnings = warnings_with("read", &format!("{flags} --watchdog 2ms"));
        assert_eq!(
            warnings.matches("is stuck in read on file descriptor").count(),
            1,
            "{flags}: {warnings}"
        );
    }
}

#[test]
fn so_is_a_loop_that_cannot_be_preempted() {
    for (scenario, flags) in [
        ("unprobed-spin", "--workers 0"),
        ("unprobed-spin", "--workers 1"),
        ("guarded-spin", "--workers 0"),
        ("guarded-spin", "--workers 1"),
    ] {
        let warnings = warnings_with(scenario, &format!("{flags} --watchdog 2ms"));
        assert!(
            warnings.contains("is stuck computing in code without probes"),
            "{flags}: {warnings}"
        );
    }
}

#[test]
fn a_server_with_only_some_probes_names_the_function_that_has_none() {
    let project = Project::empty();
    // C++ would mangle `float` to this name.
    let library = "void f(void) { for (volatile long turn = 0; turn < 200000000; turn++); }";
    let server = r#"#include <concord.h>
        void f(void);
        static void handle(void *app, void *local, const uint8_t *request, size_t len, concord_response *response) {
            f();
            concord_respond(response, "done", 4);
        }
        int main(int argc, char **argv) { return concord_main(&(concord_app){.handle = handle}, argc, argv); }"#;
    std::fs::write(project.path("library.c"), library).unwrap();
    std::fs::write(project.path("server.c"), server).unwrap();
    let requests = vec![String::new(); 4];
    let build_with = |compiler| {
        succeed(project.command(compiler).args(["-O2", "-g", "-c", "library.c"]));
        let link = ["server.c", "library.o", "-lconcord", "-oserver"];
        succeed(project.command("concord-cc").args(link));
    };
    let assert_logged = |warning: &str, count| {
        let log = serve(&project.path("server"), "--workers 0", &requests).output.stderr;
        assert_eq!(log.matches(warning).count(), count, "{warning}: {log}");
    };
    build_with("concord-cc");
    assert_logged("cannot be preempted in f at ", 0);
    build_with("clang-22");
    assert_logged("cannot be preempted in f at ", 1);

    // Debugging information that is another version's must not hide the table of symbols.
    std::fs::write(project.path("server.debug"), "released").unwrap();
    let detach = ["--strip-debug", "--add-gnu-debuglink=server.debug", "server"];
    succeed(project.command("objcopy").args(detach));
    std::fs::copy(project.path("server"), project.path("server.debug")).unwrap();
    assert_logged("cannot be preempted in f, in the executable", 1);

    let symbols = succeed(project.command("nm").arg("server")).stdout;
    let start = symbols.lines().find_map(|line| line.strip_suffix(" T f")).unwrap();
    succeed(project.command("strip").arg("server"));
    assert_logged(&format!("in the function at 0x{},", start.trim_start_matches('0')), 1);
}

#[test]
fn a_request_whose_probes_become_sparse_is_not_taken_for_stuck() {
    let server = build::server("servers/slowing.c");
    let log = || serve(&server, "--workers 0 --watchdog 1ms", &["", "", "", ""]).output.stderr;
    // A stall of the host can look like computing, so one run may be unlucky.
    assert!((0..10).any(|_| !log().contains("stuck")), "{}", log());
}

#[test]
fn blocking_calls_and_sleeps_need_no_watchdog() {
    for flags in set_ups() {
        for scenario in ["blocking-read", "sleep"] {
            assert!(!warnings_with(scenario, &format!("{flags} --watchdog off")).contains("stuck"));
        }
    }
}

#[test]
fn a_mutex_that_stays_locked_does_not_keep_the_core() {
    for flags in ["--workers 0", "--workers 1", "--workers 1 --stress every"] {
        warnings_with("locked-spin", &format!("{flags} --watchdog off"));
    }
}

/// Threads that share a CPU lose it for milliseconds at a time, as they would to a host's stall.
#[test]
fn neither_a_long_request_nor_a_stalled_core_is_taken_for_stuck() {
    for flags in ["--workers 1", "--workers 7", "--workers 7 --quantum off"] {
        let served = serve(&rust(), &format!("{flags} --watchdog 1ms"), &["fibonacci 33"; 7]);
        assert!(!served.output.stderr.contains("stuck"), "{flags}: {}", served.output.stderr);
    }
}
