//! Whatever is correct on a thread pool is correct here, preempted at every probe.
//!
//! The watchdog is off, so that it cannot hide a wait that blocks its core. Nor does a parked request look again by
//! itself, which would hide a lost wake.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use concord_net::Status;

use crate::build;
use crate::run::{Served, attempt, serve, succeed};
use crate::running::can_run;

const REQUESTS: u64 = 24;

/// These wait for what only polling can notice: an unlock or a wake inside glibc.
const POLLING: [&str; 5] =
    ["future", "condvar-by-thread", "shared-condvar", "call-once-nested", "call-once-fork"];

pub(crate) fn rust() -> PathBuf {
    build::probed("concord-test-server")
}

pub(crate) fn cxx() -> PathBuf {
    static SERVER: LazyLock<PathBuf> = LazyLock::new(|| build::server("servers/scenarios.cpp"));
    SERVER.clone()
}

/// The same server with each C++ library, shared and static, and with both of Concord's.
fn cxx_builds() -> Vec<PathBuf> {
    static SERVERS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
        let link = |name, flags: &str, concord: &[String]| {
            let mut compiler = build::concord();
            compiler.args(["c++", "-O2", "-Wall", "-Werror"]).args(flags.split_whitespace());
            compiler.arg(build::source("servers/scenarios.cpp")).args(concord);
            succeed(compiler.arg("-o").arg(build::scratch(name)));
            build::scratch(name)
        };
        let (shared, archive) = (build::shared_library_flags(), ["-lconcord".into()]);
        let hidden = "-static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL";
        let mut servers = vec![
            cxx(),
            link("static-libstdc++", "-static-libstdc++", &archive),
            link("hidden-libstdc++", hidden, &shared),
        ];
        let has_libcxx = ["c++", "-stdlib=libc++", "-includeversion", "-E", "-xc++", "/dev/null"];
        if can_run(build::concord().args(has_libcxx)) {
            servers.push(link("shared-libc++", "-stdlib=libc++", &shared));
            servers.push(link("static-libc++", "-stdlib=libc++ -static-libstdc++", &archive));
        }
        servers
    });
    SERVERS.clone()
}

fn rust_builds() -> Vec<PathBuf> {
    vec![rust()]
}

/// With more threads than cores too.
pub(crate) fn stressed() -> impl Iterator<Item = String> {
    [0, 1, 3].into_iter().map(|workers| format!("--workers {workers} --stress every --contexts 64"))
}

fn requests(scenario: &str) -> Vec<String> {
    (1..=REQUESTS).rev().map(|number| format!("{scenario} {number}")).collect()
}

/// The answers must be the numbers of the requests, each once.
fn check_with(server: &Path, scenario: &str, flags: &str) -> Served {
    let rechecks = if POLLING.contains(&scenario) { "" } else { "--no-rechecks" };
    let served = serve(server, &format!("{flags} --watchdog off {rechecks}"), &requests(scenario));
    let context = format!("{server:?} {scenario} {flags}: {:?}", served.replies);
    let mut answers: Vec<u64> =
        served.replies.iter().map(|reply| reply.text.parse().expect(&context)).collect();
    answers.sort_unstable();
    assert!(answers.into_iter().eq(1..=REQUESTS), "{context}");
    assert!(served.replies.iter().any(|reply| reply.preemptions > 0), "{context}");
    served
}

/// Runs the first build in every way, and each further one on one core and on two.
fn check(builds: &[PathBuf], scenario: &str) -> Vec<Served> {
    let first = stressed().chain(["--workers 1 --stress 7 --contexts 64".into()]);
    let further =
        builds[1..].iter().flat_map(|build| stressed().take(2).map(move |it| (build, it)));
    let runs = first.map(|flags| (&builds[0], flags)).chain(further);
    runs.map(|(build, flags)| check_with(build, scenario, &flags)).collect()
}

macro_rules! scenarios {
    ($($test:ident: $server:ident $scenario:literal,)*) => {$(
        #[test]
        fn $test() {
            check(&$server(), $scenario);
        }
    )*};
}

