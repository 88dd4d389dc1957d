//! Keeps a run from changing or deleting a value that the load generator did not write.
//!
//! The load generator can recognise its own [values](value). So the keys that a run will change are
//! read before it begins, and the timed requests are the same as without the check.

use std::collections::HashSet;

use concord_net::kv;

use crate::spelling::quote;
use crate::workload::value::{self, Fingerprint, OWNER_BYTES};
use crate::workload::{Operation, Request};
use crate::{Error, Event, Experiment, Observer, Workload};

/// A key that is not remembered is read again before each run that changes it.
const MAX_REMEMBERED_KEYS: usize = 1 << 22;
/// Keys are read in batches of at most this many, and of about this size.
const BATCH_KEYS: usize = 1 << 19;
const BATCH_BYTES: usize = 64 << 20;

/// Takes each request that is going to be sent.
pub(crate) type RequestSink<'a> = &'a mut dyn FnMut(Request<'_>) -> Result<(), Error>;

#[derive(Default)]
pub(crate) struct WriteGuard {
    is_needed: bool,
    checked: HashSet<Fingerprint>,
}

impl WriteGuard {
    pub(crate) fn new(experiment: &Experiment) -> Self {
        let is_needed = !experiment.overwrite && experiment.workload.key_space().is_some();
        Self { is_needed, checked: HashSet::new() }
    }

    /// Finds the keys that the requests from `list_requests` change, and passes those not yet
    /// checked to `inspect`, which must read each and call [`check_may_change`].
    pub(crate) fn check(
        &mut self,
        observer: &mut Observer<'_>,
        list_requests: impl FnOnce(RequestSink<'_>) -> Result<(), Error>,
        mut inspect: impl FnMut(&[Vec<u8>], &mut Observer<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if !self.is_needed {
            return Ok(());
        }
        let mut inspect = |batch: &[Vec<u8>], observer: &mut Observer<'_>| {
            observer.announce(Event::Stage("checking the server's keys"));
            inspect(batch, observer)
        };
        let (mut batch, mut batch_bytes) = (Vec::new(), 0);
        list_requests(&mut |request| {
            observer.check_interrupted()?;
            let Operation::Keyed(access) = request.operation else { return Ok(()) };
            if !access.verb.changes_key() || self.checked.contains(&access.key) {
                return Ok(());
            }
            if self.checked.len() < MAX_REMEMBERED_KEYS {
                self.checked.insert(access.key);
            }
            batch.push(request.key.to_vec());
            batch_bytes += request.key.len();
            if batch.len() == BATCH_KEYS || batch_bytes >= BATCH_BYTES {
                batch_bytes = 0;
                inspect(&std::mem::take(&mut batch), observer)?;
            }
            Ok(())
        })?;
        if batch.is_empty() { Ok(()) } else { inspect(&batch, observer) }
    }
}

/// Fails unless `reply`, to a read of `key`, shows that the key may be changed. Its last `cut_off` bytes
/// were not kept.
pub(crate) fn check_may_change(
    workload: &Workload,
    key: &[u8],
    reply: kv::Reply<'_>,
    cut_off: usize,
) -> Result<(), Error> {
    let is_ours = |bytes: &[u8]| {
        let size = bytes.len() + cut_off;
        // A very short value may match by chance, so it counts only if the workload writes values
        // that short.
        size >= OWNER_BYTES.min(workload.value_sizes().0 as usize)
            && value::read(Fingerprint::of(key), bytes, size).is_ok()
    };
    match reply {
        kv::Reply::Missing => Ok(()),
        kv::Reply::Value(bytes) if is_ours(bytes) => Ok(()),
        _ => Err(foreign_value(key)),
    }
}

/// The error for a key with another program's value. The value is not shown, as it may be a secret.
pub(crate) fn foreign_value(key: &[u8]) -> Error {
    refusal(&format!(
        "the server's key {} has a value that Concord did not write, and the workload would change it",
        quote(key, key.len())
    ))
}

/// The message for a read of `key` that the server did not complete.
pub(crate) fn unreadable(key: &[u8], reply: &[u8]) -> String {
    format!(
        "did not show what the key {} holds, which is checked before it is written unless you pass --overwrite: {}",
        quote(key, key.len()),
        quote(reply, reply.len())
    )
}

pub(crate) fn refusal(danger: &str) -> Error {
    Error::Usage(format!(
        "{danger}: pass --overwrite to allow that, or use a database that does not matter"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::value::Stamp;

    #[test]
    fn only_a_value_that_was_made_for_its_key_may_be_changed() {
        let workload = Workload::find("zippydb").unwrap();
        let may_change = |key: &[u8], size| {
            let mut bytes = Vec::new();
            value::write(Fingerprint::of(b"key"), size, Stamp::first(3), &mut bytes);
            check_may_change(&workload, key, kv::Reply::Value(&bytes), 0).is_ok()
        };
        for size in 0..50 {
            assert_eq!(may_change(b"key", size), size >= OWNER_BYTES, "{size}");
            assert!(!may_change(b"another", size), "{size}");
        }
    }
}
