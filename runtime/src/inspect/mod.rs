//! What an operator can see of single requests. None of it holds a payload.

mod in_progress;
mod stack;
mod symbols;
mod trace;
mod unprobed;
mod warnings;

use std::cmp::Reverse;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use concord_base::Nanos;
use concord_dispatcher::{Account, Phase};

pub(crate) use self::in_progress::list_in_progress;
pub(crate) use self::trace::Trace;
pub(crate) use self::warnings::Warnings;
use crate::cores::Window;

/// Each class's slowest recent requests, with where their time went.
pub(crate) fn list_slowest(groups: &[Arc<Window>]) -> String {
    let Window { classes, clock, .. } = &*groups[0];
    let mut accounts: Vec<_> = groups.iter().flat_map(|group| group.slowest()).collect();
    accounts.sort_by_key(|account| (account.class.index(), Reverse(account.latency())));
    let (now, mut text) = (clock.now(), String::new());
    let width = classes.names().map(str::len).max().unwrap_or(0);
    let _ =
        writeln!(text, "{:width$} {:>9} {:>8}  where the time went", "class", "latency", "ended");
    for account in &accounts {
        let (class, latency) = (classes.name(account.class), rounded(account.latency()));
        let ago = Duration::from(now.since(account.booked_until)).as_secs();
        let _ = writeln!(text, "{class:width$} {latency:>9} {ago:>3}s ago  {}", split(account));
    }
    text
}

/// The account's phases, from the longest down.
fn split(account: &Account) -> String {
    let mut phases = Phase::ALL.map(|phase| (account.time_in(phase), phase));
    phases.sort_by_key(|&(time, _)| Reverse(time));
    let spent = phases.iter().filter(|(time, _)| *time > Nanos::ZERO);
    spent
        .map(|&(time, phase)| format!("{} {}", phase.in_words(), rounded(time)))
        .collect::<Vec<_>>()
        .join(", ")
}

fn rounded(time: Nanos) -> String {
    format!("{:.1?}", Duration::from(time))
}
