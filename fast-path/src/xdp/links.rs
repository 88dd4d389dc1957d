//! The descriptors that keep programs on their interfaces. A forked child closes its copies, or the program would
//! outlive the server, and go on answering with its last values.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, Once, PoisonError};

use aya::programs::links::FdLink;

/// Each link, with the `owner` number of its fast path.
static LINKS: Mutex<Vec<(u64, FdLink)>> = Mutex::new(Vec::new());
static FORKS: AtomicUsize = AtomicUsize::new(0);

extern "C" fn after_fork_in_child() {
    FORKS.fetch_add(1, Relaxed);
    if let Ok(mut links) = LINKS.try_lock() {
        links.clear();
    }
}

/// How many forks led to this process. The count differs between a process and its children, once any link has been kept.
pub(super) fn fork_count() -> usize {
    FORKS.load(Relaxed)
}

pub(super) fn keep(owner: u64, links: Vec<FdLink>) {
    static WATCH_FORKS: Once = Once::new();
    WATCH_FORKS.call_once(|| {
        // SAFETY: the function neither waits nor allocates.
        unsafe { libc::pthread_atfork(None, None, Some(after_fork_in_child)) };
    });
    LINKS
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .extend(links.into_iter().map(|link| (owner, link)));
}

pub(super) fn close(owner: u64) {
    LINKS.lock().unwrap_or_else(PoisonError::into_inner).retain(|link| link.0 != owner);
}
