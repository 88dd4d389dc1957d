//! The example answers over HTTP.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::Duration;

#[test]
fn counts_primes() {
    let mut server = Command::new(env!("CARGO_BIN_EXE_concord-axum-example"));
    let mut server = server.arg("127.0.0.1:0").stdout(Stdio::piped()).spawn().unwrap();
    let mut ask = || {
        let (mut address, mut reply) = (String::new(), String::new());
        BufReader::new(server.stdout.take().unwrap()).read_line(&mut address)?;
        let mut stream = TcpStream::connect(address.trim())?;
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        stream.write_all(b"GET /primes/1000 HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut reply).map(|_| reply)
    };
    let reply = ask();
    server.kill().and_then(|()| server.wait()).unwrap();
    assert!(reply.unwrap().ends_with("\r\n\r\n168\n"));
}
