//! The server's side of a replay.

use std::fs::{File, OpenOptions};
use std::sync::atomic::Ordering;

use concord_dispatcher::Nanos;

use super::layout::{self, Recorded, Region};
use super::{Error, FD_VARIABLE};
use crate::{Incoming, Reply, ServerFacts, Token, Transport};

/// The transport that plays a schedule to the server it runs in.
pub struct Injector {
    region: Region,
    sequential: usize,
    cutoff: Nanos,
    /// The first request not yet injected, and the first that never will be.
    next: usize,
    end: usize,
    answered: usize,
    /// The instant that planned times count from. It is set anew for each sequential request,
    /// and a last time for the timed part.
    origin: Option<Nanos>,
}

impl Injector {
    /// The schedule that this process was started with, if any.
    pub fn from_env() -> Result<Option<Self>, Error> {
        let Some(fd) = std::env::var_os(FD_VARIABLE) else { return Ok(None) };
        let fd: u32 = fd.to_str().and_then(|fd| fd.parse().ok()).ok_or(Error::NotASchedule)?;
        // Reopened, not adopted: nothing proves that this process's other code does not own it.
        let file = OpenOptions::new().read(true).write(true).open(format!("/proc/self/fd/{fd}"));
        Self::new(&file.map_err(|_| Error::NotASchedule)?).map(Some)
    }

    pub(super) fn new(file: &File) -> Result<Self, Error> {
        let region = Region::open(file)?;
        let header = *region.header();
        let fits = |planned: &layout::Planned| {
            planned.payload.range().end <= region.payloads().len()
                && planned.reply.range().end <= region.replies().len()
        };
        if !region.planned().iter().all(fits) {
            return Err(Error::NotASchedule);
        }
        Ok(Self {
            region,
            sequential: header.sequential as usize,
            cutoff: Nanos(header.cutoff_ns),
            next: 0,
            end: header.requests as usize,
            answered: 0,
            origin: None,
        })
    }
}

impl Transport for Injector {
    fn open(&mut self, facts: &ServerFacts) {
        let header = self.region.header_mut();
        header.workers = facts.workers.into();
        header.quantum_ns = facts.quantum.map_or(0, |quantum| quantum.0);
        header.flags = layout::OPENED
            | if facts.dispatcher_works { layout::DISPATCHER_WORKS } else { 0 }
            | if facts.has_probes { layout::HAS_PROBES } else { 0 };
    }

    #[inline]
    fn receive(&mut self, now: Nanos, room: &mut [u8]) -> Option<Incoming> {
        let awaits_sequential = self.next <= self.sequential && self.answered < self.next;
        if self.is_exhausted() || awaits_sequential {
            return None;
        }
        let planned = self.region.planned()[self.next];
        let elapsed = now.since(*self.origin.get_or_insert(now));
        if elapsed.0 < planned.at_ns {
            return None;
        }
        if elapsed > self.cutoff {
            self.end = self.next;
            return None;
        }
        let token = Token(self.next as u64);
        self.next += 1;
        let payload = &self.region.payloads()[planned.payload.range()];
        Some(Incoming::copy(token, payload, room, now))
    }

    #[inline]
    fn reply(&mut self, token: Token, reply: &Reply<'_>, now: Nanos) {
        let index = token.0 as usize;
        let planned = self.region.planned()[index];
        let room = &mut self.region.replies_mut()[planned.reply.range()];
        let kept = room.len().min(reply.body.len());
        room[..kept].copy_from_slice(&reply.body[..kept]);
        self.region.recorded_mut()[index] = Recorded {
            latency_ns: now.since(self.origin.unwrap_or(now) + Nanos(planned.at_ns)).0,
            service_ns: reply.service.0,
            reply_len: reply.body.len().try_into().unwrap_or(u32::MAX),
            preemptions: reply.preemptions.try_into().unwrap_or(u16::MAX),
            status: reply.status as u8,
            padding: 0,
        };
        self.answered += 1;
        self.region.answered().store(self.answered as u64, Ordering::Relaxed);
        if index < self.sequential {
            self.origin = None;
        }
    }

    fn drain(&mut self, _: Nanos) {
        self.end = self.next;
    }

    #[inline]
    fn is_exhausted(&self) -> bool {
        self.next == self.end
    }
}
