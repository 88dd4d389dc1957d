//! Logs each request that has been in progress for too long, and where requests cannot be preempted. That takes a thread of its
//! own, since finding a place allocates.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use concord_context::{OsThread, log, without_signals};

use super::in_progress::locate;
use super::rounded;
use super::symbols::Symbols;
use super::unprobed::UnprobedLog;
use crate::cores::{Alarms, Window};
use crate::error::Error;

const STACK_BYTES: usize = 2 << 20;
/// How many requests are logged at a time, and how many frames of each.
const MAX_REQUESTS: usize = 8;
const MAX_FRAMES: usize = 12;

/// The thread for one group, which ends when this is dropped.
pub(crate) struct Warnings {
    group: Arc<Window>,
    is_stopped: Arc<AtomicBool>,
    _thread: OsThread,
}

impl Warnings {
    pub(crate) fn start(group: &Arc<Window>) -> Result<Self, Error> {
        let is_stopped = Arc::new(AtomicBool::new(false));
        let (its_group, its_stop) = (group.clone(), is_stopped.clone());
        let run = move || watch(&its_group, &its_stop);
        let thread = without_signals(|| OsThread::spawn(c"concord-warn", STACK_BYTES, run));
        Ok(Self {
            group: group.clone(),
            is_stopped,
            _thread: thread.map_err(Error::system("start a thread"))?,
        })
    }
}

impl Drop for Warnings {
    fn drop(&mut self) {
        self.is_stopped.store(true, Relaxed);
        self.group.alarms.raised.notify_all();
    }
}

fn watch(group: &Window, is_stopped: &AtomicBool) {
    let Alarms { raised, computing_thread } = &*group.alarms;
    let mut overdue_count = 0;
    let mut known = HashSet::new();
    let mut unprobed = UnprobedLog::default();
    loop {
        let has_more_overdue = move || group.counters.overdue.get() > overdue_count;
        raised.wait_until(|| {
            is_stopped.load(Relaxed) || has_more_overdue() || computing_thread.load(Relaxed) != 0
        });
        if is_stopped.load(Relaxed) {
            return;
        }
        if let thread @ 1.. = computing_thread.swap(0, Relaxed) {
            unprobed.handle_eviction(thread);
        }
        if has_more_overdue() {
            overdue_count = group.counters.overdue.get();
            log_overdue(group, &mut known);
        }
    }
}

/// `known` has the serial numbers of those that were overdue at the last look.
fn log_overdue(group: &Window, known: &mut HashSet<u64>) {
    let mut overdue = group.in_progress();
    overdue.retain(|request| request.account.is_overdue);
    let earlier =
        std::mem::replace(known, overdue.iter().map(|request| request.account.serial).collect());
    overdue.retain(|request| !earlier.contains(&request.account.serial));
    let unlisted = overdue.drain(MAX_REQUESTS.min(overdue.len())..).count();
    for (account, place) in locate(group, overdue, &mut Symbols::new()) {
        log::line(format_args!(
            "warning: a request of the class `{}` has been in progress for {}, which is longer than --overdue-after",
            group.classes.name(account.class),
            rounded(account.latency()),
        ));
        place.iter().take(MAX_FRAMES).for_each(|line| log::line(format_args!("    {line}")));
    }
    if unlisted > 0 {
        log::line(format_args!(
            "warning: {unlisted} more request(s) have been in progress for as long"
        ));
    }
}
