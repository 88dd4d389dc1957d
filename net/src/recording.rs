//! What `concord analyze` and a server tell each other when the server records requests.
//!
//! For a replay, [`DIRECTORY_VARIABLE`] names a directory. The server finds an [`Order`] there, and leaves a [`Log`].
//! A sample of live traffic is a [`Log`] too, which the `--metrics` endpoint serves. Both
//! start with the version. Numbers are little-endian `u64`s, and a list or text starts with its length.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;

use concord_base::Nanos;

/// The environment variable that starts a recording.
pub const DIRECTORY_VARIABLE: &str = "CONCORD_RECORDING";
/// How many of a request's bytes are kept.
pub const KEPT_BYTES: usize = 16;

const VERSION: u64 = 2;
const ORDER_FILE: &str = "order";
const LOG_FILE: &str = "log";

/// What a recording measures. It measures only one thing, because each measurement would disturb the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// How often each counting site runs. Under Callgrind, each request also gets a dump.
    Counts,
    /// Time on a core.
    Time,
    /// The longest time without a chance to preempt.
    Stretch,
}

/// What to record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Order {
    /// What to measure.
    pub mode: Mode,
    /// Which requests to record, in order, counting from the first of the preload.
    pub windows: Vec<Range<u64>>,
    /// The requests before which background threads get time to finish, in order.
    pub pauses: Vec<u64>,
    /// The longest that all the pauses together may take.
    pub pause_budget: Nanos,
    /// Which of the allowed cores to run on, so that two servers at once need not share one.
    pub core: u64,
}

/// What was recorded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Log {
    /// The address of each counting site, and the compiler pass's description of it.
    pub sites: Vec<(u64, Vec<u8>)>,
    /// One for each request of the windows, or of the sample.
    pub records: Vec<Record>,
    /// For a sample: each of the server's classes, with how many of its requests began meanwhile.
    pub classes: Vec<(String, u64)>,
}

/// One request. What its [`Mode`] does not measure is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// Its time on a core.
    pub time: Nanos,
    /// For a sample: its index in [`Log::classes`].
    pub class: u64,
    /// For a sample: what it has waited for, in words, and how long.
    pub waits: Vec<(String, Nanos)>,
    /// Its longest few stretches, the longest first.
    pub stretches: Vec<Stretch>,
    /// Indices into [`Log::sites`], and their counts.
    pub counts: Vec<(u64, u64)>,
    /// The application's description of the request.
    pub fields: Vec<(String, Field)>,
    /// Its size.
    pub len: u64,
    /// Its first [`KEPT_BYTES`]. A sample has none, since anyone who can reach the endpoint can take one.
    pub start: Vec<u8>,
}

/// A time in which a request could not be preempted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stretch {
    /// How many stretches came before it in its request.
    pub number: u64,
    /// How long it lasted.
    pub time: Nanos,
    /// Whether a lock or a guard was the reason. Otherwise there was no probe.
    pub was_held: bool,
    /// The address of a probe within it or at one of its ends, or zero.
    pub probe: u64,
}

/// The value of one of a request's fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Field {
    /// An amount.
    Number(u64),
    /// One of a few names.
    Kind(String),
}

impl Order {
    /// Writes it where a server will look.
    pub fn save(&self, directory: &Path) -> io::Result<()> {
        std::fs::write(directory.join(ORDER_FILE), encode(self))
    }

    /// Reads what [`save`](Self::save) wrote.
    pub fn load(directory: &Path) -> io::Result<Self> {
        decode(&std::fs::read(directory.join(ORDER_FILE))?)
    }
}

impl Log {
    /// Writes it in the directory that holds the [`Order`].
    pub fn save(&self, directory: &Path) -> io::Result<()> {
        std::fs::write(directory.join(LOG_FILE), self.to_bytes())
    }

    /// Reads what [`save`](Self::save) wrote.
    pub fn load(directory: &Path) -> io::Result<Self> {
        Self::from_bytes(&std::fs::read(directory.join(LOG_FILE))?)
    }

