//! Gets a page from a server's `--metrics` endpoint.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, bail};
use concord_base::Nanos;

use crate::arguments::usage;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Besides the length of a trace or a sample. Reading a large program's symbols can take seconds.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
/// Far more than the largest trace or sample.
const MAX_REPLY_BYTES: u64 = 256 << 20;

/// The body of a page that takes about `time` to make.
pub(crate) fn get(address: &str, target: &str, time: Nanos) -> anyhow::Result<Vec<u8>> {
    let given =
        address.trim_start_matches("http://").trim_end_matches("/metrics").trim_end_matches('/');
    let address =
        given.parse::<u16>().map_or_else(|_| given.to_owned(), |port| format!("127.0.0.1:{port}"));
    let found = address
        .to_socket_addrs()
        .map_err(|error| usage(format!("`{given}` is neither a port nor HOST:PORT: {error}")))?;
    // A server prefers IPv4 in the same way.
    let socket = found.min_by_key(|it| it.is_ipv6()).context("the name has no address")?;
    let exchange = || -> std::io::Result<Vec<u8>> {
        let mut stream = TcpStream::connect_timeout(&socket, CONNECT_TIMEOUT)?;
        stream.set_read_timeout(Some(REPLY_TIMEOUT + time.into()))?;
        stream.write_all(format!("GET {target} HTTP/1.0\r\n\r\n").as_bytes())?;
        // A server of another protocol may answer, and then keep the connection open.
        let mut reply = Vec::new();
        (&stream).take(1).read_to_end(&mut reply)?;
        if reply == b"H" {
            stream.take(MAX_REPLY_BYTES).read_to_end(&mut reply)?;
        }
        Ok(reply)
    };
    let not_it = || format!("{address} does not answer as the --metrics of a Concord server does");
    let reply = match exchange() {
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            bail!(
                "{address} has not answered in time. Under `concord run`, a program only answers once it has started a second thread"
            )
        }
        Ok(reply) if reply.is_empty() => {
            bail!("{address} has hung up without an answer: its server may have stopped")
        }
        outcome => outcome.with_context(not_it)?,
    };
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut head = httparse::Response::new(&mut headers);
    let Ok(httparse::Status::Complete(head_len)) = head.parse(&reply) else { bail!(not_it()) };
    let body =
        || String::from_utf8_lossy(reply[head_len..].trim_ascii_end()).escape_debug().to_string();
    let header = |name| {
        let found = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        found.map_or(&[][..], |header| header.value)
    };
    // Another kind of server may refuse too, with a whole page.
    let is_plain = header("content-type").starts_with(b"text/plain");
    match head.code {
        Some(200)
            if header("content-length") == (reply.len() - head_len).to_string().as_bytes() =>
        {
            Ok(reply[head_len..].to_vec())
        }
        Some(200) => bail!("the answer from {address} was cut short"),
        Some(400) if is_plain => Err(usage(body()).into()),
        Some(409) if is_plain => bail!("{}", body()),
        Some(404) if target.starts_with("/sample") => {
            bail!("{}, or is of an earlier release", not_it())
        }
        _ => bail!(not_it()),
    }
}
