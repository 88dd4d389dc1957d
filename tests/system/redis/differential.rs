//! The same bytes go to Redis itself, and the replies must agree.

use std::time::Duration;

use rand::prelude::*;

use super::reference::Redis;
use super::*;

struct Pair {
    addresses: [SocketAddr; 2],
    _servers: (Running, Redis),
}

impl Pair {
    fn start() -> Option<Self> {
        let (redis, ours) =
            (Redis::start(&["--databases", "1"])?, Running::start(&mut leveldb(), ""));
        Some(Self { addresses: [ours.tcp(), redis.address], _servers: (ours, redis) })
    }

    /// Sends `input` on a new connection to each, and compares all that comes back.
    fn compare(&self, input: &[u8], piece: usize) -> Vec<Value> {
        let [ours, theirs] = self.addresses.map(|address| {
            let mut client = Client::new(address);
            for bytes in [input, b"ECHO end\r\n"].concat().chunks(piece) {
                // The server may have closed. The pause lets it see each piece by itself.
                let _ = client.0.get_mut().write_all(bytes);
                std::thread::sleep(Duration::from_micros(20));
            }
            let replies = std::iter::from_fn(|| match client.receive() {
                Ok(reply) => (reply.0 != "\"end").then_some(Some(reply)),
                Err(error) => (error.kind() != io::ErrorKind::WouldBlock).then_some(None),
            });
            let mut all = Vec::new();
            for reply in replies {
                all.push(reply.clone().map_or(Value("closed".into(), Vec::new()), normalised));
                if reply.is_none() {
                    break;
                }
            }
            all
        });
        let first = ours.iter().zip(&theirs).position(|(ours, theirs)| ours != theirs);
        assert!(
            ours == theirs,
            "{:?} in {:.2000}",
            first.map(|at| (at, &ours[at], &theirs[at])),
            input.escape_ascii().to_string()
        );
        ours
    }
}

/// Leaves out the wording that differs by design, and what HELLO says of the server.
fn normalised(mut value: Value) -> Value {
    for start in ["-ERR unknown command", "-ERR syntax error", "-ERR Protocol error: expected"] {
        if value.0.starts_with(start) {
            value.0 = start.into();
        }
    }
    if value.texts().first() == Some(&"server") {
        (value.1[3].0, value.1[7].0) = Default::default();
    }
    value
}

fn word(rng: &mut StdRng, alphabet: &[u8], most: usize) -> Vec<u8> {
    (0..rng.random_range(0..=most)).map(|_| *alphabet.choose(rng).unwrap()).collect()
}

fn key(rng: &mut StdRng) -> Vec<u8> {
    word(rng, b"aab-]*\\\r\0\xff", 2)
}

fn command(rng: &mut StdRng) -> Vec<u8> {
    const SHAPES: &[&str] = &[
        "get k",
        "get k",
        "set k v",
        "set k v",
        "set k v o",
        "set k v o o",
        "del k",
        "del k k k",
        "exists k k",
        "mget k k k",
        "mset k v k v",
        "incr k",
        "incr k",
        "incrby k v",
        "decr k",
        "decrby k v",
        "dbsize",
        "ping",
        "ping v",
        "echo v",
        "select 0",
        "select 1",
        "hello",
        "hello 2",
        "hello 3",
        "hello 4",
        "nonsense k",
    ];
    const VALUES: &[&str] = &[
        "",
        "0",
        "7",
        "-3",
        "01",
        "+1",
        "-0",
        " 1",
        "1.5",
        "a b",
        "it's",
        "\"\r\n",
        "9223372036854775807",
        "-9223372036854775808",
        "9223372036854775808",
    ];
    let mut words = Vec::new();
    for part in SHAPES.choose(rng).unwrap().split(' ') {
        words.push(match part {
            "k" => key(rng),
            "v" => VALUES.choose(rng).unwrap().as_bytes().into(),
            "o" => ["nx", "XX", "Get", "no"].choose(rng).unwrap().as_bytes().into(),
            _ => part
                .bytes()
                .map(|byte| if rng.random() { byte.to_ascii_uppercase() } else { byte })
                .collect(),
        });
    }
    match rng.random_range(0..24) {
        0 => drop(words.pop()),
        1 if !words[0].eq_ignore_ascii_case(b"hello") => words.push(key(rng)),
        2 => return ["*0\r\n", "*-1\r\n", "\r\n", " \t \n"].choose(rng).unwrap().as_bytes().into(),
        _ => {}
    }
    if rng.random_ratio(3, 4) {
        return encode(&words);
    }
    let inline = |word: &Vec<u8>| match word.escape_ascii().to_string() {
        text if !word.is_empty() && word.iter().all(u8::is_ascii_alphanumeric) => text + " ",
        text if text.replace("\\'", "'").as_bytes() == word && rng.random() => {
            format!("'{text}'\t")
        }
        text => format!("\"{text}\" "),
    };
    (words.iter().map(inline).collect::<String>() + "\r\n").into_bytes()
}

