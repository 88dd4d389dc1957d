//! Keeps the user's own Redis commands from changing a value that no earlier run left.
//!
//! Such commands write values that do not show where they came from. So an experiment ends by storing a
//! receipt beside each, with a digest of it. A value that matches its receipt may be changed again.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Instant;

use concord_net::Status;
use concord_net::resp::{Command, Value};

use super::Network;
use super::codec::{Awaited, redis};
use super::fault::Fault;
use super::transport::{Clock, Layout, News, Transport};
use crate::spelling::quote;
use crate::workload::Operation;
use crate::workload::value::{self, Fingerprint, Stamp};
use crate::write_guard::{self, RequestSink};
use crate::{Error, Event, Observer};

/// A receipt's key is this, and then the key that it is for.
const PREFIX: &[u8] = b"concord-receipt:";
const RECEIPT_BYTES: usize = 32;
/// Each costs some round trips before the run, and a receipt after it.
const MAX_FILLED_WRITES: usize = 1_000_000;
/// The reading commands of servers that do not describe theirs, such as `concord-leveldb`, and some that
/// Redis does not call `readonly` because they touch no key.
const READS: &str = "get mget exists keys scan range dbsize ping echo info";
/// These can change keys that they do not name, or those of another database.
const UNBOUNDED: &str = "flushall flushdb swapdb select move copy migrate eval evalsha fcall debug \
    replicaof slaveof";
/// `DUMP` ends with a version and a checksum.
const DUMP_FOOTER_BYTES: usize = 10;

/// The keys that have been checked, and that get receipts.
#[derive(Default)]
pub(super) struct Receipts {
    keys: BTreeSet<Vec<u8>>,
    /// For each payload, whether it can change a key. It is empty until the first check.
    is_write: Vec<bool>,
    /// The payloads that have been checked, each with a value of `{key}`.
    checked: HashSet<(u32, u32)>,
}

impl Receipts {
    /// Fails unless each key that the payloads can change is missing, or matches its receipt. For a payload that has
    /// `{key}`, those are the keys in the requests of `list_requests`.
    pub(super) fn check(
        &mut self,
        network: &Network<'_>,
        list_requests: impl FnOnce(RequestSink<'_>) -> Result<(), Error>,
        observer: &mut Observer<'_>,
    ) -> Result<(), Error> {
        let payloads = network.experiment.workload.payloads();
        let has_templates = |is_write: &[bool]| {
            payloads.iter().zip(is_write).any(|(one, &is)| is && one.bytes.has_key())
        };
        if !self.is_write.is_empty() && !has_templates(&self.is_write) {
            return Ok(());
        }
        observer.announce(Event::Stage("checking the server's keys"));
        let mut server = Server::connect(network)?;
        for payload in &payloads[self.is_write.len()..] {
            observer.check_interrupted()?;
            let keys = server.keys_changed_by(&payload.bytes.filled(0))?;
            self.is_write.push(!keys.is_empty());
            if !payload.bytes.has_key() {
                self.check_keys(&mut server, keys)?;
            }
        }
        if !has_templates(&self.is_write) {
            return Ok(());
        }
        let mut unchecked = Vec::new();
        list_requests(&mut |request| {
            observer.check_interrupted()?;
            if let Operation::Payload { index, key } = request.operation
                && self.is_write[index as usize]
                && payloads[index as usize].bytes.has_key()
                && self.checked.insert((index, key))
            {
                unchecked.push((index, key));
            }
            if self.checked.len() > MAX_FILLED_WRITES {
                return Err(write_guard::refusal(&format!(
                    "the workload has over {MAX_FILLED_WRITES} different writes, which is too many to check"
                )));
            }
            Ok(())
        })?;
        for (answered, &(index, key)) in (0..).zip(&unchecked) {
            observer.check_interrupted()?;
            observer.announce(Event::Progress {
                answered,
                total: unchecked.len() as u64,
                latest: None,
            });
            let keys = server.keys_changed_by(&payloads[index as usize].bytes.filled(key))?;
            self.check_keys(&mut server, keys)?;
        }
        Ok(())
    }

    fn check_keys(&mut self, server: &mut Server<'_>, keys: Vec<Vec<u8>>) -> Result<(), Error> {
        for key in keys {
            if !self.keys.contains(&key) {
                server.check(&key)?;
                self.keys.insert(key);
            }
        }
        Ok(())
    }

    pub(super) fn write(&self, network: &Network<'_>) -> Result<(), Error> {
        if self.keys.is_empty() {
            return Ok(());
        }
        let mut server = Server::connect(network)?;
        for key in &self.keys {
            let name = [PREFIX, key].concat();
            match server.receipt_for(key)? {
                Some(receipt) => server.call(&[b"SET", &name, &receipt])?,
                None => server.call(&[b"DEL", &name])?,
            };
        }
        Ok(())
    }
}

struct Server<'a> {
    network: &'a Network<'a>,
    transport: Box<dyn Transport + 'a>,
    /// The flags of each command that it has been asked about.
    flags: HashMap<String, Vec<Vec<u8>>>,
}

impl<'a> Server<'a> {
    fn connect(network: &'a Network<'a>) -> Result<Self, Error> {
        let transport = network.route.open(&*network.codec, Layout::pooled(1, None))?;
        Ok(Self { network, transport, flags: HashMap::new() })
    }

