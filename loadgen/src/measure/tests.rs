use super::*;
use crate::report::{Counts, ServiceSource};

/// Measures `count` of 1,000 requests of `bimodal-usr`, one a millisecond, of which every hundredth is
/// long. Each takes twice its work, and ends as `ending` says. Two threads share them.
fn measure_first(count: usize, objective: &str, ending: impl Fn(usize) -> Option<Status>) -> Run {
    let works = [Nanos(500), Nanos(500_000)];
    let conditions = Conditions {
        workload: &Workload::find("bimodal-usr").unwrap(),
        objectives: &[objective.parse().unwrap()],
        service_times: &works
            .map(|typical| Some(ServiceTime::steady(typical, ServiceSource::Work))),
        rate: Rate(1_000.0),
        duration: Nanos::from_millis(1_000),
        seed: 1,
        pooled: false,
    };
    let first = Meter::new(conditions);
    let mut meters = [first.split(), first];
    meters[1].record_pause(Nanos::from_millis(240)..Nanos::from_millis(270), 2);
    for index in 0..count {
        let (class, arrival) = (usize::from(index % 100 == 0), Nanos::from_millis(index as u64));
        let reply = ending(index).map(|status| (status, works[class] * 2));
        let sample = Sample { class, arrival, work: Some(works[class]), reply, preemptions: None };
        meters[index % 2].record(&sample, || index.to_string());
    }
    let [mut meter, other] = meters;
    meter.merge(other);
    meter.finish((count < 1_000).then_some(Nanos::from_millis(count as u64)))
}

fn measure(objective: &str, ending: impl Fn(usize) -> Option<Status>) -> Run {
    measure_first(1_000, objective, ending)
}

fn rejected_if(is_rejected: bool) -> Option<Status> {
    Some(if is_rejected { Status::Rejected } else { Status::Ok })
}

#[test]
fn classes_have_their_own_latency_and_slowdown() {
    let run = measure("p95<=2x", |_| Some(Status::Ok));
    let p50 = |class: &str| run.classes[class].summary.latency_us.unwrap().p50.0;
    assert_eq!((p50("short"), p50("long")), (1.0, 1_000.0));
    assert_eq!((run.overall.slowdown.unwrap().max.0, run.completed_rate), (2.0, Rate(1_000.0)));
    assert!((run.overall.mean_us.unwrap().0 - 10.99).abs() < 0.01);
    assert!((run.offered_cores.unwrap() - 0.002_997_5).abs() < 1e-9);
    assert!(run.met && !measure("p95<=1.9x", |_| Some(Status::Ok)).met);
}

#[test]
fn warm_up_is_counted_but_not_sampled() {
    let run = measure("max<=2x", |index| rejected_if(index < 100));
    assert_eq!((run.overall.counts.sent, run.overall.counts.rejected), (1_000, 100));
    assert_eq!(run.overall.samples, 900);
    assert!(run.met);
}

#[test]
fn an_interrupted_run_keeps_its_warm_up_only_if_it_has_little_else() {
    for (count, samples) in [(50, 50), (150, 150), (500, 400)] {
        let run = measure_first(count, "max<=2x", |_| Some(Status::Ok));
        assert_eq!(
            (run.overall.samples, run.duration_s, run.interrupted),
            (samples, count as f64 / 1e3, true)
        );
        assert_eq!((run.completed_rate, run.met, run.backlog), (Rate(1_000.0), false, None));
    }
}

#[test]
fn starving_the_rare_class_fails_although_the_whole_looks_good() {
    let starve = |index| rejected_if(index % 100 == 0);
    let run = measure("p95<=50x", starve);
    assert_eq!(run.overall.slowdown.unwrap().p95.0, 2.0);
    let verdicts: Vec<_> = run.objectives.iter().map(|one| (one.class.as_str(), one.met)).collect();
    assert_eq!(verdicts, [("short", true), ("long", false)]);
    assert!(!run.met && measure("short:p95<=1us", starve).met);
}

#[test]
fn every_request_ends_one_way_and_only_completion_is_finite() {
    let endings = [Some(Status::Ok), Some(Status::Rejected), Some(Status::Failed), None];
    let run = measure("p20<=50x", |index| endings[index % 4]);
    let Counts { sent, completed, rejected, failed, lost, .. } = run.overall.counts;
    assert_eq!([sent, completed, rejected, failed, lost], [1_000, 250, 250, 250, 250]);
    assert_eq!(run.overall.latency_us.unwrap().p50.0, f64::INFINITY);
    assert_eq!(
        [&run.first_rejection, &run.first_failure].map(|text| text.as_deref().unwrap()),
        ["1", "2"]
    );
    assert!(run.objectives.iter().all(|verdict| verdict.met));
    assert!(run.is_backlog_growing() && !run.met);
}

#[test]
fn the_timeline_puts_each_request_and_each_pause_where_it_was() {
    let run = measure("p95<=50x", |index| (!(300..420).contains(&index)).then_some(Status::Ok));
    let lost: Vec<_> = run.timeline.iter().map(|slice| slice.overall.counts.lost).collect();
    assert_eq!((lost.len(), &lost[5..10]), (20, &[0, 50, 50, 20, 0][..]));
    let p50 =
        |index: usize, class: &str| run.timeline[index].classes[class].latency_us.unwrap().p50.0;
    assert_eq!([p50(2, "short"), p50(2, "long"), p50(6, "short")], [1.0, 1_000.0, f64::INFINITY]);

    let paused = |index: usize| run.timeline[index].disturbance.unwrap().paused_share;
    assert_eq!([3, 4, 5, 6].map(paused), [0.0, 0.1, 0.2, 0.0]);
    let whole = run.disturbance.unwrap();
    assert_eq!(
        (whole.paused_share, whole.longest_pause_us, whole.disturbed),
        (0.015, 30_000.0, true)
    );
    assert!(!measure("p50<=50x", |_| Some(Status::Ok)).disturbance.unwrap().disturbed);
}
