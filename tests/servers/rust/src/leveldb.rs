//! LevelDB against a model. Each request is one client, with keys of its own.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use concord_leveldb_binding::Db;
use tempfile::TempDir;

const OPERATIONS: u64 = 300;
/// Large, so that a few clients fill the write buffer several times over.
const ENTRY_BYTES: usize = 8 << 10;
/// Each client's keys have one of these lengths. The longest fills a block even as a deletion.
const KEY_BYTES: [usize; 3] = [16, 1 << 10, 4 << 10];
const KEYS: u64 = 20;

#[derive(Default)]
pub(crate) struct Store(OnceLock<(Db, TempDir)>);

impl Store {
    /// Returns how many table files compactions have left.
    pub(crate) fn check_against_model(&self, client: u64) -> usize {
        let (db, directory) = self.0.get_or_init(|| {
            let directory = tempfile::tempdir().unwrap();
            (Db::open(directory.path()).unwrap(), directory)
        });
        let prefix = format!("{client:04}-");
        let mut model = BTreeMap::new();
        let key_bytes = KEY_BYTES[client as usize % KEY_BYTES.len()];
        // A read that lasts through many writes, and what it must see.
        let mut long_read = (db.snapshot(), model.clone());
        let mut random = client;
        for _ in 0..OPERATIONS {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let mut key = format!("{prefix}{:02}", (random >> 33) % KEYS).into_bytes();
            key.resize(key_bytes, b'-');
            match (random >> 45) % 21 {
                0 => {
                    let mut seen = BTreeMap::new();
                    db.scan(prefix.as_bytes(), KEYS as usize + 1, |key, value| {
                        seen.extend(
                            key.starts_with(prefix.as_bytes())
                                .then(|| (key.to_vec(), value.to_vec())),
                        );
                    })
                    .unwrap();
                    assert!(seen == model, "a scan differs from the model");
                }
                1..3 => {
                    assert!(db.get(&key).unwrap().as_deref() == model.get(&key).map(Vec::as_slice))
                }
                3 => {
                    let (snapshot, then) =
                        std::mem::replace(&mut long_read, (db.snapshot(), model.clone()));
                    let value = snapshot.get(&key).unwrap();
                    assert!(
                        value.as_deref() == then.get(&key).map(Vec::as_slice),
                        "a snapshot has changed"
                    );
                }
                4..8 => {
                    db.delete(&key).unwrap();
                    model.remove(&key);
                }
                _ => {
                    let value = random.to_le_bytes().repeat((ENTRY_BYTES - key_bytes) / 8);
                    db.put(&key, &value).unwrap();
                    model.insert(key, value);
                }
            }
        }
        let files = std::fs::read_dir(directory.path()).unwrap().map(|file| file.unwrap().path());
        files.filter(|file| file.extension().is_some_and(|extension| extension == "ldb")).count()
    }
}
