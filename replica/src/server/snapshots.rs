//! Moving a snapshot between the server and its file, over the link's second socket.

use std::io;

use anyhow::{Context, Result, bail, ensure};
use concord_replication::link::{self, Piece};
use rustix::process::{Pid, Signal};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::{OwnedMutexGuard, mpsc, oneshot};
use tokio::time::timeout;

use super::process;
use crate::consensus::SnapshotMeta;
use crate::node::Node;
use crate::storage::SnapshotReader;

/// The socket, which carries one snapshot at a time.
pub(super) type Socket = OwnedMutexGuard<UnixStream>;

/// The server has been told to save.
pub(crate) struct Saving {
    pub(super) server: Pid,
    pub(super) socket: Socket,
    /// What it has applied, unless the cluster is still to be founded.
    pub(super) meta: Option<SnapshotMeta>,
}

pub(super) type SaveRequest = oneshot::Sender<Saving>;
pub(crate) type SaveRequests = mpsc::Receiver<SaveRequest>;

/// Asks whichever run of the server is current.
pub(crate) struct Saves {
    requests: mpsc::Sender<SaveRequest>,
    /// How often a save has hung. Each time doubles the silence that is allowed, since the server may just need that long.
    hangs: u32,
}

pub(crate) fn saves() -> (Saves, SaveRequests) {
    let (sender, requests) = mpsc::channel(1);
    (Saves { requests: sender, hangs: 0 }, requests)
}

impl Saves {
    /// Has the server save a snapshot, and makes that the current one. Only a cluster's `first` needs describing.
    pub(crate) async fn save(&mut self, node: &Node, first: Option<SnapshotMeta>) -> Result<()> {
        let (request, started) = oneshot::channel();
        let _ = self.requests.send(request).await;
        let Saving { server, mut socket, meta } = started.await.context("the server has ended")?;
        let mut file = node.snapshots.create(meta.or(first).unwrap_or_default()).await;
        let mut input = Vec::new();
        loop {
            let mut unread = &input[..];
            match link::decode(&mut unread)? {
                // After an error the rest is still read, so that the socket is fit for the next snapshot.
                Some(Piece::Data(bytes)) => {
                    if let Ok(open) = &mut file
                        && let Err(error) = open.append(bytes).await
                    {
                        file = Err(error);
                    }
                }
                Some(Piece::End) => break,
                Some(Piece::Failed(cause)) => bail!("the server says: {cause}"),
                None => {
                    input.reserve(link::MAX_PIECE);
                    let limit = node.options.hang_timeout * (1 << self.hangs);
                    let Ok(len) = timeout(limit, socket.read_buf(&mut input)).await else {
                        process::signal(server, Signal::KILL);
                        self.hangs += 1;
                        bail!("the server has given none of it for {limit:?}, so it is killed");
                    };
                    ensure!(len? > 0, "the server has ended");
                    continue;
                }
            }
            input.drain(..input.len() - unread.len());
        }
        drop(socket);
        let published = async { node.snapshots.publish(file?).await };
        published
            .await
            .with_context(|| format!("cannot write in {}", node.directory.path().display()))
    }
}

/// Fails only if the server has ended.
pub(super) async fn restore(mut socket: Socket, mut snapshot: SnapshotReader) -> io::Result<()> {
    loop {
        let (bytes, mut output) = (snapshot.next().await, Vec::new());
        link::encode(&if bytes.is_empty() { Piece::End } else { Piece::Data(&bytes) }, &mut output);
        socket.write_all(&output).await?;
        if bytes.is_empty() {
            return Ok(());
        }
    }
}
