//! A request, before it is encoded for any protocol.

use concord_base::Nanos;
use concord_net::{kv, synthetic};

use super::Workload;
use super::value::Fingerprint;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Request<'a> {
    /// The index of its class, or `None` for a preload request.
    pub(crate) class: Option<u8>,
    pub(crate) operation: Operation,
    /// Empty unless the operation is [`Operation::Keyed`].
    pub(crate) key: &'a [u8],
}

/// What a request asks for, which is enough to check its reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Operation {
    Work(synthetic::Request),
    Keyed(Access),
    ScanAll,
    /// An index into [`Workload::payloads`], and the value of `{key}`.
    Payload {
        index: u32,
        key: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Access {
    pub(crate) verb: Verb,
    /// The key's number. A trace's keys have none.
    pub(crate) number: Option<u64>,
    pub(crate) key: Fingerprint,
    /// The size of the value to write, or the most entries to scan.
    pub(crate) amount: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Get,
    Put,
    /// A `Put` of a new key.
    Insert,
    Delete,
    Scan,
    ReadModifyWrite,
}

impl Verb {
    const NAMES: [(&str, Self); 10] = [
        ("get", Self::Get),
        ("put", Self::Put),
        ("insert", Self::Insert),
        ("delete", Self::Delete),
        ("scan", Self::Scan),
        ("read-modify-write", Self::ReadModifyWrite),
        ("read", Self::Get),
        ("set", Self::Put),
        ("update", Self::Put),
        ("del", Self::Delete),
    ];

    pub(super) fn named(name: &str) -> Result<Self, String> {
        let known = Self::NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        known.map(|&(_, verb)| verb).ok_or_else(|| {
            let hint = crate::spelling::hint(name, Self::NAMES.map(|(name, _)| name));
            format!("there is no operation `{name}`: {hint}")
        })
    }

    pub(super) fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, verb)| *verb == self).expect("every verb has a name").0
    }

    pub(crate) fn writes_value(self) -> bool {
        matches!(self, Self::Put | Self::Insert | Self::ReadModifyWrite)
    }

    pub(crate) fn changes_key(self) -> bool {
        self.writes_value() || self == Self::Delete
    }

    pub(crate) fn reads_value(self) -> bool {
        matches!(self, Self::Get | Self::ReadModifyWrite)
    }
}

impl<'a> Request<'a> {
    /// A read before the clock starts, which may find anything.
    pub(crate) fn inspecting(key: &'a [u8]) -> Self {
        let access = Access { verb: Verb::Get, number: None, key: Fingerprint::of(key), amount: 0 };
        Self { class: None, operation: Operation::Keyed(access), key }
    }

    /// Appends the payload for a server built on the runtime. `value` is what to write, if anything.
    #[inline]
    pub(crate) fn encode(&self, workload: &Workload, value: &[u8], payload: &mut Vec<u8>) {
        let key = self.key;
        let request = match self.operation {
            Operation::Work(work) => return payload.extend(work.encode()),
            Operation::Payload { index, key } => {
                return workload.payloads()[index as usize].bytes.write(key, payload);
            }
            Operation::ScanAll => kv::Request::Scan { start: b"", limit: u32::MAX },
            Operation::Keyed(access) => match access.verb {
                Verb::Get => kv::Request::Get { key },
                Verb::Put | Verb::Insert => kv::Request::Put { key, value },
                Verb::Delete => kv::Request::Delete { key },
                Verb::Scan => kv::Request::Scan { start: key, limit: access.amount },
                Verb::ReadModifyWrite => kv::Request::Swap { key, value },
            },
        };
        request.encode(|piece| payload.extend_from_slice(piece));
    }
}

impl Operation {
    /// How long it takes, if it is synthetic.
    #[inline]
    pub(crate) fn work(self) -> Option<Nanos> {
        if let Self::Work(request) = self { Some(request.work) } else { None }
    }

    /// The operation that [`Request::encode`] turned into `request`, without the key's number.
    pub(crate) fn of_key_value(request: kv::Request<'_>) -> Self {
        let (verb, key, amount) = match request {
            kv::Request::Scan { limit: u32::MAX, .. } => return Self::ScanAll,
            kv::Request::Scan { start, limit } => (Verb::Scan, start, limit),
            kv::Request::Get { key } => (Verb::Get, key, 0),
            kv::Request::Delete { key } => (Verb::Delete, key, 0),
            kv::Request::Put { key, value } => (Verb::Put, key, value.len() as u32),
            kv::Request::Swap { key, value } => (Verb::ReadModifyWrite, key, value.len() as u32),
        };
        Self::Keyed(Access { verb, number: None, key: Fingerprint::of(key), amount })
    }
}
