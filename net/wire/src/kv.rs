//! The payloads of `concord-leveldb`.
//!
//! A request is an operation byte, the key's length (`u32`), the key, and then the value (PUT, SWAP) or
//! the limit (SCAN, `u32`). A reply is a kind byte and then the value (GET, SWAP) or two `u64` totals
//! (SCAN). Integers are little-endian.

/// One operation on a key-value store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields' names say it all")]
pub enum Request<'a> {
    /// Reads a key.
    Get { key: &'a [u8] },
    /// Writes a key.
    Put { key: &'a [u8], value: &'a [u8] },
    /// Reads a key and writes it, in one step.
    Swap { key: &'a [u8], value: &'a [u8] },
    /// Removes a key, if it is there.
    Delete { key: &'a [u8] },
    /// Visits at most `limit` entries in key order, from the first key not below `start`.
    Scan { start: &'a [u8], limit: u32 },
}

/// The answer to a [`Request`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply<'a> {
    /// A PUT or DELETE took effect.
    Done,
    /// A GET or SWAP found nothing.
    Missing,
    /// A GET or SWAP found this value.
    Value(&'a [u8]),
    /// What a SCAN saw.
    Scanned {
        /// How many entries it visited.
        entries: u64,
        /// The total size of their keys and values.
        bytes: u64,
    },
}

/// Why some bytes are not a request or a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// The first byte is no known operation or kind of reply.
    #[error("a key-value message cannot start with the byte {0:#04x}")]
    UnknownKind(u8),
    /// The message is too short or too long for its kind.
    #[error("the key-value message has the wrong length for its kind")]
    WrongLength,
}

impl<'a> Request<'a> {
    /// Passes the encoding to `write`, piece by piece.
    ///
    /// # Panics
    /// If the key is 4 GiB or longer.
    pub fn encode(&self, mut write: impl FnMut(&[u8])) {
        let (kind, key, rest) = match *self {
            Self::Get { key } => (b'G', key, &[][..]),
            Self::Put { key, value } => (b'P', key, value),
            Self::Swap { key, value } => (b'W', key, value),
            Self::Delete { key } => (b'D', key, &[][..]),
            Self::Scan { start, limit } => (b'S', start, &limit.to_le_bytes()[..]),
        };
        write(&[kind]);
        write(&u32::try_from(key.len()).expect("keys are shorter than 4 GiB").to_le_bytes());
        write(key);
        write(rest);
    }

    /// Reads one whole request.
    #[inline]
    pub fn decode(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        let (&kind, rest) = bytes.split_first().ok_or(DecodeError::WrongLength)?;
        let key_and_rest = || {
            let (length, rest) = rest.split_first_chunk()?;
            rest.split_at_checked(u32::from_le_bytes(*length) as usize)
        };
        match (kind, key_and_rest()) {
            (b'G', Some((key, []))) => Ok(Self::Get { key }),
            (b'P', Some((key, value))) => Ok(Self::Put { key, value }),
            (b'W', Some((key, value))) => Ok(Self::Swap { key, value }),
            (b'D', Some((key, []))) => Ok(Self::Delete { key }),
            (b'S', Some((start, &[a, b, c, d]))) => {
                Ok(Self::Scan { start, limit: u32::from_le_bytes([a, b, c, d]) })
            }
            (b'G' | b'P' | b'W' | b'D' | b'S', _) => Err(DecodeError::WrongLength),
            _ => Err(DecodeError::UnknownKind(kind)),
        }
    }
}

impl<'a> Reply<'a> {
    /// Passes the encoding to `write`, piece by piece.
    pub fn encode(&self, mut write: impl FnMut(&[u8])) {
        match *self {
            Self::Done => write(b"D"),
            Self::Missing => write(b"M"),
            Self::Value(value) => {
                write(b"V");
                write(value);
            }
            Self::Scanned { entries, bytes } => {
                write(b"S");
                write(&entries.to_le_bytes());
                write(&bytes.to_le_bytes());
            }
        }
    }

    /// Reads one whole reply.
    pub fn decode(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        match bytes {
            b"D" => Ok(Self::Done),
            b"M" => Ok(Self::Missing),
            [b'V', value @ ..] => Ok(Self::Value(value)),
            [b'S', totals @ ..] => match totals.as_chunks() {
                (&[entries, bytes], []) => Ok(Self::Scanned {
                    entries: u64::from_le_bytes(entries),
                    bytes: u64::from_le_bytes(bytes),
                }),
                _ => Err(DecodeError::WrongLength),
            },
            [] | [b'D' | b'M', ..] => Err(DecodeError::WrongLength),
            [kind, ..] => Err(DecodeError::UnknownKind(*kind)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn requests_survive_the_wire(key in vec(any::<u8>(), 0..40), value in vec(any::<u8>(), 0..40), limit: u32) {
            let (key, value) = (&key[..], &value[..]);
            for request in [
                Request::Get { key },
                Request::Put { key, value },
                Request::Swap { key, value },
                Request::Delete { key },
                Request::Scan { start: key, limit },
            ] {
                let mut wire = Vec::new();
                request.encode(|piece| wire.extend(piece));
                prop_assert_eq!(Request::decode(&wire), Ok(request));
                prop_assert_eq!(Request::decode(&wire[..4 + key.len()]), Err(DecodeError::WrongLength));
            }
        }

        #[test]
        fn replies_survive_the_wire(value in vec(any::<u8>(), 0..40), entries: u64, bytes: u64) {
            for reply in [Reply::Done, Reply::Missing, Reply::Value(&value), Reply::Scanned { entries, bytes }] {
                let mut wire = Vec::new();
                reply.encode(|piece| wire.extend(piece));
                prop_assert_eq!(Reply::decode(&wire), Ok(reply));
            }
        }
    }

    #[test]
    fn an_unknown_operation_is_named() {
        assert_eq!(Request::decode(b"hello"), Err(DecodeError::UnknownKind(b'h')));
    }
}
