//! The inputs of a run, as a report shows them.

use std::collections::BTreeMap;

use crate::expr::{Assignment, Evaluator, Expr, Source, SourceKind, to_signed};
use crate::world::{IMAGE, InputVariable, World};

/// A report shows at most this many bytes of an object.
pub(super) const MAX_SHOWN_BYTES: u64 = 256;

/// Numbers, and bytes in hexadecimal, by name. What is not here can be anything.
pub(super) type ShownInputs = BTreeMap<String, String>;

pub(super) fn is_of_kind(node: Expr, kind: SourceKind) -> bool {
    node.source().is_some_and(|source| source.kind == kind)
}

/// For each of two runs, the values of the inputs that the expressions in `read` depend on.
pub(super) fn describe(
    world: &World<'_>,
    read: &[Expr],
    pair: &[Assignment; 2],
) -> [ShownInputs; 2] {
    let mut touched = BTreeMap::<usize, Vec<u64>>::new();
    for assignment in pair {
        let mut evaluator = Evaluator::new(assignment);
        read.iter().for_each(|&expr| _ = evaluator.value_of(expr));
        evaluator
            .touched
            .iter()
            .filter(|(source, _)| matches!(source.kind, SourceKind::Public | SourceKind::Secret))
            .for_each(|(source, offset)| touched.entry(source.id).or_default().push(*offset));
    }
    let variables: Vec<_> = read
        .iter()
        .flat_map(|expr| expr.nodes())
        .filter(|&node| {
            node.args.is_empty()
                && (is_of_kind(node, SourceKind::Public) || is_of_kind(node, SourceKind::Secret))
        })
        .collect();
    let slides = read.iter().flat_map(|expr| expr.slides());
    let placed: Vec<_> =
        slides.filter_map(Expr::source).filter(|source| source.id != IMAGE).collect();
    pair.each_ref().map(|assignment| {
        let number = |&variable: &Expr| match (
            &world.variables[variable.source()?.id],
            assignment.value_of(variable),
        ) {
            (InputVariable::Number { name, sign }, value) if sign.is_signed() => {
                Some((name.clone(), to_signed(value, variable.width).to_string()))
            }
            (InputVariable::Number { name, .. }, value) => Some((name.clone(), value.to_string())),
            (&InputVariable::Length(id), value) => Some((
                format!("length of {}", world.describe(id).replace('`', "")),
                value.to_string(),
            )),
            (InputVariable::Counter(_), _) => None,
            (&InputVariable::IsNull(id), value) => {
                (value == 1).then(|| (world.describe(id).replace('`', ""), "null".to_owned()))
            }
        };
        let object = |(&id, offsets): (&usize, &Vec<u64>)| {
            let (byte, last) = (
                |offset| format!("{:02x}", assignment.byte(world.source(id), offset)),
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
            (name, format!("{:#x}", assignment.value_of(world.objects[source.id].start())))
        };
        let numbers = variables.iter().filter_map(number);
        numbers.chain(touched.iter().map(object)).chain(placed.iter().map(address)).collect()
    })
}
