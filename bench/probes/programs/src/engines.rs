//! Databases and an interpreter: many small functions, and many indirect calls.

use concord_probe_benchmark::{Job, input};

/// One scan of 15,000 keys, and about as long in reads of single keys.
#[cfg(feature = "leveldb")]
pub(crate) fn leveldb() -> Job {
    let directory = tempfile::tempdir().unwrap();
    let db = concord_leveldb_binding::Db::open(directory.path()).unwrap();
    let keys: Vec<_> = (0..15_000).map(|number| format!("key-{number:012}")).collect();
    for key in &keys {
        db.put(key.as_bytes(), key.repeat(2).as_bytes()).unwrap();
    }
    let store = (db, directory);
    Box::new(move |output| {
        let (db, _) = &store;
        let mut bytes = 0;
        db.scan(b"", usize::MAX, |key, value| bytes += key.len() + value.len()).unwrap();
        output.add(&bytes.to_le_bytes());
        for index in 0..1_000 {
            output.add(&db.get(keys[index * 7_919 % keys.len()].as_bytes()).unwrap().unwrap());
        }
    })
}

#[cfg(feature = "sqlite")]
pub(crate) fn sqlite() -> Job {
    let db = rusqlite::Connection::open_in_memory().unwrap();
    db.execute_batch("CREATE TABLE words(position INTEGER PRIMARY KEY, word TEXT); CREATE INDEX by_word ON words(word)").unwrap();
    let text = input::prose(5 << 10);
    Box::new(move |output| {
        db.execute_batch("BEGIN").unwrap();
        let mut insert = db.prepare("INSERT INTO words(word) VALUES (?)").unwrap();
        for word in text.split(' ') {
            insert.execute([word]).unwrap();
        }
        let query = "SELECT group_concat(pair) FROM (
            SELECT a.word || ' ' || b.word || count(*) AS pair
            FROM words a JOIN words b ON b.position = a.position + 1
            WHERE a.word LIKE '%a%' GROUP BY a.word, b.word ORDER BY count(*) DESC, pair)";
        output.add(db.query_row(query, [], |row| row.get::<_, String>(0)).unwrap().as_bytes());
        db.execute_batch("ROLLBACK").unwrap();
    })
}

#[cfg(feature = "lua")]
pub(crate) fn lua() -> Job {
    const SCRIPT: &str = r#"
        local text = ...
        local counts, words = {}, {}
        for word in text:gmatch("%a+") do
            if not counts[word] then words[#words + 1] = word end
            counts[word] = (counts[word] or 0) + 1
        end
        table.sort(words, function(a, b) return counts[a] > counts[b] or counts[a] == counts[b] and a < b end)
        local function fibonacci(n) return n < 2 and n or fibonacci(n - 1) + fibonacci(n - 2) end
        local composite, primes = {}, 0
        for n = 2, 10000 do
            if not composite[n] then
                primes = primes + 1
                for multiple = n * n, 10000, n do composite[multiple] = true end
            end
        end
        collectgarbage()
        return table.concat(words, " ") .. fibonacci(19) .. primes"#;
    let lua = mlua::Lua::new();
    let script = lua.load(SCRIPT).into_function().unwrap();
    let text = input::prose(8 << 10);
    Box::new(move |output| {
        let text = lua.create_string(&text).unwrap();
        output.add(script.call::<String>(text).unwrap().as_bytes());
    })
}
