//! The M/M/1 queue of the textbooks, to check the load generator against. It serves synthetic requests over
//! UDP, first come first served, and each takes exactly its stated time: it works until the clock says so.
//! `concord-synthetic` does a fixed amount of work instead, whose time drifts with the core's speed.

use std::io::ErrorKind;
use std::net::UdpSocket;
use std::time::Instant;

use anyhow::{Context, Result};
use concord_net::native::{REQUEST_HEADER, ReplyHeader, RequestHeader};
use concord_net::synthetic::{FIRST_STATE, MESSAGE_BYTES, Reply, Request, advance};

const STEPS_PER_LOOK: u64 = 256;

fn main() -> Result<()> {
    let (socket, mut datagram) =
        (UdpSocket::bind("127.0.0.1:0")?, [0; REQUEST_HEADER + MESSAGE_BYTES]);
    socket.set_nonblocking(true)?;
    eprintln!("listening on udp://{}", socket.local_addr()?);
    loop {
        let client = match socket.recv_from(&mut datagram) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
            received => received?.1,
        };
        let (start, id) =
            (Instant::now(), RequestHeader::decode(&datagram)?.context("there is no header")?.id);
        let Request { work, nonce } =
            Request::decode(&datagram[REQUEST_HEADER..]).context("not a synthetic request")?;
        let (mut steps, mut state) = (0, FIRST_STATE);
        while steps == 0 || start.elapsed() < work.into() {
            let more = STEPS_PER_LOOK.min(work.0 + 1);
            (steps, state) = (steps + more, advance(state, more));
        }
        let header = ReplyHeader {
            id,
            len: MESSAGE_BYTES as u32,
            service: start.elapsed().into(),
            ..ReplyHeader::default()
        };
        socket.send_to(
            &[&header.encode()[..], &Reply { steps, digest: state ^ nonce }.encode()].concat(),
            client,
        )?;
    }
}
