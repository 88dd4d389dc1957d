//! The sidecar's end of the link, for one run of the server.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use bytes::{Buf, Bytes, BytesMut};
use concord_replication::link::{self, REPORT_INTERVAL, Ticket, ToServer, ToSidecar};
use concord_replication::{Error, Position, Stored};
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use rustix::process::Pid;
use tokio::net::UnixStream;
use tokio::sync::Mutex;
use tokio::time::MissedTickBehavior;

use super::health::Health;
use super::process::Link;
use super::requests::Requests;
use super::snapshots::{self, SaveRequest, SaveRequests, Saving};
use crate::consensus::{BATCH_BYTES, LeaderId, Payload, Write, index_of};
use crate::console;
use crate::node::Node;
use crate::peers::{Client, leading};
use crate::status::ServerState;

const READ_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Closed,
    Hung,
}

/// What has come of asking the leader. Each returns its client, so one batch of each kind is under way at a time.
enum Reply {
    Writes(Client, LeaderId, Vec<Ticket>, Result<(), String>),
    Reads(Client, Vec<Ticket>, Result<u64, String>),
}

pub(super) struct Session {
    node: &'static Node,
    server: Pid,
    socket: UnixStream,
    snapshot_socket: Arc<Mutex<UnixStream>>,
    input: BytesMut,
    output: io::Cursor<Vec<u8>>,
    /// The server has, or will have once it has read `output`, the log up to here. It is `None` until the server has said hello.
    given: Option<u64>,
    /// The index of a snapshot that the server has not yet reported as restored.
    restoring: Option<u64>,
    save_request: Option<SaveRequest>,
    requests: Requests,
    write_client: Option<Client>,
    read_client: Option<Client>,
    calls: FuturesUnordered<LocalBoxFuture<'static, Reply>>,
    health: Health,
    hang_timeout: Duration,
    /// When to say that the server has not said hello.
    warning_time: Option<Instant>,
    /// What was committed when the server and Raft had both started.
    backlog_end: Option<u64>,
    has_caught_up: bool,
}

impl Session {
    pub(super) fn new(node: &'static Node, link: Link, hang_timeout: Duration) -> Self {
        Self {
            node,
            server: link.server,
            socket: link.messages,
            snapshot_socket: Arc::new(link.snapshots.into()),
            input: BytesMut::new(),
            output: io::Cursor::default(),
            given: None,
            restoring: None,
            save_request: None,
            requests: Requests::default(),
            write_client: Some(Client::new(node.key)),
            read_client: Some(Client::new(node.key)),
            calls: FuturesUnordered::new(),
            health: Health::default(),
            hang_timeout,
            warning_time: Some(Instant::now() + hang_timeout),
            backlog_end: None,
            has_caught_up: false,
        }
    }

    pub(super) fn has_caught_up(&self) -> bool {
        self.has_caught_up
    }

    /// An error is one that starting the server again would not mend.
    pub(super) async fn run(&mut self, saves: &mut SaveRequests) -> Result<Ending> {
        let mut committed = self.node.committed.subscribe();
        let mut ticks = tokio::time::interval(REPORT_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let has_more = self.give_log();
            self.ask_leader();
            self.start_saving();
            if self.flush().is_err() {
                return Ok(Ending::Closed);
            }
            tokio::select! {
                _ = self.socket.readable() => {
                    self.input.reserve(READ_BYTES);
                    match self.socket.try_read_buf(&mut self.input) {
                        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                        Ok(0) | Err(_) => return Ok(Ending::Closed),
                        Ok(_) => self.handle_input()?,
                    }
                }
                _ = self.socket.writable(), if self.output.has_remaining() => {}
                () = tokio::task::yield_now(), if has_more && !self.output.has_remaining() => {}
                _ = committed.changed() => {}
                Some(reply) = self.calls.next() => self.handle_reply(reply),
                request = saves.recv(), if self.save_request.is_none() && !saves.is_closed() => self.save_request = request,
                _ = ticks.tick() => {
                    self.handle_tick();
                    if self.health.silence() >= self.hang_timeout {
                        return Ok(Ending::Hung);
                    }
                }
            }
        }
    }

