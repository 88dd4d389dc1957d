//! Values that say which key they belong to and which write made them, so that a reply can be checked
//! without remembering what was sent.
//!
//! A value is letters from `a` to `p`, four bits each: 6 from its key and its size, 6 for its writer,
//! 12 for its version, and then a filler that follows from all of those. A shorter one is cut off.

/// A value of this size has its whole stamp.
pub(crate) const STAMP_BYTES: usize = 24;
/// This many bytes at the start of a value say which key it belongs to.
pub(crate) const OWNER_BYTES: usize = 6;

/// Which write made a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    /// Tells clients apart.
    pub(crate) writer: u32,
    pub(crate) version: u64,
}

/// A hash of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint(pub(super) u64);

impl Stamp {
    pub(crate) fn first(seed: u64) -> Self {
        Self { writer: (mix(seed) >> 40) as u32, version: 0 }
    }

    /// Stores a digest in place of a writer and a version.
    pub(crate) fn holding(digest: Fingerprint) -> Self {
        Self { writer: (digest.0 >> 48) as u32, version: digest.0 & ((1 << 48) - 1) }
    }
}

impl Fingerprint {
    #[inline]
    pub(crate) fn of(key: &[u8]) -> Self {
        let word = |chunk: &[u8]| chunk.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
        Self(key.chunks(8).fold(key.len() as u64, |hash, chunk| mix(hash ^ word(chunk))))
    }

    /// A hash that does not depend on the order of `bytes`.
    pub(crate) fn in_any_order(bytes: &[u8]) -> Self {
        Self(bytes.iter().fold(0, |sum, &byte| sum.wrapping_add(mix(byte.into()))))
    }
}

/// SplitMix64's step (Steele, Lea and Flood, 2014). No two inputs have the same result.
#[inline]
pub(super) fn mix(word: u64) -> u64 {
    let word = word.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

/// Replaces the contents of `value`.
#[inline]
pub(crate) fn write(key: Fingerprint, size: usize, stamp: Stamp, value: &mut Vec<u8>) {
    let (head, filler) = parts(key, size, stamp);
    value.clear();
    value.extend_from_slice(&head);
    filler.take(size.saturating_sub(STAMP_BYTES).div_ceil(8)).for_each(|word| value.extend(word));
    value.truncate(size);
}

/// The error for a value that the load generator did not write to this key.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Foreign;

/// The stamp of a value of `key`, if it is long enough to have one. `value` may be only the start of
/// one of `size` bytes.
#[inline]
pub(crate) fn read(key: Fingerprint, value: &[u8], size: usize) -> Result<Option<Stamp>, Foreign> {
    let number = |letters: &[u8]| {
        letters
            .iter()
            .rfold(0, |number, letter| number << 4 | u64::from(letter.wrapping_sub(b'a') & 15))
    };
    let Some((its_head, rest)) = value.split_first_chunk::<STAMP_BYTES>() else {
        let (head, _) = parts(key, size, Stamp::first(0));
        let known = value.len().min(OWNER_BYTES);
        return if value[..known] == head[..known] { Ok(None) } else { Err(Foreign) };
    };
    let stamp = Stamp { writer: number(&its_head[6..12]) as u32, version: number(&its_head[12..]) };
    let (head, mut filler) = parts(key, size, stamp);
    let (words, tail) = rest.as_chunks::<8>();
    let is_whole = head == *its_head
        && words.iter().all(|word| filler.next() == Some(*word))
        && filler.next().is_some_and(|word| word.starts_with(tail));
    if is_whole { Ok(Some(stamp)) } else { Err(Foreign) }
}

#[inline]
fn parts(
    key: Fingerprint,
    size: usize,
    stamp: Stamp,
) -> ([u8; STAMP_BYTES], impl Iterator<Item = [u8; 8]>) {
    let owner = mix(key.0 ^ size as u64);
    let bits =
        u128::from(owner >> 40) | u128::from(stamp.writer) << 24 | u128::from(stamp.version) << 48;
    let head = std::array::from_fn(|place| b'a' + ((bits >> (4 * place)) as u8 & 15));
    let start = mix(owner ^ stamp.version) ^ u64::from(stamp.writer);
    let letters = move |place: u64| {
        let nibbles = mix(start.wrapping_add(place)) & 0x0f0f_0f0f_0f0f_0f0f;
        (nibbles + u64::from_le_bytes([b'a'; 8])).to_le_bytes()
    };
    (head, (0..).map(letters))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_change_to_a_value_shows() {
        let (key, stamp) = (Fingerprint::of(b"key"), Stamp { version: 1 << 40, ..Stamp::first(7) });
        let mut value = Vec::new();
        for size in 0..80 {
            write(key, size, stamp, &mut value);
            assert_eq!(value.len(), size);
            assert_eq!(read(key, &value, size), Ok((size >= STAMP_BYTES).then_some(stamp)));
            if size >= 32 {
                assert_eq!(read(Fingerprint::of(b"kez"), &value, size), Err(Foreign));
                assert_eq!(read(key, &value[..size - 1], size - 1), Err(Foreign));
                for place in 0..size {
                    let mut spoiled = value.clone();
                    spoiled[place] ^= 2;
                    assert_eq!(read(key, &spoiled, size), Err(Foreign), "{size} {place}");
                }
            }
        }
    }
}
