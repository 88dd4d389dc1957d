//! The server's end of the link.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::io::FdFlags;
use rustix::rand::GetRandomFlags;

use crate::link::{self, REPORT_INTERVAL, REQUEST_TIMEOUT, Ticket, ToSidecar, VARIABLE, VERSION};
use crate::lock;
use crate::waiters::{Deliveries, Outcome, Slot, Waiters};

/// How long a request waits for a sidecar, or a thread that applies writes, that has stopped.
const LONGEST_WAIT: Duration = REQUEST_TIMEOUT.saturating_add(Duration::from_secs(1));

pub(crate) struct Sidecar {
    pub(crate) messages: UnixStream,
    pub(crate) snapshots: UnixStream,
    /// Held while a message is sent, so that two do not mix.
    sending: Mutex<()>,
    waiters: Mutex<Waiters>,
    last_report: Mutex<Instant>,
    is_closed: AtomicBool,
}

impl Sidecar {
    /// Takes the sockets that the process has inherited.
    pub(crate) fn connect() -> io::Result<Self> {
        static IS_TAKEN: AtomicBool = AtomicBool::new(false);
        let text = std::env::var(VARIABLE).map_err(|_| {
            io::Error::other(format!(
                "this server is a replica, so concord-replica must start it, and any wrapper must pass on {VARIABLE} and its two descriptors"
            ))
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
        Ok(Self {
            messages,
            snapshots,
            sending: Mutex::default(),
            waiters: Waiters::new(u64::from_ne_bytes(first_ticket)).into(),
            last_report: Instant::now().into(),
            is_closed: false.into(),
        })
    }

    /// Sends a read, or a write of `request`, and waits for its outcome. `None` means that there was none in time.
    pub(crate) fn ask(&self, request: Option<&[u8]>, start: Instant) -> Option<Outcome> {
        let slot = Arc::<Slot>::default();
        let (ticket, messages) = lock(&self.waiters).add(request, slot.clone());
        self.send_encoded(&messages);
        slot.wait(LONGEST_WAIT.saturating_sub(start.elapsed()))
            .or_else(|| lock(&self.waiters).remove(ticket).and(None))
    }

    /// Sends the requests that were held back, and wakes those of this server's that have the tickets.
    pub(crate) fn settle(&self, outcomes: impl Iterator<Item = (Ticket, Outcome)>) {
        let mut waiters = lock(&self.waiters);
        let own = outcomes.filter_map(|(ticket, outcome)| Some((waiters.remove(ticket)?, outcome)));
        let (deliveries, held) = (Deliveries(own.collect()), waiters.take_held());
        drop(waiters);
        self.send_encoded(&held);
        deliveries.delegate();
    }

    pub(crate) fn send(&self, message: &ToSidecar<'_>) {
        let mut bytes = Vec::new();
        link::encode(message, &mut bytes);
        self.send_encoded(&bytes);
    }

    fn send_encoded(&self, messages: &[u8]) {
        if messages.is_empty() {
            return;
        }
        let _turn = lock(&self.sending);
        // Half of a message may have been sent, so the link is of no further use.
        if let Err(error) = (&self.messages).write_all(messages) {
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
