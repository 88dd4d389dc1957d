//! Reading replies, as a client of version 2 of the protocol does.

use super::{integer, line};

/// One part of a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    /// A word such as `OK`.
    Status(&'a [u8]),
    /// A code such as `ERR`, and a message.
    Error(&'a [u8]),
    /// A number, in decimal.
    Integer(&'a [u8]),
    /// Any bytes.
    Bulk(&'a [u8]),
    /// The absence of a value.
    Null,
    /// The start of an array. That many values follow.
    Array(usize),
}

/// Some bytes are not a reply in Redis's protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

impl<'a> Value<'a> {
    /// The value at the start of `input` and what follows it, or `None` if it has not all arrived.
    #[inline]
    pub fn split(input: &'a [u8]) -> Result<Option<(Self, &'a [u8])>, Malformed> {
        let Some((kind, input)) = input.split_first() else { return Ok(None) };
        if !b"+-:$*".contains(kind) {
            return Err(Malformed);
        }
        let Some((text, len)) = line(input) else { return Ok(None) };
        let rest = &input[len..];
        let value = match (kind, integer(text)) {
            (b'+', _) => Self::Status(text),
            (b'-', _) => Self::Error(text),
            (b':', Some(_)) => Self::Integer(text),
            (_, Some(-1)) => Self::Null,
            (b'*', Some(len @ 0..=0x7fff_ffff)) => Self::Array(len as usize),
            (b'$', Some(len @ 0..)) => {
                return match rest.split_at_checked(len as usize) {
                    Some((bytes, [b'\r', b'\n', rest @ ..])) => Ok(Some((Self::Bulk(bytes), rest))),
                    None | Some((_, [] | [b'\r'])) => Ok(None),
                    Some(_) => Err(Malformed),
                };
            }
            _ => return Err(Malformed),
        };
        Ok(Some((value, rest)))
    }
}

/// Finds where each reply ends, without going over an array again when more of it arrives.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReplyCutter {
    offset: usize,
    /// How many values are to come after the one at `offset`.
    left: usize,
}

impl ReplyCutter {
    /// The size of the reply that `input` starts with. After `None`, pass the same bytes and more.
    #[inline]
    pub fn cut(&mut self, input: &[u8]) -> Result<Option<usize>, Malformed> {
        while let Some((value, rest)) = Value::split(&input[self.offset..])? {
            self.offset = input.len() - rest.len();
            let items = if let Value::Array(items) = value { items } else { 0 };
            match self.left.saturating_add(items).checked_sub(1) {
                Some(left) => self.left = left,
                None => return Ok(Some(std::mem::take(self).offset)),
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_ends_in_one_place_however_it_arrives() {
        for reply in [
            "+OK\r\n",
            "-ERR no\r\n",
            ":-1\r\n",
            "$-1\r\n",
            "*-1\r\n",
            "*0\r\n",
            "$4\r\n\r\n\r\n\r\n",
            "*2\r\n*1\r\n$0\r\n\r\n:5\r\n",
        ] {
            let (stream, mut cutter) =
                (format!("{reply}+next\r\n").into_bytes(), ReplyCutter::default());
            assert!((0..reply.len()).all(|len| cutter.cut(&stream[..len]) == Ok(None)), "{reply}");
            assert_eq!(cutter.cut(&stream), Ok(Some(reply.len())));
            assert_eq!(cutter.cut(&stream[reply.len()..]), Ok(Some(7)));
        }
    }

    #[test]
    fn other_protocols_are_found_out() {
        for reply in ["H", "$-2\r\n", ":x\r\n", "$1\r\nab\r\n", "*1\r\n?", "*99999999999\r\n"] {
            assert_eq!(ReplyCutter::default().cut(reply.as_bytes()), Err(Malformed), "{reply}");
        }
    }
}
