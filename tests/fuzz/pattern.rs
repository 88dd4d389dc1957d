//! Glob patterns: a match starts with the prefix, and a key matches its own escaped spelling.

#![no_main]

use concord_wire::resp::Pattern;

libfuzzer_sys::fuzz_target!(|data: (&[u8], &[u8])| {
    let (text, key) = data;
    let pattern = Pattern::new(text);
    if pattern.matches(key) {
        assert!(key.starts_with(&pattern.prefix()));
        assert!(Pattern::new(&[b"*", text].concat()).matches(&[b"x", key].concat()));
    }
    let escaped: Vec<u8> = key.iter().flat_map(|&byte| [b'\\', byte]).collect();
    assert_eq!(Pattern::new(&escaped).matches(text), text == key);
});
