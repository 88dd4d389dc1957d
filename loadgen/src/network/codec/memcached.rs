//! Reads, writes and deletions in memcached's text protocol, and what their replies mean.

use std::hash::{DefaultHasher, Hasher};

use concord_net::{Status, kv};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::{Awaited, Codec, Conventions, Decoder, Objection, Reply, check_held, foreign};
use crate::Workload;
use crate::check::{OnlineChecker, no_answer};
use crate::network::fault::Fault;
use crate::network::in_flight::Pending;
use crate::workload::{Access, Operation, Request, Verb};

const CONVENTIONS: Conventions = Conventions {
    name: "memcached's protocol",
    is_ordered: true,
    closes_routinely: false,
    usual_pipeline: None,
};
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
const MAX_KEY_BYTES: usize = 250;
/// The first line of a reply holds at most a key and a few numbers.
const MAX_LINE_BYTES: usize = 1_024;
const AFTER_VALUE: &[u8] = b"\r\nEND\r\n";

pub(super) struct Memcached;

impl Memcached {
    /// Refuses a workload that cannot be put as commands.
    pub(super) fn new(workload: &Workload) -> Result<Self, String> {
        let lacks_command = workload.uses(Verb::Scan)
            || workload.uses(Verb::ReadModifyWrite)
            || workload.scans_all();
        if workload.key_space().is_none() || lacks_command {
            return Err(format!(
                "memcached can only get, put and delete keys, and {} asks for more: choose or write a key-value workload of those",
                workload.name
            ));
        }
        Ok(Self)
    }
}

/// Appends a key as one word, so that the server takes no part of it, or of the value, for a command.
fn write_key(key: &[u8], output: &mut Vec<u8>) {
    let start = output.len();
    percent_encode(key, ESCAPED).for_each(|piece| output.extend_from_slice(piece.as_bytes()));
    if !(1..=MAX_KEY_BYTES).contains(&(output.len() - start)) {
        let mut digest = DefaultHasher::new();
        digest.write(key);
        let suffix = format!("%%{:016x}", digest.finish());
        output.truncate(start + MAX_KEY_BYTES - suffix.len());
        output.extend_from_slice(suffix.as_bytes());
    }
}

/// What a whole `reply` that is no error says, if it is one that a request can get.
fn meaning(reply: &[u8]) -> Option<kv::Reply<'_>> {
    match reply {
        b"END\r\n" => Some(kv::Reply::Missing),
        b"STORED\r\n" | b"DELETED\r\n" | b"NOT_FOUND\r\n" => Some(kv::Reply::Done),
        _ => reply[memchr::memchr(b'\n', reply)? + 1..]
            .strip_suffix(AFTER_VALUE)
            .map(kv::Reply::Value),
    }
}

impl Codec for Memcached {
    fn conventions(&self) -> Conventions {
        CONVENTIONS
    }

    /// Makes sure that the connection is being served.
    fn greet(&self, output: &mut Vec<u8>) -> Vec<&'static str> {
        output.extend_from_slice(b"version\r\n");
        vec!["version"]
    }

    fn encode(
        &self,
        id: u64,
        request: &Request<'_>,
        value: &[u8],
        output: &mut Vec<u8>,
    ) -> Awaited {
        let (command, value) = match request.operation {
            Operation::Keyed(Access { verb: Verb::Get, .. }) => ("get ", None),
            Operation::Keyed(Access { verb: Verb::Put | Verb::Insert, .. }) => {
                ("set ", Some(value))
            }
            Operation::Keyed(Access { verb: Verb::Delete, .. }) => ("delete ", None),
            _ => unreachable!("such workloads have been refused"),
        };
        output.extend_from_slice(command.as_bytes());
        write_key(request.key, output);
        if let Some(value) = value {
            let mut len = itoa::Buffer::new();
            for piece in [b" 0 0 ", len.format(value.len()).as_bytes(), b"\r\n", value] {
                output.extend_from_slice(piece);
            }
        }
        output.extend_from_slice(b"\r\n");
        Awaited { id, ..Awaited::default() }
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::new(Self)
    }

    fn judge(
        &self,
        checker: &OnlineChecker<'_>,
        pending: &Pending,
        reply: &Reply<'_>,
    ) -> Result<Status, Objection> {
        if reply.status == Status::Ok {
            let answer = meaning(reply.body).ok_or_else(|| no_answer(reply.body, reply.body.len()));
            answer
                .and_then(|answer| {
                    checker.check_key_value(pending.operation, pending.snapshot, answer)
                })
                .map_err(Objection::Wrong)?;
        }
        Ok(reply.status)
    }

    fn value_read<'r>(&self, reply: &'r [u8]) -> Option<&'r [u8]> {
        if let Some(kv::Reply::Value(value)) = meaning(reply) { Some(value) } else { None }
    }
}

