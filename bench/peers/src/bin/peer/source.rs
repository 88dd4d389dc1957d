//! A schedule that several threads take requests from, as they would from a socket.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use concord_base::Nanos;
use concord_net::replay::Injector;
use concord_net::{Reply, Status, Token, Transport};

use crate::handler::Handler;

const MAX_REQUEST_BYTES: usize = 64 << 10;

#[repr(align(128))]
pub(crate) struct Source {
    injector: Mutex<Injector>,
    /// When to look next, so that waiting takes no lock.
    due: AtomicU64,
    epoch: Instant,
    pub(crate) handler: Arc<Handler>,
}

/// One thread's buffers.
pub(crate) struct Desk {
    room: Vec<u8>,
    response: Vec<u8>,
}

pub(crate) struct Request<'a> {
    pub(crate) token: Token,
    pub(crate) payload: &'a [u8],
    pub(crate) response: &'a mut Vec<u8>,
}

impl Desk {
    pub(crate) fn new() -> Self {
        Self { room: vec![0; MAX_REQUEST_BYTES], response: Vec::new() }
    }
}

impl Source {
    pub(crate) fn new(injector: Injector, handler: Arc<Handler>, epoch: Instant) -> Self {
        Self { injector: injector.into(), due: 0.into(), epoch, handler }
    }

    pub(crate) fn is_exhausted(&self) -> bool {
        self.due.load(Relaxed) == u64::MAX
    }

    pub(crate) fn is_due(&self) -> bool {
        self.now().0 >= self.due.load(Relaxed)
    }

    /// A request that is too large comes out empty, and so fails.
    pub(crate) fn take<'a>(&self, desk: &'a mut Desk) -> Option<Request<'a>> {
        let now = Some(self.now()).filter(|now| now.0 >= self.due.load(Relaxed))?;
        let mut injector = self.lock();
        let incoming = injector.receive(now, &mut desk.room);
        self.due.store(injector.next_arrival().map_or(u64::MAX, |due| due.0), Relaxed);
        let incoming = incoming?;
        Some(Request {
            token: incoming.token,
            payload: desk.room.get(..incoming.len).unwrap_or_default(),
            response: &mut desk.response,
        })
    }

    /// Stands for a blocking wait on a socket, which the kernel ends when a request comes.
    pub(crate) fn sleep(&self) {
        match self.due.load(Relaxed) {
            u64::MAX => {}
            due => std::thread::sleep(Nanos(due).since(self.now()).into()),
        }
    }

    pub(crate) fn serve(&self, Request { token, payload, response }: Request<'_>) {
        response.clear();
        let (started, mut status) = (self.now(), Status::Ok);
        if let Err(error) = self.handler.handle(payload, response) {
            (status, *response) = (Status::Failed, error.to_string().into());
        }
        let now = self.now();
        self.lock().reply(
            token,
            &Reply { status, body: response, service: now.since(started), ..Reply::default() },
            now,
        );
    }

    fn now(&self) -> Nanos {
        self.epoch.elapsed().into()
    }

    fn lock(&self) -> MutexGuard<'_, Injector> {
        self.injector.lock().expect("nothing panics under the lock")
    }
}
