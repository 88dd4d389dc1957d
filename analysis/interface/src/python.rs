//! An interface as a Python program.

use concord_base::Nanos;

use crate::{
    Cost, Growth, Input, InputNames, Interface, Leaf, Metric, Node, Test, describe_site, printable,
};

/// One level of indentation.
pub const INDENT: &str = "    ";

/// The classes of the values that have a spread.
const ESTIMATES: [&str; 4] = [
    "class Estimate(float):  # nine in ten requests cost from `low` to `high`",
    "    def __new__(cls, value, low, high): self = float.__new__(cls, value); self.low, self.high = value*low, value*high; return self",
    "class Range(Estimate):  # too uncertain to be shown as one number",
    "    def __repr__(self): return f\"{self.low:.0f}..{self.high:.0f}\"",
];

pub(crate) fn program(interface: &Interface) -> String {
    let trees = || interface.by_fields.iter().chain([&interface.tree]);
    let (nodes, leaves) = (trees().flat_map(Node::nodes), trees().flat_map(Node::leaves));
    let tested = nodes
        .filter_map(|node| if let Node::Branch { input, .. } = node { Some(input) } else { None });
    let variables = Vec::from_iter(leaves.flat_map(|leaf| &leaf.variables));
    let inputs = interface
        .fields
        .iter()
        .chain(tested)
        .chain(variables.iter().map(|variable| &variable.input));
    let mut inputs = Vec::from_iter(inputs);
    inputs.sort_by_key(|input| matches!(input, Input::Count(_)));
    let takes_bytes = inputs.iter().any(|input| input.is_of_bytes());
    let has_counts = inputs.iter().any(|input| matches!(input, Input::Count(_)));

    let mut writer = PythonWriter {
        names: InputNames::new(inputs),
        metrics: interface.metrics(),
        lines: Vec::new(),
        symbolic: None,
        shows_spread: true,
    };
    // A resolution may have dropped every count, and left a simpler tree than the one in fields.
    let name = match interface.by_fields.as_ref().filter(|_| has_counts) {
        Some(by_fields) => {
            writer.forward_counts(takes_bytes);
            writer.node(by_fields, 1);
            writer.lines.push(String::new());
            "latency_from_counts"
        }
        None => "latency",
    };
    writer.shows_spread = !has_counts;
    writer.signature(name, takes_bytes);
    writer.node(&interface.tree, 1);

    let mut lines = preamble(interface);
    let has_logarithm = variables.iter().any(|variable| variable.growth == Growth::NLogN);
    lines.extend(has_logarithm.then(|| "from math import log2".to_owned()));
    lines.push("class Unknown(LookupError): ...".to_owned());
    let has_spread = trees()
        .flat_map(Node::leaves)
        .flat_map(|leaf| leaf.costs.values())
        .any(|cost| cost.spread.is_some());
    lines.extend(ESTIMATES.iter().filter(|_| has_spread).map(|&line| line.to_owned()));
    lines.push(String::new());
    [lines, writer.lines].concat().join("\n") + "\n"
}

fn preamble(interface: &Interface) -> Vec<String> {
    let (server, workload) = (&interface.origin.server, &interface.origin.workload);
    let form = match &interface.deployment {
        Some(deployment) => {
            let overall = deployment.overall.iter().map(|(metric, cost)| {
                format!("{}{cost} {}", if metric.is_timed() { "about " } else { "" }, metric.unit())
            });
            format!(
                "p{} under {workload} (of all requests: {})",
                deployment.percentile,
                Vec::from_iter(overall).join(", ")
            )
        }
        None => format!("general case, fitted on {workload}"),
    };
    let resolution = match interface.resolution {
        0 => String::new(),
        resolution => format!(", at a resolution of {resolution} {}", interface.metric.unit()),
    };
    let stretches =
        (interface.classes.iter()).filter(|class| class.longest_stretch.ns > 0).map(|class| {
            format!(
                "Longest stretch of {} without preemption: {}",
                class.name, class.longest_stretch
            )
        });
    let lines = [
        format!("Latency interface of {server}: {form}{resolution}."),
        "Comments give the ranges seen, and the median error on requests that were held out from the fit.".to_owned(),
    ];
    lines.into_iter().chain(stretches).map(|line| comment(&line)).collect()
}

/// One line of comment, which is safe whatever `text` holds.
pub fn comment(text: &str) -> String {
    // On its first two lines, Python would take `coding:` in a user's text for the file's encoding.
    format!("# {}", printable(text).replace("coding:", "coding :").replace("coding=", "coding ="))
}

