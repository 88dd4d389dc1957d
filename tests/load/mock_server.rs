//! A server that answers one request at a time, and misbehaves on request.
//!
//! Its arguments are a protocol (`synthetic`, `kv` or `echo`) and then perhaps a fault, or `holding=KEY`.
//! Its clock is virtual and every request takes a fixed time, so results do not depend on the machine.
//!
//! With `MOCK_SLOWDOWN` set it stands in for `concord-synthetic`. It then ignores its arguments, and a request takes
//! that many times its work, and 100 ns more.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{env, process, thread};

use concord_base::Nanos;
use concord_net::replay::Injector;
use concord_net::{Reply, ServerFacts, Status, Transport, kv, synthetic};

/// The request at which a fault strikes.
pub(crate) const VICTIM: u64 = 20;

pub(crate) fn serve(mut injector: Injector) {
    let slowdown = env::var("MOCK_SLOWDOWN").ok().map(|factor| factor.parse::<u64>().unwrap());
    let arguments: Vec<_> =
        if slowdown.is_some() { vec!["synthetic".into()] } else { env::args().skip(1).collect() };
    let has = |word: &str| arguments.iter().any(|argument| argument == word);
    println!("mock: on standard output");
    eprintln!("mock: a warning");
    let quantum = Some(Nanos::from_micros(5));
    injector.open(&ServerFacts {
        dispatchers: 1,
        workers: 0,
        dispatcher_works: true,
        quantum,
        has_probes: !has("plain"),
    });

    let service = Nanos::from_micros(if has("plain") { 400 } else { 500 });
    let mut now = Nanos::ZERO;
    let held = arguments.iter().filter_map(|argument| argument.strip_prefix("holding="));
    let mut store: BTreeMap<_, _> = held.map(|key| (key.into(), b"precious".to_vec())).collect();
    let (mut fell_behind, mut room) = (false, vec![0; 1 << 16]);
    let mut pause = Nanos::ZERO;
    while !injector.is_exhausted() {
        let Some(incoming) = injector.receive(now, &mut room) else {
            fell_behind = injector.is_exhausted();
            now += Nanos::from_micros(50) + std::mem::take(&mut pause);
            continue;
        };
        let (token, payload, mut status) = (incoming.token, &room[..incoming.len], Status::Ok);
        let mut body = match arguments[0].as_str() {
            "synthetic" => work(payload),
            "kv" => apply(&mut store, payload, has("forget-deletes")),
            _ => payload.to_vec(),
        };
        match arguments.last().map_or("", String::as_str) {
            _ if token.0 != VICTIM => {}
            "corrupt" => *body.last_mut().unwrap() ^= 1,
            "fail" => (status, body) = (Status::Failed, b"the handler ran out of luck".to_vec()),
            "reject" => status = Status::Rejected,
            "pause" => pause = Nanos::from_millis(100),
            "crash" => process::exit(7),
            "quit" => return,
            "hang" => {
                eprintln!("mock: hanging as {}", process::id());
                thread::sleep(Duration::from_secs(600));
            }
            _ => {}
        }
        let service = slowdown.map_or(service, |factor| {
            synthetic::Request::decode(payload).unwrap().work * factor + Nanos(100)
        });
        now += service;
        let reply = Reply { status, body: &body, service, preemptions: 1, ..Reply::default() };
        injector.reply(token, &reply, now);
    }
    // A real server that leaves requests unanswered has lived until the cutoff.
    if fell_behind {
        thread::sleep(now.into());
    }
}

pub(crate) fn work(payload: &[u8]) -> Vec<u8> {
    let request = synthetic::Request::decode(payload).unwrap();
    let steps = request.work.0 / 100;
    let digest = synthetic::advance(synthetic::FIRST_STATE, steps) ^ request.nonce;
    synthetic::Reply { steps, digest }.encode().to_vec()
}

pub(crate) fn apply(
    store: &mut BTreeMap<Vec<u8>, Vec<u8>>,
    payload: &[u8],
    forget_deletes: bool,
) -> Vec<u8> {
    let old;
    let reply = match kv::Request::decode(payload).unwrap() {
        kv::Request::Get { key } => {
            store.get(key).map_or(kv::Reply::Missing, |value| kv::Reply::Value(value))
        }
        kv::Request::Put { key, value } => {
            store.insert(key.to_vec(), value.to_vec());
            kv::Reply::Done
        }
        kv::Request::Swap { key, value } => {
            old = store.insert(key.to_vec(), value.to_vec());
            old.as_deref().map_or(kv::Reply::Missing, kv::Reply::Value)
        }
        kv::Request::Delete { key } => {
            if !forget_deletes {
                store.remove(key);
            }
            kv::Reply::Done
        }
        kv::Request::Scan { .. } => kv::Reply::Scanned {
            entries: store.len() as u64,
            bytes: store.iter().map(|(key, value)| (key.len() + value.len()) as u64).sum(),
        },
    };
    let mut body = Vec::new();
    reply.encode(|piece| body.extend(piece));
    body
}
