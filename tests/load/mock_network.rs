//! A server of the native protocol on loopback, which does as a function says.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use concord_base::Nanos;
use concord_net::Status;
use concord_net::native::{REQUEST_HEADER, ReplyHeader, RequestHeader};

const NAP: Duration = Duration::from_micros(200);

pub(crate) enum Action {
    Reply(Status, Vec<u8>),
    Twice(Vec<u8>),
    Raw(&'static [u8]),
    Ignore,
    Die,
}

pub(crate) struct Mock {
    pub(crate) url: String,
    state: Arc<State>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct State {
    requests: AtomicU64,
    is_over: AtomicBool,
}

impl Mock {
    /// `handler` gets each request's number, from zero, and its payload.
    pub(crate) fn start(
        scheme: &str,
        mut handler: impl FnMut(u64, &[u8]) -> Action + Send + 'static,
    ) -> Self {
        let state = Arc::new(State::default());
        let (shared, watched) = (state.clone(), state.clone());
        let is_over = move || watched.is_over.load(SeqCst);
        let answer = move |request: &[u8]| {
            let id = RequestHeader::decode(request).unwrap().unwrap().id;
            let reply = |status, body: Vec<u8>| {
                let header = ReplyHeader {
                    id,
                    len: body.len() as u32,
                    status,
                    service: Nanos(7_000),
                    queued: Nanos::ZERO,
                };
                [&header.encode()[..], &body].concat()
            };
            match handler(shared.requests.fetch_add(1, SeqCst), &request[REQUEST_HEADER..]) {
                Action::Reply(status, body) => vec![reply(status, body)],
                Action::Twice(body) => vec![reply(Status::Ok, body); 2],
                Action::Raw(bytes) => vec![bytes.to_vec()],
                Action::Ignore => Vec::new(),
                Action::Die => {
                    shared.is_over.store(true, SeqCst);
                    Vec::new()
                }
            }
        };
        let (address, thread) = if scheme == "udp" {
            let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
            (socket.local_addr(), thread::spawn(move || serve_udp(&socket, answer, is_over)))
        } else {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            (listener.local_addr(), thread::spawn(move || serve_tcp(&listener, answer, is_over)))
        };
        Self { url: format!("{scheme}://{}", address.unwrap()), state, thread: Some(thread) }
    }

    pub(crate) fn requests(&self) -> u64 {
        self.state.requests.load(SeqCst)
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.state.is_over.store(true, SeqCst);
        self.thread.take().unwrap().join().unwrap();
    }
}

fn serve_udp(
    socket: &UdpSocket,
    mut answer: impl FnMut(&[u8]) -> Vec<Vec<u8>>,
    is_over: impl Fn() -> bool,
) {
    let mut buffer = vec![0; 1 << 16];
    socket.set_read_timeout(Some(NAP)).unwrap();
    while !is_over() {
        if let Ok((len, peer)) = socket.recv_from(&mut buffer) {
            for reply in answer(&buffer[..len]) {
                socket.send_to(&reply, peer).unwrap();
            }
        }
    }
}

fn serve_tcp(
    listener: &TcpListener,
    mut answer: impl FnMut(&[u8]) -> Vec<Vec<u8>>,
    is_over: impl Fn() -> bool,
) {
    listener.set_nonblocking(true).unwrap();
    // Each with its input and its output.
    let (mut clients, mut buffer) = (Vec::<(TcpStream, Vec<u8>, Vec<u8>)>::new(), vec![0; 1 << 16]);
    while !is_over() {
        while let Ok((stream, _)) = listener.accept() {
            stream.set_nonblocking(true).and(stream.set_nodelay(true)).unwrap();
            clients.push((stream, Vec::new(), Vec::new()));
        }
        clients.retain_mut(|(stream, input, output)| {
            match stream.read(&mut buffer) {
                Ok(len @ 1..) => input.extend(&buffer[..len]),
                Err(why) if why.kind() == ErrorKind::WouldBlock => {}
                _ => return false,
            }
            while let Some(header) = RequestHeader::decode(input).unwrap()
                && let Some(request) = input.get(..REQUEST_HEADER + header.len as usize)
            {
                output.extend(answer(request).concat());
                input.drain(..REQUEST_HEADER + header.len as usize);
            }
            output.drain(..stream.write(output).unwrap_or(0));
            true
        });
        thread::sleep(NAP);
    }
}
