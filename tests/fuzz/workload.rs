//! Checks that no workload file, URL, header or rate makes the load generator panic.

#![no_main]

use std::sync::LazyLock;

use concord_loadgen::{Endpoint, Header, Stages, Workload};
use tempfile::TempDir;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| tempfile::tempdir_in(".").unwrap());

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // A payload could name any file of this machine.
    let text = String::from_utf8_lossy(data);
    if !text.contains("file") && !text.contains("\\u") {
        let path = FOLDER.path().join("workload");
        std::fs::write(&path, data).unwrap();
        if let Ok(workload) = Workload::find(path.to_str().unwrap()) {
            let total: f64 = workload.shares().iter().map(|(_, share)| share).sum();
            assert!((total - 1.0).abs() < 1e-9);
        }
    }
    for line in text.lines() {
        if let Ok(endpoint) = line.parse::<Endpoint>() {
            assert!(!endpoint.to_string().contains(['\r', '\n', ' ']));
        }
        if let Ok(stages) = line.parse::<Stages>() {
            assert!(stages.mean_rate().per_second() > 0.0);
        }
        drop(line.parse::<Header>());
    }
});
