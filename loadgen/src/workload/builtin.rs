//! The workloads of the Concord paper's evaluation.

use concord_base::Nanos;

use super::keys::KeyFormat;
use super::{
    Amount, Class, DEFAULT_OBJECTIVE, KeySpace, Popularity, Protocol, Shape, Verb, Workload,
};

const KEYS: u64 = 15_000;
const KEY_BYTES: usize = 16;
const VALUE_BYTES: u64 = 32;

pub(super) fn all() -> impl Iterator<Item = Workload> {
    let exponential = Shape::Work(Amount::exponential(1_000));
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
        synthetic("exp-1us", vec![Class::new("exponential", 100.0, exponential)]),
        Workload { advised_quantum: Some(Nanos::from_micros(10)), ..synthetic("tpcc", tpcc) },
        key_value(
            "get-scan",
            vec![
                Class::new("GET", 50.0, keyed(Verb::Get)),
                Class::new("SCAN", 50.0, Shape::ScanAll),
            ],
        ),
        key_value(
            "zippydb",
            vec![
                Class::new("GET", 78.0, keyed(Verb::Get)),
                Class::new("PUT", 13.0, keyed(Verb::Put)),
                Class::new("DELETE", 6.0, keyed(Verb::Delete)),
                Class::new("SCAN", 3.0, Shape::ScanAll),
            ],
        ),
    ]
    .into_iter()
}

fn fixed(name: &str, weight: f64, work_ns: u64) -> Class {
    Class::new(name, weight, Shape::Work(Amount::fixed(work_ns)))
}

fn keyed(verb: Verb) -> Shape {
    Shape::Keyed { verb, popularity: Popularity::Uniform, amount: Amount::fixed(VALUE_BYTES) }
}

fn synthetic(name: &str, classes: Vec<Class>) -> Workload {
    Workload::new(name.to_owned(), Protocol::Synthetic, classes)
}

fn key_value(name: &str, classes: Vec<Class>) -> Workload {
    // A GET is so short that a limit on its slowdown would mostly measure the dispatcher.
    let objective = |class: &Class| {
        let bound = if class.shape == keyed(Verb::Get) { "p95<=30us" } else { DEFAULT_OBJECTIVE };
        format!("{}:{bound}", class.name).parse().expect("built-in objectives parse")
    };
    let (format, value_size) = (KeyFormat::sized(KEY_BYTES), Amount::fixed(VALUE_BYTES));
    let protocol = Protocol::KeyValue(KeySpace { count: KEYS, format, value_size });
    Workload {
        objectives: classes.iter().map(objective).collect(),
        ..Workload::new(name.to_owned(), protocol, classes)
    }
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
