//! An HTTP/1.1 server, built on a framing. `GET /` is short, `GET /primes/N` is long, and `POST /echo` has a
//! body.
//!
//! A filter on the fast path turns some requests away before they are queued. `PUT /blocked/PATH` adds a path
//! to it, and `DELETE /blocked/PATH` removes the path again.
//!
//! ```sh
//! http --tcp 8080 &
//! curl localhost:8080/primes/5000000 & wrk --latency http://localhost:8080/
//! ```

use std::io::{self, Write};

use clap::Parser;
use concord::fast_path::{self, FastPath, Key, Map, Rule, Verdict};
use concord::{Frame, Framing, Handler, Progress, Reason, Refusal, Response};
use httparse::{EMPTY_HEADER, Request, Status};

const MAX_HEADERS: usize = 64;
/// A request's head is parsed again whenever more of it arrives, so it must be short.
const MAX_HEAD: usize = 8 << 10;

const MAX_BLOCKED: usize = 1_000;
const FORBIDDEN: &[u8] = b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n";
const NOT_IMPLEMENTED: &[u8] = b"HTTP/1.1 501 Not Implemented\r\nContent-Length: 0\r\n\r\n";

struct Http;

struct Site {
    blocked: Map,
}

impl Site {
    /// Makes the map of blocked paths, and sets the filter's rules.
    fn new(filter: &FastPath) -> Result<Self, fast_path::Error> {
        let blocked = filter.map(MAX_BLOCKED)?;
        let path = Key::Until { offset: 4, delimiter: b' ' };
        filter.set("blocked", Rule::look_up(&blocked, path, Verdict::Pass).when(0, b"GET "))?;
        filter
            .set("no-trace", Rule::always(Verdict::Answer(NOT_IMPLEMENTED)).when(0, b"TRACE "))?;
        filter.set("no-tunnels", Rule::always(Verdict::Reset).when(0, b"CONNECT "))?;
        Ok(Self { blocked })
    }
}

impl Framing for Http {
    fn frame(&self, input: &[u8], _: &mut Progress) -> Frame {
        let mut headers = [EMPTY_HEADER; MAX_HEADERS];
        let mut request = Request::new(&mut headers);
        match request.parse(&input[..input.len().min(MAX_HEAD)]) {
            Ok(Status::Complete(head)) => match body_len(&request) {
                Some(body) => Frame::Request(head.saturating_add(body)),
                None => Frame::Invalid("a body needs one Content-Length, and no Transfer-Encoding"),
            },
            Ok(Status::Partial) if input.len() < MAX_HEAD => Frame::Partial,
            _ => Frame::Invalid("this is not an HTTP request with a head of under 8 KiB"),
        }
    }

    fn refuse(&self, refusal: &Refusal<'_>, response: &mut dyn Write) -> io::Result<()> {
        let status = match refusal.reason {
            Reason::Invalid => "400 Bad Request\r\nConnection: close",
            // Close the connection. The server is skipping the body, which the client may now never send.
            Reason::TooLarge => "413 Content Too Large\r\nConnection: close",
            Reason::Overloaded | Reason::TooManyConnections => "503 Service Unavailable",
            _ => "500 Internal Server Error",
        };
        respond(response, status, refusal.message.as_bytes(), refusal.request.starts_with(b"HEAD "))
    }
}

impl Handler for Site {
    type Local = ();

    fn setup_worker(&self) {}

    fn handle(&self, _: &mut (), bytes: &[u8], response: &mut Response<'_>) {
        let mut headers = [EMPTY_HEADER; MAX_HEADERS];
        let mut request = Request::new(&mut headers);
        let Ok(Status::Complete(head)) = request.parse(bytes) else {
            return response.fail("this server speaks HTTP, over --tcp only");
        };
        if request.version == Some(0) || values(&request, "connection").any(has_close) {
            response.close_connection();
        }
        let (method, path) = (request.method.unwrap_or_default(), request.path.unwrap_or_default());
        let mut answer =
            |status, body: &[u8]| _ = respond(response, status, body, method == "HEAD");
        match (method, path, path.strip_prefix("/primes/").map(str::parse)) {
            ("GET" | "HEAD", "/", _) => answer("200 OK", b"hello\n"),
            ("GET" | "HEAD", _, Some(Ok(limit))) => {
                answer("200 OK", format!("{}\n", primes_below(limit)).as_bytes())
            }
            ("POST", "/echo", _) => answer("200 OK", &bytes[head..]),
            ("PUT", ..) if let Some(path) = path.strip_prefix("/blocked") => {
                match self.blocked.insert(path.as_bytes(), Verdict::Answer(FORBIDDEN)) {
                    Ok(()) => answer("200 OK", b"blocked\n"),
                    Err(error) => answer("400 Bad Request", format!("{error}\n").as_bytes()),
                }
            }
            ("DELETE", ..)
                if let Some(path) = path.strip_prefix("/blocked")
                    && self.blocked.remove(path.as_bytes()) =>
            {
                answer("200 OK", b"allowed\n")
            }
            _ => answer("404 Not Found", b"try /, /primes/1000000, or POST /echo\n"),
        }
    }
}

fn values<'a>(request: &'a Request<'_, '_>, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    request
        .headers
        .iter()
        .filter(move |header| header.name.eq_ignore_ascii_case(name))
        .map(|header| header.value)
}

fn has_close(options: &[u8]) -> bool {
    options
        .split(|&byte| byte == b',')
        .any(|option| option.trim_ascii().eq_ignore_ascii_case(b"close"))
}

fn body_len(request: &Request<'_, '_>) -> Option<usize> {
    let mut lengths = values(request, "content-length");
    let length = lengths.next().unwrap_or(b"0");
    let is_plain = length.iter().all(u8::is_ascii_digit)
        && lengths.chain(values(request, "transfer-encoding")).count() == 0;
    str::from_utf8(length).ok()?.parse().ok().filter(|_| is_plain)
}

fn respond(response: &mut dyn Write, status: &str, body: &[u8], is_head: bool) -> io::Result<()> {
    write!(
        response,
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n\r\n",
        body.len()
    )?;
    response.write_all(if is_head { b"" } else { body })
}

fn primes_below(limit: u32) -> usize {
    (2..limit)
        .filter(|&number| (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor)))
        .count()
}

fn main() -> std::process::ExitCode {
    let filter = FastPath::new();
    let options = concord::Options::parse().tcp_framing(Http).fast_path(&filter);
    match concord::serve(&options, || Site::new(&filter)) {
        Ok(_) => std::process::ExitCode::SUCCESS,
        Err(error) => error.report(),
    }
}

#[test]
fn close_may_be_one_of_several_options() {
    assert!(has_close(b"close") && has_close(b"TE, Close") && !has_close(b"keep-alive"));
}
