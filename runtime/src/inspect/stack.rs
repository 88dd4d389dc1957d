//! The application's part of a call stack, in words.

use super::symbols::{Frame, Symbols};

/// The runtime's frames that lie inside the application's, and those that lie around them.
const INNER: [&str; 1] = ["concord_context::"];
const OUTER: [&str; 7] = [
    "concord::server::",
    "concord::body::",
    "concord::embed::",
    "concord_c::",
    "concord_context::failure::",
    "concord_context::arch::foreign::",
    "concord_context::state::run",
];

/// One line for each of the application's functions, from the innermost on.
pub(super) fn describe_stack(symbols: &mut Symbols, return_addresses: &[usize]) -> Vec<String> {
    // A call ends just before the address that it returns to.
    let calls = return_addresses.iter().map(|address| address.wrapping_sub(1));
    let frames_at = |call| symbols.frames_at(call).unwrap_or_else(|| vec![Frame::unnamed(call)]);
    let frames: Vec<_> = calls.flat_map(frames_at).collect();
    let is_in = |frame: &Frame, crates: &[&str]| {
        crates.iter().any(|name| frame.function.trim_start_matches('<').starts_with(name))
    };
    let end = frames.iter().position(|frame| is_in(frame, &OUTER)).unwrap_or(frames.len());
    let start =
        frames[..end].iter().rposition(|frame| is_in(frame, &INNER)).map_or(0, |last| last + 1);
    frames[start..end].iter().map(ToString::to_string).collect()
}
