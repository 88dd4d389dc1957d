//! Places probes in random functions, then checks the bound twice: with the verifier, and by
//! running the functions, which shares no code with the placement.

use concord_placement::{
    Callers, Function, Limits, Loop, Node, NodeId, Probe, ProbePlan, Summary, Tally, Violation,
    Work, cycles_to_unroll, place, runs_seldom, verify,
};
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, RngSeed, TestRng};

#[derive(Clone, Debug)]
enum Code {
    Work(Work),
    Call(Summary),
    /// A call that, like `invoke`, may leave every loop at once.
    Throwing,
    Return,
    TailCall,
    Sequence(Vec<Code>),
    /// The second arm is rare.
    Either(Box<Code>, Box<Code>),
    Loop(Box<Code>, Option<u64>),
    /// Two pieces that jump to each other, and can each be entered first.
    Irreducible(Box<Code>, Box<Code>),
}

fn any_code() -> impl Strategy<Value = Code> {
    let limits = Limits::default();
    let always_probes = (0..3_584u64, 0..3_584u64).prop_map(|(head, tail)| {
        Code::Call(Summary { through: None, head: Some(head), tail: Some(tail) })
    });
    let leaf = prop_oneof![
        6 => (0..20u64).prop_map(Code::Work),
        3 => (0..=limits.quick()).prop_map(Code::Work),
        3 => Just(Code::Call(limits.unknown_call())),
        1 => (0..1_500u64).prop_map(|work| Code::Call(Summary::work(work))),
        1 => always_probes,
        1 => prop_oneof![Just(Code::Throwing), Just(Code::Call(limits.returns_twice()))],
    ];
    leaf.prop_recursive(5, 60, 6, |inner| {
        let boxed = || inner.clone().prop_map(Box::new);
        let leaves = prop_oneof![Just(Code::Return), Just(Code::TailCall)].prop_map(Box::new);
        prop_oneof![
            3 => prop::collection::vec(inner.clone(), 1..12).prop_map(Code::Sequence),
            3 => (boxed(), boxed()).prop_map(|(often, rarely)| Code::Either(often, rarely)),
            1 => (boxed(), leaves).prop_map(|(often, rarely)| Code::Either(often, rarely)),
            3 => (boxed(), prop::option::of(1..40u64)).prop_map(|(body, trips)| Code::Loop(body, trips)),
            1 => (boxed(), boxed()).prop_map(|(first, second)| Code::Irreducible(first, second)),
        ]
    })
}

const ENTRY: NodeId = 0;
const RETURN: NodeId = 1;

fn build(code: &Code) -> Function {
    let mut function = Function::default();
    for _ in [ENTRY, RETURN] {
        add(&mut function, Summary::work(0), 1.0, vec![]);
    }
    function.nodes[RETURN].returns = true;
    function.nodes[ENTRY].successors = vec![lower(&mut function, code, 1.0, RETURN)];
    // Nodes that return are no part of any loop.
    for the_loop in &mut function.loops {
        the_loop.members.retain(|&node| !function.nodes[node].returns);
    }
    function
}

fn add(
    function: &mut Function,
    effect: Summary,
    frequency: f64,
    successors: Vec<NodeId>,
) -> NodeId {
    function.nodes.push(Node { successors, frequency, ..Node::new(effect) });
    function.nodes.len() - 1
}

