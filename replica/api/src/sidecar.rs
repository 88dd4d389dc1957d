//! The server's end of the link.

use std::collections::HashMap;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use rustix::io::FdFlags;
use rustix::rand::GetRandomFlags;

use crate::error::Error;
use crate::link::{self, REPORT_INTERVAL, REQUEST_TIMEOUT, Ticket, ToSidecar, VARIABLE, VERSION};

/// How long a request waits for a sidecar, or a thread that applies writes, that has stopped.
const LONGEST_WAIT: Duration = REQUEST_TIMEOUT.saturating_add(Duration::from_secs(1));

pub(crate) type Outcome = Result<Vec<u8>, Error>;

pub(crate) struct Sidecar {
    pub(crate) messages: UnixStream,
    pub(crate) snapshots: UnixStream,
    /// Held while a message is sent, so that two do not mix.
    sending: Mutex<()>,
    waiting: Mutex<Waiting>,
    last_report: Mutex<Instant>,
    is_closed: AtomicBool,
}

struct Waiting {
    last_ticket: Ticket,
    requests: HashMap<Ticket, mpsc::SyncSender<Outcome>>,
}

impl Sidecar {
    /// Takes the sockets that the process has inherited.
    pub(crate) fn connect() -> io::Result<Self> {
        static IS_TAKEN: AtomicBool = AtomicBool::new(false);
        let text = std::env::var(VARIABLE).map_err(|_| {
            io::Error::other("this server is a replica, so concord-replica must start it")
        })?;
        let mut words = text.split(' ');
        if words.next().and_then(|word| word.parse().ok()) != Some(VERSION) {
            return Err(io::Error::other(
                "concord-replica is of another release: build the server with the same",
            ));
        }
        if IS_TAKEN.swap(true, SeqCst) {
            return Err(io::Error::other("a process can be only one replica"));
        }
        let mut next_socket = || {
            words.next().and_then(inherited).ok_or_else(|| {
                io::Error::other("whatever started the server has closed concord-replica's sockets")
            })
        };
        let (messages, snapshots) = (next_socket()?, next_socket()?);
        messages.set_write_timeout(Some(LONGEST_WAIT))?;
        let mut first_ticket = [0; 8];
        rustix::rand::getrandom(&mut first_ticket, GetRandomFlags::empty())?;
        let waiting =
            Waiting { last_ticket: u64::from_ne_bytes(first_ticket), requests: HashMap::new() };
        Ok(Self {
            messages,
            snapshots,
            sending: Mutex::default(),
            waiting: waiting.into(),
            last_report: Instant::now().into(),
            is_closed: false.into(),
        })
    }

    /// Sends a read or a write, and waits for its outcome. `None` means that there was none in time.
    pub(crate) fn ask<'a>(&self, message: impl FnOnce(Ticket) -> ToSidecar<'a>) -> Option<Outcome> {
        let (sender, outcome) = mpsc::sync_channel(1);
        let mut waiting = lock(&self.waiting);
        let ticket = waiting.last_ticket.wrapping_add(1);
        waiting.last_ticket = ticket;
        waiting.requests.insert(ticket, sender);
        drop(waiting);
        self.send(&message(ticket));
        outcome.recv_timeout(LONGEST_WAIT).inspect_err(|_| drop(self.take(ticket))).ok()
    }

    /// Wakes the request that has `ticket`, if that is one of this server's and still waits.
    pub(crate) fn settle(&self, ticket: Ticket, outcome: impl FnOnce() -> Outcome) {
        if let Some(request) = self.take(ticket) {
            let _ = request.try_send(outcome());
        }
    }

    fn take(&self, ticket: Ticket) -> Option<mpsc::SyncSender<Outcome>> {
        lock(&self.waiting).requests.remove(&ticket)
    }

    pub(crate) fn send(&self, message: &ToSidecar<'_>) {
        let _turn = lock(&self.sending);
        // Half of the message may have been sent, so the link is of no further use.
        if let Err(error) = link::send(&self.messages, message) {
            self.fail(format_args!("concord-replica takes no messages: {error}"));
        }
    }

    pub(crate) fn report(&self, applied: u64) {
        *lock(&self.last_report) = Instant::now();
        self.send(&ToSidecar::Progress(applied));
    }

    /// Keeps a server with a long backlog from being taken for hung.
    pub(crate) fn report_if_due(&self, applied: u64) {
        if lock(&self.last_report).elapsed() >= REPORT_INTERVAL {
            self.report(applied);
        }
    }

    /// Ends every wait on the sockets, for a server that is stopping.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, SeqCst);
        for socket in [&self.messages, &self.snapshots] {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// Unless the link has been closed on purpose, ends the process as a crash would, which every replica must survive anyway.
    /// `exit` would run destructors under requests that are in progress.
    pub(crate) fn fail(&self, cause: impl std::fmt::Display) {
        unsafe extern "C" {
            safe fn _exit(status: std::ffi::c_int) -> !;
        }
        if !self.is_closed.load(SeqCst) {
            // `eprintln!` would panic if standard error is a file on a full disk.
            let _ = io::stderr().write_all(format!("error: {cause}\n").as_bytes());
            _exit(1);
        }
    }
}

/// The socket that `DESCRIPTOR:INODE` names.
fn inherited(name: &str) -> Option<UnixStream> {
    let (descriptor, inode) = name.split_once(':')?;
    let descriptor: RawFd = descriptor.parse().ok()?;
    let found = std::fs::metadata(format!("/proc/self/fd/{descriptor}")).ok()?;
    // SAFETY: the inode shows that this is the socket that the sidecar passed, and `IS_TAKEN` that it has no other owner.
    let socket = (inode.parse() == Ok(found.ino()))
        .then(|| unsafe { UnixStream::from_raw_fd(descriptor) })?;
    rustix::io::fcntl_setfd(&socket, FdFlags::CLOEXEC).ok()?;
    Some(socket)
}

/// Nothing here can panic between two changes that belong together.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
