//! Values that a run did not write.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use concord_net::Status;
use libtest_mimic::Trial;

use crate::mock_network::{Action, Mock};
use crate::mock_server::apply;
use crate::{Folder, assert_has};

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        no_kind_of_write_touches_another_programs_value,
        the_last_key_that_any_thread_inserts_is_checked,
        the_check_only_adds_reads_before_the_run,
        a_replayed_server_keeps_its_values_too,
    ]
}

const LOAD: &str = "load --rate 1k --duration 100ms";
const INSERTS: &str = "recordcount=10\ninsertorder=ordered\ninsertproportion=1\nfieldlength=4\n";

/// What a mock holds, and the payloads that it has been sent.
#[derive(Default)]
struct Store {
    values: BTreeMap<Vec<u8>, Vec<u8>>,
    log: Vec<Vec<u8>>,
}

fn start(scheme: &str, foreign_key: &str) -> (Mock, Arc<Mutex<Store>>) {
    let values = [(foreign_key.into(), b"precious".to_vec())].into();
    let store = Arc::new(Mutex::new(Store { values, log: Vec::new() }));
    let shared = store.clone();
    let mock = Mock::start(scheme, move |_, payload| {
        let mut store = shared.lock().unwrap();
        store.log.push(payload.to_vec());
        Action::Reply(Status::Ok, apply(&mut store.values, payload, false))
    });
    (mock, store)
}

/// Each workload, with a key that it changes.
fn workloads() -> [(String, &'static str); 7] {
    let one_class =
        |op| format!("version = 1\n[keys]\ncount = 9\n[[class]]\nname = 'a'\nop = '{op}'");
    let after_reads = |rows, last| format!("op,key,size\n{}{last}\n", "get,a,9\n".repeat(rows));
    [
        (one_class("get"), "key-000000000008"),
        (one_class("insert"), "key-000000000030"),
        (INSERTS.to_owned(), "user30"),
        (after_reads(20, "get,b,1"), "b"),
        (after_reads(20, "put,b,0"), "b"),
        (after_reads(20, "delete,b,"), "b"),
        // Only the measuring of service times gets this far.
        (after_reads(12_000, "put,b,50"), "b"),
    ]
}

fn no_kind_of_write_touches_another_programs_value() {
    let folder = Folder::new();
    for ((workload, key), scheme) in workloads().into_iter().zip(["tcp", "udp"].iter().cycle()) {
        folder.write("mine", &workload);
        let (mock, store) = start(scheme, key);
        let is_kept = || {
            store
                .lock()
                .unwrap()
                .values
                .get(key.as_bytes())
                .is_some_and(|value| value == b"precious")
        };
        for command in [LOAD, "sweep --slo p50<=1s"] {
            let printed = folder.run(&format!("{command} {} --workload mine", mock.url), 2);
            assert_has(&printed.stderr, &[&format!("key {key:?} has a value"), "--overwrite"]);
            assert!(is_kept() && !printed.stderr.contains("precious"), "{key}");
        }
        folder.run(&format!("{LOAD} {} --workload mine --overwrite", mock.url), 0);
        assert!(!is_kept(), "{key}");
        folder.run(&format!("{LOAD} {} --workload mine --seed 2", mock.url), 0);
    }
}

fn the_last_key_that_any_thread_inserts_is_checked() {
    let folder = Folder::new();
    folder.write("mine", INSERTS);
    let load = |foreign_key: &str, status| {
        let (mock, store) = start("tcp", foreign_key);
        let load =
            "load --rate 40k --duration 100ms --threads 3 --arrivals bursty:50 --workload mine";
        folder.run(&format!("{load} {}", mock.url), status);
        std::mem::take(&mut store.lock().unwrap().values)
    };
    let number = |key: Vec<u8>| String::from_utf8(key).ok()?.strip_prefix("user")?.parse().ok();
    let last: u64 = load("other", 0).into_keys().filter_map(number).max().unwrap();
    for (key, status) in [(format!("user{last}"), 2), (format!("user{}", last + 9_000), 0)] {
        assert_eq!(load(&key, status)[key.as_bytes()], b"precious");
    }
}

fn the_check_only_adds_reads_before_the_run() {
    let folder = Folder::new();
    folder.write("mine", "version = 1\n[keys]\ncount = 9\nvalue_size = 6\n[[class]]\nname = 'a'\nop = 'insert'\nservice_time = '1us'");
    let sent = |flag| {
        let (mock, store) = start("tcp", "other");
        let load = format!("{LOAD} --arrivals uniform --connections 1 --workload mine {flag}");
        folder.run(&format!("{load} {}", mock.url), 0);
        std::mem::take(&mut store.lock().unwrap().log)
    };
    let (checked, unchecked) = (sent(""), sent("--overwrite"));
    let (reads, rest) = checked.split_at(109);
    assert!(reads.iter().all(|payload| payload[0] == b'G'));
    assert_eq!(rest, unchecked);
}

fn a_replayed_server_keeps_its_values_too() {
    let folder = Folder::new();
    for (workload, key) in workloads() {
        folder.write("mine", &workload);
        let printed = folder.run(&format!("{LOAD} --workload mine -- ./mock kv holding={key}"), 2);
        assert_has(&printed.stderr, &[&format!("key {key:?} has a value")]);
    }
    let printed =
        folder.run("analyze interface --metric time --workload mine -- ./mock kv holding=b", 2);
    assert_has(&printed.stderr, &["key \"b\" has a value", "--overwrite"]);
    let baseline = format!("{LOAD} --workload mine --baseline ./mock+kv+holding=b");
    folder.run(&format!("{baseline} -- ./mock kv"), 2);
    folder.run(&format!("{baseline} --overwrite -- ./mock kv"), 0);
}
