//! The inputs of a run, as a report shows them.

use std::collections::BTreeMap;

use crate::expr::{Evaluator, Expr, Kind, Model, Source, to_signed};
use crate::world::{IMAGE, Variable, World};

/// Of an object in a report.
pub(super) const MAX_SHOWN_BYTES: u64 = 256;

/// Numbers, and bytes in hexadecimal, by name. What is not here can be anything.
pub(super) type Inputs = BTreeMap<String, String>;

pub(super) fn is_of_kind(node: Expr, kind: Kind) -> bool {
    node.source().is_some_and(|source| source.kind == kind)
}

/// The inputs that go into `read`.
pub(super) fn describe(world: &World<'_>, read: &[Expr], pair: &[Model; 2]) -> [Inputs; 2] {
    let mut touched = BTreeMap::<usize, Vec<u64>>::new();
    for model in pair {
        let mut evaluator = Evaluator::new(model);
        read.iter().for_each(|&expr| _ = evaluator.value_of(expr));
        evaluator
            .touched
            .iter()
            .filter(|(source, _)| matches!(source.kind, Kind::Public | Kind::Secret))
            .for_each(|(source, offset)| touched.entry(source.id).or_default().push(*offset));
    }
    let variables: Vec<_> = read
        .iter()
        .flat_map(|expr| expr.nodes())
        .filter(|&node| {
            node.args.is_empty()
                && (is_of_kind(node, Kind::Public) || is_of_kind(node, Kind::Secret))
        })
        .collect();
    let shifts = read.iter().flat_map(|expr| expr.shifts());
    let placed: Vec<_> =
        shifts.filter_map(Expr::source).filter(|source| source.id != IMAGE).collect();
    pair.each_ref().map(|model| {
        let number = |&variable: &Expr| match (
            &world.variables[variable.source()?.id],
            model.value_of(variable),
        ) {
            (Variable::Number { name, sign }, value) if sign.is_signed() => {
                Some((name.clone(), to_signed(value, variable.width).to_string()))
            }
            (Variable::Number { name, .. }, value) => Some((name.clone(), value.to_string())),
            (&Variable::IsNull(id), value) => {
                (value == 1).then(|| (world.describe(id).replace('`', ""), "null".to_owned()))
            }
        };
        let object = |(&id, offsets): (&usize, &Vec<u64>)| {
            let (byte, last) = (
                |offset| format!("{:02x}", model.byte(world.source(id), offset)),
                offsets.iter().max().copied().unwrap_or(0),
            );
            let bytes = if last < MAX_SHOWN_BYTES {
                format!("hex {}", String::from_iter((0..=last).map(byte)))
            } else {
                let offsets = std::collections::BTreeSet::from_iter(offsets)
                    .into_iter()
                    .take(MAX_SHOWN_BYTES as usize);
                Vec::from_iter(
                    offsets.map(|&offset| format!("[{}]={}", offset as i64, byte(offset))),
                )
                .join(" ")
            };
            (world.describe(id).replace('`', ""), bytes)
        };
        let address = |source: &Source| {
            let name = format!("address of {}", world.describe(source.id).replace('`', ""));
            (name, format!("{:#x}", model.value_of(world.objects[source.id].start())))
        };
        let numbers = variables.iter().filter_map(number);
        numbers.chain(touched.iter().map(object)).chain(placed.iter().map(address)).collect()
    })
}
