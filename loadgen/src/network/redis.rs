//! Requests as Redis commands, and what their replies mean.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use concord_net::resp::{Command, Malformed, ReplyCutter, Resp, Value, Writer};
use concord_net::{Frame, Framing, Status, kv};

use super::Endpoint;
use crate::Workload;
use crate::check::{KeySnapshot, OnlineChecker, no_answer};
use crate::spelling::quote;
use crate::workload::value::Fingerprint;
use crate::workload::{Access, Operation, Protocol, Request, Verb};

/// Makes `KEYS` visit every key and return none.
const NO_KEY: &[u8] = b"*no-such-key*";
/// The prefixes of errors which mean that the server is too busy for now.
const REFUSALS: [&str; 5] = ["ERR overloaded", "BUSY", "LOADING", "OOM", "TRYAGAIN"];
const MAX_GREETING_BYTES: usize = 4 << 10;

pub(super) const FOREIGN: &str = "does not speak Redis's protocol";

/// Refuses a workload that cannot be put as commands.
pub(super) fn check_workload(workload: &Workload) -> Result<(), String> {
    if workload.protocol == Protocol::Synthetic {
        return Err(format!(
            "{} asks for synthetic work, which only concord-synthetic does: choose a key-value workload",
            workload.name
        ));
    }
    let is_command = |bytes: &[u8]| {
        let is_whole = !bytes.starts_with(b"*")
            || Resp.frame(bytes, &mut [0; 2]) == Frame::Request(bytes.len());
        is_whole && Command::new(bytes).is_ok_and(|command| command.words().len() > 0)
    };
    match workload.payloads().iter().find(|payload| !is_command(&payload.bytes)) {
        Some(payload) => Err(format!(
            "the payload {} is not one Redis command",
            quote(&payload.bytes, payload.bytes.len())
        )),
        None => Ok(()),
    }
}

/// Logs in, and makes sure that the connection is being served.
pub(super) fn greet(stream: &mut TcpStream, endpoint: &Endpoint) -> io::Result<()> {
    if !endpoint.credentials.is_empty() {
        call(stream, "AUTH", &endpoint.credentials)?;
    }
    if let Some(database) = endpoint.database {
        call(stream, "SELECT", &[database.to_string().into_bytes()])?;
    }
    call(stream, "PING", &[])
}

fn call(stream: &mut TcpStream, name: &str, arguments: &[Vec<u8>]) -> io::Result<()> {
    let words: Vec<_> =
        [name.as_bytes()].into_iter().chain(arguments.iter().map(Vec::as_slice)).collect();
    match &exchange(stream, &words, MAX_GREETING_BYTES)?[..] {
        [b'-', error @ ..] => Err(io::Error::other(format!(
            "refused {name}: {}{}",
            error.trim_ascii().escape_ascii(),
            advice(error)
        ))),
        _ => Ok(()),
    }
}

/// Sends one command on a stream that blocks, and returns its whole reply.
pub(super) fn exchange(
    stream: &mut TcpStream,
    words: &[&[u8]],
    max_bytes: usize,
) -> io::Result<Vec<u8>> {
    let (name, mut command) = (words[0].escape_ascii(), Vec::new());
    write(words, &mut command);
    stream.write_all(&command)?;
    let (mut reply, mut cutter, mut buffer) = (Vec::new(), ReplyCutter::default(), [0; 4 << 10]);
    let problem = loop {
        let count = stream.read(&mut buffer)?;
        reply.extend_from_slice(&buffer[..count]);
        match cutter.cut(&reply) {
            Ok(Some(_)) => return Ok(reply),
            Ok(None) if count == 0 => {
                break format!("closed the connection instead of answering {name}");
            }
            Ok(None) if reply.len() < max_bytes => {}
            Ok(None) => break format!("answered {name} with over {max_bytes} bytes"),
            Err(Malformed) => {
                break format!("{FOREIGN}: it answered {name} with {}", quote(&reply, reply.len()));
            }
        }
    };
    Err(io::Error::other(problem))
}

fn advice(error: &[u8]) -> &'static str {
    if error.starts_with(b"NOAUTH") { " (write redis://:PASSWORD@HOST:PORT)" } else { "" }
}

#[inline]
fn write(words: &[&[u8]], output: &mut Vec<u8>) {
    let mut writer = Writer::new(|bytes| output.extend_from_slice(bytes));
    writer.array(words.len());
    words.iter().for_each(|word| writer.bulk(word));
}

/// Appends the command. `value` is what to write, if anything.
#[inline]
pub(super) fn encode(
    request: &Request<'_>,
    workload: &Workload,
    value: &[u8],
    output: &mut Vec<u8>,
) {
    let key = request.key;
    match request.operation {
        Operation::Work(_) => unreachable!("synthetic workloads have been refused"),
        Operation::ScanAll => write(&[b"KEYS", NO_KEY], output),
        Operation::Payload(index) => {
            let command = Command::new(&workload.payloads()[index as usize].bytes)
                .expect("payloads have been checked");
            output.extend_from_slice(command.as_bytes());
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

/// How a whole `reply` says that its request ended, and the message if there is one.
#[inline]
pub(super) fn status(reply: &[u8]) -> (Status, &[u8]) {
    match reply {
        [b'-', error @ ..] if REFUSALS.iter().any(|start| error.starts_with(start.as_bytes())) => {
            (Status::Overloaded, error.trim_ascii())
        }
        [b'-', error @ ..] => (Status::Failed, error.trim_ascii()),
        _ => (Status::Ok, reply),
    }
}

/// If `error` shows that the server cannot run the workload at all, says so.
pub(super) fn unsuitable(operation: Operation, error: &[u8]) -> Option<String> {
    let is_range = matches!(operation, Operation::Keyed(Access { verb: Verb::Scan, .. }));
    if is_range && error.starts_with(b"ERR unknown command") {
        Some("has no RANGE command, which scans from a key need: concord-leveldb has it".to_owned())
    } else {
        error
            .starts_with(b"MOVED")
            .then(|| "is one node of a cluster, which is not supported".to_owned())
    }
}

/// Whether `reply` says that a key holds something other than a string.
pub(super) fn is_wrong_type(reply: &[u8]) -> bool {
    reply.strip_prefix(b"-").unwrap_or(reply).starts_with(b"WRONGTYPE")
}

/// What a whole `reply` consists of. The items of an array follow its start.
#[inline]
pub(super) fn values(mut reply: &[u8]) -> impl Iterator<Item = Value<'_>> {
    std::iter::from_fn(move || {
        let value;
        (value, reply) = Value::split(reply).ok()??;
        Some(value)
    })
}

/// Checks a whole `reply` that is no error.
#[inline]
pub(super) fn check(
    checker: &OnlineChecker<'_>,
    operation: Operation,
    snapshot: KeySnapshot,
    reply: &[u8],
) -> Result<(), String> {
    let mut values = values(reply);
    let answer = match (operation, values.next()) {
        // What is expected may be given as it is sent, or as `redis-cli` shows it.
        (
            Operation::Payload(_),
            Some(Value::Status(text) | Value::Integer(text) | Value::Bulk(text)),
        ) => {
            return checker
                .check(operation, snapshot, text)
                .or_else(|why| checker.check(operation, snapshot, reply).map_err(|_| why));
        }
        (Operation::Payload(_), _) => return checker.check(operation, snapshot, reply),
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
