//! Z3, as a child process.

mod smt;

use std::fmt::Write as _;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use crate::Error;
use crate::expr::{Assignment, Evaluator, Expr, Op};

const MEMORY_MB: u32 = 4096;
/// The timeout for a query whose failure is harmless, such as one that simplifies the output.
const SHORT_QUERY_TIMEOUT: Duration = Duration::from_millis(300);
/// How long Z3 may overrun its own timeout before it is replaced.
const TIMEOUT_GRACE: Duration = Duration::from_millis(500);
/// After this long, Z3 restarts a query in its non-incremental solver, which has the
/// simplifications that products and quotients need.
const INCREMENTAL_MS: u32 = 40;
const END: &str = "end of answer";

/// What holds on a path, with an input that takes it.
#[derive(Clone, Default)]
pub(crate) struct Facts {
    pub(crate) conditions: Vec<Expr>,
    pub(crate) witness: Assignment,
}

pub(crate) enum Answer {
    Sat(Assignment),
    Unsat,
    Unknown,
}

pub(crate) struct Solver {
    process: Option<Z3Process>,
    /// After this, every answer is `Unknown`.
    deadline: Instant,
    /// The longest that one query may take.
    pub(crate) query_timeout: Duration,
}

struct Z3Process {
    child: Child,
    /// Threads do the reading and writing, so that neither can outlast a deadline.
    queries: Sender<String>,
    answers: Receiver<String>,
    /// The conditions on Z3's stack, each with the nodes in it that are free variables to Z3.
    asserted: Vec<(Expr, Vec<Expr>)>,
    declared: FxHashSet<String>,
}

impl Solver {
    /// `time` is the limit for all queries together.
    pub(crate) fn start(time: Duration, query_timeout: Duration) -> Result<Self, Error> {
        let refuse = |why: &dyn std::fmt::Display| {
            Error::Usage(format!("cannot run the solver z3: {why}. Install it (Debian: z3)"))
        };
        let mut process = Z3Process::start().map_err(|why| refuse(&why))?;
        match process.ask("(check-sat)".to_owned(), Duration::from_secs(10)).as_deref() {
            Some("sat") => {
                Ok(Self { process: Some(process), deadline: Instant::now() + time, query_timeout })
            }
            _ => Err(refuse(&"it does not answer")),
        }
    }

    /// Sets the deadline to `time` from now.
    pub(crate) fn reset_deadline(&mut self, time: Duration) {
        self.deadline = Instant::now() + time;
    }

    /// Brings the deadline forward to `time` from now, unless it is sooner.
    pub(crate) fn shorten_deadline(&mut self, time: Duration) {
        self.deadline = self.deadline.min(Instant::now() + time);
    }

    pub(crate) fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    pub(crate) fn is_out_of_time(&self) -> bool {
        Instant::now() >= self.deadline
    }

    /// An input for which `conditions` and `wanted` hold.
    pub(crate) fn find(&mut self, conditions: &[Expr], wanted: Expr) -> Answer {
        self.ask(conditions, wanted, self.query_timeout, true)
    }

    /// Whether `claim` is quickly shown to follow from the facts.
    pub(crate) fn proves(&mut self, facts: &Facts, claim: Expr) -> bool {
        facts.witness.holds(claim) && self.entails(&facts.conditions, claim)
    }

    pub(crate) fn entails(&mut self, conditions: &[Expr], claim: Expr) -> bool {
        claim.value() == Some(1)
            || conditions.contains(&claim)
            || matches!(
                self.ask(conditions, !claim, SHORT_QUERY_TIMEOUT.min(self.query_timeout), false),
                Answer::Unsat
            )
    }

    /// Bounds of `value` on a path. They are tight unless a query times out.
    pub(crate) fn bounds(&mut self, facts: &Facts, value: Expr) -> (u64, u64) {
        let seen = facts.witness.value_of(value).clamp(value.least, value.most);
        let mut furthest = |room: u64, is_beyond: &dyn Fn(u64) -> Expr| {
            let mut is_bound = |distance| self.entails(&facts.conditions, !is_beyond(distance));
            let (mut low, mut high) = (0, room);
            // Most bounds are the witness's value or the type's limit, so try those before
            // bisecting.
            for probe in [0, room.saturating_sub(1), 64, 4096] {
                if (low..high).contains(&probe) {
                    if is_bound(probe) { high = probe } else { low = probe + 1 }
                }
            }
            while low < high {
                let middle = low + (high - low) / 2;
                if is_bound(middle) { high = middle } else { low = middle + 1 }
            }
            high
        };
        let down =
            furthest(seen - value.least, &|distance| value.below(value.like(seen - distance)));
        let up = furthest(value.most - seen, &|distance| value.like(seen + distance).below(value));
        (seen - down, seen + up)
    }

