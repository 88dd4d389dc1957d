//! What surrounds the expressions in a Python file: helpers, a signature, and local definitions.

use std::collections::{BTreeMap, BTreeSet};

use concord_analysis_interface::Identifiers;
use concord_analysis_interface::python::INDENT;

use super::Printer;
use crate::expr::{Expr, Op, to_signed};
use crate::program::{Sign, TypeKind};
use crate::stand_ins;
use crate::world::{InputVariable, ObjectOrigin};

/// The names of functions that expressions call. An argument may have taken the usual one.
pub(super) struct Helpers {
    pub(super) little: String,
    pub(super) big: String,
    pub(super) signed: String,
    pub(super) swap: String,
    pub(super) divide: String,
    pub(super) first: String,
    pub(super) total: String,
    cache: String,
}

impl Helpers {
    pub(super) fn new(identifiers: &mut Identifiers) -> Self {
        let [little, big, signed, swap, divide, first, total, cache] =
            ["le", "be", "signed", "swap", "divide", "first", "total", "cache"]
                .map(|name| identifiers.fresh(name));
        Self { little, big, signed, swap, divide, first, total, cache }
    }

    /// Each name with what follows it in its definition.
    fn definitions(&self) -> [(&String, &str); 7] {
        [
            (
                &self.little,
                r#"(data, at, count): return int.from_bytes(data[at:at + count], "little")"#,
            ),
            (&self.big, r#"(data, at, count): return int.from_bytes(data[at:at + count], "big")"#),
            (
                &self.signed,
                "(value, bits): return (value + 2**(bits - 1)) % 2**bits - 2**(bits - 1)",
            ),
            (
                &self.swap,
                r#"(value, count): return int.from_bytes(value.to_bytes(count, "little"), "big")"#,
            ),
            (
                &self.divide,
                "(a, b): return (quotient := abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)), a - quotient*b",
            ),
            (&self.first, "(count, holds): return next(filter(holds, range(count)), count)"),
            (&self.total, "(count, each): return sum(map(each, range(count)))"),
        ]
    }
}

#[derive(Default)]
pub(super) struct Definitions {
    all: Vec<Definition>,
    by_code: rustc_hash::FxHashMap<String, usize>,
    /// The variables that `CONCORD_NAME` has named.
    pub(super) renamed: Vec<String>,
    /// The keyword of each named cost.
    costs: BTreeMap<String, String>,
}

pub(super) struct Definition {
    name: String,
    code: String,
    scope: Scope,
}

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Module,
    /// The fields of one header share a line.
    Header(usize),
    /// A function that is evaluated when it is needed, and once.
    Lazy,
}

/// The identifiers in `lines`, except attribute names.
fn words<'a>(lines: impl IntoIterator<Item = &'a String>) -> impl Iterator<Item = &'a str> {
    let dotted = lines.into_iter().flat_map(|line| {
        line.split(|letter: char| !letter.is_alphanumeric() && !"_.".contains(letter))
    });
    dotted.filter_map(|path| path.split('.').next())
}

impl Printer<'_, '_> {
    fn add_definition(&mut self, wanted: &str, code: String, scope: Scope) -> String {
        let Definitions { all, by_code, .. } = &mut self.definitions;
        let index = *by_code.entry(format!("{wanted} {code}")).or_insert_with(|| {
            all.push(Definition { name: self.world.identifiers.fresh(wanted), code, scope });
            all.len() - 1
        });
        all[index].name.clone()
    }

    /// A call that gives the value of `code`, which is the text of `expr`.
    pub(super) fn define(&mut self, wanted: &str, code: String, expr: Expr) -> String {
        let free = self.indices.iter().filter(|index| expr.depends_on(index.0));
        let indices = Vec::from_iter(free.map(|index| &index.1[..])).join(", ");
        let lambda =
            format!("{}({}: {code})", self.helpers.cache, format!("lambda {indices}").trim_end());
        format!("{}({indices})", self.add_definition(wanted, lambda, Scope::Lazy))
    }

    pub(super) fn define_field(&mut self, wanted: &str, code: String, header: usize) -> String {
        self.add_definition(wanted, code, Scope::Header(header))
    }

    pub(super) fn named_cost(&mut self, name: &str) -> String {
        let keyword = self.definitions.costs.entry(name.to_owned());
        keyword.or_insert_with(|| self.world.identifiers.fresh(name)).clone()
    }

    pub(crate) fn has_named_costs(&self) -> bool {
        !self.definitions.costs.is_empty()
    }

    pub(super) fn define_table(&mut self, bytes: &[u8]) -> String {
        let digits = String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
        self.add_definition("table", format!("bytes.fromhex(\"{digits}\")"), Scope::Module)
    }