/// Adds `code`, followed by `next`, and returns its first node.
fn lower(function: &mut Function, code: &Code, frequency: f64, next: NodeId) -> NodeId {
    let unknown = Limits::default().unknown_call();
    let branch = Summary::work(1);
    match code {
        Code::Work(work) => add(function, Summary::work(*work), frequency, vec![next]),
        Code::Call(summary) => add(function, *summary, frequency, vec![next]),
        Code::Throwing => add(function, unknown, frequency, vec![next, RETURN]),
        Code::Return => RETURN,
        Code::TailCall => {
            let call = add(function, unknown, frequency, vec![]);
            function.nodes[call].returns = true;
            call
        }
        Code::Sequence(parts) => {
            parts.iter().rev().fold(next, |next, part| lower(function, part, frequency, next))
        }
        Code::Either(often, rarely) => {
            let arms = vec![
                lower(function, often, frequency * 0.9, next),
                lower(function, rarely, frequency * 0.1, next),
            ];
            add(function, branch, frequency, arms)
        }
        Code::Loop(body, max_trips) => {
            let header = add(function, Summary::work(0), frequency * 20.0, vec![]);
            let latch = add(function, branch, frequency * 20.0, vec![header, next]);
            function.nodes[header].successors =
                vec![lower(function, body, frequency * 20.0, latch)];
            let preheader = add(function, Summary::work(0), frequency, vec![header]);
            function.loops.push(Loop {
                preheader,
                header,
                members: (header..preheader).collect(),
                max_trips: *max_trips,
            });
            preheader
        }
        Code::Irreducible(first, second) => {
            let fork = add(function, branch, frequency, vec![]);
            let second = lower(function, second, frequency, fork);
            let first = lower(function, first, frequency, second);
            function.nodes[fork].successors = vec![first, next];
            add(function, branch, frequency, vec![first, second])
        }
    }
}

fn apply(function: &Function, plan: &ProbePlan) -> Function {
    let mut probed = function.clone();
    plan.probes.iter().for_each(|&(node, probe)| probed.nodes[node].probe = Some(probe));
    for (the_loop, &is_short) in probed.loops.iter_mut().zip(&plan.is_short) {
        the_loop.max_trips.take_if(|_| !is_short);
    }
    probed
}

/// Follows the tallies through a run, and checks that no probe runs more often than a tally allows without any pacing.
struct Pacing<'a> {
    plan: &'a ProbePlan,
    runs_left: Option<u8>,
    unpaced_runs: Vec<u32>,
}

impl Pacing<'_> {
    fn visit(&mut self, id: NodeId, node: &Node) {
        let mut paces = node.probe == Some(Probe::Pacing) || node.effect.through.is_none();
        let mut tallied_by = 0;
        for tally in &self.plan.tallies {
            if tally.entries.contains(&id) {
                self.runs_left = Some(tally.first_period);
            }
            if tally.probes.contains(&id) {
                tallied_by += 1;
                let runs_left = self.runs_left.expect("the tally has been started") - 1;
                paces |= runs_left == 0;
                self.runs_left = Some(if runs_left == 0 { tally.period } else { runs_left });
            }
        }
        if !node.effect.is_plain()
            && !self.plan.tallies.iter().any(|tally| tally.entries.contains(&id))
        {
            self.runs_left = None;
        }
        assert_eq!(tallied_by, u32::from(node.probe == Some(Probe::Tallying)));
        self.unpaced_runs[id] += u32::from(node.probe.is_some() || !node.effect.is_plain());
        assert!(self.unpaced_runs[id] <= if node.effect.is_plain() { 256 } else { 2 });
        if paces || node.returns {
            self.unpaced_runs.fill(0);
        }
    }
}

