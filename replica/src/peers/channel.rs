//! An encrypted connection between two ends that both know the cluster's secret.
//!
//! It is the Noise protocol with ephemeral keys, and with a hash of the secret as the pre-shared key. So a secret that leaks
//! later does not open recorded traffic.

use std::io;
use std::path::Path;

use anyhow::{Result, ensure};
use concord_replication::MAX_WRITE;
use concord_text::text_file;
use ring::digest;
use serde::Serialize;
use serde::de::DeserializeOwned;
use snow::{Builder, TransportState};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::protocol::PROTOCOL;

const NOISE: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";
/// Whoever records a handshake can try secrets against it at leisure.
const MIN_SECRET: usize = 16;
/// An ephemeral key and a tag.
const HANDSHAKE: usize = 48;
const TAG: usize = 16;
/// A message is sent as records of this size, and a shorter one to end it.
const RECORD: usize = u16::MAX as usize - TAG;
const MAX_MESSAGE: usize = 2 * MAX_WRITE;

const STRANGER: &str = "it has another secret, or is no concord-replica of this release";

#[derive(Clone, Copy)]
pub(crate) struct Key([u8; 32]);

impl Key {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let secret = text_file::read_secret(path)?;
        ensure!(
            secret.len() >= MIN_SECRET,
            "{}: a secret needs at least {MIN_SECRET} characters. Make one with `openssl rand -hex 32`",
            path.display()
        );
        Ok(Self(digest::digest(&digest::SHA256, secret.as_bytes()).as_ref().try_into()?))
    }

    fn builder(&self) -> Result<Builder<'_>, snow::Error> {
        Builder::new(NOISE.parse()?).prologue(PROTOCOL)?.psk(0, &self.0)
    }
}

pub(super) struct Channel {
    stream: BufReader<TcpStream>,
    noise: TransportState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Caller,
    Listener,
}

impl Channel {
    /// A recorded handshake can be replayed to a listener, so a caller is proved only by its first message.
    pub(super) async fn open(mut stream: TcpStream, key: &Key, end: End) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let build =
            if end == End::Caller { Builder::build_initiator } else { Builder::build_responder };
        let mut noise = key.builder().and_then(build).map_err(io::Error::other)?;
        let mut message = [0; HANDSHAKE];
        while !noise.is_handshake_finished() {
            if noise.is_my_turn() {
                noise.write_message(&[], &mut message).map_err(io::Error::other)?;
                stream.write_all(&message).await?;
            } else {
                // A listener hangs up on a caller with another secret.
                let hung_up = |_| {
                    io::Error::other(format!(
                        "it hung up at once, so it has just stopped, or {STRANGER}"
                    ))
                };
                stream.read_exact(&mut message).await.map_err(hung_up)?;
                if noise.read_message(&message, &mut []).is_err() {
                    return Err(io::Error::new(io::ErrorKind::PermissionDenied, STRANGER));
                }
            }
        }
        let noise = noise.into_transport_mode().map_err(io::Error::other)?;
        Ok(Self { stream: BufReader::with_capacity(RECORD, stream), noise })
    }

    pub(super) async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.send_bytes(&postcard::to_stdvec(message).map_err(io::Error::other)?).await
    }

    pub(super) async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        postcard::from_bytes(&self.receive_bytes().await?).map_err(io::Error::other)
    }

    pub(super) async fn send_bytes(&mut self, message: &[u8]) -> io::Result<()> {
        let mut wire = Vec::new();
        let empty_end = message.len().is_multiple_of(RECORD).then_some(&[][..]);
        for record in message.chunks(RECORD).chain(empty_end) {
            let len = record.len() + TAG;
            wire.extend((len as u16).to_be_bytes());
            let start = wire.len();
            wire.resize(start + len, 0);
            self.noise.write_message(record, &mut wire[start..]).map_err(io::Error::other)?;
        }
        self.stream.write_all(&wire).await
    }

    pub(super) async fn receive_bytes(&mut self) -> io::Result<Vec<u8>> {
        let (mut message, mut record) = (Vec::new(), Vec::new());
        while message.len() <= MAX_MESSAGE {
            record.resize(self.stream.read_u16().await?.into(), 0);
            self.stream.read_exact(&mut record).await?;
            let start = message.len();
            message.resize(start + record.len(), 0);
            let len = self
                .noise
                .read_message(&record, &mut message[start..])
                .map_err(io::Error::other)?;
            message.truncate(start + len);
            if len < RECORD {
                return Ok(message);
            }
        }
        Err(io::Error::other("a peer's message is too long"))
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    async fn pair(caller: Key, listener: Key) -> (io::Result<Channel>, io::Result<Channel>) {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = TcpStream::connect(socket.local_addr().unwrap()).await.unwrap();
        let far = socket.accept().await.unwrap().0;
        tokio::join!(
            Channel::open(near, &caller, End::Caller),
            Channel::open(far, &listener, End::Listener)
        )
    }

    #[tokio::test]
    async fn messages_of_any_length_arrive_whole() {
        let (near, far) = pair(Key([1; 32]), Key([1; 32])).await;
        let (mut near, mut far) = (near.unwrap(), far.unwrap());
        for len in [0, 1, RECORD - 1, RECORD, RECORD + 1, 3 * RECORD] {
            let message: Vec<_> = (0..len).map(|index| index as u8).collect();
            let (sent, received) = tokio::join!(near.send_bytes(&message), far.receive_bytes());
            sent.unwrap();
            assert_eq!(received.unwrap(), message);
        }
    }

    #[tokio::test]
    async fn both_ends_refuse_another_secret_and_the_wire_shows_no_text() {
        let (near, far) = pair(Key([1; 32]), Key([2; 32])).await;
        assert!(near.is_err() && far.is_err());

        let (near, far) = pair(Key([1; 32]), Key([1; 32])).await;
        near.unwrap().send_bytes(b"the plain text").await.unwrap();
        let mut wire = Vec::new();
        far.unwrap().stream.read_to_end(&mut wire).await.unwrap();
        assert!(wire.len() > TAG && !wire.windows(5).any(|part| part == b"plain"));
    }
}