#[test]
fn random_commands_get_the_same_replies_whole_and_split_at_every_byte() {
    let Some(pair) = Pair::start() else { return };
    for (seed, commands, piece) in [(1, 20_000, usize::MAX), (2, 600, 1), (3, 2_000, 37)] {
        let rng = &mut StdRng::seed_from_u64(seed);
        let input: Vec<u8> = (0..commands).flat_map(|_| command(rng)).collect();
        assert!(pair.compare(&input, piece).len() > commands * 8 / 10);
    }
}

#[test]
fn random_patterns_find_the_same_keys() {
    let Some(pair) = Pair::start() else { return };
    let rng = &mut StdRng::seed_from_u64(4);
    let keys: Vec<u8> = (0..300)
        .flat_map(|_| encode(&[b"set".into(), word(rng, b"abc-]^\\\xff", 3), vec![]]))
        .collect();
    pair.compare(&keys, usize::MAX);
    let (mut clients, mut found) = (pair.addresses.map(Client::new), 0);
    for round in 0..3_000 {
        let pattern = word(rng, b"abc***??[[]]^-\\\xff", 6);
        let [ours, theirs] = clients.each_mut().map(|client| {
            client.0.get_mut().write_all(&encode(&[b"keys", &pattern[..]])).unwrap();
            let mut keys = client.receive().unwrap().1;
            keys.sort();
            keys
        });
        assert_eq!(ours, theirs, "{}", pattern.escape_ascii());
        if round % 10 == 0 {
            assert_eq!(clients[0].scan(&[b"MATCH", &pattern, b"count", b"17"], || ()), theirs);
        }
        found += usize::from(!ours.is_empty());
    }
    assert!(found > 500);
}

#[test]
fn broken_input_gets_the_same_error_and_a_close() {
    let Some(pair) = Pair::start() else { return };
    for broken in [
        "*1000000000000000000\r\n",
        "*2147483648\r\n",
        "*x\r\n",
        "*\r\n",
        "*1\r\n$-2\r\n",
        "*1\r\n$-1\r\n",
        "*1\r\n$536870913\r\n",
        "*1\r\n*1\r\n$4\r\nPING\r\n",
        "*2\r\n$4\r\nECHO\r\n:1\r\n",
        "echo \"a\r\n",
        "echo 'a'b\r\n",
        "QUIT\r\n",
    ] {
        for piece in [1, usize::MAX] {
            let replies = pair.compare(format!("PING\r\n{broken}").as_bytes(), piece);
            assert!(replies.len() == 3 && replies[2].0 == "closed", "{broken:?}: {replies:?}");
        }
    }
    let rng = &mut StdRng::seed_from_u64(5);
    for _ in 0..300 {
        pair.compare(
            &[b"echo ", &word(rng, b"a4xn\\\\\"\"'' \t\x0b", 8)[..], b"\r\n"].concat(),
            usize::MAX,
        );
    }
}