/// Runs the function again and again, as a caller that knows only the convention may, and returns
/// the most work seen between probes.
fn run(function: &Function, plan: &ProbePlan, rng: &mut TestRng) -> Work {
    let limits = Limits::default();
    let convention = limits.unknown_call();
    let at_entry = limits.bound() - convention.head.unwrap();
    let (mut at, mut since_probe, mut longest, mut has_probed) = (ENTRY, at_entry, 0, false);
    let mut iterations = vec![0_u64; function.loops.len()];
    let mut favoured_branch = vec![0; function.nodes.len()];
    let mut pacing = Pacing { plan, runs_left: None, unpaced_runs: vec![0; function.nodes.len()] };
    let stubbornness = 1 << (4 + rng.next_u32() % 8);
    for _ in 0..4_000 {
        let node = &function.nodes[at];
        pacing.visit(at, node);
        let mut must_leave = false;
        for (index, the_loop) in function.loops.iter().enumerate() {
            if at == the_loop.preheader {
                iterations[index] = 0;
            } else if at == the_loop.header {
                iterations[index] += 1;
            } else if at == the_loop.header + 1 {
                must_leave = the_loop.max_trips == Some(iterations[index]);
            }
        }
        if node.probe.is_some() {
            since_probe = 0;
            has_probed = true;
        }
        match node.effect {
            Summary { through: Some(work), tail, .. }
                if tail.is_none() || !rng.next_u32().is_multiple_of(8) =>
            {
                since_probe += work
            }
            Summary { head, tail, .. } => {
                longest = longest.max(since_probe + head.unwrap());
                since_probe = tail.unwrap();
                has_probed = true;
            }
        }
        longest = longest.max(since_probe);
        if node.returns {
            let allowed =
                if has_probed { convention.tail.unwrap() } else { at_entry + limits.quick() };
            assert!(since_probe <= allowed, "returned after {since_probe} units of work");
            at = ENTRY;
            since_probe = at_entry;
            has_probed = false;
            continue;
        }
        // Branches mostly repeat themselves, so that loops run long and on one path.
        if rng.next_u32().is_multiple_of(stubbornness) {
            favoured_branch[at] = rng.next_u32() as usize % node.successors.len();
        }
        at = node.successors[if must_leave { 1 } else { favoured_branch[at] }];
    }
    longest
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), cases: 1_000, ..ProptestConfig::default() })]

    #[test]
    fn the_verifier_accepts_every_placement(code in any_code(), informed: bool) {
        let callers = if informed { Callers::Informed } else { Callers::Unknown };
        let function = build(&code);
        let probed = apply(&function, &place(&function, Limits::default(), callers));
        prop_assert_eq!(verify(&probed, Limits::default(), callers).err(), None);
    }

    #[test]
    fn no_run_passes_the_bound_or_goes_on_unpaced(code in any_code(), seed: [u8; 16]) {
        let function = build(&code);
        let plan = place(&function, Limits::default(), Callers::Unknown);
        let longest = run(&apply(&function, &plan), &plan, &mut TestRng::from_seed(RngAlgorithm::XorShift, &seed));
        prop_assert!(longest <= Limits::default().bound(), "{longest}");
    }
}

fn plan(code: &Code) -> ProbePlan {
    place(&build(code), Limits::default(), Callers::Unknown)
}

fn unknown_call() -> Code {
    Code::Call(Limits::default().unknown_call())
}

#[test]
fn small_leaves_and_short_loops_get_no_probe() {
    assert_eq!(plan(&Code::Work(100)).probes, []);
    let short = plan(&Code::Loop(Code::Work(9).into(), Some(8)));
    assert_eq!(short, ProbePlan { probes: vec![], is_short: vec![true], tallies: vec![] });
}

#[test]
fn a_tight_loop_tallies_and_only_its_call_is_paced() {
    let body = Code::Either(Code::Work(8).into(), unknown_call().into());
    let function = build(&Code::Loop(body.into(), None));
    let plan = place(&function, Limits::default(), Callers::Unknown);
    let [Tally { probes, period: 255, .. }] = &plan.tallies[..] else { panic!("{plan:?}") };
    assert_eq!(probes, &[function.loops[0].header]);
    let pacing: Vec<_> = plan.probes.iter().filter(|probe| probe.1 == Probe::Pacing).collect();
    assert!(
        matches!(pacing[..], [&(node, _)] if !function.nodes[node].effect.is_plain()),
        "{plan:?}"
    );
}

#[test]
fn a_slower_loop_has_a_shorter_tally_and_its_first_is_shortest() {
    let tally = &plan(&Code::Loop(Code::Work(127).into(), None)).tallies[0];
    assert_eq!([tally.first_period, tally.period], [8, 32]);
}

#[test]
fn the_verifier_refuses_a_tally_on_a_cycle_with_a_call() {
    let mut function = build(&Code::Loop(unknown_call().into(), None));
    function.nodes[function.loops[0].header].probe = Some(Probe::Tallying);
    let outcome = verify(&function, Limits::default(), Callers::Informed);
    assert!(matches!(outcome, Err(Violation::Cycle(_))), "{outcome:?}");
}