    fn ask(
        &mut self,
        conditions: &[Expr],
        wanted: Expr,
        query_timeout: Duration,
        wants_assignment: bool,
    ) -> Answer {
        if wanted.value() == Some(0) {
            return Answer::Unsat;
        }
        let time = query_timeout.min(self.time_left());
        if time.as_millis() == 0 {
            return Answer::Unknown;
        }
        // A process that fails to answer is dropped, and the next query starts another.
        let Some(mut process) = self.process.take().or_else(|| Z3Process::start().ok()) else {
            return Answer::Unknown;
        };
        let query = process.query(&[conditions, &[wanted]].concat(), time);
        let answer = match process.ask(query, time + TIMEOUT_GRACE).as_deref() {
            Some("unsat") => Some(Answer::Unsat),
            Some("sat") if wants_assignment => process.assignment().map(Answer::Sat),
            Some("sat" | "unknown") => Some(Answer::Unknown),
            _ => None,
        };
        self.process = answer.is_some().then_some(process);
        answer.unwrap_or(Answer::Unknown)
    }
}

impl Z3Process {
    fn start() -> std::io::Result<Self> {
        let mut z3 = Command::new("z3");
        z3.args(["-in", &format!("-memory:{MEMORY_MB}")]);
        z3.arg(format!("combined_solver.solver2_timeout={INCREMENTAL_MS}"));
        let mut child =
            z3.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (mut input, output) =
            child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        let ((queries, asked), (answered, answers)) = (mpsc::channel::<String>(), mpsc::channel());
        thread::spawn(move || asked.iter().try_for_each(|text| input.write_all(text.as_bytes())));
        thread::spawn(move || {
            let mut answer = String::new();
            for line in BufReader::new(output).lines().map_while(Result::ok) {
                if !line.contains(END) {
                    answer += &line;
                } else if answered.send(std::mem::take(&mut answer)).is_err() {
                    return;
                }
            }
        });
        let _ =
            queries.send("(set-option :global-declarations true)(set-logic QF_UFBV)\n".to_owned());
        Ok(Self { child, queries, answers, asserted: Vec::new(), declared: FxHashSet::default() })
    }

    fn ask(&mut self, query: String, time: Duration) -> Option<String> {
        self.queries.send(format!("{query}(echo \"{END}\")\n")).ok()?;
        self.answers.recv_timeout(time).ok()
    }

    /// The text of a query. It leaves on Z3's stack the conditions that it shares with the last
    /// query.
    fn query(&mut self, conditions: &[Expr], time: Duration) -> String {
        let common =
            self.asserted.iter().zip(conditions).take_while(|((old, _), new)| old == *new).count();
        let mut text = format!("(set-option :timeout 0)(pop {})", self.asserted.len() - common);
        self.asserted.truncate(common);
        for &condition in &conditions[common..] {
            let nodes = smt::nodes(condition);
            let chosen: Vec<_> =
                nodes.iter().copied().filter(|&node| smt::is_chosen(node)).collect();
            for &node in &chosen {
                let mut declare = |name: String, from, width| {
                    if self.declared.insert(name.clone()) {
                        let _ = write!(text, "(declare-fun {name} ({from}) (_ BitVec {width}))");
                    }
                };
                declare(smt::name(node), "", node.width);
                if let Op::Read(source) = node.op {
                    declare(smt::memory(source), "(_ BitVec 64)", 8);
                }
            }
            text = text + "(push)" + &smt::assertion(condition, &nodes);
            self.asserted.push((condition, chosen));
        }
        format!("{text}(set-option :timeout {})(check-sat)", time.as_millis())
    }

    fn assignment(&mut self) -> Option<Assignment> {
        let mut chosen: Vec<_> =
            self.asserted.iter().flat_map(|(_, chosen)| chosen).copied().collect();
        chosen.sort_unstable_by_key(|node| node.id);
        chosen.dedup();
        let mut assignment = Assignment::default();
        if chosen.is_empty() {
            return Some(assignment);
        }
        let names: Vec<_> = chosen.iter().map(|&node| smt::name(node)).collect();
        let answer = self.ask(
            format!("(set-option :timeout 0)(get-value ({}))", names.join(" ")),
            10 * TIMEOUT_GRACE,
        )?;
        let number = |text: &str| {
            let (radix, digits) = text.split(')').next()?.split_at_checked(1)?;
            u64::from_str_radix(digits, if radix == "x" { 16 } else { 2 }).ok()
        };
        let values: Vec<_> = answer.split('#').skip(1).map(number).collect::<Option<_>>()?;
        assignment.values = chosen.iter().copied().zip(values).collect();
        let (mut evaluator, mut bytes) = (Evaluator::new(&assignment), Vec::new());
        for node in &chosen {
            if let Op::Read(source) = node.op {
                let (offset, value) =
                    (evaluator.value_of(node.args[0]), assignment.values.get(node)?.to_le_bytes());
                bytes.extend((0..node.width / 8).map(|index| {
                    ((source, offset.wrapping_add(index.into())), value[index as usize])
                }));
            }
        }
        assignment.values.retain(|node, _| !matches!(node.op, Op::Read(_)));
        assignment.bytes.extend(bytes);
        Some(assignment)
    }
}

impl Drop for Z3Process {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
