//! The simulator against queueing theory, and against an independent simulation.

use std::sync::Arc;

use concord_base::Nanos;
use concord_dispatcher::PolicyName;
use concord_loadgen::report::Run;
use concord_loadgen::{Experiment, MeasuredClass, Observer, Target, Workload};
use concord_sim::{CapacityPlan, Profile, Simulator};

/// One queue, for workers that cost nothing to feed.
fn single_queue(workers: usize, quantum: Option<Nanos>) -> Simulator {
    let mut simulator = Simulator::new(Profile::ideal());
    simulator.workers = workers;
    simulator.dispatcher_works = false;
    simulator.jbsq = 1;
    simulator.quantum = quantum;
    simulator.policy = PolicyName::RoundRobin;
    simulator.contexts = 4_000;
    simulator
}

fn experiment(workload: &str, simulator: &Simulator) -> Experiment {
    simulator.check().unwrap();
    Experiment::new(Workload::find(workload).unwrap(), Target::Model(Arc::new(simulator.clone())))
}

fn run(workload: &str, simulator: &Simulator, rate: f64, requests: f64) -> Run {
    load(&experiment(workload, simulator), rate, requests)
}

fn load(experiment: &Experiment, rate: f64, requests: f64) -> Run {
    let duration = Nanos((requests / rate * 1e9) as u64);
    experiment
        .load(rate.to_string().parse().unwrap(), duration, &mut Observer::default())
        .unwrap()
        .run
}

#[track_caller]
fn assert_near(measured: f64, expected: f64) {
    assert!((measured / expected - 1.0).abs() < 0.04, "{measured}, where theory says {expected}");
}

#[test]
fn one_worker_is_m_m_1() {
    let overall = run("exp-1us", &single_queue(1, None), 700e3, 4e5).overall;
    assert_near(overall.mean_us.unwrap().0, 1.0 / 0.3);
    assert_near(overall.latency_us.unwrap().p95.0, 20_f64.ln() / 0.3);
}

#[test]
fn several_workers_are_m_m_k() {
    let (workers, offered) = (4, 3.0_f64);
    let blocking =
        (1..=workers).fold(1.0, |fewer, count| offered * fewer / (count as f64 + offered * fewer));
    let waiting = blocking / (1.0 - offered / workers as f64 * (1.0 - blocking));
    let overall = run("exp-1us", &single_queue(workers, None), offered * 1e6, 4e5).overall;
    assert_near(overall.mean_us.unwrap().0, 1.0 + waiting / (workers as f64 - offered));
}

#[test]
fn each_of_several_dispatchers_is_m_m_1() {
    let mut simulator = single_queue(4, None);
    simulator.dispatchers = 4;
    simulator.contexts = 1_000;
    assert_near(run("exp-1us", &simulator, 2e6, 4e5).overall.mean_us.unwrap().0, 2.0);
}

/// Every size of request is slowed by 1 / (1 - load).
#[test]
fn a_short_quantum_is_processor_sharing() {
    let run = run("tpcc", &single_queue(1, Some(Nanos(200))), 0.5 / 19.068e-6, 6e4);
    for class in run.classes.values() {
        assert_near(class.summary.mean_us.unwrap().0, 2.0 * class.service_us.unwrap());
    }
}

#[test]
fn costs_add_up_in_an_unloaded_request_and_bound_the_rate() {
    let mut simulator = single_queue(8, None);
    let profile = &mut simulator.profile;
    profile.dispatch_ns = 400.0;
    profile.handoff_ns = 30.0;
    profile.request_ns = 7.0;
    profile.slowdown = 1.5;
    assert_near(run("fixed-1us", &simulator, 1e3, 1e3).overall.latency_us.unwrap().p50.0, 1.767);
    assert_near(run("fixed-1us", &simulator, 5e6, 1e5).completed_rate.per_second(), 2.5e6);
}

