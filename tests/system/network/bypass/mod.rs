//! The ways around the kernel: the fast path, XDP, DPDK and lazy unmapping.

mod dpdk;
mod history;
mod rules;
mod unmapping;
mod xdp;

use std::path::Path;

use super::*;
use crate::namespace;

const SERVER: &str = "10.0.0.1:9000";
const ANSWERED_PINGS: &str = "fast_path_requests_total{rule=\"ping\",verdict=\"answer\"}";

/// The test server, with the rules of `servers/rust/src/rules.rs`.
fn with_rules(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env("FAST_PATH", "1");
    command
}

/// An ordinary socket on the far side of a link, for `address`.
fn far_client(address: &str) -> Client {
    let socket = UdpSocket::bind("10.0.0.2:0").unwrap();
    socket.connect(address).and_then(|()| socket.set_read_timeout(Some(TIME_LIMIT))).unwrap();
    Client::Udp(socket)
}

impl Client {
    fn call(&mut self, payload: impl AsRef<[u8]>) -> Vec<u8> {
        self.send(7, payload);
        let (header, body) = self.receive();
        assert_eq!((header.id, header.status), (7, Status::Ok), "{}", body.escape_ascii());
        body
    }

    /// Tries each of those rules that needs no port, but for "reset". Answers are at most `room` bytes.
    fn meet_the_rules(&mut self, room: usize) {
        let letters = |len| (b'a'..=b'z').cycle().take(len).map(char::from).collect::<String>();
        let (longest, too_long) = (format!("{:062}", 62), format!("{:063}", 63));
        for (request, answer) in [
            ("ping".into(), "pong\n".into()),
            (format!("ping{:1452}", ""), "pong\n".into()),
            ("rest 0".into(), String::new()),
            ("rest 101".into(), letters(101)),
            ("rest 1440".into(), letters(1440)),
            ("rest 1441".into(), letters(1441)),
            ("rest ".into(), "unknown".into()),
            (format!("rest {longest}"), letters(62)),
            (format!("rest {too_long}"), letters(63)),
            ("fixed 0012".into(), letters(1)),
            ("fixed 00".into(), "unknown".into()),
            ("until 101;0".into(), letters(101)),
            ("until 101".into(), "unknown".into()),
            (format!("until {longest};"), letters(62)),
            (format!("until {too_long};"), letters(63)),
            ("upper case".into(), "UPPER CASE".into()),
            ("fill 2".into(), "xx".into()),
        ] {
            let answer: String = answer;
            if answer.len() <= room {
                self.send(1, "no-drop");
                assert_eq!(
                    self.call(&request).escape_ascii().to_string(),
                    answer.as_bytes().escape_ascii().to_string(),
                    "{request}"
                );
            }
        }
    }
}
