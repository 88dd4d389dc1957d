use std::collections::BTreeMap;
use std::ops::Range;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const ENTRY_BYTES: u64 = 48;

#[derive(Clone, Debug)]
struct Step {
    during: Range<u64>,
    payload: Vec<u8>,
    reply: Vec<u8>,
    status: Option<Status>,
}

fn step(during: Range<u64>, request: Request<'_>, reply: Reply<'_>) -> Step {
    let mut step = Step { during, payload: vec![], reply: vec![], status: Some(Status::Ok) };
    request.encode(|piece| step.payload.extend(piece));
    reply.encode(|piece| step.reply.extend(piece));
    step
}

fn put(during: Range<u64>, key: &str, value: &str) -> Step {
    step(during, Request::Put { key: key.as_bytes(), value: value.as_bytes() }, Reply::Done)
}

fn delete(during: Range<u64>, key: &str) -> Step {
    step(during, Request::Delete { key: key.as_bytes() }, Reply::Done)
}

fn get(during: Range<u64>, key: &str, seen: Option<&str>) -> Step {
    let reply = seen.map_or(Reply::Missing, |value| Reply::Value(value.as_bytes()));
    step(during, Request::Get { key: key.as_bytes() }, reply)
}

const SCAN_ALL: Request<'_> = Request::Scan { start: b"", limit: u32::MAX };

fn scan(during: Range<u64>, entries: u64) -> Step {
    step(during, SCAN_ALL, Reply::Scanned { entries, bytes: entries * ENTRY_BYTES })
}

/// Checks `steps`, after sequential PUTs of `a = a0` and `b = b0`, which are requests 0 and 1.
fn check_steps(steps: &[Step]) -> Result<(), Wrong> {
    let preload = [put(0..900, "a", "a0"), put(0..900, "b", "b0")];
    check(
        preload.iter().chain(steps).enumerate().map(|(index, step)| {
            let exchange =
                Exchange::answered(index, step.during.clone(), &step.payload, &step.reply);
            Exchange {
                arrival: exchange.arrival.filter(|_| index >= 2),
                ..exchange.ended(step.status)
            }
        }),
        Some(ENTRY_BYTES),
    )
}

#[track_caller]
fn assert_last_is_wrong(steps: &[Step], words: &str) {
    assert_eq!(check_steps(&steps[..steps.len() - 1]), Ok(()));
    let wrong = check_steps(steps).unwrap_err();
    assert!(wrong.index == steps.len() + 1 && wrong.problem.contains(words), "{wrong:?}");
}

#[test]
fn stale_foreign_and_lost_values_are_caught() {
    let seen_anew = get(12..13, "a", Some("a1"));
    assert_last_is_wrong(
        &[put(0..10, "a", "a1"), seen_anew, get(20..30, "a", Some("a0"))],
        "stale",
    );
    assert_last_is_wrong(&[delete(0..10, "a"), get(11..20, "a", Some("a0"))], "stale");
    assert_last_is_wrong(&[get(0..10, "a", Some("b0"))], "no request wrote");
    assert_last_is_wrong(&[get(0..10, "a", None)], "had a value");
    assert_last_is_wrong(
        &[delete(0..1, "a"), put(2..3, "a", "a1"), get(4..5, "a", None)],
        "had a value",
    );
    let swap =
        |during, value| step(during, Request::Swap { key: b"a", value }, Reply::Value(b"a0"));
    assert_last_is_wrong(&[swap(0..1, b"a1"), swap(2..3, b"a2")], "stale");
}

