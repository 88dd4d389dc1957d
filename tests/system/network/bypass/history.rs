//! `concord-leveldb --hot-keys` is never stale.
//!
//! Each key has one writer, whose versions rise. So a history is linearisable if each read gives a version that is
//! at least any that was acknowledged or read before it began, and at most the latest that had been sent when it ended.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use concord_net::kv::{Reply, Request};

use super::*;

/// One more than there is room for, so that keys are displaced too.
const KEYS: usize = 4;
const FLAGS: &str = "--hot-keys 3 --tcp 0 --udp 0 --resp 0 --temporary";
const LEAST_VERSIONS: u32 = 400;
const LEAST_HITS: f64 = 2_000.0;

type Reader = Box<dyn FnMut(&str) -> Vec<u8> + Send>;

#[derive(Default)]
struct Register {
    sent: AtomicU32,
    /// The latest that is known to have taken effect.
    known: AtomicU32,
}

/// It names its key and version throughout, and its length varies.
fn value(key: usize, version: u32) -> Vec<u8> {
    format!("{key}:{version:08};").repeat(1 + version as usize % 7).into()
}

fn call(client: &mut Client, request: Request<'_>) -> Vec<u8> {
    let mut payload = Vec::new();
    request.encode(|piece| payload.extend(piece));
    client.call(payload)
}

fn write(client: &mut Client, key: usize, register: &Register) {
    let version = register.sent.fetch_add(1, SeqCst) + 1;
    let (name, value) = (key.to_string(), &value(key, version));
    let key = name.as_bytes();
    call(
        client,
        if version.is_multiple_of(2) {
            Request::Put { key, value }
        } else {
            Request::Swap { key, value }
        },
    );
    register.known.fetch_max(version, SeqCst);
}

fn read(key: usize, register: &Register, get: &mut dyn FnMut(&str) -> Vec<u8>) {
    let least = register.known.load(SeqCst);
    let found = get(&key.to_string());
    let version = str::from_utf8(&found[2..10]).unwrap().parse().unwrap();
    assert_eq!(found, value(key, version));
    assert!(
        (least..=register.sent.load(SeqCst)).contains(&version),
        "read {version} after {least}"
    );
    register.known.fetch_max(version, SeqCst);
}

fn native_reader(mut client: Client) -> Reader {
    Box::new(move |key| {
        match Reply::decode(&call(&mut client, Request::Get { key: key.as_bytes() })) {
            Ok(Reply::Value(value)) => value.into(),
            reply => panic!("{reply:?}"),
        }
    })
}

fn redis_reader(address: SocketAddr) -> Reader {
    let mut stream = running::connect(address);
    Box::new(move |key| {
        stream
            .get_mut()
            .write_all(format!("*2\r\n$3\r\nGET\r\n$1\r\n{key}\r\n").as_bytes())
            .unwrap();
        stream.by_ref().lines().nth(1).unwrap().unwrap().into()
    })
}

/// Goes on until each of the `hits` metrics shows that the fast path had its share of the reads.
fn check(server: &Running, hits: &[&str]) {
    let (registers, is_over) = (&<[Register; KEYS]>::default(), &AtomicBool::new(false));
    let udp = || Client::udp(server.addresses("udp")[0]);
    let mut writers = [Client::tcp(server.tcp()), udp()];
    registers.iter().enumerate().for_each(|(key, register)| write(&mut writers[0], key, register));
    let readers = [
        native_reader(udp()),
        native_reader(Client::tcp(server.tcp())),
        redis_reader(server.addresses("tcp")[1]),
    ];
    std::thread::scope(|scope| {
        let keys = || registers.iter().enumerate().cycle().take_while(|_| !is_over.load(SeqCst));
        let mut threads = Vec::new();
        for mut get in readers {
            threads.push(
                scope.spawn(move || {
                    keys().for_each(|(key, register)| read(key, register, &mut get))
                }),
            );
        }
        for (index, mut client) in writers.into_iter().enumerate() {
            let mut get = native_reader(udp());
            threads.push(scope.spawn(move || {
                for (key, register) in keys().filter(|(key, _)| key % 2 == index) {
                    write(&mut client, key, register);
                    (0..3).for_each(|_| read(key, register, &mut get));
                }
            }));
        }
        let is_enough = || {
            registers.iter().all(|register| register.known.load(SeqCst) >= LEAST_VERSIONS)
                && hits.iter().all(|metric| server.metric(metric) >= LEAST_HITS)
        };
        let start = std::time::Instant::now();
        while !is_enough()
            && start.elapsed() < TIME_LIMIT
            && !threads.iter().any(|thread| thread.is_finished())
        {
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        is_over.store(true, SeqCst);
        assert!(is_enough(), "{}", server.scrape());
    });
}

#[test]
fn no_read_from_the_dispatcher_is_stale() {
    for flags in ["", "--stress 1", "--dispatchers 2"] {
        let server = Running::start(
            &mut Command::new(build::probed("concord-leveldb")),
            &format!("{FLAGS} {flags}"),
        );
        let answered = ["get", "redis-get"]
            .map(|rule| format!("fast_path_requests_total{{rule=\"{rule}\",verdict=\"answer\"}}"));
        check(&server, &answered.each_ref().map(|metric| &**metric));
    }
}

#[test]
fn no_read_from_the_kernel_is_stale() {
    let Some(program) = build::with_features("concord-leveldb") else { return };
    namespace::run(|| {
        for flags in ["", "--stress 1"] {
            let server =
                Running::start(&mut Command::new(&program), &format!("{FLAGS} --xdp lo {flags}"));
            check(&server, &["fast_path_kernel_total{rule=\"get\"}"]);
        }
    });
}

#[test]
fn a_hot_key_is_not_answered_in_the_other_protocol() {
    let server = Running::start(&mut Command::new(build::probed("concord-leveldb")), FLAGS);
    let mut native = Client::tcp(server.tcp());
    call(&mut native, Request::Put { key: b"\n", value: b"value" });
    assert_eq!(call(&mut native, Request::Get { key: b"\n" }), b"Vvalue");
    native.send(1, "*2\r\n$3\r\nGET\r\n$1\r\n\n\r\n");
    native.expect(1, Status::Failed, "cannot start with");
    let mut redis = running::connect(server.addresses("tcp")[1]);
    redis.get_mut().write_all(b"G\x01\0\0\0\nQUIT\r\n").unwrap();
    redis.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    assert!(!running::rest(&mut redis).contains("value"));
}