scenarios! {
    thread_local_refcell: rust_builds "refcell",
    thread_local_rc: rust_builds "rc",
    errno: cxx_builds "errno",
    rounding_mode: cxx_builds "rounding",
    slow_drop_while_others_panic: rust_builds "slow-drop",
    exception_in_flight: cxx_builds "exception",
    signal_handler: cxx_builds "signal",
    instrumented_allocator: rust_builds "allocator",
    std_mutex: rust_builds "std-mutex",
    std_rwlock: rust_builds "std-rwlock",
    parking_lot_mutex: rust_builds "parking-lot",
    hand_written_spin_lock: rust_builds "spin-lock",
    slow_once_lock: rust_builds "once-lock",
    std_condvar_signalled_by_a_request: rust_builds "condvar-by-request",
    std_condvar_signalled_by_a_thread: rust_builds "condvar-by-thread",
    std_condvar_timeout: rust_builds "condvar-timeout",
    cxx_mutex: cxx_builds "mutex",
    cxx_recursive_mutex: cxx_builds "recursive-mutex",
    cxx_shared_mutex: cxx_builds "shared-mutex",
    pthread_error_checking_mutex: cxx_builds "error-checking-mutex",
    pthread_spin_lock: cxx_builds "spin-lock",
    c11_mutex: cxx_builds "c11-mutex",
    semaphore: cxx_builds "semaphore",
    file_lock: cxx_builds "file-lock",
    slow_static_initialiser: cxx_builds "static",
    slow_call_once: cxx_builds "call-once",
    racing_call_once: cxx_builds "call-once-race",
    nested_call_once: cxx_builds "call-once-nested",
    call_once_that_throws: cxx_builds "call-once-throws",
    call_once_across_a_fork: cxx_builds "call-once-fork",
    lock_that_knows_its_owner_by_thread_id: cxx_builds "thread-id-lock",
    signal_sent_to_own_thread_id: cxx_builds "tgkill",
    pthread_cond_signalled_by_a_request: cxx_builds "condvar-by-request",
    pthread_cond_signalled_by_a_thread: cxx_builds "condvar-by-thread",
    pthread_cond_shared_between_processes: cxx_builds "shared-condvar",
    pthread_cond_timeout: cxx_builds "condvar-timeout",
    cxx_future: cxx_builds "future",
    spin_lock_taken_under_a_mutex: cxx_builds "spin-under-mutex",
    fork_and_vfork: cxx_builds "fork",
    inherited_rounding_mode: cxx_builds "inherited-rounding",
    first_use_of_a_lock_keeps_dlerror: cxx_builds "first-lock",
    response_finished_by_another_thread: cxx_builds "deferred",
}

#[test]
fn printed_lines_stay_whole() {
    for served in check(&rust_builds(), "println").into_iter().chain(check(&cxx_builds(), "printf"))
    {
        let mut lines: Vec<_> = served.output.stdout.lines().collect();
        lines.sort_by_key(|line| (line.len(), *line));
        assert_eq!(lines, (1..=REQUESTS).map(|n| format!("{n} {n} {n}")).collect::<Vec<_>>());
    }
}

#[test]
fn a_lock_or_a_guard_defers_preemption() {
    for (server, scenario) in [(rust(), "guard"), (cxx(), "guard"), (cxx(), "own-mutex")] {
        check_with(&server, scenario, "--workers 0 --stress every");
    }
}

#[test]
fn joining_a_thread_needs_no_watchdog() {
    check_with(&cxx(), "join", "--workers 0 --stress every");
}

#[test]
fn a_forked_child_does_not_inherit_the_drain() {
    assert_eq!(serve(&rust(), "--workers 0", &["terminate-child 7"]).replies[0].text, "7");
}

#[test]
fn an_empty_context_pool_only_slows_admission() {
    for workers in [0, 1, 3] {
        check_with(&cxx(), "mutex", &format!("--workers {workers} --stress every --contexts 2"));
    }
}

#[test]
fn leveldb_agrees_with_a_model_through_compactions() {
    for flags in stressed() {
        let served = serve(&rust(), &format!("{flags} --watchdog off"), &requests("leveldb")[..10]);
        assert!(
            served.replies.iter().all(|reply| reply.status == Status::Ok),
            "{flags}: {:?}",
            served.replies
        );
        assert!(
            served.replies.iter().any(|reply| reply.text != "0"),
            "{flags}: nothing was compacted"
        );
    }
}

#[test]
fn an_uncaught_exception_fails_only_its_request() {
    let builds = cxx_builds();
    for (server, flags) in builds.iter().flat_map(|build| stressed().map(move |it| (build, it))) {
        let served =
            serve(server, &flags.replace("64", "2"), &[&["throw 0"; 9][..], &["errno 5"]].concat());
        for reply in &served.replies[..9] {
            assert_eq!(
                (reply.status, &reply.text[..]),
                (Status::Failed, "the handler threw std::out_of_range")
            );
        }
        assert_eq!(served.replies[9].text, "5");
        assert!(served.output.stderr.contains("9 request(s) panicked or threw"));
    }
}

#[test]
fn a_stack_overflow_names_the_setting() {
    for (server, request) in
        [(rust(), "descend 20000"), (cxx(), "descend 1000000"), (cxx(), "large-frame 0")]
    {
        let (_, output) = attempt(&server, "--stack-size 128KiB", &[request]);
        assert!(!output.status.success());
        assert!(
            output.stderr.contains("overflowed its stack of 128 KiB: raise --stack-size"),
            "{}",
            output.stderr
        );
    }
    assert_eq!(
        serve(&rust(), "--stack-size 16MiB --contexts 1", &["descend 20000"]).replies[0].text,
        "20000"
    );
}