#[test]
fn a_value_from_the_future_is_caught() {
    let wrong = check_steps(&[get(0..10, "a", Some("a1")), put(11..20, "a", "a1")]).unwrap_err();
    assert_eq!(wrong.problem, r#""a" gave "a1", which request 3 was yet to write"#);
}

#[test]
fn a_value_cannot_come_back_while_its_successor_is_being_written() {
    let steps = [put(0..99, "a", "a1"), get(10..20, "a", Some("a1")), get(30..40, "a", Some("a0"))];
    assert_last_is_wrong(&steps, "stale");
}

#[test]
fn readers_must_agree_on_the_order_of_overlapping_writes() {
    let (first, second) = (put(0..10, "a", "a1"), put(0..10, "a", "a2"));
    let reads = (get(20..40, "a", Some("a1")), get(21..41, "a", Some("a2")));
    assert_last_is_wrong(&[first, second, reads.0, reads.1], "stale");
}

#[test]
fn only_a_rejected_write_is_sure_to_have_no_effect() {
    let write = |status| Step { status, ..put(0..10, "a", "a1") };
    for (status, seen) in [(None, "a0"), (None, "a1"), (Some(Status::Failed), "a1")] {
        assert_eq!(check_steps(&[write(status), get(50..60, "a", Some(seen))]), Ok(()));
    }
    assert_last_is_wrong(
        &[write(Some(Status::Rejected)), get(50..60, "a", Some("a1"))],
        "no request",
    );
}

#[test]
fn a_scan_is_exact_unless_writes_overlap_it() {
    assert_last_is_wrong(&[scan(0..5, 2), scan(1..5, 1)], "1 entries while the store held 2");
    assert_last_is_wrong(&[delete(0..4, "a"), scan(5..9, 1), scan(5..9, 2)], "held 1");
    assert_last_is_wrong(&[put(0..9, "a", "a1"), scan(5..9, 1)], "held 2");
    let overlapping = [delete(0..9, "a"), put(0..9, "c", "c1"), scan(5..6, 1), scan(5..6, 3)];
    for entries in [0, 4] {
        assert_last_is_wrong(&[&overlapping[..], &[scan(5..6, entries)]].concat(), "held 1 to 3");
    }
    assert_last_is_wrong(
        &[step(0..1, SCAN_ALL, Reply::Scanned { entries: 2, bytes: 95 })],
        "95 bytes",
    );
}

/// What a correct store answers. Each draw is an operation, a key, and how long before and after
/// taking effect the request arrives and is answered.
fn linearisable(draws: &[(u8, usize, u64, u64)]) -> Vec<Step> {
    let mut store = BTreeMap::from([("a", "a0".to_owned()), ("b", "b0".to_owned())]);
    let mut steps = Vec::new();
    for (number, &(operation, key, before, after)) in draws.iter().enumerate() {
        let (key, instant) = (["a", "b", "c"][key], 100 + 2 * number as u64);
        let during = instant - before..instant + after;
        steps.push(match operation {
            0 => {
                store.insert(key, format!("v{number}"));
                put(during, key, &store[key])
            }
            1 => {
                store.remove(key);
                delete(during, key)
            }
            3 => {
                let old = store.insert(key, format!("v{number}"));
                let reply = old.as_ref().map_or(Reply::Missing, |old| Reply::Value(old.as_bytes()));
                step(
                    during,
                    Request::Swap { key: key.as_bytes(), value: store[key].as_bytes() },
                    reply,
                )
            }
            2 => scan(during, store.len() as u64),
            _ => get(during, key, store.get(key).map(String::as_str)),
        });
    }
    steps.sort_by_key(|step| step.during.start);
    steps
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_linearisable_store_is_never_accused(
        draws in vec((0..6_u8, 0..3_usize, 0..12_u64, 0..12_u64), 0..80),
    ) {
        prop_assert_eq!(check_steps(&linearisable(&draws)), Ok(()));
    }

    #[test]
    fn without_overlap_any_changed_reply_is_caught(
        draws in vec((prop::sample::select(&[0_u8, 1, 2, 4][..]), 0..3_usize, Just(0), Just(1)), 1..40),
        target: prop::sample::Index,
        donor: prop::sample::Index,
    ) {
        let mut steps = linearisable(&draws);
        let (target, reply) = (target.index(steps.len()), donor.get(&steps).reply.clone());
        // A reply of another kind is caught before the history is looked at.
        let kind = |reply: &[u8]| if reply[0] == b'M' { b'V' } else { reply[0] };
        let reply = if kind(&reply) == kind(&steps[target].reply) { reply } else { steps[target].reply.clone() };
        let changed = steps[target].reply != reply;
        steps[target].reply = reply;
        let blamed = check_steps(&steps).err().map(|wrong| wrong.index);
        prop_assert_eq!(blamed, changed.then_some(target + 2));
    }
}
