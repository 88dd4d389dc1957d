use concord_net::synthetic;

use super::*;
use crate::workload::Origin;

/// Measures 1,000 requests of `bimodal-usr`, one a millisecond, of which every hundredth is long.
/// Each takes twice its work, unless `alter` changes that.
fn measure(objective: &str, alter: impl Fn(Exchange<'_>) -> Exchange<'_>) -> Run {
    let workload = Workload::find("bimodal-usr").unwrap();
    let works = [Nanos(500), Nanos(500_000)];
    let payloads = works.map(|work| synthetic::Request { work, nonce: 0 }.encode());
    let exchanges = (0..1_000).map(|index| {
        let (class, arrival) = (usize::from(index % 100 == 0), index as u64 * 1_000_000);
        let during = arrival..arrival + 2 * works[class].0;
        let exchange = Exchange::answered(index, during, &payloads[class], b"why");
        alter(Exchange { origin: Origin::of_class(class), ..exchange })
    });
    let conditions = Conditions {
        workload: &workload,
        objectives: &[objective.parse().unwrap()],
        service_times: &works.map(|typical| ServiceTime { typical, source: ServiceSource::Work }),
        rate: Rate(1_000.0),
        duration: Nanos::from_millis(1_000),
    };
    run(&conditions, exchanges)
}

#[test]
fn classes_have_their_own_latency_and_slowdown() {
    let run = measure("p95<=2x", |exchange| exchange);
    let p50 = |class: &str| run.classes[class].summary.latency_us.unwrap().p50.0;
    assert_eq!((p50("short"), p50("long")), (1.0, 1_000.0));
    assert_eq!(run.overall.slowdown.unwrap().max.0, 2.0);
    assert!((run.offered_cores - 0.002_997_5).abs() < 1e-9);
    assert!(run.met && !measure("p95<=1.9x", |exchange| exchange).met);
}

#[test]
fn warm_up_is_counted_but_not_sampled() {
    let reject_early = |exchange: Exchange<'_>| (exchange.index < 100).then_some(Status::Rejected);
    let run = measure("max<=2x", |one| one.ended(reject_early(one).or(Some(Status::Ok))));
    assert_eq!((run.overall.counts.sent, run.overall.counts.rejected), (1_000, 100));
    assert_eq!(run.overall.samples, 900);
    assert!(run.met);
}

#[test]
fn starving_the_rare_class_fails_although_the_whole_looks_good() {
    fn starve(exchange: Exchange<'_>) -> Exchange<'_> {
        let is_long = exchange.origin.class() == Some(1);
        exchange.ended(Some(if is_long { Status::Rejected } else { Status::Ok }))
    }
    let run = measure("p95<=50x", starve);
    assert_eq!(run.overall.slowdown.unwrap().p95.0, 2.0);
    let verdicts: Vec<_> = run.objectives.iter().map(|one| (one.class.as_str(), one.met)).collect();
    assert_eq!(verdicts, [("short", true), ("long", false)]);
    assert!(!run.met && measure("short:p95<=1us", starve).met);
}

#[test]
fn every_request_ends_one_way_and_only_completion_is_finite() {
    let endings = [Some(Status::Ok), Some(Status::Rejected), Some(Status::Failed), None];
    let run = measure("p20<=50x", |exchange| exchange.ended(endings[exchange.index % 4]));
    let Counts { sent, completed, rejected, failed, lost, .. } = run.overall.counts;
    assert_eq!([sent, completed, rejected, failed, lost], [1_000, 250, 250, 250, 250]);
    assert_eq!(run.overall.latency_us.unwrap().p50.0, f64::INFINITY);
    assert_eq!(run.first_failure.unwrap(), r#"request 2 (short, due at 2ms): "why""#);
    assert!(run.objectives.iter().all(|verdict| verdict.met));
    assert!(run.backlog.growing && !run.met);
}