    /// Its encoding, with the version.
    pub fn to_bytes(&self) -> Vec<u8> {
        encode(self)
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave.
    pub fn from_bytes(bytes: &[u8]) -> io::Result<Self> {
        decode(bytes)
    }
}

fn encode(contents: &impl Encoding) -> Vec<u8> {
    let mut bytes = Vec::new();
    VERSION.put(&mut bytes);
    contents.put(&mut bytes);
    bytes
}

fn decode<T: Encoding>(mut bytes: &[u8]) -> io::Result<T> {
    let bytes = &mut bytes;
    let problem = match u64::take(bytes) {
        Some(VERSION) => match T::take(bytes) {
            Some(contents) => return Ok(contents),
            None => "the recording is damaged",
        },
        _ => "the server and `concord` are of different releases: rebuild the server",
    };
    Err(io::Error::new(ErrorKind::InvalidData, problem))
}

/// The encoding of the two files. It does not use serde, because every server links this crate.
trait Encoding: Sized {
    fn put(&self, bytes: &mut Vec<u8>);
    fn take(bytes: &mut &[u8]) -> Option<Self>;
}

impl Encoding for u8 {
    fn put(&self, bytes: &mut Vec<u8>) {
        bytes.push(*self);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        bytes.split_off_first().copied()
    }
}

impl Encoding for u64 {
    fn put(&self, bytes: &mut Vec<u8>) {
        bytes.extend(self.to_le_bytes());
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?))
    }
}

impl<T: Encoding> Encoding for Vec<T> {
    fn put(&self, bytes: &mut Vec<u8>) {
        (self.len() as u64).put(bytes);
        self.iter().for_each(|item| item.put(bytes));
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        (0..u64::take(bytes)?).map(|_| T::take(bytes)).collect()
    }
}

impl<A: Encoding, B: Encoding> Encoding for (A, B) {
    fn put(&self, bytes: &mut Vec<u8>) {
        self.0.put(bytes);
        self.1.put(bytes);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        Some((A::take(bytes)?, B::take(bytes)?))
    }
}

impl Encoding for Field {
    fn put(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Number(number) => (false, *number).put(bytes),
            Self::Kind(name) => (true, name.clone()).put(bytes),
        }
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        if bool::take(bytes)? {
            Encoding::take(bytes).map(Self::Kind)
        } else {
            Encoding::take(bytes).map(Self::Number)
        }
    }
}

/// Implements [`Encoding`] for a type by converting it to and from another.
macro_rules! encode_as {
    ($($type:ty: $into:expr, $from:expr;)*) => {$(
        impl Encoding for $type {
            fn put(&self, bytes: &mut Vec<u8>) {
                $into(self).put(bytes);
            }

            fn take(bytes: &mut &[u8]) -> Option<Self> {
                $from(Encoding::take(bytes)?)
            }
        }
    )*};
}

encode_as! {
    bool: |flag: &bool| u8::from(*flag), |byte: u8| Some(byte != 0);
    Nanos: |time: &Nanos| time.0, |nanos| Some(Nanos(nanos));
    String: |text: &String| text.clone().into_bytes(), |bytes| String::from_utf8(bytes).ok();
    Mode: |mode: &Mode| *mode as u8, |index: u8| [Mode::Counts, Mode::Time, Mode::Stretch].get(usize::from(index)).copied();
}

/// Implements [`Encoding`] for a struct, field by field.
macro_rules! encode_fields {
    ($($type:ty { $($field:ident),* })*) => {$(
        impl Encoding for $type {
            fn put(&self, bytes: &mut Vec<u8>) {
                $(self.$field.put(bytes);)*
            }

            fn take(bytes: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: Encoding::take(bytes)?),* })
            }
        }
    )*};
}

encode_fields! {
    Range<u64> { start, end }
    Order { mode, windows, pauses, pause_budget, core }
    Log { sites, records, classes }
    Record { time, class, waits, stretches, counts, fields, len, start }
    Stretch { number, time, was_held, probe }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_reads_the_same_and_no_part_of_one_reads_at_all() {
        let fields = vec![("op".into(), Field::Kind("GET".into())), ("n".into(), Field::Number(7))];
        let stretches = vec![Stretch { number: 4, time: Nanos(3), was_held: true, probe: 9 }];
        let record = Record {
            time: Nanos(5),
            class: 1,
            waits: vec![("sleeping".into(), Nanos(8))],
            stretches,
            counts: vec![(0, 2)],
            fields,
            len: 1,
            start: vec![1],
        };
        let (log, mut bytes) = (
            Log {
                sites: vec![(1, b"site".to_vec())],
                records: vec![record],
                classes: vec![("a".into(), 3)],
            },
            Vec::new(),
        );
        log.put(&mut bytes);
        assert_eq!(Log::take(&mut &bytes[..]), Some(log));
        assert!((0..bytes.len()).all(|len| Log::take(&mut &bytes[..len]).is_none()));
    }
}
