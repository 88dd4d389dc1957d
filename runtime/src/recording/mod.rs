//! The server's side of `concord analyze`, which records chosen requests.
//!
//! This file records a replay, whose requests come one at a time, and run in an ordinary context on the dispatcher's core. In
//! any other run, requests never reach it. `live` takes a sample of real traffic.

mod callgrind;
mod counters;
mod gauge;
pub(crate) mod live;
mod tracker;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use concord_base::flags::TimeOrOff;
use concord_base::{Nanos, clock};
use concord_context::Current;
use concord_net::recording::{DIRECTORY_VARIABLE, KEPT_BYTES, Log, Mode, Order, Record};

use self::callgrind::ClientRequest;
use self::counters::SiteCounters;
use self::gauge::Gauge;
use crate::clock::Clock;
use crate::error::Error;
use crate::fields::Fields;
use crate::handler::{Handle, Response};
use crate::options::Options;
use crate::thread;

/// At each pause, the server sleeps in naps of this length until background threads have finished, so that
/// every run meets the same state. They count as finished once they use under a twentieth of a nap's time,
/// and none waits for a CPU or for the disk.
const NAP: Nanos = Nanos::from_millis(10);
/// Well under the time after which the load generator gives up on a silent server.
const LONGEST_PAUSE: Nanos = Nanos::from_millis(8_000);

const UNPOISONED: &str = "nothing panics while it holds the lock";

#[derive(Debug)]
pub(crate) struct Recording {
    directory: PathBuf,
    order: Order,
    counters: Option<SiteCounters>,
    clock: Clock,
    progress: Mutex<RecordingState>,
}

#[derive(Debug, Default)]
struct RecordingState {
    requests: u64,
    windows: usize,
    napped: Nanos,
    others_time: Nanos,
    log: Log,
}

impl Recording {
    /// The recording that this process was started for, if any.
    pub(crate) fn from_env() -> Result<Option<Arc<Self>>, Error> {
        let Some(directory) = std::env::var_os(DIRECTORY_VARIABLE).map(PathBuf::from) else {
            return Ok(None);
        };
        let order = Order::load(&directory).map_err(Error::system("read what to record"))?;
        let sites = counters::sites();
        let counters = (order.mode == Mode::Counts).then(|| {
            let counters = SiteCounters::new(sites.len(), 1)?;
            // SAFETY: these are the sites that it was made for, and a process records one replay.
            unsafe { counters.set_counting(&sites, true) }.map(|()| counters)
        });
        let counters = counters.transpose().map_err(Error::system("turn the counters on"))?;
        let records = Vec::with_capacity(order.windows.iter().cloned().flatten().count());
        let progress = RecordingState {
            log: Log { sites, records, classes: Vec::new() },
            ..RecordingState::default()
        }
        .into();
        Ok(Some(Arc::new(Self {
            directory,
            order,
            counters,
            clock: Clock::for_cpus(&thread::allowed_cpus().unwrap_or_default()),
            progress,
        })))
    }

    /// Changes `options` so that each request runs on one thread, and nothing interrupts it.
    pub(crate) fn undisturbed(&self, options: &Options) -> Options {
        let allowed = || crate::thread::allowed_cpus().unwrap_or_default();
        let cores = options.cores.clone().map_or_else(allowed, |cores| cores.0);
        let core = cores.into_iter().cycle().nth(self.order.core as usize);
        let options =
            options.clone().cores(core).workers(0).dispatchers(1).quantum(None).contexts(1);
        Options {
            no_dispatcher_work: false,
            watchdog: TimeOrOff(None),
            stress: None,
            fast_path: None,
            ..options
        }
    }

    pub(crate) fn save(&self) -> Result<(), Error> {
        let log = &self.progress.lock().expect(UNPOISONED).log;
        log.save(&self.directory).map_err(Error::system("write the recording"))
    }

    /// Answers a request with `handle`, and records it if it is in a window.
    #[inline(never)]
    pub(crate) fn serve(
        &self,
        handle: Handle<'_>,
        describe: &dyn Fn(&[u8], &mut Fields),
        request: &[u8],
        response: &mut Response<'_>,
    ) {
        let Some(is_last) = self.admit() else { return handle(request, response) };
        let gauge = Gauge::new(self.order.mode, self.counters, self.clock);
        let mut answer = || response.fill_with(|response| handle(request, response));
        Current::with(|current| current.expect("this is a request").observe(&gauge, &mut answer));
        ClientRequest::Dump.send();
        if is_last {
            ClientRequest::StopInstrumenting.send();
        }

        let mut record = Record { time: gauge.time.get(), ..Record::default() };
        if self.order.mode == Mode::Stretch {
            record.stretches = gauge.longest.borrow().to_vec();
        }
        if let Some(counters) = self.counters {
            let mut fields = Fields::default();
            describe(request, &mut fields);
            // SAFETY: requests come one at a time, and this one's gauge has stopped counting.
            record.counts = unsafe { counters.take(0) };
            record.fields = fields.0;
            record.len = request.len() as u64;
            record.start = request[..request.len().min(KEPT_BYTES)].to_vec();
        }
        self.progress.lock().expect(UNPOISONED).log.records.push(record);
    }

    /// Counts the next request, and makes any pause that is due before it. Returns `None` if it is not to be
    /// recorded, and otherwise whether it is the last of its window.
    fn admit(&self) -> Option<bool> {
        let mut progress = self.progress.lock().expect(UNPOISONED);
        let number = progress.requests;
        progress.requests += 1;
        if self.order.pauses.binary_search(&number).is_ok() {
            let has_worked = |progress: &mut RecordingState| {
                let earlier = std::mem::replace(&mut progress.others_time, time_of_other_threads());
                progress.others_time.since(earlier).0 > NAP.0 / 20 || thread::is_another_busy()
            };
            let limit = self.order.pause_budget.min(progress.napped + LONGEST_PAUSE);
            while progress.napped < limit && has_worked(&mut progress) {
                thread::nap(NAP);
                progress.napped += NAP;
            }
        }
        let window =
            self.order.windows.get(progress.windows).filter(|window| window.contains(&number))?;
        if number == window.start {
            ClientRequest::StartInstrumenting.send();
        }
        progress.windows += usize::from(number + 1 == window.end);
        Some(number + 1 == window.end)
    }
}

fn time_of_other_threads() -> Nanos {
    clock::read(libc::CLOCK_PROCESS_CPUTIME_ID).since(clock::read(libc::CLOCK_THREAD_CPUTIME_ID))
}
