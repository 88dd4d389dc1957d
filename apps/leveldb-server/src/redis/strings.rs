//! The commands that read or write the keys given as their arguments.

use concord_leveldb_binding::DbError;

use super::call::{Call, Error, Outcome, integer, is};
use crate::store::Outcome::{Exchanged, NotAnInteger, Number};
use crate::store::Update;

pub(super) fn get(call: &mut Call<'_, '_>) -> Outcome {
    let (store, key) = (call.store, call.argument()?);
    Ok(store.read_cached(key, |value| call.reply_value(value))?)
}

/// TYPE. Every value is a string.
pub(super) fn type_of(call: &mut Call<'_, '_>) -> Outcome {
    let exists = call.store.get_uncached(call.argument()?)?.is_some();
    call.reply().status(if exists { "string" } else { "none" });
    Ok(())
}

pub(super) fn strlen(call: &mut Call<'_, '_>) -> Outcome {
    let len = call.store.get_uncached(call.argument()?)?.map_or(0, |value| value.len());
    call.reply().integer(len as i64);
    Ok(())
}

pub(super) fn mget(call: &mut Call<'_, '_>) -> Outcome {
    let (store, keys) = (call.store, call.arguments.clone());
    call.reply().array(keys.len());
    Ok(store.with_db(|db| {
        let snapshot = db.snapshot();
        for key in keys {
            call.reply_value(snapshot.get(key)?.as_deref());
            if call.response.has_failed() {
                break;
            }
        }
        Ok::<_, DbError>(())
    })?)
}

pub(super) fn exists(call: &mut Call<'_, '_>) -> Outcome {
    let count = call.store.with_db(|db| {
        let snapshot = db.snapshot();
        let count_one = |key| Ok(i64::from(snapshot.get(key)?.is_some()));
        call.arguments.clone().map(count_one).sum::<Result<_, DbError>>()
    })?;
    call.reply().integer(count);
    Ok(())
}

pub(super) fn set(call: &mut Call<'_, '_>) -> Outcome {
    let (key, value) = (call.argument()?, call.argument()?);
    let (mut must_exist, mut replies_with_old) = (None, false);
    for option in call.arguments.clone() {
        if is(option, "nx") || is(option, "xx") {
            let wanted = is(option, "xx");
            if must_exist.replace(wanted) == Some(!wanted) {
                return Err(Error::syntax());
            }
        } else if is(option, "get") {
            replies_with_old = true;
        } else {
            return Err(Error::unsupported(option));
        }
    }
    if must_exist.is_none() && !replies_with_old {
        call.update(&Update::Put { key, value })?;
        return call.reply_ok();
    }
    let max_old_len = replies_with_old.then(|| longest_bulk(call.response.room()));
    let Exchanged { old, is_written } =
        call.update(&Update::Exchange { key, value, must_exist, max_old_len })?
    else {
        unreachable!("an exchange has no other outcome")
    };
    if is_written && !replies_with_old {
        return call.reply_ok();
    }
    call.reply_value(old.as_deref());
    Ok(())
}

/// The length of the longest string whose reply fits in `room`.
fn longest_bulk(room: usize) -> usize {
    let fits = |len: &usize| format!("${len}\r\n\r\n").len() + len <= room;
    (0..room).rev().find(fits).unwrap_or(0)
}

pub(super) fn mset(call: &mut Call<'_, '_>) -> Outcome {
    if !call.arguments.len().is_multiple_of(2) {
        return Err(Error::arity("mset"));
    }
    let pairs = std::iter::from_fn(|| call.arguments.next().zip(call.arguments.next())).collect();
    call.update(&Update::PutAll(pairs))?;
    call.reply_ok()
}

pub(super) fn del(call: &mut Call<'_, '_>) -> Outcome {
    let mut keys: Vec<_> = call.arguments.clone().collect();
    keys.sort_unstable();
    keys.dedup();
    reply_with_number(call, &Update::RemoveAndCount(keys))
}

pub(super) fn increase(call: &mut Call<'_, '_>) -> Outcome {
    add(call, 1)
}

pub(super) fn decrease(call: &mut Call<'_, '_>) -> Outcome {
    add(call, -1)
}

fn add(call: &mut Call<'_, '_>, sign: i64) -> Outcome {
    let key = call.argument()?;
    let amount = call.arguments.next().map_or(Ok(1), integer)?.checked_mul(sign);
    let amount = amount.ok_or_else(|| Error::new("decrement would overflow"))?;
    reply_with_number(call, &Update::Add { key, amount })
}

fn reply_with_number(call: &mut Call<'_, '_>, update: &Update<'_>) -> Outcome {
    match call.update(update)? {
        Number(number) => call.reply().integer(number),
        NotAnInteger => return Err(Error::not_an_integer()),
        _ => return Err(Error::new("increment or decrement would overflow")),
    }
    Ok(())
}
