//! The changes that both protocols can ask for. Each is atomic.

use concord::wire::resp;
use concord_replication::Position;
use serde::{Deserialize, Serialize};

use super::{Change, Error, Store, position};

/// A replica's log stores these in `postcard`'s encoding. So a variant never changes, and a new one goes last.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Update<'a> {
    Put {
        #[serde(with = "serde_bytes")]
        key: &'a [u8],
        #[serde(with = "serde_bytes")]
        value: &'a [u8],
    },
    PutAll(#[serde(borrow)] Vec<(&'a [u8], &'a [u8])>),
    Remove {
        key: &'a [u8],
    },
    /// Its outcome is how many of the keys, which must differ, had values.
    RemoveAndCount(#[serde(borrow)] Vec<&'a [u8]>),
    Exchange {
        key: &'a [u8],
        #[serde(with = "serde_bytes")]
        value: &'a [u8],
        must_exist: Option<bool>,
        /// Asks for the old value. One that is longer is left in place, because its reply is going to fail.
        max_old_len: Option<usize>,
    },
    /// Its outcome is the sum.
    Add {
        key: &'a [u8],
        amount: i64,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Outcome {
    Done,
    Exchanged {
        #[serde(with = "serde_bytes")]
        old: Option<Vec<u8>>,
        is_written: bool,
    },
    Number(i64),
    NotAnInteger,
    Overflow,
}

impl<'a> Update<'a> {
    /// Whether it reads nothing, so that its outcome is always [`Outcome::Done`].
    pub(super) fn is_blind(&self) -> bool {
        matches!(self, Self::Put { .. } | Self::PutAll(_) | Self::Remove { .. })
    }

    pub(super) fn blind_changes(&self) -> impl Iterator<Item = Change<'a>> {
        let (one, many) = match *self {
            Self::Put { key, value } => (Some((key, Some(value))), &[][..]),
            Self::Remove { key } => (Some((key, None)), &[][..]),
            Self::PutAll(ref pairs) => (None, &pairs[..]),
            _ => (None, &[][..]),
        };
        one.into_iter().chain(many.iter().map(|&(key, value)| (key, Some(value))))
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<(), Error> {
        let is_reserved = match self {
            Self::Put { key, .. }
            | Self::Remove { key }
            | Self::Exchange { key, .. }
            | Self::Add { key, .. } => *key == position::KEY,
            Self::PutAll(pairs) => pairs.iter().any(|&(key, _)| key == position::KEY),
            Self::RemoveAndCount(keys) => keys.contains(&position::KEY),
        };
        if is_reserved { Err(Error::Reserved) } else { Ok(()) }
    }
}

impl Store {
    /// A replica passes the update's `position` in the log. That is not stored if nothing changes, since making such an update
    /// again changes nothing either.
    pub(crate) fn update(
        &self,
        update: &Update<'_>,
        position: Option<Position>,
    ) -> Result<Outcome, Error> {
        let write_blindly =
            |changes: &[Change<'_>]| self.write(changes, position).map(|()| Outcome::Done);
        let put = |key, value: &[u8]| self.commit(&[(key, Some(value))], position);
        match *update {
            Update::Put { key, value } => write_blindly(&[(key, Some(value))]),
            Update::PutAll(_) => write_blindly(&update.blind_changes().collect::<Vec<_>>()),
            Update::Remove { key } => write_blindly(&[(key, None)]),
            Update::RemoveAndCount(ref keys) => self.with_keys(keys, || {
                let mut removals = Vec::new();
                for &key in keys {
                    removals.extend(self.get_uncached(key)?.map(|_| (key, None)));
                }
                if !removals.is_empty() {
                    self.commit(&removals, position)?;
                }
                Ok(Outcome::Number(removals.len() as i64))
            }),
            Update::Exchange { key, value, must_exist, max_old_len } => {
                self.with_keys(&[key], || {
                    let old = self.get_uncached(key)?;
                    let is_allowed =
                        must_exist.is_none_or(|must_exist| must_exist == old.is_some());
                    let wanted = old.zip(max_old_len);
                    let is_written =
                        is_allowed && wanted.as_ref().is_none_or(|(old, max)| old.len() <= *max);
                    if is_written {
                        put(key, value)?;
                    }
                    Ok(Outcome::Exchanged { old: wanted.map(|(old, _)| old.to_vec()), is_written })
                })
            }
            Update::Add { key, amount } => self.with_keys(&[key], || {
                let Some(old) = self.get_uncached(key)?.as_deref().map_or(Some(0), resp::integer)
                else {
                    return Ok(Outcome::NotAnInteger);
                };
                let Some(sum) = old.checked_add(amount) else { return Ok(Outcome::Overflow) };
                put(key, sum.to_string().as_bytes()).map(|()| Outcome::Number(sum))
            }),
        }
    }

    pub(super) fn write(
        &self,
        changes: &[Change<'_>],
        position: Option<Position>,
    ) -> Result<(), Error> {
        self.locks.shared(changes.iter().map(|&(key, _)| key), || self.commit(changes, position))
    }

    /// Runs `update` while nothing else changes `keys`.
    fn with_keys(
        &self,
        keys: &[&[u8]],
        update: impl FnOnce() -> Result<Outcome, Error>,
    ) -> Result<Outcome, Error> {
        self.locks.exclusive(keys.iter().copied(), update)
    }
}