/// The body of an error is its message. That of any other reply is its whole encoding.
impl Decoder for Memcached {
    fn decode<'a>(
        &'a mut self,
        input: &'a [u8],
        oldest: Awaited,
    ) -> Result<(usize, Option<Reply<'a>>), Fault> {
        let Some(line_end) = memchr::memchr(b'\n', &input[..input.len().min(MAX_LINE_BYTES)])
        else {
            return if input.len() < MAX_LINE_BYTES {
                Ok((0, None))
            } else {
                Err(foreign(CONVENTIONS, input))
            };
        };
        let line = input[..line_end].trim_ascii_end();
        let mut words = line.split(|&byte| byte == b' ');
        let (status, rest) = match words.next().unwrap_or_default() {
            b"VALUE" => {
                let bytes = words.nth(2).and_then(|word| str::from_utf8(word).ok()?.parse().ok());
                let bytes = bytes.ok_or_else(|| foreign(CONVENTIONS, input))?;
                check_held(bytes)?;
                (Status::Ok, bytes + AFTER_VALUE.len())
            }
            b"END" | b"STORED" | b"DELETED" | b"NOT_FOUND" | b"VERSION" => (Status::Ok, 0),
            b"SERVER_ERROR" if line.starts_with(b"SERVER_ERROR out of memory") => {
                (Status::Overloaded, 0)
            }
            b"SERVER_ERROR" | b"CLIENT_ERROR" | b"ERROR" | b"NOT_STORED" => (Status::Failed, 0),
            _ => return Err(foreign(CONVENTIONS, input)),
        };
        let Some(whole) = input.get(..line_end + 1 + rest) else { return Ok((0, None)) };
        let body = if status == Status::Ok { whole } else { line };
        Ok((whole.len(), Some(Reply { id: oldest.id, status, body, ..Reply::default() })))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_key_is_one_word_that_fits_and_is_no_other_keys() {
        let long = [b'k'; 300];
        let words =
            [&b"a b\r\nflush_all"[..], b"a%20b", b"a b", b"", &long, &long[1..]].map(|key| {
                let mut word = Vec::new();
                write_key(key, &mut word);
                assert!(
                    (1..=MAX_KEY_BYTES).contains(&word.len())
                        && word.iter().all(u8::is_ascii_graphic)
                );
                word
            });
        assert_eq!(std::collections::BTreeSet::from(words).len(), 6);
    }

    #[test]
    fn a_value_ends_by_its_length_whatever_it_holds() {
        let reply = b"VALUE k 0 5\r\nEND\r\n\r\nEND\r\n";
        let used =
            |input: &[u8]| Memcached.decode(input, Awaited::default()).ok().map(|(used, _)| used);
        assert!((0..reply.len()).all(|len| used(&reply[..len]) == Some(0)));
        assert_eq!(used(&[&reply[..], b"STORED\r\n"].concat()), Some(reply.len()));
        assert_eq!(Memcached.value_read(reply), Some(&b"END\r\n"[..]));
        assert_eq!(used(b"HTTP/1.1 400 Bad Request\r\n"), None);
        assert_eq!(used(b"VALUE k 0 18446744073709551615\r\n"), None);
    }
}
