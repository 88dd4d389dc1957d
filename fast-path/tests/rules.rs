//! The rules as a dispatcher sees them. `tests/system` has them in a server and in the kernel.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use concord_fast_path::{FastPath, Key, Origin, Rule, Rules, Verdict};

fn port(port: u16) -> Origin {
    Origin { port: Some(port), listener: 0 }
}

#[test]
fn the_first_rule_that_is_for_a_request_decides() {
    let fast_path = FastPath::new();
    let mut rules = Rules::new(&fast_path);
    assert_eq!(rules.evaluate(port(1), b"any"), Verdict::Pass);
    fast_path.set("allowed", Rule::always(Verdict::Pass).when(1, b"ok")).unwrap();
    fast_path.set("port", Rule::always(Verdict::Reset).on_port(2)).unwrap();
    fast_path.set("rest", Rule::always(Verdict::Drop)).unwrap();
    assert_eq!(rules.evaluate(port(2), b"-ok"), Verdict::Pass);
    assert!(!rules.has_intervened());
    assert_eq!(rules.evaluate(port(2), b"-o"), Verdict::Reset);
    assert_eq!(rules.evaluate(Origin::default(), b""), Verdict::Drop);
    assert!(rules.has_intervened());

    fast_path.set("port", Rule::always(Verdict::Answer(b"new")).on_port(2)).unwrap();
    assert_eq!(rules.evaluate(port(2), b""), Verdict::Answer(b"new"));
    let hits = fast_path.hits("port").unwrap();
    assert_eq!((hits.answered, hits.reset, hits.passed), (1, 1, 0));
    assert!(fast_path.remove("port") && !fast_path.remove("port"));
    assert_eq!(
        (fast_path.names(), fast_path.hits("port")),
        (vec!["allowed".into(), "rest".into()], None)
    );
}

#[test]
fn a_request_without_its_key_is_a_miss() {
    let fast_path = FastPath::new();
    let (map, mut rules) = (fast_path.map(1).unwrap(), Rules::new(&fast_path));
    map.insert(b"ab", Verdict::Drop).unwrap();
    for (key, hit, misses) in [
        (Key::Rest { offset: 1 }, "-ab", ["", "-abc"]),
        (Key::Fixed { offset: 1, len: 2 }, "-abc", ["", "-a"]),
        (Key::Until { offset: 1, delimiter: b' ' }, "-ab c", ["-ab", "-abc "]),
    ] {
        fast_path.set("only", Rule::look_up(&map, key, Verdict::Reset)).unwrap();
        assert_eq!(rules.evaluate(Origin::default(), hit.as_bytes()), Verdict::Drop);
        assert!(
            misses
                .iter()
                .all(|miss| rules.evaluate(Origin::default(), miss.as_bytes()) == Verdict::Reset)
        );
    }
    assert_eq!(map.hits(b"ab"), Some(3));
}

#[test]
fn a_function_that_panics_or_answers_too_much_resets() {
    let fast_path = FastPath::new();
    let mut rules = Rules::new(&fast_path);
    fast_path.set("echo", Rule::call(|call| Verdict::Answer(&call.request[1..]))).unwrap();
    assert_eq!(rules.evaluate(Origin::default(), b""), Verdict::Reset);
    assert_eq!(rules.evaluate(Origin::default(), &[0; 16_386]), Verdict::Reset);
    assert_eq!(rules.evaluate(Origin::default(), b"-on"), Verdict::Answer(b"on"));

    // Using a map directly from a rule's function panics, because it could deadlock with a writer.
    let map = fast_path.map(1).unwrap();
    fast_path
        .set("echo", Rule::call(move |_| map.hits(b"").map_or(Verdict::Pass, |_| Verdict::Drop)))
        .unwrap();
    assert_eq!(rules.evaluate(Origin::default(), b""), Verdict::Reset);
    assert!(fast_path.remove("echo"));
}

#[test]
fn dropping_a_function_may_use_the_fast_path_or_panic() {
    struct OnDrop(FastPath, fn(&FastPath));

    impl Drop for OnDrop {
        fn drop(&mut self) {
            (self.1)(&self.0);
        }
    }

    let fast_path = FastPath::new();
    let holding = |action: fn(&FastPath)| {
        let held = OnDrop(fast_path.clone(), action);
        Rule::call(move |_| {
            let _whole = &held;
            Verdict::Pass
        })
    };
    fast_path.set("only", holding(|fast_path| assert_eq!(fast_path.names(), ["only"]))).unwrap();
    fast_path.set("only", holding(|_| panic!("as it is dropped"))).unwrap();
    assert!(catch_unwind(AssertUnwindSafe(|| fast_path.remove("only"))).is_err());
    fast_path.set("next", Rule::always(Verdict::Drop)).unwrap();
    assert_eq!(fast_path.names(), ["next"]);
}

#[test]
fn each_limit_is_named() {
    let fast_path = FastPath::new();
    let (map, drop) = (fast_path.map(1).unwrap(), || Rule::always(Verdict::Drop));
    map.insert(b"a", Verdict::Drop).and_then(|()| map.insert(b"a", Verdict::Reset)).unwrap();
    let foreign =
        Rule::look_up(&FastPath::new().map(1).unwrap(), Key::Rest { offset: 0 }, Verdict::Pass);
    for (result, words) in [
        (map.insert(b"b", Verdict::Drop), "full, with 1"),
        (map.insert(&[0; 1025], Verdict::Drop), "a key has at most 1024"),
        (map.insert(b"a", Verdict::Answer(&[0; 16_385])), "an answer has at most 16384"),
        (fast_path.map(1 << 20).map(|_| ()), "1048576 entries in all"),
        (fast_path.set("a\"b", drop()), "a rule's name"),
        (fast_path.set("a", drop().when(0, &[0; 33])), "pattern has at most 32"),
        (fast_path.set("a", foreign), "another fast path"),
        (
            (0..33).try_for_each(|index| fast_path.set(&index.to_string(), drop())),
            "at most 32 rules",
        ),
    ] {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn a_reader_sees_every_change_that_has_returned() {
    const CHANGES: u32 = 5_000;
    let (fast_path, returned) = (FastPath::new(), AtomicU32::new(0));
    let (map, mut rules) = (fast_path.map(1).unwrap(), Rules::new(&fast_path));
    let set =
        |number: u32| map.insert(b"", Verdict::Answer(&number.to_ne_bytes().repeat(64))).unwrap();
    set(0);
    fast_path.set("only", Rule::look_up(&map, Key::Rest { offset: 0 }, Verdict::Drop)).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for number in 1..=CHANGES {
                set(number);
                returned.store(number, SeqCst);
            }
        });
        while let least @ ..CHANGES = returned.load(SeqCst) {
            let Verdict::Answer(answer) = rules.evaluate(Origin::default(), b"") else {
                panic!("the key is always there")
            };
            assert!(
                u32::from_ne_bytes(*answer.first_chunk().unwrap()) >= least
                    && answer[4..] == answer[..252]
            );
            std::thread::yield_now();
        }
    });
}
