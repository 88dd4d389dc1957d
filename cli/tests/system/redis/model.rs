//! One client's writes against a model, while another's long reads hold snapshots through many compactions.

use std::sync::atomic::{AtomicBool, Ordering};

use rand::prelude::*;

use super::*;

const KEYS: usize = 2_000;
/// A table can end between two versions of a key only where a block does, and each of these fills a block.
const KEY_BYTES: usize = 8 << 10;
const ROUNDS: usize = 600;
const KEYS_PER_ROUND: usize = 32;

#[test]
fn deleted_keys_stay_deleted_beside_long_reads() {
    let (server, is_over) = (Running::start(&mut leveldb(), ""), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| read_at_length(server.tcp(), &is_over));
        let writer = scope.spawn(|| write_and_check(server.tcp())).join();
        is_over.store(true, Ordering::Relaxed);
        writer.unwrap();
    });
    let directory = Client::new(server.tcp()).call("CONFIG GET dir").texts()[1].to_owned();
    let diary = std::fs::read_to_string(directory + "/LOG").unwrap();
    assert!(diary.matches("Compacted").count() > 10, "there were too few compactions");
}

fn read_at_length(address: SocketAddr, is_over: &AtomicBool) {
    let mut client = Client::new(address);
    let absent: Vec<_> = (0..=u16::MAX).step_by(32).map(|start| format!("{start:04x}")).collect();
    while !is_over.load(Ordering::Relaxed) {
        assert_eq!(client.call(&format!("EXISTS {}", absent.join(" "))).0, ":0");
        let values = client.call(&format!("MGET {}", absent.join(" ")));
        assert_eq!(values.texts(), vec!["$-1"; absent.len()]);
    }
}

/// Each round reads some keys, deletes those that have a value, and sets the others.
fn write_and_check(address: SocketAddr) {
    let (mut client, rng) = (Client::new(address), &mut StdRng::seed_from_u64(1));
    let keys: Vec<_> =
        (0..KEYS).map(|_| format!("{:-<KEY_BYTES$x}", rng.random::<u64>() | 1 << 60)).collect();
    let mut model = vec![None::<String>; KEYS];
    for round in 0..ROUNDS {
        let (mut commands, mut expected) = (Vec::new(), Vec::new());
        for index in rand::seq::index::sample(rng, KEYS, KEYS_PER_ROUND) {
            let key = &*keys[index];
            commands.extend(encode(&["GET", key]));
            if let Some(value) = model[index].take() {
                commands.extend(encode(&["DEL", key]));
                expected.extend([format!("\"{value}"), ":1".into()]);
            } else {
                commands.extend(encode(&["SET", key, model[index].insert(round.to_string())]));
                expected.extend(["$-1".into(), "+OK".into()]);
            }
        }
        client.0.get_mut().write_all(&commands).unwrap();
        for reply in expected {
            assert_eq!(client.receive().unwrap().0, reply, "round {round}");
        }
    }
    assert_eq!(client.call("DBSIZE").0, format!(":{}", model.iter().flatten().count()));
}
