//! The glob patterns of KEYS and SCAN: `*`, `?`, `[a-z]`, `[^abc]`, and `\` to escape.

/// A set of bytes, with one bit for each of the 256 values.
type Set = [u64; 4];

#[derive(Clone, Copy, Debug)]
enum Token {
    Byte(u8),
    /// An index into `sets`.
    Set(u32),
}

/// A compiled pattern. Matching takes at most the pattern's length times the key's.
#[derive(Clone, Debug)]
pub struct Pattern {
    /// Each token matches one byte of a key.
    tokens: Vec<Token>,
    /// The places among `tokens` where there are stars.
    stars: Vec<usize>,
    /// The first set has every byte, and stands for `?`.
    sets: Vec<Set>,
    /// Redis matches the empty key with `*`, but not with `**`.
    matches_empty: bool,
}

impl Pattern {
    /// Compiles `text`. That never fails: a `[` with no `]` runs to the end.
    pub fn new(text: &[u8]) -> Self {
        let (mut tokens, mut stars, mut sets) = (Vec::new(), Vec::new(), vec![[u64::MAX; 4]]);
        let mut rest = text;
        while !rest.is_empty() {
            let token;
            (token, rest) = match rest {
                [b'?', rest @ ..] => (Some(Token::Set(0)), rest),
                [b'[', rest @ ..] => {
                    let (set, rest) = parse_set(rest);
                    sets.push(set);
                    (Some(Token::Set(sets.len() as u32 - 1)), rest)
                }
                [b'*', rest @ ..] | rest @ [] => (None, rest),
                [b'\\', byte, rest @ ..] | [byte, rest @ ..] => (Some(Token::Byte(*byte)), rest),
            };
            stars.extend(token.is_none().then_some(tokens.len()));
            tokens.extend(token);
        }
        stars.dedup();
        Self { tokens, stars, sets, matches_empty: matches!(text, b"" | b"*") }
    }

    /// What every matching key starts with.
    pub fn prefix(&self) -> Vec<u8> {
        let byte = |token: &Token| if let Token::Byte(byte) = *token { Some(byte) } else { None };
        self.tokens[..*self.stars.first().unwrap_or(&self.tokens.len())]
            .iter()
            .map_while(byte)
            .collect()
    }

    /// Whether the whole of `key` matches.
    #[inline]
    pub fn matches(&self, key: &[u8]) -> bool {
        let tokens = &self.tokens[..];
        if key.is_empty() || key.len() < tokens.len() {
            return key.is_empty() && self.matches_empty;
        }
        let (Some(&first), Some(&last)) = (self.stars.first(), self.stars.last()) else {
            return key.len() == tokens.len() && self.fits(tokens, key);
        };
        let end = key.len() - (tokens.len() - last);
        // The tokens between two stars match a fixed number of bytes. Taking the earliest match of each such
        // run leaves the most room for the rest, so there is no need to backtrack.
        let mut runs = self.stars.windows(2).map(|stars| &tokens[stars[0]..stars[1]]);
        self.fits(&tokens[..first], key)
            && self.fits(&tokens[last..], &key[end..])
            && runs.try_fold(&key[first..end], |rest, run| self.after_first(run, rest)).is_some()
    }

    /// What follows the first place where `run` fits.
    #[inline]
    fn after_first<'a>(&self, run: &[Token], bytes: &'a [u8]) -> Option<&'a [u8]> {
        let latest = bytes.len().checked_sub(run.len())?;
        let fits = |&start: &usize| self.fits(run, &bytes[start..]);
        let start = match run[0] {
            Token::Byte(byte) => {
                memchr::memchr_iter(byte, bytes).take_while(|&start| start <= latest).find(fits)
            }
            Token::Set(_) => (0..=latest).find(fits),
        };
        Some(&bytes[start? + run.len()..])
    }

    #[inline]
    fn fits(&self, run: &[Token], bytes: &[u8]) -> bool {
        run.iter().zip(bytes).all(|(token, &byte)| match *token {
            Token::Byte(wanted) => byte == wanted,
            Token::Set(set) => {
                self.sets[set as usize][usize::from(byte / 64)] >> (byte % 64) & 1 != 0
            }
        })
    }
}

/// Reads from just after `[`, and returns what follows the set.
fn parse_set(text: &[u8]) -> (Set, &[u8]) {
    let (mut set, mut rest) = ([0; 4], text.strip_prefix(b"^").unwrap_or(text));
    let flip = if rest.len() < text.len() { u64::MAX } else { 0 };
    loop {
        let (from, to, len) = match *rest {
            [] | [b']', ..] => {
                return (set.map(|bits| bits ^ flip), rest.get(1..).unwrap_or_default());
            }
            [b'\\', byte, ..] => (byte, byte, 2),
            [from, b'-', to, ..] => (from, to, 3),
            [byte, ..] => (byte, byte, 1),
        };
        // Redis compares bytes as signed characters, and accepts a range's ends in either order.
        let (from, to) = (from.cast_signed(), to.cast_signed());
        for byte in (from.min(to)..=from.max(to)).map(i8::cast_unsigned) {
            set[usize::from(byte / 64)] |= 1 << (byte % 64);
        }
        rest = &rest[len..];
    }
}
