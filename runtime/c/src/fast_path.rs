//! `concord_fast_path` and what goes with it.

use std::ffi::{CStr, c_char, c_int, c_void};

use concord::fast_path::{Call, FastPath, Key, Map, Rule, Verdict};

use crate::{bytes, last_error, read_sized, write_sized};

/// `concord_verdict`.
#[derive(Clone, Copy)]
#[repr(C)]
struct CVerdict {
    kind: c_int,
    answer: *const u8,
    answer_len: usize,
}

type Function = unsafe extern "C" fn(*mut c_void, *const u8, usize, *mut Call<'_>) -> CVerdict;

/// `concord_rule`.
#[repr(C)]
struct CRule {
    port: u16,
    offset: u16,
    pattern: *const u8,
    pattern_len: usize,
    verdict: CVerdict,
    map: Option<&'static Map>,
    key_offset: u16,
    key_len: u16,
    key_delimiter: c_int,
    function: Option<Function>,
    user: *mut c_void,
}

impl CVerdict {
    fn new(verdict: Verdict<'_>) -> Self {
        let (kind, answer) = match verdict {
            Verdict::Answer(answer) => (1, answer),
            Verdict::Drop => (2, &[][..]),
            Verdict::Reset => (3, &[][..]),
            _ => (0, &[][..]),
        };
        Self { kind, answer: answer.as_ptr(), answer_len: answer.len() }
    }

    /// # Safety
    /// Any answer must be readable for `'a`.
    unsafe fn read<'a>(self) -> Result<Verdict<'a>, &'static str> {
        Ok(match self.kind {
            0 => Verdict::Pass,
            // SAFETY: passed on to the caller.
            1 => Verdict::Answer(unsafe { bytes(self.answer, self.answer_len) }),
            2 => Verdict::Drop,
            3 => Verdict::Reset,
            _ => return Err("a verdict's kind is none of concord_verdict_kind's"),
        })
    }
}

impl CRule {
    /// # Safety
    /// Its pointers must be as the header says.
    unsafe fn read(&self) -> Result<Rule, &'static str> {
        // SAFETY: passed on to the caller.
        let (verdict, pattern) =
            unsafe { (self.verdict.read()?, bytes(self.pattern, self.pattern_len)) };
        if !self.pattern.is_null() && pattern.is_empty() {
            return Err("a rule with a pattern needs its pattern_len");
        }
        let rule = match (self.function, self.map) {
            (Some(_), Some(_)) => return Err("a rule has a function or a map, not both"),
            (Some(function), None) => calling(function, self.user.expose_provenance()),
            (None, Some(map)) => Rule::look_up(map, self.key()?, verdict),
            (None, None) => Rule::always(verdict),
        };
        let rule = rule.when(self.offset, pattern);
        Ok(if self.port == 0 { rule } else { rule.on_port(self.port) })
    }

    fn key(&self) -> Result<Key, &'static str> {
        match (self.key_offset, self.key_len, self.key_delimiter) {
            (offset, 0, 0) => Ok(Key::Rest { offset }),
            (offset, len, 0) => Ok(Key::Fixed { offset, len }),
            (offset, 0, delimiter) => Ok(Key::Until { offset, delimiter: delimiter as u8 }),
            _ => Err("a rule has a key_len or a key_delimiter, not both"),
        }
    }
}

fn calling(function: Function, user: usize) -> Rule {
    Rule::call(move |mut call| {
        let (user, request) = (std::ptr::with_exposed_provenance_mut(user), call.request);
        // SAFETY: the application supplied the function for this purpose, and its answer lasts as the header says.
        unsafe { function(user, request.as_ptr(), request.len(), &mut call).read() }
            .unwrap_or(Verdict::Reset)
    })
}

/// Null is no rule's name.
unsafe fn name<'a>(start: *const c_char) -> std::borrow::Cow<'a, str> {
    // SAFETY: the caller passes a C string or null.
    if start.is_null() { "".into() } else { unsafe { CStr::from_ptr(start) }.to_string_lossy() }
}

fn status(result: Result<(), impl ToString>) -> c_int {
    last_error::note(result).map_or(-1, |()| 0)
}

#[unsafe(no_mangle)]
extern "C" fn concord_fast_path_new() -> &'static FastPath {
    Box::leak(Box::default())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn concord_rule_set_sized(
    fast_path: &FastPath,
    rule_name: *const c_char,
    rule: *const CRule,
    size: usize,
) -> c_int {
    // SAFETY: the caller passes a name and its `concord_rule`.
    let (name, rule) = unsafe { (name(rule_name), read_sized(rule, size).read()) };
    last_error::note(rule).map_or(-1, |rule| status(fast_path.set(&name, rule)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn concord_rule_remove(fast_path: &FastPath, rule_name: *const c_char) -> c_int {
    // SAFETY: the caller passes a name.
    fast_path.remove(&unsafe { name(rule_name) }).into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn concord_rule_hits_sized(
    fast_path: &FastPath,
    rule_name: *const c_char,
    hits: *mut [u64; 5],
    size: usize,
) -> c_int {
    // SAFETY: the caller passes a name.
    let found = fast_path.hits(&unsafe { name(rule_name) });
    let own = found.unwrap_or_default();
    // SAFETY: the caller passes its `concord_hits`.
    unsafe {
        write_sized(hits, size, [own.answered, own.dropped, own.passed, own.reset, own.in_kernel])
    };
    found.is_some().into()
}

#[unsafe(no_mangle)]
extern "C" fn concord_map_new(fast_path: &FastPath, capacity: usize) -> Option<&'static Map> {
    last_error::note(fast_path.map(capacity)).map(|map| &*Box::leak(Box::new(map)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn concord_map_insert(
    map: &Map,
    key: *const u8,
    len: usize,
    verdict: CVerdict,
) -> c_int {
    // SAFETY: the caller passes a key and a verdict, which are copied.
    let (key, verdict) = unsafe { (bytes(key, len), verdict.read()) };
    last_error::note(verdict).map_or(-1, |verdict| status(map.insert(key, verdict)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn concord_map_remove(map: &Map, key: *const u8, len: usize) -> c_int {
    // SAFETY: the caller passes a key.
    map.remove(unsafe { bytes(key, len) }).into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn concord_map_hits(map: &Map, key: *const u8, len: usize) -> i64 {
    // SAFETY: the caller passes a key.
    map.hits(unsafe { bytes(key, len) }).map_or(-1, |hits| hits as i64)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn concord_call_look_up(
    call: &Call<'_>,
    map: &Map,
    key: *const u8,
    len: usize,
    verdict: *mut CVerdict,
) -> c_int {
    // SAFETY: the caller passes a key, and room for a verdict.
    unsafe { call.look_up(map, bytes(key, len)).map(|found| verdict.write(CVerdict::new(found))) }
        .is_some()
        .into()
}

#[unsafe(no_mangle)]
extern "C" fn concord_call_room(call: &mut Call<'_>) -> *mut u8 {
    call.room.as_mut_ptr()
}
