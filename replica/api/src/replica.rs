//! What handlers call.

use std::sync::{Arc, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use std::{fmt, io};

use crate::applier::Applier;
use crate::error::Error;
use crate::link::{self, MAX_WRITE};
use crate::state_machine::StateMachine;

/// How long a request waits for a restore to end, before it is refused.
const RESTORE_WAIT: Duration = Duration::from_millis(500);

/// Whether `concord-replica` has started this process. A server that can also run alone asks this first.
pub fn has_sidecar() -> bool {
    // `sudo` and `env -i` clear the variable. Such a server must fail to join, and not serve alone.
    let stat = |process: &str| std::fs::read_to_string(format!("/proc/{process}/stat")).ok();
    let of_parent = |child: &String| stat(child.rsplit_once(") ")?.1.split(' ').nth(1)?);
    std::env::var_os(link::VARIABLE).is_some()
        || std::iter::successors(stat("self"), of_parent)
            .any(|stat| stat.contains(" (concord-replica) "))
}

/// This server's copy of the data. Reads and writes through it are linearisable, on whichever nodes they are made.
///
/// Both wait, for up to 4 s. A request parks meanwhile, and any thread may call them too.
pub struct Replica<S> {
    applier: Arc<Applier<S>>,
    thread: Option<JoinHandle<()>>,
}

impl<S: StateMachine> Replica<S> {
    /// Connects to the sidecar, and starts the thread that applies writes. It does not wait for the cluster.
    ///
    /// That thread ends the process if the sidecar goes away.
    pub fn join(state: S) -> io::Result<Self> {
        Applier::start(state).map(|(applier, thread)| Self { applier, thread: Some(thread) })
    }

    /// Has every replica [apply](StateMachine::apply) `request`, and returns this one's reply. By then a majority has the request on disk.
    pub fn write(&self, request: &[u8]) -> Result<Vec<u8>, Error> {
        if request.len() > MAX_WRITE {
            return Err(Error::TooLarge);
        }
        self.ask(Some(request), Error::Uncertain)
    }

    /// Calls `read` once the data has every write that any node has answered. It runs beside other reads, and beside later writes.
    ///
    /// `read` must not call `read` or `write`, which could wait for a restore that waits for it.
    pub fn read<T>(&self, read: impl FnOnce(&S) -> T) -> Result<T, Error> {
        self.ask(None, Error::NotDone)?;
        let _whole = self.applier.restoring.read().unwrap_or_else(PoisonError::into_inner);
        Ok(read(&self.applier.state))
    }

    fn ask(
        &self,
        request: Option<&[u8]>,
        if_silent: fn(String) -> Error,
    ) -> Result<Vec<u8>, Error> {
        let start = Instant::now();
        // No outcome gets through during a restore, so a write that was sent then would end up uncertain.
        while self.applier.restoring.try_read().is_err() {
            if start.elapsed() > RESTORE_WAIT {
                return Err(Error::NotDone("this node is restoring a snapshot".into()));
            }
            std::thread::sleep(RESTORE_WAIT / 100);
        }
        let outcome = self.applier.sidecar.ask(request, start);
        outcome.unwrap_or_else(|| Err(if_silent("this node has stopped answering".into())))
    }
}

/// Waits for the write that is being applied, and drops the state. The sidecar expects the process to end then.
impl<S> Drop for Replica<S> {
    fn drop(&mut self) {
        self.applier.sidecar.close();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl<S> fmt::Debug for Replica<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replica").finish_non_exhaustive()
    }
}
