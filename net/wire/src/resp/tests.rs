use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;
use crate::{Frame, Framing};

/// Checks that the answer is the same when `input` arrives a byte at a time.
fn frame(input: &[u8]) -> Frame {
    let whole = Resp.frame(input, &mut [0; 2]);
    let mut progress = [0; 2];
    let mut answers = (1..=input.len()).map(|len| Resp.frame(&input[..len], &mut progress));
    assert_eq!(answers.find(|&frame| frame != Frame::Partial).unwrap_or(Frame::Partial), whole);
    whole
}

fn words(request: &[u8]) -> Result<Vec<Vec<u8>>, UnbalancedQuotes> {
    Ok(Command::new(request)?.words().map(<[u8]>::to_vec).collect())
}

/// A reference matcher that tries every way to match, for patterns without sets.
fn matches_slowly(pattern: &[u8], key: &[u8]) -> bool {
    match (pattern, key) {
        ([b'*', rest @ ..], _) => (0..=key.len()).any(|skip| matches_slowly(rest, &key[skip..])),
        ([wanted, rest @ ..], [byte, key @ ..]) => {
            [b'?', *byte].contains(wanted) && matches_slowly(rest, key)
        }
        _ => pattern.is_empty() && key.is_empty(),
    }
}

#[test]
fn empty_commands_are_skipped_and_broken_ones_refused() {
    for skipped in ["*0\r\n", "*-1\r\n", "\r\n", " \t\n"] {
        assert_eq!(frame(skipped.as_bytes()), Frame::Skip(skipped.len()));
    }
    let endless = "a".repeat(70_000);
    for broken in [
        "*1000000000000000000\r\n",
        "*1\r\n$-2\r\n",
        "*1\r\n*1\r\n",
        "*01\r\n",
        "*+1\r\n",
        "*1\r\n$\r\n",
        &endless,
    ] {
        assert!(matches!(frame(broken.as_bytes()), Frame::Invalid(_)), "{broken:.30}");
    }
    assert_eq!(frame(b"*1\r\n$9000000\r\n"), Frame::Request(9_000_016), "a size is known early");
}

#[test]
fn only_walks_are_shed() {
    assert!(Resp.may_shed(b"*2\r\n$4\r\nKeys\r\n$1\r\n*\r\n") && Resp.may_shed(b"dbsize\r\n"));
    assert!(!Resp.may_shed(b"*2\r\n$3\r\nDEL\r\n$4\r\nkeys\r\n") && !Resp.may_shed(b"MULTI\n"));
}

#[test]
fn an_error_cannot_be_made_to_hold_a_second_reply() {
    let mut wire = Vec::new();
    Writer::new(|bytes| wire.extend_from_slice(bytes)).error("ERR", "a\r\n+OK");
    assert_eq!(wire, b"-ERR a  +OK\r\n");
}

#[test]
fn a_pattern_of_many_stars_does_not_backtrack() {
    assert!(!Pattern::new(&[&b"*a".repeat(100)[..], b"*b*"].concat()).matches(&[b'a'; 1_000]));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2_000, ..ProptestConfig::default() })]

    #[test]
    fn commands_survive_both_encodings(sent in vec(vec(any::<u8>(), 0..12), 1..5)) {
        let mut array = Vec::new();
        let mut writer = Writer::new(|bytes| array.extend_from_slice(bytes));
        writer.array(sent.len());
        sent.iter().for_each(|word| writer.bulk(word));
        let quoted: String = sent.iter().map(|word| format!("\"{}\" ", word.escape_ascii())).collect();
        for wire in [array, (quoted + "\r\n").into_bytes()] {
            prop_assert_eq!(frame(&[&wire[..], b"*1"].concat()), Frame::Request(wire.len()));
            prop_assert_eq!(&words(&wire).unwrap(), &sent);
        }
    }

    #[test]
    fn whatever_is_framed_has_as_many_words_as_it_says(pieces in vec(select(&["*", "$", "1", "2", "0", "-", "\r\n", "\r\n", "\n", "a", "\"", "'", "\\", " "]), 1..24)) {
        let input = pieces.concat().into_bytes();
        if let Frame::Request(len) = frame(&input) && let Some(Ok(command)) = input.get(..len).map(Command::new) {
            prop_assert!(command.words().len() > 0 && command.words().len() == command.words().count());
        }
    }

    #[test]
    fn patterns_agree_with_trying_every_way(pattern in vec(select(b"ab*?"), 0..8), key in vec(select(b"ab"), 1..8)) {
        let compiled = Pattern::new(&pattern);
        prop_assert_eq!(compiled.matches(&key), matches_slowly(&pattern, &key));
        prop_assert!(!compiled.matches(&key) || key.starts_with(&compiled.prefix()));
    }
}
