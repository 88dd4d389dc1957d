//! Places probes in random functions, then checks the bound twice: with the verifier, and by
//! running the functions, which shares no code with the placement.

use concord_placement::{
    Callers, Function, Limits, Loop, LoopBound, Node, NodeId, Probe, ProbePlan, Summary, Violation,
    Work, place, verify,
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
    let always_probes = (0..1_700u64, 0..1_700u64).prop_map(|(head, tail)| {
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
    function.nodes.push(Node { effect, successors, frequency, probe: None, returns: false });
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

fn apply(function: &Function, plan: &ProbePlan) -> (Function, Vec<Option<LoopBound>>) {
    let mut probed = function.clone();
    plan.probes.iter().for_each(|&(node, probe)| probed.nodes[node].probe = Some(probe));
    (probed, plan.loops.iter().map(|bound| bound.map(|(bound, _)| bound)).collect())
}

/// Runs the function again and again, as a caller that knows only the convention may, and returns
/// the most work seen between probes.
fn run(function: &Function, bounds: &[Option<LoopBound>], rng: &mut TestRng) -> Work {
    let limits = Limits::default();
    let convention = limits.unknown_call();
    let at_entry = limits.bound() - convention.head.unwrap();
    let (mut at, mut since_probe, mut longest, mut has_probed) = (ENTRY, at_entry, 0, false);
    let mut iterations = vec![0_u64; function.loops.len()];
    let mut favoured_branch = vec![0; function.nodes.len()];
    for _ in 0..4_000 {
        let node = &function.nodes[at];
        let mut probes = node.probe.is_some();
        let mut must_leave = false;
        for (index, the_loop) in function.loops.iter().enumerate() {
            if at == the_loop.preheader {
                iterations[index] = 0;
            } else if at == the_loop.header {
                iterations[index] += 1;
                probes |= matches!(bounds[index], Some(LoopBound::Gated(period)) if iterations[index].is_multiple_of(period));
            } else if at == the_loop.header + 1 {
                must_leave = the_loop.max_trips == Some(iterations[index]);
            }
        }
        if probes {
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
        if rng.next_u32().is_multiple_of(64) {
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
        let (probed, bounds) = apply(&function, &place(&function, Limits::default(), callers));
        prop_assert_eq!(verify(&probed, &bounds, Limits::default(), callers).err(), None);
    }

    #[test]
    fn no_run_passes_the_bound(code in any_code(), seed: [u8; 16]) {
        let function = build(&code);
        let (probed, bounds) = apply(&function, &place(&function, Limits::default(), Callers::Unknown));
        let longest = run(&probed, &bounds, &mut TestRng::from_seed(RngAlgorithm::XorShift, &seed));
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
    assert_eq!(short, ProbePlan { probes: vec![], loops: vec![Some((LoopBound::Short(8), 10))] });
}

#[test]
fn a_tight_loop_is_gated_even_with_a_rare_call() {
    let body = Code::Either(Code::Work(8).into(), unknown_call().into());
    assert!(matches!(
        plan(&Code::Loop(body.into(), None)).loops[..],
        [Some((LoopBound::Gated(100..), 10))]
    ));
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
        verify(&function, &vec![None; function.loops.len()], Limits::default(), Callers::Unknown)
            .unwrap_err()
    };
    assert!(matches!(check(Code::Loop(Code::Work(1).into(), None)), Violation::Cycle(_)));
    assert!(matches!(check(Code::Sequence(vec![Code::Work(100); 50])), Violation::Gap(..)));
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
    let gated = Code::Loop(Code::Work(5).into(), None);
    assert_eq!(pacing_probes(vec![Code::Work(100), gated, unknown_call(), Code::Work(100)]), 0);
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
    let (probed, bounds) = apply(&callee, &place(&callee, Limits::default(), Callers::Unknown));
    let summary = verify(&probed, &bounds, Limits::default(), Callers::Unknown).unwrap().summary;
    assert_eq!(pacing_probes(vec![Code::Call(summary); 2]), 1);
}