#[test]
fn a_search_is_unrolled_unless_it_is_short_or_writes() {
    let unrolled = |trips, writes| {
        let mut function = build(&Code::Loop(Code::Work(4).into(), trips));
        function.nodes.iter_mut().for_each(|node| node.writes = writes);
        cycles_to_unroll(&function, Limits::default()).len()
    };
    assert_eq!([unrolled(None, false), unrolled(Some(9), false), unrolled(None, true)], [1, 0, 0]);
}

#[test]
fn a_function_with_a_quick_way_out_is_not_taken_to_run_seldom() {
    let long = Code::Sequence(vec![Code::Work(100); 10]);
    assert!(runs_seldom(&build(&long))[ENTRY]);
    assert!(!runs_seldom(&build(&Code::Either(long.into(), Code::Work(5).into())))[ENTRY]);
}

#[test]
fn a_rare_call_costs_the_common_path_nothing() {
    let rare = Code::Sequence(vec![unknown_call(), Code::Work(5)]);
    let function = build(&Code::Either(Code::Work(20).into(), rare.into()));
    let probes = place(&function, Limits::default(), Callers::Unknown).probes;
    assert_eq!(probes.len(), 2);
    assert!(probes.iter().all(|&(node, _)| function.nodes[node].frequency < 0.5));
}

#[test]
fn several_calls_in_a_row_share_two_probes() {
    assert_eq!(plan(&Code::Sequence(vec![unknown_call(); 8])).probes.len(), 2);
}

#[test]
fn the_verifier_catches_missing_probes() {
    let check = |code| {
        let function = build(&code);
        verify(&function, Limits::default(), Callers::Unknown).unwrap_err()
    };
    assert!(matches!(check(Code::Loop(Code::Work(1).into(), None)), Violation::Cycle(_)));
    assert!(matches!(check(Code::Sequence(vec![Code::Work(100); 100])), Violation::Gap(..)));
    assert!(matches!(
        check(Code::Sequence(vec![Code::Work(1), unknown_call()])),
        Violation::Convention(_)
    ));
}

fn pacing_probes(code: Vec<Code>) -> usize {
    let probes = plan(&Code::Sequence(code)).probes;
    probes.iter().filter(|&&(_, probe)| probe == Probe::Pacing).count()
}

#[test]
fn only_a_function_that_can_branch_or_cycle_paces() {
    assert_eq!(pacing_probes(vec![Code::Work(5), unknown_call(), Code::Work(5)]), 0);
    assert_eq!(pacing_probes(vec![unknown_call(), unknown_call(), Code::Work(5)]), 1);
    assert_eq!(pacing_probes(vec![Code::Work(5), Code::TailCall]), 1);
}

#[test]
fn work_alone_needs_no_pacing_at_the_entry() {
    let tallied = Code::Loop(Code::Work(5).into(), None);
    assert_eq!(pacing_probes(vec![Code::Work(100), tallied, unknown_call(), Code::Work(100)]), 0);
}

#[test]
fn calls_that_a_loop_follows_are_paced_by_it() {
    let the_loop = Code::Loop(unknown_call().into(), None);
    assert_eq!(pacing_probes(vec![unknown_call(), unknown_call(), the_loop]), 1);
}

/// Otherwise recursion through such a callee would be a tree without a pacing probe.
#[test]
fn a_callee_that_only_listens_counts_as_a_call_even_if_it_has_a_fast_path() {
    let slow = Code::Sequence(vec![unknown_call(), Code::Work(5)]);
    let callee = build(&Code::Either(Code::Work(1).into(), slow.into()));
    let probed = apply(&callee, &place(&callee, Limits::default(), Callers::Unknown));
    let summary = verify(&probed, Limits::default(), Callers::Unknown).unwrap().summary;
    assert_eq!(pacing_probes(vec![Code::Call(summary); 2]), 1);
}
