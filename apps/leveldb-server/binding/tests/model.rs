//! Checks the database against a model, with snapshots that last through many compactions.

use std::ops::Range;

use concord_leveldb_binding::{Db, DbError, Value};
use rand::prelude::*;

const KEYS: usize = 4_000;
const ROUNDS: usize = 2;

type Model = Vec<Option<Vec<u8>>>;

/// A key that fills a whole block. A table can end only where a block does, so with such keys it can end
/// between any two versions of one key.
fn key(number: usize) -> Vec<u8> {
    let mut key = format!("{number:04}").into_bytes();
    key.resize((4 << 10) + number * 997 % (8 << 10), b'-');
    key
}

/// Writes a value to each of `count` random keys, and then deletes most of them.
fn churn(db: &Db, model: &mut Model, rng: &mut StdRng, keys: Range<usize>, count: usize) {
    for _ in 0..count {
        let number = rng.random_range(keys.clone());
        let value = model[number].insert(rng.random::<u64>().to_string().into_bytes());
        db.put(&key(number), value).unwrap();
        if rng.random_ratio(9, 10) {
            model[number] = None;
            db.delete(&key(number)).unwrap();
        }
    }
}

fn assert_agrees(model: &Model, get: impl Fn(&[u8]) -> Result<Option<Value>, DbError>) {
    for (number, value) in model.iter().enumerate() {
        assert_eq!(get(&key(number)).unwrap().as_deref(), value.as_deref(), "key {number}");
    }
}

#[test]
fn deleted_keys_stay_deleted_and_snapshots_stay_as_they_were() {
    let directory = tempfile::tempdir().unwrap();
    let (db, rng) = (Db::open(directory.path()).unwrap(), &mut StdRng::seed_from_u64(1));
    let mut model = vec![None; KEYS];
    for _ in 0..ROUNDS {
        // The snapshot keeps every version, so that many tables end between two versions of a key.
        let (snapshot, then) = (db.snapshot(), model.clone());
        churn(&db, &mut model, rng, 0..KEYS, 3_000);
        assert_agrees(&model, |key| db.get(key));
        assert_agrees(&then, |key| snapshot.get(key));
        drop(snapshot);
        // Writing to only a few adjacent keys causes compactions that take one table and leave the next.
        for _ in 0..4 {
            let first = rng.random_range(0..KEYS - 4);
            churn(&db, &mut model, rng, first..first + 4, 260);
            assert_agrees(&model, |key| db.get(key));
        }
    }
    let info_log = std::fs::read_to_string(directory.path().join("LOG")).unwrap();
    assert!(info_log.matches("Compacted").count() > 10, "there were too few compactions");
}