/// The body of `latency` for a function's interface. Each leaf is one line, which passes its
/// formulas to the Python function named `cost`.
pub fn symbolic_body(tree: &Node, cost: &str, counts_packets: bool) -> Vec<String> {
    let symbolic = Some(SymbolicLeaves { cost: cost.to_owned(), counts_packets });
    let mut writer = PythonWriter {
        names: InputNames::new([]),
        metrics: Metric::SYMBOLIC.to_vec(),
        lines: Vec::new(),
        symbolic,
        shows_spread: false,
    };
    writer.node(tree, 1);
    writer.lines
}

struct SymbolicLeaves {
    cost: String,
    counts_packets: bool,
}

struct PythonWriter {
    names: InputNames,
    metrics: Vec<Metric>,
    lines: Vec<String>,
    symbolic: Option<SymbolicLeaves>,
    /// Whether every formula has its spread, and not only those that are ranges.
    shows_spread: bool,
}

impl PythonWriter {
    fn line(&mut self, depth: usize, text: String) {
        self.lines.push(INDENT.repeat(depth) + &text);
    }

    /// The parameters that come before any count.
    fn parameters(&self, takes_bytes: bool, default: &str) -> Vec<String> {
        let fields = self.names.iter().filter(|(input, _)| matches!(input, Input::Field(_)));
        let request = takes_bytes.then(|| "request".to_owned());
        request.into_iter().chain(fields.map(|(_, name)| format!("{name}{default}"))).collect()
    }

    fn first_parameters(&self, takes_bytes: bool) -> String {
        let options = ["*".to_owned(), format!("metric=\"{}\"", self.metrics[0])];
        [self.parameters(takes_bytes, "=None"), options.into()].concat().join(", ")
    }

    /// Starts the function in fields alone, which leaves a call with counts to the other.
    fn forward_counts(&mut self, takes_bytes: bool) {
        let passed = [self.parameters(takes_bytes, ""), vec!["metric=metric".to_owned()]]
            .concat()
            .join(", ");
        self.lines.push(format!("def latency({}, **_counts):", self.first_parameters(takes_bytes)));
        self.line(1, format!("if _counts: return latency_from_counts({passed}, **_counts)"));
    }

    /// Writes the `def` line. Fields and counts are optional, since a leaf uses only some. Other
    /// keywords are ignored, so that a call for a finer resolution works too.
    fn signature(&mut self, name: &str, takes_bytes: bool) {
        let first = self.first_parameters(takes_bytes);
        let counts = self.names.iter().filter_map(|(input, name)| match input {
            Input::Count(site) => Some((name, describe_site(site))),
            _ => None,
        });
        let counts: Vec<_> = counts.collect();
        let ending = |index| if index == counts.len() { ", **_):" } else { "," };
        self.lines.push(format!("def {name}({first}{}", ending(0)));
        for (index, (name, words)) in (1..).zip(&counts) {
            self.lines.push(format!("{}{name}=None{}  # {words}", INDENT.repeat(3), ending(index)));
        }
    }

    fn node(&mut self, node: &Node, depth: usize) {
        match node {
            _ if let Some(statement) = self.statement(node) => self.line(depth, statement),
            Node::Branch { input, cases, otherwise } => {
                if cases.iter().any(|case| matches!(case.test, Test::Below(_))) {
                    let name = self.names.of(input);
                    let is_missing = match input {
                        Input::Byte(offset) => format!("len(request) <= {offset}"),
                        _ => format!("{name} is None"),
                    };
                    self.line(
                        depth,
                        format!("if {is_missing}: raise Unknown(\"it depends on {name}\")"),
                    );
                }
                for case in cases {
                    if let Some(statement) = self.statement(&case.then) {
                        self.line(
                            depth,
                            format!("if {}: {statement}", self.condition(input, &case.test)),
                        );
                        continue;
                    }
                    let evidence =
                        case.then.as_leaf().map(|leaf| format!("  # {}", self.evidence(leaf)));
                    self.line(
                        depth,
                        format!(
                            "if {}:{}",
                            self.condition(input, &case.test),
                            evidence.unwrap_or_default()
                        ),
                    );
                    match &case.then {
                        Node::Leaf(leaf) => self.formulas(leaf, depth + 1),
                        other => self.node(other, depth + 1),
                    }
                }
                self.node(otherwise, depth);
            }
            Node::Leaf(leaf) => {
                self.line(depth, format!("# {}", self.evidence(leaf)));
                self.formulas(leaf, depth);
            }
            Node::Unknown(reason) => {
                self.line(depth, format!("raise Unknown({})", literal(reason)))
            }
        }
    }

