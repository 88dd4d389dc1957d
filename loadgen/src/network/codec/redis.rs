//! Requests as Redis commands, and what their replies mean.

use concord_net::resp::{Command, ReplyCutter, Resp, Value, Writer};
use concord_net::{Frame, Framing, Status, kv};

use super::{Awaited, Codec, Conventions, Decoder, Objection, Reply, check_held, foreign};
use crate::Workload;
use crate::check::{KeySnapshot, OnlineChecker, no_answer};
use crate::network::Endpoint;
use crate::network::fault::Fault;
use crate::network::in_flight::Pending;
use crate::spelling::quote;
use crate::workload::value::Fingerprint;
use crate::workload::{Access, Operation, Protocol, Request, Verb};

const CONVENTIONS: Conventions = Conventions {
    name: "Redis's protocol",
    is_ordered: true,
    closes_routinely: false,
    usual_pipeline: None,
};
/// Makes `KEYS` visit every key and return none.
const NO_KEY: &[u8] = b"*no-such-key*";
/// The prefixes of errors which mean that the server is too busy for now.
const REFUSALS: [&str; 5] = ["ERR overloaded", "BUSY", "LOADING", "OOM", "TRYAGAIN"];

pub(super) struct Redis<'a> {
    workload: &'a Workload,
    endpoint: &'a Endpoint,
}

impl<'a> Redis<'a> {
    /// Refuses a workload that cannot be put as commands.
    pub(super) fn new(workload: &'a Workload, endpoint: &'a Endpoint) -> Result<Self, String> {
        if workload.protocol == Protocol::Synthetic {
            return Err(format!(
                "{} asks for synthetic work, which only concord-synthetic does: choose a key-value workload",
                workload.name
            ));
        }
        for payload in workload.payloads() {
            let bytes = payload.bytes.filled(0);
            let is_array = bytes.starts_with(b"*");
            let is_whole =
                !is_array || Resp.frame(&bytes, &mut [0; 2]) == Frame::Request(bytes.len());
            let problem = if is_array && payload.bytes.has_key() {
                "states lengths, which `{key}` would change: write it inline"
            } else if !is_whole
                || !Command::new(&bytes).is_ok_and(|command| command.words().len() > 0)
            {
                "is not one Redis command"
            } else {
                continue;
            };
            return Err(format!("the payload {} {problem}", quote(&bytes, bytes.len())));
        }
        Ok(Self { workload, endpoint })
    }
}

impl Codec for Redis<'_> {
    fn conventions(&self) -> Conventions {
        CONVENTIONS
    }

    /// Logs in, and makes sure that the connection is being served.
    fn greet(&self, output: &mut Vec<u8>) -> Vec<&'static str> {
        let Endpoint { user, password, .. } = self.endpoint;
        let login: Vec<&[u8]> =
            [&user[..], password].into_iter().filter(|part| !part.is_empty()).collect();
        let database = self.endpoint.database().map(|number| number.to_string());
        let commands = [
            (!login.is_empty()).then_some(("AUTH", login)),
            database.as_ref().map(|number| ("SELECT", vec![number.as_bytes()])),
            Some(("PING", Vec::new())),
        ];
        let send = |(name, arguments): (&'static str, Vec<&[u8]>)| {
            write(&[&[name.as_bytes()], &arguments[..]].concat(), output);
            name
        };
        commands.into_iter().flatten().map(send).collect()
    }

    fn advice(&self, refusal: &Reply<'_>) -> &'static str {
        if refusal.body.starts_with(b"NOAUTH") {
            " (write redis://:PASSWORD@HOST:PORT)"
        } else {
            ""
        }
    }

    fn encode(
        &self,
        id: u64,
        request: &Request<'_>,
        value: &[u8],
        output: &mut Vec<u8>,
    ) -> Awaited {
        encode(request, self.workload, value, output);
        Awaited { id, ..Awaited::default() }
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<ReplyCutter>::default()
    }

    fn judge(
        &self,
        checker: &OnlineChecker<'_>,
        pending: &Pending,
        reply: &Reply<'_>,
    ) -> Result<Status, Objection> {
        let is_range =
            matches!(pending.operation, Operation::Keyed(Access { verb: Verb::Scan, .. }));
        if reply.status == Status::Ok {
            check(checker, pending.operation, pending.snapshot, reply.body)
                .map_err(Objection::Wrong)?;
        } else if is_range && reply.body.starts_with(b"ERR unknown command") {
            return Err(Objection::Unsuitable(
                "has no RANGE command, which scans from a key need: concord-leveldb has it",
            ));
        } else if reply.body.starts_with(b"MOVED") {
            return Err(Objection::Unsuitable("is one node of a cluster, which is not supported"));
        }
        Ok(reply.status)
    }

    fn value_read<'r>(&self, reply: &'r [u8]) -> Option<&'r [u8]> {
        if let Some(Value::Bulk(value)) = values(reply).next() { Some(value) } else { None }
    }
}

