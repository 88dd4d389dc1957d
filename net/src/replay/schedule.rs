//! The load generator's side of a replay.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::Ordering;

use bytemuck::Zeroable;
use concord_base::Nanos;
use rustix::fs::{MemfdFlags, memfd_create};

use super::layout::{self, Header, Planned, Region, Span};
use super::{Error, FD_VARIABLE, MAX_SCHEDULE_BYTES};
use crate::{ServerFacts, Status};

/// Collects requests. They are numbered from zero in the order in which they are pushed.
pub struct ScheduleBuilder {
    header: Header,
    planned: Vec<Planned>,
    payloads: Vec<u8>,
}

impl Default for ScheduleBuilder {
    fn default() -> Self {
        Self {
            header: Header { magic: layout::MAGIC, version: layout::VERSION, ..Header::zeroed() },
            planned: Vec::new(),
            payloads: Vec::new(),
        }
    }
}

impl ScheduleBuilder {
    /// Makes room for requests whose payloads have that many bytes in all, so that a lack of it shows at once.
    pub fn reserve(&mut self, requests: usize, payload_bytes: usize) -> Result<(), Error> {
        self.planned.try_reserve(requests)?;
        Ok(self.payloads.try_reserve(payload_bytes)?)
    }

    /// Adds a request that runs alone, before the clock starts, and keeps the first `reply_room`
    /// bytes of its reply.
    ///
    /// # Panics
    /// If a timed request has been pushed.
    pub fn push_sequential(&mut self, payload: &[u8], reply_room: usize) -> Result<(), Error> {
        assert_eq!(self.header.sequential, self.header.requests, "sequential requests come first");
        self.push_timed(Nanos::ZERO, payload, reply_room)?;
        self.header.sequential += 1;
        Ok(())
    }

    /// Adds a request that arrives `at` after the clock starts, and keeps the first `reply_room`
    /// bytes of its reply.
    ///
    /// # Panics
    /// If it arrives before the previous one.
    pub fn push_timed(
        &mut self,
        at: Nanos,
        payload: &[u8],
        reply_room: usize,
    ) -> Result<(), Error> {
        assert!(self.planned.last().is_none_or(|last| last.at_ns <= at.0), "arrivals are in order");
        let mut header = self.header;
        let planned = Planned {
            at_ns: at.0,
            payload: take_span(&mut header.payload_bytes, payload.len())?,
            reply: take_span(&mut header.reply_bytes, reply_room)?,
        };
        header.requests += 1;
        if header.total_bytes() > MAX_SCHEDULE_BYTES {
            return Err(Error::TooLarge);
        }
        self.reserve(1, payload.len())?;
        self.header = header;
        self.planned.push(planned);
        self.payloads.extend_from_slice(payload);
        Ok(())
    }

    /// Moves the requests to shared memory. Once `cutoff` has passed since the clock started, the server
    /// finishes the requests that it has begun, and leaves the rest unanswered.
    pub fn finish(self, cutoff: Nanos) -> Result<Schedule, Error> {
        let file = File::from(
            memfd_create(c"concord-replay", MemfdFlags::CLOEXEC).map_err(io::Error::from)?,
        );
        let mut region = Region::create(&file, Header { cutoff_ns: cutoff.0, ..self.header })?;
        region.planned_mut().copy_from_slice(&self.planned);
        region.payloads_mut().copy_from_slice(&self.payloads);
        Ok(Schedule { file, region })
    }
}

fn take_span(used: &mut u32, len: usize) -> Result<Span, Error> {
    let span = Span { start: *used, len: len.try_into().map_err(|_| Error::TooLarge)? };
    *used = used.checked_add(span.len).ok_or(Error::TooLarge)?;
    Ok(span)
}

/// Requests in shared memory, for one run of one server.
///
/// While the server runs, do not ask for its facts, an outcome or a pause.
pub struct Schedule {
    pub(super) file: File,
    region: Region,
}

/// What became of a request that was answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome<'a> {
    /// How it ended.
    pub status: Status,
    /// From its planned arrival until the dispatcher held its reply. A sequential request
    /// arrives when it is injected.
    pub latency: Nanos,
    /// Its time on a core.
    pub service: Nanos,
    /// How often it was preempted, up to 65,535.
    pub preemptions: u16,
    /// As much of the reply as there was room for.
    pub reply: &'a [u8],
    /// The length of the whole reply.
    pub reply_len: usize,
}

impl Schedule {
    /// Makes the server that `command` starts replay this schedule. Spawn it while `self` lives.
    pub fn attach_to(&self, command: &mut Command) {
        let fd = self.file.as_raw_fd();
        command.env(FD_VARIABLE, fd.to_string());
        // SAFETY: the closure only calls `fcntl`, which is safe between fork and exec.
        unsafe {
            command.pre_exec(move || match libc::fcntl(fd, libc::F_SETFD, 0) {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            });
        }
    }

    /// How many requests have been answered so far.
    pub fn answered(&self) -> u64 {
        self.region.answered().load(Ordering::Relaxed)
    }

    /// The server's process, once it is ready.
    pub fn process_id(&self) -> Option<u32> {
        u32::try_from(self.region.process_id()).ok().filter(|&id| id > 0)
    }

    /// The latency of request number `index`, if it has been answered so far.
    pub fn latency(&self, index: usize) -> Option<Nanos> {
        Some(Nanos(self.region.latency_ns(index))).filter(|&latency| latency > Nanos::ZERO)
    }

    /// If request number `index` found the server paused, with no earlier one waiting: how long that went on for.
    pub fn pause(&self, index: usize) -> Option<Nanos> {
        layout::decode_pause(self.region.recorded()[index].pause)
    }

    /// How the server was set up, or `None` if it never got as far as serving.
    pub fn server_facts(&self) -> Option<ServerFacts> {
        let header = self.region.header();
        (header.flags & layout::OPENED != 0).then(|| ServerFacts {
            dispatchers: header.dispatchers,
            workers: header.workers,
            dispatcher_works: header.flags & layout::DISPATCHER_WORKS != 0,
            quantum: (header.quantum_ns != 0).then_some(Nanos(header.quantum_ns)),
            has_probes: header.flags & layout::HAS_PROBES != 0,
        })
    }

    /// When request number `index` was planned to arrive; zero for a sequential one.
    pub fn arrival(&self, index: usize) -> Nanos {
        Nanos(self.region.planned()[index].at_ns)
    }

    /// The payload of request number `index`.
    pub fn payload(&self, index: usize) -> &[u8] {
        &self.region.payloads()[self.region.planned()[index].payload.range()]
    }

    /// What became of request number `index`, or `None` if it was never answered.
    pub fn outcome(&self, index: usize) -> Option<Outcome<'_>> {
        let recorded = self.region.recorded()[index];
        let room = &self.region.replies()[self.region.planned()[index].reply.range()];
        let reply_len = recorded.reply_len as usize;
        Some(Outcome {
            status: Status::from_code(recorded.status)?,
            latency: Nanos(recorded.latency_ns),
            service: Nanos(recorded.service_ns),
            preemptions: recorded.preemptions,
            reply: &room[..reply_len.min(room.len())],
            reply_len,
        })
    }
}
