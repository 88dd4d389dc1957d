//! The workloads of the Concord paper's evaluation.

use concord_dispatcher::Nanos;

use super::{Class, DEFAULT_OBJECTIVE, Protocol, Shape, Workload};

pub(super) fn all() -> impl Iterator<Item = Workload> {
    let exponential = Shape::ExponentialWork { mean: Nanos(1_000) };
    let tpcc = vec![
        fixed("payment", 44.0, 5_700),
        fixed("order-status", 4.0, 6_000),
        fixed("new-order", 44.0, 20_000),
        fixed("delivery", 4.0, 88_000),
        fixed("stock-level", 4.0, 100_000),
    ];
    [
        synthetic("bimodal-ycsb", vec![fixed("short", 50.0, 1_000), fixed("long", 50.0, 100_000)]),
        synthetic("bimodal-usr", vec![fixed("short", 99.5, 500), fixed("long", 0.5, 500_000)]),
        synthetic("fixed-1us", vec![fixed("fixed", 100.0, 1_000)]),
        synthetic("exp-1us", vec![class("exponential", 100.0, exponential)]),
        Workload { advised_quantum: Some(Nanos::from_micros(10)), ..synthetic("tpcc", tpcc) },
        key_value(
            "get-scan",
            vec![class("GET", 50.0, Shape::Get), class("SCAN", 50.0, Shape::ScanAll)],
        ),
        key_value(
            "zippydb",
            vec![
                class("GET", 78.0, Shape::Get),
                class("PUT", 13.0, Shape::Put),
                class("DELETE", 6.0, Shape::Delete),
                class("SCAN", 3.0, Shape::ScanAll),
            ],
        ),
    ]
    .into_iter()
}

fn class(name: &str, weight: f64, shape: Shape) -> Class {
    let service_time = match shape {
        Shape::FixedWork(mean) | Shape::ExponentialWork { mean } => Some(mean),
        _ => None,
    };
    Class { name: name.to_owned(), weight, shape, service_time }
}

fn fixed(name: &str, weight: f64, work_ns: u64) -> Class {
    class(name, weight, Shape::FixedWork(Nanos(work_ns)))
}

fn synthetic(name: &str, classes: Vec<Class>) -> Workload {
    workload(name, Protocol::Synthetic, classes, vec![DEFAULT_OBJECTIVE.to_owned()])
}

fn key_value(name: &str, classes: Vec<Class>) -> Workload {
    // A GET is so short that a limit on its slowdown would mostly measure the dispatcher.
    let objectives = classes.iter().map(|class| match class.shape {
        Shape::Get => format!("{}:p95<=30us", class.name),
        _ => format!("{}:{DEFAULT_OBJECTIVE}", class.name),
    });
    let objectives = objectives.collect();
    workload(name, Protocol::KeyValue, classes, objectives)
}

fn workload(
    name: &str,
    protocol: Protocol,
    classes: Vec<Class>,
    objectives: Vec<String>,
) -> Workload {
    let objectives =
        objectives.iter().map(|text| text.parse().expect("built-in objectives parse")).collect();
    Workload { name: name.to_owned(), classes, protocol, objectives, advised_quantum: None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_class_has_a_percentage_and_one_objective() {
        for workload in all() {
            assert_eq!(workload.classes.iter().map(|class| class.weight).sum::<f64>(), 100.0);
            for class in &workload.classes {
                let binding = workload.objectives.iter().filter(|slo| slo.binds(&class.name));
                assert_eq!(binding.count(), 1, "{} {}", workload.name, class.name);
            }
        }
    }

    #[test]
    fn a_misspelt_name_gets_a_suggestion() {
        let message = Workload::find("zipydb").unwrap_err().to_string();
        assert!(message.ends_with("did you mean `zippydb`?"), "{message}");
    }
}
