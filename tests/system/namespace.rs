//! Networks of a test's own.

use std::process::Command;

use rustix::thread::UnshareFlags;

use crate::running::can_run;

/// Runs `test` on a thread in a new network namespace, which its children inherit, if the user may make one.
/// Nothing can be downloaded there, so build first.
pub(crate) fn run(test: impl FnOnce() + Send) {
    if can_run(Command::new("unshare").args(["--net", "ip", "link", "set", "lo", "up"])) {
        within_new(test);
    }
}

pub(crate) fn within_new<T: Send>(action: impl FnOnce() -> T + Send) -> T {
    let enter_and_act = || {
        // SAFETY: only the sharing of descriptors is unsafe to end, and this ends another kind.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
        ip("link set lo up");
        action()
    };
    std::thread::scope(|scope| scope.spawn(enter_and_act).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

pub(crate) fn ip(arguments: &str) -> String {
    tool("ip", arguments)
}

pub(crate) fn tool(name: &str, arguments: &str) -> String {
    let output = Command::new(name).args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "{name} {arguments}: {}", output.stderr.escape_ascii());
    String::from_utf8(output.stdout).unwrap()
}

/// Gives this namespace the interface `server`, without an address. Its peer `client`, at 10.0.0.2, is in another,
/// where `action` runs. That lasts as long as any socket that is made there.
pub(crate) fn across_a_link<T: Send>(queues: usize, action: impl FnOnce() -> T + Send) -> T {
    let here = rustix::thread::gettid().as_raw_nonzero();
    let result = within_new(|| {
        let queues = format!("numrxqueues {queues} numtxqueues {queues}");
        ip(&format!("link add client {queues} type veth peer name server {queues} netns {here}"));
        ip("address add 10.0.0.2/24 dev client");
        ip("link set client up");
        action()
    });
    ip("link set server up");
    result
}
