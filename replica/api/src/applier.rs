//! The thread that acts on the sidecar's messages, in order.

use std::convert::Infallible;
use std::io::{self, BufReader};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, PoisonError, RwLock, mpsc};
use std::thread::{self, JoinHandle, Scope};
use std::time::{Duration, Instant, UNIX_EPOCH};

use crate::link::{self, Ticket, ToServer, ToSidecar};
use crate::sidecar::Sidecar;
use crate::snapshot::{SnapshotReader, SnapshotWriter};
use crate::state_machine::{Entry, Position, StateMachine};
use crate::waiters::Outcome;

const READ_BUFFER: usize = 64 << 10;
/// A reply waits about this long at most for the writes that follow it.
const LONGEST_BATCH: Duration = Duration::from_millis(1);

/// Messages of one kind that have come together, and whose requests are woken together.
struct Batch {
    outcomes: Vec<(Ticket, Outcome)>,
    began: Instant,
    has_writes: bool,
    /// The last entry that has been applied, in this batch or before.
    applied: u64,
}

impl Batch {
    fn new() -> Self {
        Self { outcomes: Vec::new(), began: Instant::now(), has_writes: false, applied: 0 }
    }

    fn add(&mut self, ticket: Ticket, outcome: Outcome) {
        if self.outcomes.is_empty() {
            self.began = Instant::now();
        }
        self.outcomes.push((ticket, outcome));
    }

    fn is_long(&self) -> bool {
        !self.outcomes.is_empty() && self.began.elapsed() > LONGEST_BATCH
    }
}

pub(crate) struct Applier<S> {
    pub(crate) state: S,
    pub(crate) sidecar: Sidecar,
    /// Reads share it, so that none sees half of a snapshot.
    pub(crate) restoring: RwLock<()>,
}

impl<S: StateMachine> Applier<S> {
    pub(crate) fn start(state: S) -> io::Result<(Arc<Self>, JoinHandle<()>)> {
        let sidecar = Sidecar::connect()?;
        sidecar.send(&ToSidecar::Hello(state.stored()?));
        let applier = Arc::new(Self { state, sidecar, restoring: RwLock::default() });
        let this = applier.clone();
        let run = move || {
            // Every request waits for this thread, also while a long one has its CPU.
            concord_base::time_slice::prefer_short();
            thread::scope(|scope| {
                let Err(cause) = catch_unwind(AssertUnwindSafe(|| this.run(scope)))
                    .unwrap_or_else(|_| Err("the replica's state machine has panicked".into()));
                this.sidecar.fail(cause);
            })
        };
        Ok((applier, thread::Builder::new().name("concord-apply".into()).spawn(run)?))
    }

    fn run<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) -> Result<Infallible, String> {
        let mut input = BufReader::with_capacity(READ_BUFFER, &self.sidecar.messages);
        let (mut buffer, mut batch) = (Vec::new(), Batch::new());
        loop {
            if input.buffer().is_empty() || batch.is_long() {
                self.finish(&mut batch)?;
            }
            let message = link::receive(&mut input, &mut buffer)
                .map_err(|error| format!("concord-replica has gone: {error}"))?;
            // A read does not wait for the writes that follow it, and nothing but a write may find others unflushed.
            if matches!(message, ToServer::Apply { .. }) != batch.has_writes {
                self.finish(&mut batch)?;
            }
            match message {
                ToServer::Apply { ticket, position, unix_micros, random, request } => {
                    let time = UNIX_EPOCH + Duration::from_micros(unix_micros);
                    let mut reply = Vec::new();
                    self.state
                        .apply(&Entry { request, position, time, random }, &mut reply)
                        .map_err(|error| {
                            format!("cannot apply entry {}: {error}", position.index)
                        })?;
                    batch.has_writes = true;
                    batch.applied = position.index;
                    batch.add(ticket, Ok(reply));
                }
                ToServer::Grant(ticket) => batch.add(ticket, Ok(Vec::new())),
                ToServer::Fail(ticket, error) => batch.add(ticket, Err(error)),
                ToServer::Ping(index) => {
                    batch.applied = index;
                    self.sidecar.report(index);
                }
                ToServer::Save => {
                    self.finish(&mut batch)?;
                    self.save(scope, batch.applied)
                        .map_err(|error| format!("cannot start a thread: {error}"))?
                }
                ToServer::Restore(position) => {
                    self.finish(&mut batch)?;
                    self.restore(position)
                        .map_err(|error| format!("cannot restore a snapshot: {error}"))?
                }
            }
        }
    }

    fn finish(&self, batch: &mut Batch) -> Result<(), String> {
        if std::mem::take(&mut batch.has_writes) {
            let applied = batch.applied;
            self.state
                .flush()
                .map_err(|error| format!("cannot apply the entries up to {applied}: {error}"))?;
            self.sidecar.report_if_due(applied);
        }
        self.sidecar.settle(batch.outcomes.drain(..));
        Ok(())
    }

    /// Saves on another thread, and returns once that lets writes go on.
    fn save<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        applied: u64,
    ) -> io::Result<()> {
        let (pause, progress) = mpsc::sync_channel(1);
        thread::Builder::new().name("concord-save".into()).spawn_scoped(scope, move || {
            let mut snapshot = SnapshotWriter::new(&self.sidecar.snapshots, pause);
            let outcome = catch_unwind(AssertUnwindSafe(|| self.state.save(&mut snapshot)));
            snapshot.finish(outcome.unwrap_or_else(|_| Err(io::Error::other("it has panicked"))));
        })?;
        progress.iter().for_each(|()| self.sidecar.report_if_due(applied));
        Ok(())
    }

    fn restore(&self, position: Position) -> io::Result<()> {
        let _alone = self.restoring.write().unwrap_or_else(PoisonError::into_inner);
        let mut snapshot = SnapshotReader::new(&self.sidecar);
        self.state.restore(position, &mut snapshot)?;
        io::copy(&mut snapshot, &mut io::sink()).map(drop)
    }
}
