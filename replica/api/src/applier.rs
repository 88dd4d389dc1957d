//! The thread that acts on the sidecar's messages, in order.

use std::convert::Infallible;
use std::io::{self, BufReader};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, PoisonError, RwLock, mpsc};
use std::thread::{self, JoinHandle, Scope};
use std::time::{Duration, UNIX_EPOCH};

use crate::link::{self, ToServer, ToSidecar};
use crate::sidecar::Sidecar;
use crate::snapshot::{SnapshotReader, SnapshotWriter};
use crate::state_machine::{Entry, Position, StateMachine};

const READ_BUFFER: usize = 64 << 10;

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
        let (mut buffer, mut reply, mut applied) = (Vec::new(), Vec::new(), 0);
        loop {
            let message = link::receive(&mut input, &mut buffer)
                .map_err(|error| format!("concord-replica has gone: {error}"))?;
            match message {
                ToServer::Apply { ticket, position, unix_micros, random, request } => {
                    let time = UNIX_EPOCH + Duration::from_micros(unix_micros);
                    reply.clear();
                    self.state
                        .apply(&Entry { request, position, time, random }, &mut reply)
                        .map_err(|error| {
                            format!("cannot apply entry {}: {error}", position.index)
                        })?;
                    applied = position.index;
                    self.sidecar.settle(ticket, || Ok(std::mem::take(&mut reply)));
                    self.sidecar.report_if_due(applied);
                }
                ToServer::Grant(ticket) => self.sidecar.settle(ticket, || Ok(Vec::new())),
                ToServer::Fail(ticket, error) => self.sidecar.settle(ticket, || Err(error)),
                ToServer::Ping(index) => {
                    applied = index;
                    self.sidecar.report(applied);
                }
                ToServer::Save => self
                    .save(scope, applied)
                    .map_err(|error| format!("cannot start a thread: {error}"))?,
                ToServer::Restore(position) => self
                    .restore(position)
                    .map_err(|error| format!("cannot restore a snapshot: {error}"))?,
            }
        }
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
