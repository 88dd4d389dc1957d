//! Redis's protocol. What a server accepts and refuses follows Redis 7.0.

mod command;
mod frame;
mod pattern;
mod reply;
mod value;

pub use command::{Arguments, Command, UnbalancedQuotes};
pub use frame::Resp;
pub use pattern::Pattern;
pub use reply::Writer;
pub use value::{Malformed, ReplyCutter, Value};

/// Parses a decimal integer. Only its shortest spelling is accepted, as Redis requires of lengths and of counters.
#[inline]
pub fn integer(text: &[u8]) -> Option<i64> {
    match text {
        [digit @ b'0'..=b'9'] => Some((digit - b'0').into()),
        [tens @ b'1'..=b'9', ones @ b'0'..=b'9'] => {
            Some(((tens - b'0') * 10 + (ones - b'0')).into())
        }
        [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] => str::from_utf8(text).ok()?.parse().ok(),
        _ => None,
    }
}

/// The line at the start of `bytes`, and how many bytes it takes up. Like Redis, this ends it at
/// `\r` and does not look at the byte after.
#[inline]
fn line(bytes: &[u8]) -> Option<(&[u8], usize)> {
    let end = bytes.iter().position(|&byte| byte == b'\r')?;
    (end + 2 <= bytes.len()).then(|| (&bytes[..end], end + 2))
}

#[cfg(test)]
mod tests;
