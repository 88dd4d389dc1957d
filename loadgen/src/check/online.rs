//! Checks replies as they come, in memory that does not grow with their number.

use std::hash::{BuildHasher, RandomState};

use concord_net::kv;

use super::synthetic::Digests;
use super::versions::{VersionTable, Write};
use super::{as_expected, no_answer};
use crate::Workload;
use crate::workload::value::{self, Stamp};
use crate::workload::{Access, Operation, Verb};

pub(crate) struct OnlineChecker<'w> {
    pub(crate) workload: &'w Workload,
    digests: Digests,
    table: VersionTable,
    /// Drawn at random, so that other clients of the same server are not taken for this one.
    writer: u32,
    /// Whether a key that has been written must be there from then on.
    keys_stay: bool,
}

/// What was known of a request's key when it was sent.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct KeySnapshot {
    oldest_valid: u64,
    write: Write,
}

impl<'w> OnlineChecker<'w> {
    pub(crate) fn new(workload: &'w Workload, allow_misses: bool) -> Self {
        Self {
            workload,
            digests: Digests::for_work(workload.most_work()),
            table: VersionTable::new(workload.key_space().map_or(0, |keys| keys.count)),
            writer: Stamp::first(RandomState::new().hash_one(())).writer,
            keys_stay: !allow_misses && !workload.uses(Verb::Delete),
        }
    }

    /// Records a request that is about to be sent. Puts what it writes, if anything, in `value`.
    #[inline]
    pub(crate) fn on_send(&self, operation: Operation, value: &mut Vec<u8>) -> KeySnapshot {
        let Operation::Keyed(Access { verb, number, key, amount }) = operation else {
            return KeySnapshot::default();
        };
        let snapshot =
            self.table.of_key(number).map_or(KeySnapshot::default(), |versions| KeySnapshot {
                oldest_valid: versions.oldest_valid(),
                write: if verb.changes_key() { versions.begin_write() } else { Write::default() },
            });
        if verb.writes_value() {
            value::write(
                key,
                amount as usize,
                Stamp { writer: self.writer, version: snapshot.write.version },
                value,
            );
        }
        snapshot
    }

    /// Records that a request has had a reply of any kind.
    #[inline]
    pub(crate) fn on_reply(
        &self,
        operation: Operation,
        snapshot: KeySnapshot,
        has_completed: bool,
    ) {
        if let Operation::Keyed(Access { verb, number, .. }) = operation
            && let Some(versions) = self.table.of_key(number).filter(|_| verb.changes_key())
        {
            versions.end_write(snapshot.write, has_completed);
        }
    }

    /// Checks the payload of a completed request's reply.
    #[inline]
    pub(crate) fn check(
        &self,
        operation: Operation,
        snapshot: KeySnapshot,
        reply: &[u8],
    ) -> Result<(), String> {
        match operation {
            Operation::Work(request) => self.digests.check(request, reply),
            Operation::Payload { index, key } => {
                as_expected(&self.workload.payloads()[index as usize], key, reply, reply.len())
            }
            Operation::Keyed(_) | Operation::ScanAll => {
                let answer = kv::Reply::decode(reply).map_err(|_| no_answer(reply, reply.len()))?;
                self.check_key_value(operation, snapshot, answer)
            }
        }
    }

    #[inline]
    pub(crate) fn check_key_value(
        &self,
        operation: Operation,
        snapshot: KeySnapshot,
        reply: kv::Reply<'_>,
    ) -> Result<(), String> {
        const ADVICE: &str = "if the server evicts keys, pass --allow-misses";
        let loaded = self.workload.key_space().map_or(0, |keys| keys.count);
        if let (
            Operation::Keyed(Access { verb: Verb::Get, number: None, amount: 0, .. }),
            kv::Reply::Value(_),
        ) = (operation, reply)
        {
            // A key that a trace read without finding it is not preloaded, so it may hold anything.
            return Ok(());
        }
        match (super::key_value(operation, reply, 0)?, reply) {
            (Some(Stamp { writer, version }), _)
                if writer == self.writer && version < snapshot.oldest_valid =>
            {
                Err(format!(
                    "it gave a stale value: write {version} of the key, after write {} had completed",
                    snapshot.oldest_valid
                ))
            }
            (_, kv::Reply::Missing | kv::Reply::Scanned { entries: 0, .. })
                if self.keys_stay && snapshot.oldest_valid > 0 =>
            {
                Err(format!("it found nothing, although the key had been written: {ADVICE}"))
            }
            (_, kv::Reply::Scanned { entries, .. })
                if self.keys_stay && operation == Operation::ScanAll && entries < loaded =>
            {
                Err(format!(
                    "it counted {entries} entries, although {loaded} had been written: {ADVICE}"
                ))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::value::Fingerprint;

    fn access(verb: Verb) -> Operation {
        Operation::Keyed(Access { verb, number: Some(7), key: Fingerprint::of(b"key"), amount: 40 })
    }

    fn complete(checker: &OnlineChecker<'_>, verb: Verb) -> Vec<u8> {
        let mut value = Vec::new();
        checker.on_reply(access(verb), checker.on_send(access(verb), &mut value), true);
        value
    }

    fn get(checker: &OnlineChecker<'_>, reply: kv::Reply<'_>) -> Result<(), String> {
        checker.check_key_value(
            access(Verb::Get),
            checker.on_send(access(Verb::Get), &mut Vec::new()),
            reply,
        )
    }

    #[test]
    fn a_replaced_or_deleted_value_is_stale_but_another_clients_is_not() {
        let workload = Workload::find("zippydb").unwrap();
        let (checker, other) =
            (OnlineChecker::new(&workload, false), OnlineChecker::new(&workload, false));
        let other = OnlineChecker { writer: checker.writer ^ 1, ..other };
        let (old, new) = (complete(&checker, Verb::Put), complete(&checker, Verb::Put));
        assert_eq!(get(&checker, kv::Reply::Value(&new)), Ok(()));
        assert!(get(&checker, kv::Reply::Value(&old)).unwrap_err().contains("stale"));
        assert_eq!(get(&checker, kv::Reply::Value(&complete(&other, Verb::Put))), Ok(()));
        complete(&checker, Verb::Delete);
        assert!(get(&checker, kv::Reply::Value(&new)).unwrap_err().contains("stale"));
        assert_eq!(get(&checker, kv::Reply::Missing), Ok(()));
    }

    #[test]
    fn a_written_key_must_stay_unless_misses_are_allowed() {
        let workload = Workload::find("get-scan").unwrap();
        for allow_misses in [false, true] {
            let checker = OnlineChecker::new(&workload, allow_misses);
            assert_eq!(get(&checker, kv::Reply::Missing), Ok(()));
            complete(&checker, Verb::Put);
            assert_eq!(get(&checker, kv::Reply::Missing).is_ok(), allow_misses);
            let short = kv::Reply::Scanned { entries: 14_999, bytes: 0 };
            assert_eq!(
                checker.check_key_value(Operation::ScanAll, KeySnapshot::default(), short).is_ok(),
                allow_misses
            );
        }
    }
}
