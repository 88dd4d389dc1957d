//! Bytes with places for a key's number.

use std::borrow::Cow;

const PLACE: &str = "{key}";
/// The digits of the largest key.
const MAX_DIGITS: usize = 9;

/// Only digits are ever filled in, so no value can end a path, a header or a word of a command.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Template {
    bytes: Vec<u8>,
    /// The offsets in `bytes` before which the key goes, in order.
    places: Vec<usize>,
}

impl Template {
    pub(crate) fn literal(bytes: impl Into<Vec<u8>>) -> Self {
        Self { bytes: bytes.into(), places: Vec::new() }
    }

    /// Each `{key}` is a place. Any other brace is text.
    pub(crate) fn parse(text: &str) -> Self {
        let mut template = Self::default();
        for (index, piece) in text.split(PLACE).enumerate() {
            template.places.extend((index > 0).then_some(template.bytes.len()));
            template.bytes.extend_from_slice(piece.as_bytes());
        }
        template
    }

    pub(crate) fn has_key(&self) -> bool {
        !self.places.is_empty()
    }

    #[inline]
    pub(crate) fn len(&self, key: u32) -> usize {
        self.bytes.len() + self.places.len() * (key.checked_ilog10().unwrap_or(0) as usize + 1)
    }

    pub(crate) fn longest(&self) -> usize {
        self.bytes.len() + self.places.len() * MAX_DIGITS
    }

    /// Appends it to `output`.
    #[inline]
    pub(crate) fn write(&self, key: u32, output: &mut Vec<u8>) {
        let mut start = 0;
        for &place in &self.places {
            output.extend_from_slice(&self.bytes[start..place]);
            output.extend_from_slice(itoa::Buffer::new().format(key).as_bytes());
            start = place;
        }
        output.extend_from_slice(&self.bytes[start..]);
    }

    #[inline]
    pub(crate) fn filled(&self, key: u32) -> Cow<'_, [u8]> {
        if !self.has_key() {
            return Cow::Borrowed(&self.bytes);
        }
        let mut bytes = Vec::with_capacity(self.len(key));
        self.write(key, &mut bytes);
        Cow::Owned(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_key_in_braces_is_a_place() {
        let template = Template::parse(r#"{key}{"id":{key}} {{key}} {Key} {key"#);
        for key in [0, 9, 10, 999_999_999] {
            let expected = format!(r#"{key}{{"id":{key}}} {{{key}}} {{Key}} {{key"#);
            assert_eq!(template.filled(key), expected.as_bytes());
            assert!(template.len(key) == expected.len() && expected.len() <= template.longest());
        }
        assert_eq!(Template::literal("{key}").filled(7), &b"{key}"[..]);
    }
}