/// The shares of all cores that a zero-overhead single-queue simulation found usable, give or take 0.03.
/// This one has as much noise of its own.
#[test]
fn usable_shares_agree_with_the_reference() {
    let quantum = Some(Nanos::from_micros(5));
    let (ycsb, usr) = (("bimodal-ycsb", 50.5e-6, 2e5), ("bimodal-usr", 2.9975e-6, 2e6));
    for ((workload, mean_s, requests), workers, objective, shares) in [
        (ycsb, 2, "p95<=50x", [0.40, 0.89]),
        (usr, 2, "p95<=50x", [0.20, 0.77]),
        (ycsb, 14, "p99.9<=50x", [0.69, 0.95]),
        (usr, 14, "p99.9<=50x", [0.40, 0.95]),
    ] {
        for (quantum, share) in [None, quantum].into_iter().zip(shares) {
            let mut experiment = experiment(workload, &single_queue(workers, quantum));
            experiment.objectives = vec![objective.parse().unwrap()];
            experiment.pooled = true;
            for (offset, is_met) in [(-0.06, true), (0.06, false)] {
                let rate = (share + offset) * workers as f64 / mean_s;
                let run = load(&experiment, rate, requests);
                assert_eq!(
                    run.met, is_met,
                    "{workload}, {workers} workers, {quantum:?}: {:?}",
                    run.objectives
                );
            }
        }
    }
}

/// Each core is away for 1% of the time, and the published design cannot replace its dispatcher.
#[test]
fn short_requests_ride_out_the_stalls_of_either_core() {
    let slowest_short = |policy| {
        let mut simulator = Simulator::new(Profile::ideal());
        simulator.profile.stalls_per_second = 10.0;
        simulator.profile.stalls_us = vec![1_000.0];
        simulator.policy = policy;
        let run = run("bimodal-ycsb", &simulator, 10e3, 2e5);
        run.classes["short"].summary.latency_us.unwrap().p99_9.0
    };
    assert!(slowest_short(PolicyName::NewFirst) < 50.0);
    assert!(slowest_short(PolicyName::AsPublished) > 500.0);
}

#[test]
fn a_plan_has_the_fewest_workers_that_do() {
    let setup =
        |quantum| (experiment("bimodal-ycsb", &single_queue(1, quantum)), single_queue(1, quantum));
    let (setups, duration) =
        ([None, Some(Nanos::from_micros(5))].map(setup), Nanos::from_millis(300));
    let plan = CapacityPlan::find(
        &setups,
        "60k".parse().unwrap(),
        Some(duration),
        &mut Observer::default(),
    )
    .unwrap();
    for (choice, (_, simulator)) in plan.choices.iter().zip(&setups) {
        let fewer = choice.setup.server.as_ref().unwrap().workers as usize - 1;
        assert!(
            choice.run.met
                && !run("bimodal-ycsb", &single_queue(fewer, simulator.quantum), 60e3, 18e3).met
        );
    }
    assert_eq!(plan.best, Some(1));
}

#[test]
fn a_stretch_that_cannot_be_preempted_delays_short_requests_by_its_length() {
    let longest_wait = |workers, stretch_us| {
        let times = [[Nanos::from_micros(1)], [Nanos::from_micros(1_000)]];
        let class = |name, times, stretch| MeasuredClass { name, share: 0.5, times, stretch };
        let classes = [
            class("short", &times[0], Nanos::ZERO),
            class("long", &times[1], Nanos::from_micros(stretch_us)),
        ];
        let workload =
            Workload::of_measured("mix", &classes, vec!["p95<=50x".parse().unwrap()]).unwrap();
        let mut simulator = Simulator::new(Profile::ideal());
        simulator.workers = workers;
        simulator.dispatcher_works = workers == 0;
        let run =
            load(&Experiment::new(workload, Target::Model(Arc::new(simulator))), 600.0, 4_000.0);
        serde_json::to_value(run).unwrap()["classes"]["short"]["latency_us"]["p99.9"]
            .as_f64()
            .unwrap()
    };
    for workers in [0, 1] {
        assert!(
            longest_wait(workers, 0) < 20.0 && (250.0..330.0).contains(&longest_wait(workers, 300))
        );
    }
}
