//! Keeps the user's own Redis commands from changing a value that no earlier run left.
//!
//! Such commands write values that do not show where they came from. So an experiment ends by storing a
//! receipt beside each, with a digest of it. A value that matches its receipt may be changed again.

use std::collections::{BTreeSet, HashMap};
use std::net::TcpStream;

use concord_net::resp::{Command, Value};

use super::{Endpoint, connect, redis, sockets};
use crate::spelling::quote;
use crate::workload::value::{self, Fingerprint, Stamp};
use crate::{Error, Experiment, Observer, write_guard};

/// A receipt's key is this, and then the key that it is for.
const PREFIX: &[u8] = b"concord-receipt:";
const RECEIPT_BYTES: usize = 32;
/// The reading commands of servers that do not describe theirs, such as `concord-leveldb`, and some that
/// Redis does not call `readonly` because they touch no key.
const READS: &str = "get mget exists keys scan range dbsize ping echo info";
/// These can change keys that they do not name, or those of another database.
const UNBOUNDED: &str = "flushall flushdb swapdb select move copy migrate eval evalsha fcall debug \
    replicaof slaveof";
/// `DUMP` ends with a version and a checksum.
const DUMP_FOOTER_BYTES: usize = 10;

/// Writes the receipts when it is dropped, so that a run that fails or is interrupted leaves them too.
pub(super) struct Receipts<'a> {
    experiment: &'a Experiment,
    endpoint: &'a Endpoint,
    keys: BTreeSet<Vec<u8>>,
}

impl<'a> Receipts<'a> {
    /// Fails unless each key that the payloads can change is missing, or matches its receipt.
    pub(super) fn check(
        experiment: &'a Experiment,
        endpoint: &'a Endpoint,
        observer: &Observer<'_>,
    ) -> Result<Self, Error> {
        let (mut server, mut keys) = (Server::connect(experiment, endpoint)?, BTreeSet::new());
        for payload in experiment.workload.payloads() {
            observer.check_interrupted()?;
            let command = Command::new(&payload.bytes).expect("payloads have been checked");
            for key in server.keys_changed_by(&command.words().collect::<Vec<_>>())? {
                if !keys.contains(&key) {
                    server.check(&key)?;
                    keys.insert(key);
                }
            }
        }
        Ok(Self { experiment, endpoint, keys })
    }

    fn write(&self) -> Result<(), Error> {
        let mut server = Server::connect(self.experiment, self.endpoint)?;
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

impl Drop for Receipts<'_> {
    fn drop(&mut self) {
        if !self.keys.is_empty() {
            // Without its receipts the next run is refused, and so nothing is lost.
            let _ = self.write();
        }
    }
}

struct Server<'a> {
    endpoint: &'a Endpoint,
    stream: TcpStream,
    /// The flags of each command that it has been asked about.
    flags: HashMap<String, Vec<Vec<u8>>>,
}

impl<'a> Server<'a> {
    fn connect(experiment: &Experiment, endpoint: &'a Endpoint) -> Result<Self, Error> {
        let stream = TcpStream::from(connect::open(endpoint, 1, experiment.timeout)?.remove(0));
        stream.set_nonblocking(false)?;
        stream.set_write_timeout(Some(experiment.timeout.into()))?;
        Ok(Self { endpoint, stream, flags: HashMap::new() })
    }

    fn call(&mut self, words: &[&[u8]]) -> Result<Vec<u8>, Error> {
        redis::exchange(&mut self.stream, words, sockets::MAX_REPLY_MIB << 20).map_err(|why| {
            self.endpoint.fault(format!("failed while its keys were being checked: {why}"))
        })
    }

    /// Where the server cannot say which arguments are keys, any may be.
    fn keys_changed_by(&mut self, words: &[&[u8]]) -> Result<Vec<Vec<u8>>, Error> {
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
            _ => return Err(self.endpoint.fault(write_guard::unreadable(&name, &reply))),
        };
        if may_change { Ok(()) } else { Err(write_guard::foreign_value(key)) }
    }

    /// The receipt that matches the key's present value, if it has one.
    fn receipt_for(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let mut reply = self.call(&[b"GET", key])?;
        let is_string = !redis::is_wrong_type(&reply);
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
            _ => return Err(self.endpoint.fault(write_guard::unreadable(key, &reply))),
        };
        let (name, mut receipt) = (Fingerprint::of(&[PREFIX, key].concat()), Vec::new());
        value::write(name, RECEIPT_BYTES, Stamp::holding(digest), &mut receipt);
        Ok(Some(receipt))
    }
}
