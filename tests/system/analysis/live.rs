//! Interfaces from the real traffic of a running program.

use super::*;
use crate::run::{answer, query};
use crate::running::{Running, eventually};

fn desk(counts: &str, flags: &[&str]) -> Desk {
    let desk = Desk(Project::empty());
    let mut cc = desk.0.command("concord-cc");
    cc.env("CONCORD_COUNT", counts)
        .args(["-O2", "-Wall", "-Werror"])
        .arg(build::source("servers/live.c"));
    succeed(cc.args(flags).args(["-o", "server"]));
    desk
}

impl Desk {
    fn analyze_live(&self, server: &Running, words: &str) -> Command {
        let address = eventually("the metrics' address", || server.addresses("http").pop());
        let mut concord = self.0.command("concord");
        concord.arg("analyze").args(words.split(' ')).args(["--live", &address.to_string()]);
        concord
    }

    /// Makes `live.py`, and checks all that `live.c` is known to do.
    #[track_caller]
    fn assert_understood(&self, server: &Running) {
        let program = answer(&mut self.analyze_live(server, "interface --duration 3s -o live.py"));
        let holds = |claim: &str| {
            let printed = self.python(&format!("from live import *\nprint({claim})"));
            assert_eq!(printed, "True", "{claim}\n{program}");
        };
        holds(
            "isinstance(latency('work'), Range) and latency('work').high > 3 * latency('work').low",
        );
        holds("latency('work', churn_turns=128000) > 3 * latency('work', churn_turns=8000)");
        holds("latency('nap', metric='latency') > 2e6 > 4 * latency('nap')");
        assert!(
            program.contains("ms sleeping") && !self.read("live.json").contains("secret"),
            "{program}"
        );
    }
}

#[test]
fn a_server_is_sampled_while_it_serves() {
    let desk = desk("1", &["-lconcord"]);
    let server = Running::start(&mut desk.0.command("./server"), "--tcp 0");
    let idle = query(&mut desk.analyze_live(&server, "interface --duration 20ms"));
    assert!(
        idle.status.code() == Some(2) && idle.stderr.contains("began no request"),
        "{}",
        idle.stderr
    );

    let class =
        |name| format!("[[class]]\nname = '{name}'\npayloads = [{{ text = '{name} secret' }}]\n");
    fs::write(desk.0.path("mix.toml"), format!("version = 1\n{}{}", class("work"), class("nap")))
        .unwrap();
    let words =
        format!("load --workload mix.toml --rate 600 --duration 60s tcp://{}", server.tcp());
    let _load = Running::spawn(desk.0.command("concord").args(words.split(' ')));
    desk.assert_understood(&server);
    answer(&mut desk.analyze_live(&server, "check live.py --duration 1s --tolerance off"));
    let explained =
        answer(&mut desk.analyze_live(&server, "explain --duration 2s --percentile 90"));
    assert!(explained.contains("churn_turns"), "{explained}");
    let refused = query(&mut desk.analyze_live(&server, "interface --samples 5"));
    assert!(refused.stderr.contains("--samples"), "{}", refused.stderr);
    let refused = query(&mut desk.analyze_live(&server, "interface --metric instructions"));
    assert!(refused.stderr.contains("can only be timed"), "{}", refused.stderr);
}

#[test]
fn an_embedded_runtime_is_sampled() {
    let desk = desk("1", &["-lconcord"]);
    desk.assert_understood(&Running::spawn(desk.0.command("./server").arg("embedded")));
}

#[test]
fn the_threads_of_an_unchanged_program_are_sampled() {
    let desk = desk("1", &["-DPLAIN"]);
    let words = ["run", "--metrics", "0", "--", "./server"];
    desk.assert_understood(&Running::spawn(desk.0.command("concord").args(words)));
}

#[test]
fn a_thread_that_serves_one_request_is_sampled_under_its_name_and_one_that_stays_at_home_is_not() {
    let desk = desk("1", &["-DPLAIN"]);
    let words = ["run", "--metrics", "0", "--", "./server", "fresh"];
    desk.assert_understood(&Running::spawn(desk.0.command("concord").args(words)));
    let program = desk.read("live.py");
    assert!(!program.contains(r#"== "":"#) && !program.contains(r#""home""#), "{program}");
}

#[test]
fn an_ordinary_build_gives_the_form_in_fields() {
    let desk = desk("0", &["-lconcord"]);
    let server = Running::spawn(desk.0.command("./server").arg("embedded"));
    let ran = query(&mut desk.analyze_live(&server, "interface --duration 1s"));
    assert!(
        ran.stdout.contains("Range(") && ran.stderr.contains("without CONCORD_COUNT"),
        "{}{}",
        ran.stdout,
        ran.stderr
    );
}