    /// The single statement for a leaf or an unknown in a function's interface. `None` for any
    /// other node.
    fn statement(&self, node: &Node) -> Option<String> {
        let SymbolicLeaves { cost, counts_packets } = self.symbolic.as_ref()?;
        match node {
            Node::Branch { .. } => None,
            Node::Leaf(leaf) => {
                let formulas: Vec<_> = self
                    .metrics
                    .iter()
                    .map(|metric| self.formula(leaf, &leaf.costs[metric]))
                    .collect();
                let Cost { least, most, .. } = leaf.costs[&self.metrics[0]];
                let evidence = counts_packets.then(|| {
                    format!("  # {} packets, of {least}..{most} instructions", leaf.samples)
                });
                Some(format!(
                    "return {cost}({})[metric]{}",
                    formulas.join(", "),
                    evidence.unwrap_or_default()
                ))
            }
            Node::Unknown(reason) => Some(format!("raise Unknown({})", literal(reason))),
        }
    }

    fn condition(&self, input: &Input, test: &Test) -> String {
        let name = self.names.of(input);
        let (name, values): (_, Vec<_>) = match (input, test) {
            (_, Test::Below(bound)) => return format!("{name} < {bound}"),
            (_, Test::Holds(condition)) => return condition.clone(),
            (Input::Byte(offset), Test::Numbers(bytes)) => (
                format!("request[{offset}:{}]", u16::from(*offset) + 1),
                bytes.iter().map(|&byte| format!("b\"{}\"", (byte as u8).escape_ascii())).collect(),
            ),
            (_, Test::Numbers(numbers)) => (name, numbers.iter().map(u64::to_string).collect()),
            (_, Test::Kinds(kinds)) => (name, kinds.iter().map(|kind| literal(kind)).collect()),
        };
        match &values[..] {
            [only] => format!("{name} == {only}"),
            _ => format!("{name} in ({})", values.join(", ")),
        }
    }

    fn evidence(&self, leaf: &Leaf) -> String {
        let mut parts = vec![format!("{} requests", leaf.samples)];
        for variable in &leaf.variables {
            let range =
                format!("{} {}..{}", self.names.of(&variable.input), variable.least, variable.most);
            parts.extend((!parts.contains(&range)).then_some(range));
        }
        let waits = leaf
            .waits
            .iter()
            .map(|(cause, mean)| format!("{} {}", Nanos(*mean as u64), printable(cause)));
        let waits = Vec::from_iter(waits).join(", ");
        parts.join(", ") + &if waits.is_empty() { waits } else { format!("; on average {waits}") }
    }

    fn formulas(&mut self, leaf: &Leaf, depth: usize) {
        for (index, metric) in self.metrics.clone().into_iter().enumerate() {
            let cost = &leaf.costs[&metric];
            let start = if index == 0 { "return dict(" } else { "            " };
            let end = if index + 1 == self.metrics.len() { ")[metric]" } else { "," };
            let unit = if metric.is_timed() { " ns, an estimate" } else { "" };
            let error = cost
                .error
                .map(|error| format!(", error {:.1}%", 100.0 * error))
                .unwrap_or_default();
            let formula = match (self.formula(leaf, cost), cost.range(), cost.spread) {
                (formula, Some([low, high]), _) => format!("Range({formula}, {low}, {high})"),
                (formula, _, Some([low, high])) if self.shows_spread => {
                    format!("Estimate({formula}, {low}, {high})")
                }
                (formula, ..) => formula,
            };
            self.line(
                depth,
                format!(
                    "{start}{metric}={formula}{end}  # {:.0}..{:.0}{unit}{error}",
                    cost.least, cost.most
                ),
            );
        }
    }

    fn formula(&self, leaf: &Leaf, cost: &Cost) -> String {
        let used = leaf
            .variables
            .iter()
            .zip(&cost.coefficients)
            .filter(|(_, coefficient)| **coefficient != 0.0);
        let terms = used.map(|(variable, coefficient)| {
            let name = self.names.of(&variable.input);
            match variable.growth {
                Growth::Linear if *coefficient == 1.0 => name,
                Growth::Linear if *coefficient == -1.0 => format!("-{name}"),
                Growth::Linear => format!("{coefficient}*{name}"),
                Growth::NLogN => format!("{coefficient}*{name}*log2(max({name}, 1))"),
                Growth::Quadratic => format!("{coefficient}*{name}**2"),
            }
        });
        let mut terms: Vec<_> = terms.collect();
        if cost.constant != 0.0 || terms.is_empty() {
            terms.insert(0, cost.constant.to_string());
        }
        terms.join(" + ").replace(" + -", " - ")
    }
}

/// A Python string literal. It is written as JSON, whose escapes Python also understands.
pub fn literal(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
