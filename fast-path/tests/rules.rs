//! The rules as a dispatcher sees them. `tests/system` has them in a server and in the kernel.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use concord_fast_path::{FastPath, Key, Origin, Rule, Screen, Verdict};

fn port(port: u16) -> Origin {
    Origin { port: Some(port), listener: 0 }
}

#[test]
fn the_first_rule_that_is_for_a_request_decides() {
    let rules = FastPath::new();
    let mut screen = Screen::new(&rules);
    assert_eq!(screen.judge(port(1), b"any"), Verdict::Pass);
    rules.set("allowed", Rule::always(Verdict::Pass).when(1, b"ok")).unwrap();
    rules.set("port", Rule::always(Verdict::Reset).on_port(2)).unwrap();
    rules.set("rest", Rule::always(Verdict::Drop)).unwrap();
    assert_eq!(screen.judge(port(2), b"-ok"), Verdict::Pass);
    assert!(!screen.has_intervened());
    assert_eq!(screen.judge(port(2), b"-o"), Verdict::Reset);
    assert_eq!(screen.judge(Origin::default(), b""), Verdict::Drop);
    assert!(screen.has_intervened());

    rules.set("port", Rule::always(Verdict::Answer(b"new")).on_port(2)).unwrap();
    assert_eq!(screen.judge(port(2), b""), Verdict::Answer(b"new"));
    let hits = rules.hits("port").unwrap();
    assert_eq!((hits.answered, hits.reset, hits.passed), (1, 1, 0));
    assert!(rules.remove("port") && !rules.remove("port"));
    assert_eq!((rules.names(), rules.hits("port")), (vec!["allowed".into(), "rest".into()], None));
}

#[test]
fn a_request_without_its_key_is_a_miss() {
    let rules = FastPath::new();
    let (map, mut screen) = (rules.map(1).unwrap(), Screen::new(&rules));
    map.insert(b"ab", Verdict::Drop).unwrap();
    for (key, hit, misses) in [
        (Key::Rest { offset: 1 }, "-ab", ["", "-abc"]),
        (Key::Fixed { offset: 1, len: 2 }, "-abc", ["", "-a"]),
        (Key::Until { offset: 1, delimiter: b' ' }, "-ab c", ["-ab", "-abc "]),
    ] {
        rules.set("only", Rule::look_up(&map, key, Verdict::Reset)).unwrap();
        assert_eq!(screen.judge(Origin::default(), hit.as_bytes()), Verdict::Drop);
        assert!(
            misses
                .iter()
                .all(|miss| screen.judge(Origin::default(), miss.as_bytes()) == Verdict::Reset)
        );
    }
    assert_eq!(map.hits(b"ab"), Some(3));
}

#[test]
fn a_function_that_panics_or_answers_too_much_resets() {
    let rules = FastPath::new();
    let mut screen = Screen::new(&rules);
    rules.set("echo", Rule::call(|call| Verdict::Answer(&call.request[1..]))).unwrap();
    assert_eq!(screen.judge(Origin::default(), b""), Verdict::Reset);
    assert_eq!(screen.judge(Origin::default(), &[0; 16_386]), Verdict::Reset);
    assert_eq!(screen.judge(Origin::default(), b"-on"), Verdict::Answer(b"on"));

    // That would hang if a writer were waiting for it.
    let map = rules.map(1).unwrap();
    rules
        .set("echo", Rule::call(move |_| map.hits(b"").map_or(Verdict::Pass, |_| Verdict::Drop)))
        .unwrap();
    assert_eq!(screen.judge(Origin::default(), b""), Verdict::Reset);
    assert!(rules.remove("echo"));
}

#[test]
fn dropping_a_function_may_use_the_fast_path_or_panic() {
    struct OnDrop(FastPath, fn(&FastPath));

    impl Drop for OnDrop {
        fn drop(&mut self) {
            (self.1)(&self.0);
        }
    }

    let rules = FastPath::new();
    let holding = |action: fn(&FastPath)| {
        let held = OnDrop(rules.clone(), action);
        Rule::call(move |_| {
            let _whole = &held;
            Verdict::Pass
        })
    };
    rules.set("only", holding(|rules| assert_eq!(rules.names(), ["only"]))).unwrap();
    rules.set("only", holding(|_| panic!("as it is dropped"))).unwrap();
    assert!(catch_unwind(AssertUnwindSafe(|| rules.remove("only"))).is_err());
    rules.set("next", Rule::always(Verdict::Drop)).unwrap();
    assert_eq!(rules.names(), ["next"]);
}

#[test]
fn each_limit_is_named() {
    let rules = FastPath::new();
    let (map, drop) = (rules.map(1).unwrap(), || Rule::always(Verdict::Drop));
    map.insert(b"a", Verdict::Drop).and_then(|()| map.insert(b"a", Verdict::Reset)).unwrap();
    let foreign =
        Rule::look_up(&FastPath::new().map(1).unwrap(), Key::Rest { offset: 0 }, Verdict::Pass);
    for (result, words) in [
        (map.insert(b"b", Verdict::Drop), "full, with 1"),
        (map.insert(&[0; 1025], Verdict::Drop), "a key has at most 1024"),
        (map.insert(b"a", Verdict::Answer(&[0; 16_385])), "an answer has at most 16384"),
        (rules.map(1 << 20).map(|_| ()), "1048576 entries in all"),
        (rules.set("a\"b", drop()), "a rule's name"),
        (rules.set("a", drop().when(0, &[0; 33])), "pattern has at most 32"),
        (rules.set("a", foreign), "another fast path"),
        ((0..33).try_for_each(|index| rules.set(&index.to_string(), drop())), "at most 32 rules"),
    ] {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn a_reader_sees_every_change_that_has_returned() {
    const CHANGES: u32 = 5_000;
    let (rules, returned) = (FastPath::new(), AtomicU32::new(0));
    let (map, mut screen) = (rules.map(1).unwrap(), Screen::new(&rules));
    let set =
        |number: u32| map.insert(b"", Verdict::Answer(&number.to_ne_bytes().repeat(64))).unwrap();
    set(0);
    rules.set("only", Rule::look_up(&map, Key::Rest { offset: 0 }, Verdict::Drop)).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for number in 1..=CHANGES {
                set(number);
                returned.store(number, SeqCst);
            }
        });
        while let least @ ..CHANGES = returned.load(SeqCst) {
            let Verdict::Answer(answer) = screen.judge(Origin::default(), b"") else {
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