    /// Returns the whole encoding of the reply.
    fn call(&mut self, words: &[&[u8]]) -> Result<Vec<u8>, Error> {
        self.exchange(words).map_err(|fault| {
            self.network
                .endpoint
                .fault(format!("{} while its keys were being checked", fault.describe()))
        })
    }

    fn exchange(&mut self, words: &[&[u8]]) -> Result<Vec<u8>, Fault> {
        let (clock, timeout, mut answer) =
            (Clock(Instant::now()), self.network.experiment.timeout, None);
        self.transport.queue(0, None, &mut |output| {
            redis::write(words, output);
            Awaited::default()
        });
        while clock.now() < timeout {
            self.transport.flush(clock, &mut drop);
            self.transport.wait(timeout.since(clock.now()).into());
            self.transport.receive(clock, &mut |news| {
                answer = match news {
                    News::Reply(reply, _) if reply.status == Status::Ok => {
                        Some(reply.body.to_vec())
                    }
                    News::Reply(error, _) => Some([b"-", error.body, b"\r\n"].concat()),
                    News::Fault(fault) => return Err(fault),
                    News::Lost(_) => None,
                };
                Ok(())
            })?;
            if let Some(answer) = answer {
                return Ok(answer);
            }
        }
        Err(Fault::Slow("answer", timeout))
    }

    /// Where the server cannot say which arguments are keys, any may be.
    fn keys_changed_by(&mut self, payload: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
        let command = Command::new(payload).expect("payloads have been checked");
        let words = &command.words().collect::<Vec<_>>()[..];
        let name = String::from_utf8_lossy(words[0]).to_lowercase();
        let is_among = |names: &str| names.split(' ').any(|known| known == name);
        if is_among(READS) || self.has_flag(&name, b"readonly")? {
            return Ok(Vec::new());
        }
        let reply = self.call(&[&[b"COMMAND".as_slice(), b"GETKEYS"], words].concat())?;
        let bulk = |value| if let Value::Bulk(key) = value { Some(key.to_vec()) } else { None };
        let keys: Vec<_> = redis::values(&reply).filter_map(bulk).collect();
        let names_no_key = keys.is_empty() && !reply.starts_with(b"-ERR Invalid number");
        if is_among(UNBOUNDED) || names_no_key && self.has_flag(&name, b"write")? {
            let name = quote(words[0], words[0].len());
            return Err(write_guard::refusal(&format!(
                "the command {name} can change values that Concord did not write"
            )));
        }
        Ok(if keys.is_empty() {
            words[1..].iter().map(|word| word.to_vec()).collect()
        } else {
            keys
        })
    }

    fn has_flag(&mut self, name: &str, flag: &[u8]) -> Result<bool, Error> {
        if !self.flags.contains_key(name) {
            let reply = self.call(&[b"COMMAND", b"INFO", name.as_bytes()])?;
            // The flags follow the starts of two arrays, the name, the arity and their own array's start.
            let flags = redis::values(&reply).skip(5).map_while(|value| match value {
                Value::Status(flag) => Some(flag.to_vec()),
                _ => None,
            });
            self.flags.insert(name.to_owned(), flags.collect());
        }
        Ok(self.flags[name].iter().any(|known| known == flag))
    }

    fn check(&mut self, key: &[u8]) -> Result<(), Error> {
        let name = [PREFIX, key].concat();
        let reply = self.call(&[b"GET", &name])?;
        let is_receipt = |bytes: &[u8]| {
            matches!(value::read(Fingerprint::of(&name), bytes, bytes.len()), Ok(Some(_)))
        };
        let may_change = match redis::values(&reply).next() {
            // Ask whether the key exists without reading it, since another program's value may be
            // huge.
            Some(Value::Null) => self.call(&[b"EXISTS", key])? == b":0\r\n",
            Some(Value::Bulk(stored)) if is_receipt(stored) => {
                self.receipt_for(key)?.is_none_or(|fitting| fitting == stored)
            }
            Some(Value::Bulk(_)) => return Err(write_guard::foreign_value(&name)),
            _ => return Err(self.network.endpoint.fault(write_guard::unreadable(&name, &reply))),
        };
        if may_change { Ok(()) } else { Err(write_guard::foreign_value(key)) }
    }

    /// The receipt that matches the key's present value, if it has one.
    fn receipt_for(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let mut reply = self.call(&[b"GET", key])?;
        let is_string = !matches!(redis::values(&reply).next(), Some(Value::Error(message)) if redis::is_wrong_type(message));
        if !is_string {
            reply = self.call(&[b"DUMP", key])?;
        }
        let digest = match redis::values(&reply).next() {
            Some(Value::Null) => return Ok(None),
            Some(Value::Bulk(string)) if is_string => Fingerprint::of(string),
            // A set or a hash changes its order when Redis resizes it in the background.
            Some(Value::Bulk(dump)) => {
                Fingerprint::in_any_order(&dump[..dump.len().saturating_sub(DUMP_FOOTER_BYTES)])
            }
            _ => return Err(self.network.endpoint.fault(write_guard::unreadable(key, &reply))),
        };
        let (name, mut receipt) = (Fingerprint::of(&[PREFIX, key].concat()), Vec::new());
        value::write(name, RECEIPT_BYTES, Stamp::holding(digest), &mut receipt);
        Ok(Some(receipt))
    }
}