/// The body of an error is its message. That of any other reply is its whole encoding.
impl Decoder for ReplyCutter {
    fn decode<'a>(
        &'a mut self,
        input: &'a [u8],
        oldest: Awaited,
    ) -> Result<(usize, Option<Reply<'a>>), Fault> {
        let Some(len) = self.cut(input).map_err(|_| foreign(CONVENTIONS, input))? else {
            return check_held(input.len()).map(|()| (0, None));
        };
        let (status, body) = match &input[..len] {
            [b'-', error @ ..]
                if REFUSALS.iter().any(|start| error.starts_with(start.as_bytes())) =>
            {
                (Status::Overloaded, error.trim_ascii())
            }
            [b'-', error @ ..] => (Status::Failed, error.trim_ascii()),
            whole => (Status::Ok, whole),
        };
        Ok((len, Some(Reply { id: oldest.id, status, body, ..Reply::default() })))
    }
}

/// Appends a command.
#[inline]
pub(in crate::network) fn write(words: &[&[u8]], output: &mut Vec<u8>) {
    let mut writer = Writer::new(|bytes| output.extend_from_slice(bytes));
    writer.array(words.len());
    words.iter().for_each(|word| writer.bulk(word));
}

#[inline]
fn encode(request: &Request<'_>, workload: &Workload, value: &[u8], output: &mut Vec<u8>) {
    let key = request.key;
    match request.operation {
        Operation::Work(_) => unreachable!("synthetic workloads have been refused"),
        Operation::ScanAll => write(&[b"KEYS", NO_KEY], output),
        Operation::Payload { index, key } => {
            let bytes = workload.payloads()[index as usize].bytes.filled(key);
            output.extend_from_slice(
                Command::new(&bytes).expect("payloads have been checked").as_bytes(),
            );
        }
        Operation::Keyed(Access { verb, amount, .. }) => match verb {
            Verb::Get => write(&[b"GET", key], output),
            Verb::Put | Verb::Insert => write(&[b"SET", key, value], output),
            Verb::Delete => write(&[b"DEL", key], output),
            Verb::ReadModifyWrite => write(&[b"SET", key, value, b"GET"], output),
            Verb::Scan => write(
                &[b"RANGE", key, b"", b"LIMIT", itoa::Buffer::new().format(amount).as_bytes()],
                output,
            ),
        },
    }
}

/// Whether an error's message says that a key holds something other than a string.
pub(in crate::network) fn is_wrong_type(message: &[u8]) -> bool {
    message.starts_with(b"WRONGTYPE")
}

/// What a whole `reply` consists of. The items of an array follow its start.
#[inline]
pub(in crate::network) fn values(mut reply: &[u8]) -> impl Iterator<Item = Value<'_>> {
    std::iter::from_fn(move || {
        let value;
        (value, reply) = Value::split(reply).ok()??;
        Some(value)
    })
}