    fn send(&mut self, message: &ToServer<'_>) {
        link::encode(message, self.output.get_mut());
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.output.has_remaining() {
            match self.socket.try_write(self.output.chunk()) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                written => self.output.advance(written?),
            }
        }
        self.output.get_mut().clear();
        self.output.set_position(0);
        Ok(())
    }

    fn fail(&mut self, failures: impl IntoIterator<Item = (Ticket, Error)>) {
        failures.into_iter().for_each(|(ticket, error)| self.send(&ToServer::Fail(ticket, error)));
    }

    fn handle_input(&mut self) -> Result<()> {
        let (mut input, now) = (std::mem::take(&mut self.input), Instant::now());
        let mut unread = &input[..];
        while let Some(message) = link::decode(&mut unread)? {
            match message {
                ToSidecar::Hello(stored) => self.handle_hello(stored)?,
                ToSidecar::Progress(applied) => self.handle_progress(applied, now)?,
                ToSidecar::Write(ticket, request) => {
                    let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
                    let write = Write {
                        ticket,
                        unix_micros: time.as_micros() as u64,
                        random: rand::random(),
                        request: Bytes::copy_from_slice(request),
                    };
                    let refusal = self.requests.add_write(write, now).err();
                    self.fail(refusal.map(|error| (ticket, error)));
                }
                ToSidecar::Read(ticket) => {
                    let refusal = self.requests.add_read(ticket, now).err();
                    self.fail(refusal.map(|error| (ticket, error)));
                }
            }
        }
        input.advance(input.len() - unread.len());
        self.input = input;
        Ok(())
    }

    fn handle_hello(&mut self, stored: Stored) -> Result<()> {
        if let Some(cluster) = self.node.cluster() {
            Node::check_data(stored, cluster)?;
        }
        let index = match stored {
            Stored::At(position) if self.node.directory.trusts_server_data() => position.index,
            _ => 0,
        };
        self.given = Some(index);
        self.node.server.send_modify(|server| {
            server.stored = Some(stored);
            server.applied = index;
        });
        Ok(())
    }

    fn handle_progress(&mut self, applied: u64, now: Instant) -> Result<()> {
        self.health.handle_response(now);
        if self.restoring.take_if(|index| *index <= applied).is_some() {
            self.node.directory.record_restore()?;
        }
        if self.node.raft.initialized() {
            let backlog_end = *self.backlog_end.get_or_insert(self.node.committed.progress().index);
            self.has_caught_up |= applied >= backlog_end;
        }
        self.node.server.send_modify(|server| {
            server.applied = server.applied.max(applied);
            server.response_time = self.health.response_time();
        });
        let has_data = self.restoring.is_none() && applied > 0;
        self.set_state(if has_data { ServerState::Up } else { ServerState::Restoring });
        Ok(())
    }

    fn set_state(&self, state: ServerState) {
        self.node.server.send_if_modified(|server| {
            let is_news = ![state, ServerState::Stopping].contains(&server.state);
            if is_news && state == ServerState::Unresponsive {
                console::say("warning: the server has stopped responding");
            }
            server.state = if is_news { state } else { server.state };
            is_news
        });
    }

    fn handle_tick(&mut self) {
        let now = Instant::now();
        let expired = self.requests.handle_tick(now);
        self.fail(expired);
        // Opening a large database may take any time, so the server is not judged until it has said hello.
        let Some(given) = self.given else {
            if self.warning_time.take_if(|time| *time <= now).is_some() {
                console::say(
                    "warning: the server has not joined yet. Is it still opening its data, or not written for replication?",
                );
            }
            return;
        };
        if self.health.handle_tick(now, REPORT_INTERVAL) {
            self.send(&ToServer::Ping(given));
        }
        if !self.health.is_responsive() {
            self.set_state(ServerState::Unresponsive);
        }
    }

    fn handle_reply(&mut self, reply: Reply) {
        match reply {
            Reply::Writes(client, leader, tickets, outcome) => {
                self.write_client = Some(client);
                self.requests.handle_sent_writes(leader, &tickets, outcome, Instant::now());
            }
            Reply::Reads(client, tickets, index) => {
                self.read_client = Some(client);
                self.requests.handle_read_index(tickets, index);
            }
        }
    }

    fn ask_leader(&mut self) {
        let has_writes = self.write_client.is_some() && self.requests.has_writes_to_send();
        let has_reads = self.read_client.is_some() && self.requests.has_unsent_reads();
        let node = self.node;
        let Some(leader) = (has_writes || has_reads).then(|| node.leader()).flatten() else {
            return;
        };
        if let Some(mut client) = self.read_client.take_if(|_| has_reads) {
            let (tickets, leader) = (self.requests.poll_reads(), leader.clone());
            self.calls.push(Box::pin(async move {
                let index = leading::fetch_read_index(node, &mut client, &leader).await;
                Reply::Reads(client, tickets, index)
            }));
        }
        let writes = if has_writes { self.requests.poll_writes(leader.id) } else { Vec::new() };
        if let Some(mut client) = self.write_client.take_if(|_| !writes.is_empty()) {
            let tickets = writes.iter().map(|write| write.ticket).collect();
            self.calls.push(Box::pin(async move {
                let outcome = leading::send_writes(node, &mut client, &leader, writes).await;
                Reply::Writes(client, leader.id, tickets, outcome)
            }));
        }
    }

    /// The log's committed entries after this index can be given to the server. For earlier ones it needs the snapshot.
    fn floor(&self) -> u64 {
        self.node.log.extent().purged.max(self.node.committed.progress().installed)
    }

    /// Gives the server its next batch of entries, or the snapshot, and the reads that those allow. Returns whether there are
    /// more entries.
    fn give_log(&mut self) -> bool {
        let Some(mut given) = self.given else {
            return false;
        };
        let committed = self.node.committed.progress().index;
        self.grant_reads(given);
        if given >= committed || self.output.has_remaining() {
            return given < committed;
        }
        let cluster = self.node.cluster().expect("something is committed");
        if given < self.floor() {
            return self.start_restoring(cluster);
        }
        for entry in self.node.log.read(given + 1, committed + 1, BATCH_BYTES) {
            given = entry.log_id.index;
            let write =
                if let Payload::Normal(write) = &entry.payload { Some(write) } else { None };
            self.requests.handle_entry(entry.log_id.leader_id, write.map(|write| write.ticket));
            if let Some(&Write { ticket, unix_micros, random, ref request }) = write {
                let position = Position { cluster, index: given };
                self.send(&ToServer::Apply { ticket, position, unix_micros, random, request });
            }
            self.grant_reads(given);
        }
        self.given = Some(given);
        given < committed
    }

    /// A grant goes in the same stream as the entries, right behind the last one that its read needs.
    fn grant_reads(&mut self, given: u64) {
        while let Some(ticket) = self.requests.poll_grant(given) {
            self.send(&ToServer::Grant(ticket));
        }
    }

    /// Returns whether it could, which it cannot while the server is saving.
    fn start_restoring(&mut self, cluster: u64) -> bool {
        let Ok(socket) = self.snapshot_socket.clone().try_lock_owned() else { return false };
        let (meta, snapshot) = self.node.snapshots.read();
        let index = index_of(meta.last_log_id);
        let uncertain = self.requests.handle_snapshot();
        self.fail(uncertain);
        self.send(&ToServer::Restore(Position { cluster, index }));
        tokio::spawn(snapshots::restore(socket, snapshot));
        self.given = Some(index);
        self.restoring = Some(index);
        true
    }

    fn start_saving(&mut self) {
        let Some(given) = self.given.filter(|_| self.save_request.is_some()) else { return };
        let meta = if self.node.raft.initialized() {
            let is_in_log = given > self.floor() && given <= self.node.committed.progress().index;
            let last = self.node.log.read(given, given + 1, 0).pop().filter(|_| is_in_log);
            let Some(last) = last else { return };
            Some(self.node.committed.meta_at(last.log_id))
        } else {
            None
        };
        let Ok(socket) = self.snapshot_socket.clone().try_lock_owned() else { return };
        if self
            .save_request
            .take()
            .is_some_and(|it| it.send(Saving { server: self.server, socket, meta }).is_ok())
        {
            self.send(&ToServer::Save);
        }
    }
}
