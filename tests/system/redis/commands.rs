//! What cannot be compared with Redis: atomicity, limits, and where the two differ.

use super::*;

#[test]
fn incr_and_mset_are_atomic_and_get_is_never_stale_when_preempted_everywhere() {
    for flags in ["--workers 0 --stress 1", "--workers 3 --stress 2"] {
        let server = Running::start(&mut leveldb(), flags);
        let work = |number: usize| {
            let mut client = Client::new(server.tcp());
            for round in 0..100 {
                let counted: u32 = client.call("INCR counter").0[1..].parse().unwrap();
                assert!(
                    client.call("GET counter").0[1..].parse::<u32>().unwrap() >= counted,
                    "a stale read"
                );
                client.call(&format!("MSET a {number}.{round} b {number}.{round}"));
                let pair = client.call("MGET a b");
                assert_eq!(pair.1[0], pair.1[1]);
            }
        };
        std::thread::scope(|scope| {
            (0..8).for_each(|number| drop(scope.spawn(move || work(number))))
        });
        assert_eq!(Client::new(server.tcp()).call("GET counter").0, "\"800");
        assert!(server.metric("preemptions_total") > 1_000.0);
    }
}

#[test]
fn a_scan_returns_each_lasting_key_once_while_others_come_and_go() {
    let server = Running::start(&mut leveldb(), "");
    let [mut client, mut writer] = [(); 2].map(|()| Client::new(server.tcp()));
    for number in 0..200 {
        writer.call(&format!("MSET a-long-shared-prefix:{number:03}:lasting 1 a-long-shared-prefix:{number:03}:passing 1"));
    }
    let mut numbers = 0..;
    let keys = client.scan(&[b"MATCH", b"*lasting", b"COUNT", b"7"], || {
        writer.call(&format!("DEL a-long-shared-prefix:{:03}:passing", numbers.next().unwrap()));
    });
    assert_eq!(keys, client.call("KEYS *lasting").1);
    assert!(keys.len() == 200 && numbers.start > 30);
    assert!(client.call("SCAN 12345").0.starts_with("-ERR invalid cursor"));
}

#[test]
fn range_gives_keys_and_values_in_order() {
    let server = Running::start(&mut leveldb(), "");
    let mut client = Client::new(server.tcp());
    client.call("MSET d 4 b 2 a 1 c 3");
    assert_eq!(client.call("RANGE b d").texts(), ["b", "2", "c", "3"]);
    assert_eq!(client.call("RANGE bb ").texts(), ["c", "3", "d", "4"]);
    assert_eq!(client.call("range   limit 1").texts(), ["a", "1"]);
    assert_eq!(client.call("RANGE d a"), client.call("RANGE a d LIMIT 0"));
}

#[test]
fn whatever_is_unsupported_is_an_error_and_changes_nothing() {
    let server = Running::start(&mut leveldb(), "");
    let mut client = Client::new(server.tcp());
    for unsupported in [
        "SET k v EX 10",
        "SET k v NX PX 1",
        "SET k v KEEPTTL",
        "SETEX k 1 v",
        "EXPIRE k 1",
        "SCAN 0 TYPE string",
        "HSET k f v",
        "HELLO 3 AUTH user",
        "AUTH secret",
        "CLIENT TRACKING on",
        "CONFIG SET save x",
        "INFO commandstats",
        "RANGE a b REV",
        "RANGE a b LIMIT -1",
        "FLUSHALL",
        "MULTI",
        "SET k v",
        "INCR k",
        "EXEC",
        "a\r\n+OK",
    ] {
        assert!(client.call(unsupported).0.starts_with("-ERR "), "{unsupported}");
    }
    assert_eq!(client.call("DBSIZE").0, ":0");
    assert_eq!(client.call("SET k v").0, "+OK");

    client.0.get_mut().write_all(b"POST / HTTP/1.1\r\nHost: x\r\n\r\nDEL k\r\n").unwrap();
    assert_eq!(running::rest(&mut client.0), "");
    assert_eq!(Client::new(server.tcp()).call("GET k").0, "\"v");
}

#[test]
fn limits_are_errors_that_name_their_flag() {
    let server =
        Running::start(&mut leveldb(), "--max-request 1000 --max-response 500 --max-connections 1");
    let mut client = Client::new(server.tcp());
    assert!(client.call(&format!("SET k {}", "x".repeat(100_000))).0.contains("--max-request"));
    assert_eq!(client.call(&format!("SET k {}", "x".repeat(900))).0, "+OK");
    (0..100).for_each(|number| drop(client.call(&format!("SET key{number} v"))));
    for too_large in ["SET k new GET", "GET k", "KEYS *", "RANGE a z"] {
        assert!(client.call(too_large).0.contains("--max-response"), "{too_large}");
    }
    assert_eq!(client.scan(&[b"COUNT", b"1000"], || ()).len(), 101);
    assert_eq!(
        Client::new(server.tcp()).receive().unwrap().0,
        "-ERR max number of clients reached"
    );
}

#[test]
fn overload_refuses_walks_and_never_a_write() {
    let server = Running::start(&mut leveldb(), "--workers 0 --contexts 1 --max-queue-delay 1us");
    let mut clients: Vec<_> = (0..200).map(|_| Client::new(server.tcp())).collect();
    for part in 0..20 {
        clients[0].call(&format!(
            "MSET{}",
            (0..5_000).map(|key| format!(" {part}.{key} v")).collect::<String>()
        ));
    }
    clients
        .iter_mut()
        .for_each(|client| client.0.get_mut().write_all(b"DBSIZE\r\nINCR n\r\n").unwrap());
    let replies = clients.iter_mut().map(|client| [(); 2].map(|()| client.receive().unwrap().0));
    let (walks, writes): (Vec<_>, Vec<_>) = replies.map(Into::into).unzip();
    assert!(walks.iter().any(|reply: &String| reply.starts_with("-ERR overloaded")));
    assert!(writes.iter().all(|reply: &String| reply.starts_with(':')));
}

#[test]
fn a_new_connection_inherits_nothing_from_an_old_one() {
    let server = Running::start(&mut leveldb(), "");
    let mut first = Client::new(server.tcp());
    first.call("HELLO 3 SETNAME first");
    assert_eq!([first.call("CLIENT GETNAME").0, first.call("GET k").0], ["\"first", "_"]);
    drop(first);
    server.wait_for_metric("connections", 0);
    assert_eq!(Client::new(server.tcp()).call("CLIENT GETNAME").0, "$-1");
}
