//! `concord-leveldb --resp`.

mod clients;
mod commands;
mod differential;
mod directories;
mod durability;
mod load;
mod passwords;
mod recovery;
pub(crate) mod reference;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;

use concord_net::resp::Writer;

use crate::build;
use crate::running::{self, Running};

fn server_command() -> Command {
    let mut command = Command::new(build::probed("concord-leveldb"));
    command.arg("--resp=0");
    command
}

/// A server whose database is temporary.
fn leveldb() -> Command {
    let mut command = server_command();
    command.arg("--temporary");
    command
}

fn open(directory: &Path, flags: &str) -> Running {
    Running::start(server_command().arg("--data").arg(directory), flags)
}

/// The same, started by `wrapper`, which must become the server.
fn open_through(wrapper: &mut Command, directory: &Path, flags: &str) -> Running {
    let server = server_command();
    wrapper.arg(server.get_program()).args(server.get_args());
    Running::start(wrapper.arg("--data").arg(directory), flags)
}

/// A wrapper that traces all of a server's threads, if that is possible here.
fn strace() -> Option<Command> {
    let mut strace = Command::new("strace");
    strace.args(["--daemonize", "--follow-forks", "--quiet=all"]);
    running::can_run(Command::new("strace").arg("true")).then_some(strace)
}

pub(crate) fn encode(words: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut wire = Vec::new();
    let mut writer = Writer::new(|bytes| wire.extend_from_slice(bytes));
    writer.array(words.len());
    words.iter().for_each(|word| writer.bulk(word.as_ref()));
    wire
}

/// A reply's first line, or a bulk string after a `"`; and an array's or a map's items.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Value(pub(crate) String, pub(crate) Vec<Value>);

impl Value {
    pub(crate) fn texts(&self) -> Vec<&str> {
        self.1.iter().map(|item| item.0.trim_start_matches('"')).collect()
    }
}

pub(crate) struct Client(pub(crate) BufReader<TcpStream>);

impl Client {
    pub(crate) fn new(address: SocketAddr) -> Self {
        Self(running::connect(address))
    }

    pub(crate) fn receive(&mut self) -> io::Result<Value> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line)?;
        let line = line
            .strip_suffix(b"\r\n")
            .ok_or(io::ErrorKind::UnexpectedEof)?
            .escape_ascii()
            .to_string();
        Ok(match (&line[..1], line[1..].parse::<usize>()) {
            ("$" | "=", Ok(len)) => {
                let mut bytes = vec![0; len + 2];
                self.0.read_exact(&mut bytes)?;
                Value(format!("\"{}", bytes[..len].escape_ascii()), Vec::new())
            }
            (kind @ ("*" | "%"), Ok(len)) => {
                let items = (0..if kind == "%" { 2 * len } else { len }).map(|_| self.receive());
                Value(kind.into(), items.collect::<Result<_, _>>()?)
            }
            _ => Value(line, Vec::new()),
        })
    }

    pub(crate) fn try_call(&mut self, line: &str) -> io::Result<Value> {
        self.0.get_mut().write_all(&encode(&line.split(' ').collect::<Vec<_>>()))?;
        self.receive()
    }

    pub(crate) fn call(&mut self, line: &str) -> Value {
        self.try_call(line).unwrap()
    }

    /// The keys of a whole scan, sorted, with any repeats.
    fn scan(&mut self, options: &[&[u8]], mut between_calls: impl FnMut()) -> Vec<Value> {
        let (mut cursor, mut keys) = ("0".to_owned(), Vec::new());
        loop {
            self.0
                .get_mut()
                .write_all(&encode(&[&[b"scan", cursor.as_bytes()], options].concat()))
                .unwrap();
            let reply = self.receive().unwrap();
            cursor = reply.texts()[0].into();
            keys.extend_from_slice(&reply.1[1].1);
            if cursor == "0" {
                keys.sort();
                return keys;
            }
            between_calls();
        }
    }
}