/// Checks a whole `reply` that is no error.
#[inline]
fn check(
    checker: &OnlineChecker<'_>,
    operation: Operation,
    snapshot: KeySnapshot,
    reply: &[u8],
) -> Result<(), String> {
    let mut values = values(reply);
    let answer = match (operation, values.next()) {
        // What is expected may be given as it is sent, or as `redis-cli` shows it.
        (
            Operation::Payload { .. },
            Some(Value::Status(text) | Value::Integer(text) | Value::Bulk(text)),
        ) => {
            return checker
                .check(operation, snapshot, text)
                .or_else(|why| checker.check(operation, snapshot, reply).map_err(|_| why));
        }
        (Operation::Payload { .. }, _) => return checker.check(operation, snapshot, reply),
        (Operation::ScanAll, Some(Value::Array(0))) => return Ok(()),
        (Operation::Keyed(access), Some(first)) => match (access.verb, first) {
            (Verb::Get | Verb::ReadModifyWrite, Value::Bulk(value)) => {
                Some(kv::Reply::Value(value))
            }
            (Verb::Get | Verb::ReadModifyWrite, Value::Null) => Some(kv::Reply::Missing),
            (Verb::Put | Verb::Insert, Value::Status(b"OK"))
            | (Verb::Delete, Value::Integer(b"0" | b"1")) => Some(kv::Reply::Done),
            (Verb::Scan, Value::Array(_)) => range(values)
                .map(|(entries, first)| {
                    // Check the scan's start key as if a GET had read it.
                    let own = first.filter(|(key, _)| Fingerprint::of(key) == access.key);
                    let read = own.map_or(kv::Reply::Missing, |(_, value)| kv::Reply::Value(value));
                    checker.check_key_value(
                        Operation::Keyed(Access { verb: Verb::Get, ..access }),
                        snapshot,
                        read,
                    )?;
                    Ok::<_, String>(kv::Reply::Scanned { entries, bytes: 0 })
                })
                .transpose()?,
            _ => None,
        },
        _ => None,
    };
    checker.check_key_value(
        operation,
        snapshot,
        answer.ok_or_else(|| no_answer(reply, reply.len()))?,
    )
}

type Entry<'a> = (&'a [u8], &'a [u8]);

/// How many entries there are, and the first. `None` unless they are keys in order, each with a value.
fn range<'a>(mut values: impl Iterator<Item = Value<'a>>) -> Option<(u64, Option<Entry<'a>>)> {
    let (mut count, mut first, mut previous) = (0, None, None);
    while let Some(key) = values.next() {
        let (Value::Bulk(key), Value::Bulk(value)) = (key, values.next()?) else { return None };
        if previous.replace(key) >= Some(key) {
            return None;
        }
        count += 1;
        first = first.or(Some((key, value)));
    }
    Some((count, first))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_starts_at_its_key_and_is_in_order_and_within_its_limit() {
        let workload = Workload::find("get-scan").unwrap();
        let (checker, mut value) = (OnlineChecker::new(&workload, false), Vec::new());
        let access = |verb, amount| {
            Operation::Keyed(Access { verb, number: Some(0), key: Fingerprint::of(b"a"), amount })
        };
        checker.on_reply(
            access(Verb::Put, 32),
            checker.on_send(access(Verb::Put, 32), &mut value),
            true,
        );
        let scan = |words: &[&[u8]]| {
            let (operation, mut reply) = (access(Verb::Scan, 2), Vec::new());
            write(words, &mut reply);
            check(&checker, operation, checker.on_send(operation, &mut Vec::new()), &reply)
        };
        assert_eq!(scan(&[b"a", &value, b"b", b"?"]), Ok(()));
        for (words, problem) in [
            (&[b"b", &value[..]][..], "found nothing"),
            (&[b"a", b"made up"], "no request wrote"),
            (&[b"a", &value, b"a", &value], "no answer"),
            (&[b"a", &value, b"b"], "no answer"),
            (&[b"a", &value, b"b", b"?", b"c", b"?"], "at most 2"),
        ] {
            assert!(scan(words).unwrap_err().contains(problem), "{problem}");
        }
    }
}
