//! Taking a framed request apart.

use super::{Writer, integer, line};

/// An inline command's quotes do not match, or a closing one is not followed by a space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("Protocol error: unbalanced quotes in request")]
pub struct UnbalancedQuotes;

/// One request from [`Resp`](super::Resp), as an array of bulk strings.
#[derive(Clone, Debug)]
pub struct Command<'a>(std::borrow::Cow<'a, [u8]>);

impl<'a> Command<'a> {
    /// Copies nothing, unless the request is an inline one.
    #[inline]
    pub fn new(request: &'a [u8]) -> Result<Self, UnbalancedQuotes> {
        if request.first() == Some(&b'*') {
            return Ok(Self(request.into()));
        }
        let (words, mut array) = (split(request)?, Vec::new());
        let mut writer = Writer::new(|bytes| array.extend_from_slice(bytes));
        writer.array(words.len());
        words.iter().for_each(|word| writer.bulk(word));
        Ok(Self(array.into()))
    }

    /// The array that a client would send for it.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The command's name, and then its arguments.
    #[inline]
    pub fn words(&self) -> Arguments<'_> {
        let (left, rest) = sized(&self.0).unwrap_or_default();
        Arguments { rest, left }
    }
}

/// An iterator over the remaining words of a [`Command`].
#[derive(Clone, Debug)]
pub struct Arguments<'a> {
    rest: &'a [u8],
    left: usize,
}

impl<'a> Iterator for Arguments<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.left = self.left.checked_sub(1)?;
        let (len, rest) = sized(self.rest)?;
        self.rest = rest.get(len + 2..)?;
        Some(&rest[..len])
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Arguments<'_> {}

/// The number in a line such as `$5`, and what follows the line.
#[inline]
fn sized(bytes: &[u8]) -> Option<(usize, &[u8])> {
    let (text, len) = line(bytes)?;
    Some((integer(text.get(1..)?)?.try_into().ok()?, &bytes[len..]))
}

/// C's `isspace`.
pub(super) fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

fn split(mut rest: &[u8]) -> Result<Vec<Vec<u8>>, UnbalancedQuotes> {
    let mut words = Vec::new();
    while let Some(start) = rest.iter().position(|byte| !is_blank(byte)) {
        rest = &rest[start..];
        let plain = rest.iter().position(|byte| b" \t\r\n\"'".contains(byte)).unwrap_or(rest.len());
        let mut word = rest[..plain].to_vec();
        rest = &rest[plain..];
        if let [quote @ (b'"' | b'\''), quoted @ ..] = rest {
            rest = unquote(*quote, quoted, &mut word).ok_or(UnbalancedQuotes)?;
        }
        words.push(word);
    }
    Ok(words)
}

/// Returns what follows the closing quote.
fn unquote<'a>(quote: u8, mut rest: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    let hex = |digit: u8| char::from(digit).to_digit(16).map(|value| value as u8);
    loop {
        let (byte, len) = match (quote, rest) {
            (b'"', &[b'\\', b'x', high, low, ..])
                if let (Some(high), Some(low)) = (hex(high), hex(low)) =>
            {
                (high << 4 | low, 4)
            }
            (b'"', &[b'\\', letter, ..]) => {
                let control = b"nrtba".iter().position(|&known| known == letter);
                (control.map_or(letter, |index| b"\n\r\t\x08\x07"[index]), 2)
            }
            (b'\'', [b'\\', b'\'', ..]) => (b'\'', 2),
            (_, [first, after @ ..]) if *first == quote => {
                return after.first().is_none_or(is_blank).then_some(after);
            }
            _ => (*rest.first()?, 1),
        };
        word.push(byte);
        rest = &rest[len..];
    }
}