    /// The definitions that `body` needs, and every identifier in them and in `body`.
    pub(super) fn needed<'a>(
        &'a self,
        body: &'a [String],
    ) -> (Vec<&'a Definition>, BTreeSet<&'a str>) {
        let (mut used, mut needed) = (BTreeSet::from_iter(words(body)), Vec::new());
        // A definition uses only earlier ones, so one pass backwards finds all.
        for definition in self.definitions.all.iter().rev() {
            if used.contains(&definition.name[..]) {
                used.extend(words([&definition.code]));
                needed.push(definition);
            }
        }
        needed.reverse();
        (needed, used)
    }

    /// The condition, followed by the definitions of the generated names in it.
    pub(crate) fn explained(&self, condition: String) -> String {
        let lines = [condition];
        let lazy =
            self.needed(&lines).0.into_iter().filter(|definition| definition.scope == Scope::Lazy);
        lazy.fold(lines[0].clone(), |text, lazy| {
            format!("{text}, where {} = {}", lazy.name, lazy.code)
        })
    }

    /// The imports, helpers and tables that `body` needs.
    pub(crate) fn prelude(&self, body: &[String]) -> Vec<String> {
        let ((needed, used), cache) = (self.needed(body), &self.helpers.cache);
        let import =
            if cache == "cache" { "cache".to_owned() } else { format!("cache as {cache}") };
        let mut lines = Vec::from_iter(
            used.contains(&cache[..]).then(|| format!("from functools import {import}")),
        );
        lines.push("class Unknown(LookupError): ...".to_owned());
        let helpers =
            self.helpers.definitions().into_iter().filter(|helper| used.contains(&helper.0[..]));
        lines.extend(helpers.map(|(name, rest)| format!("def {name}{rest}")));
        lines.extend(
            needed
                .iter()
                .filter(|definition| definition.scope == Scope::Module)
                .map(|table| format!("{} = {}", table.name, table.code)),
        );
        lines
    }

    /// A function with this `body`. It takes the entry's arguments, and then by keyword `options`
    /// and whatever state and counters `body` reads.
    pub(crate) fn function(&self, name: &str, options: &[&str], body: &[String]) -> Vec<String> {
        let (needed, used) = self.needed(body);
        let mut keywords: Vec<_> = options.iter().map(|&option| option.to_owned()).collect();
        keywords.extend(
            self.state()
                .into_iter()
                .filter(|state| used.contains(&state.0[..]))
                .map(|(name, default)| format!("{name}={default}")),
        );
        let arguments = self.call.arguments.iter().map(|argument| argument.name.clone());
        let parameters: Vec<_> = arguments
            .chain((!keywords.is_empty()).then(|| "*".to_owned()))
            .chain(keywords)
            .collect();
        let counters = self.counters_in(body);
        let ending = |index| if index == counters.len() { ", **_):" } else { "," };
        let first = format!("def {name}({}{}", parameters.join(", "), ending(0));
        let mut lines = vec![String::new(), first.replace("(, ", "(")];
        for (index, counter) in (1..).zip(&counters) {
            lines.push(INDENT.repeat(3) + &counter.parameter(ending(index)));
        }

        let header = |definition: &&Definition| {
            if let Scope::Header(rank) = definition.scope { Some(rank) } else { None }
        };
        for rank in BTreeSet::from_iter(needed.iter().filter_map(header)) {
            let fields = needed.iter().filter(|definition| definition.scope == Scope::Header(rank));
            let (names, codes): (Vec<_>, Vec<_>) =
                fields.map(|field| (&field.name[..], &field.code[..])).unzip();
            lines.push(format!("{INDENT}{} = {}", names.join(", "), codes.join(", ")));
        }
        lines.extend(
            needed
                .iter()
                .filter(|definition| definition.scope == Scope::Lazy)
                .map(|lazy| format!("{INDENT}{} = {}", lazy.name, lazy.code)),
        );
        [&lines[..], body].concat()
    }

    /// The keywords for state, with their defaults: a global number's initial value, or the least
    /// that a contract allows.
    fn state(&self) -> Vec<(String, String)> {
        let is_argument =
            |id| self.call.arguments.iter().any(|argument| argument.object == Some(id));
        let objects =
            self.world.objects.iter().enumerate().filter(|&(id, _)| !is_argument(id)).filter_map(
                |(_, object)| {
                    let (ObjectOrigin::Global(name) | ObjectOrigin::Pointee(name)) = &object.origin
                    else {
                        return None;
                    };
                    let ty = self.world.program.types.get(object.ty);
                    let default = match ty.form {
                        TypeKind::Integer(sign)
                            if object.size == Some(Expr::word(ty.bytes)) && ty.bytes <= 8 =>
                        {
                            let first = Expr::plain(
                                Op::ConstantTable(object.image),
                                8 * ty.bytes as u32,
                                &[Expr::word(0)],
                            );
                            if sign == Sign::Signed {
                                to_signed(first.least, first.width).to_string()
                            } else {
                                first.least.to_string()
                            }
                        }
                        _ => "None".to_owned(),
                    };
                    Some((name.clone(), default))
                },
            );
        let mut unknowns: Vec<_> = self.world.unknown_numbers().collect();
        unknowns.sort_by_key(|unknown| unknown.id);
        let numbers = unknowns.into_iter().filter_map(|unknown| {
            match &self.world.variables[unknown.source()?.id] {
                InputVariable::Number { name, .. } => {
                    Some((name.clone(), unknown.least.to_string()))
                }
                _ => None,
            }
        });
        let costs = self.definitions.costs.iter();
        let costs = costs.map(|(name, keyword)| (keyword.clone(), stand_ins::default(name)));
        numbers.chain(objects).chain(costs).collect()
    }
}
