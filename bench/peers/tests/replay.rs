//! Each peer answers every request, and rightly.

use concord_base::Nanos;
use concord_loadgen::{Experiment, Observer, ServerCommand, Target, Workload};

#[test]
fn every_scheduler_serves_both_applications() {
    for scheduler in ["single-queue", "partitioned", "thread-pool", "tokio", "tokio-blocking"] {
        for (application, operation) in [
            ("synthetic", "service_time = { exponential = '50us' }"),
            ("leveldb", "op = 'put'\n[[class]]\nname = 'b'\nop = 'scan'\n[keys]\ncount = 20"),
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, format!("version = 1\n[[class]]\nname = 'a'\n{operation}"))
                .unwrap();
            let server =
                ServerCommand::from_words([env!("CARGO_BIN_EXE_peer"), application, scheduler])
                    .unwrap();
            let experiment = Experiment::new(
                Workload::find(file.path().to_str().unwrap()).unwrap(),
                Target::Replay(server),
            );
            let report = experiment
                .load("2k".parse().unwrap(), Nanos::from_millis(100), &mut Observer::default())
                .unwrap();
            let counts = report.run.overall.counts;
            assert!(
                counts.sent > 100 && counts.completed == counts.sent,
                "{scheduler} {application}: {counts}"
            );
        }
    }
}
