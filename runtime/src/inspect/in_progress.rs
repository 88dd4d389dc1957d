//! The requests in progress, and the place that each has reached.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::{Arc, Mutex, PoisonError};

use concord_base::Nanos;
use concord_context::Whereabouts;
use concord_dispatcher::{Account, Phase};

use super::stack::describe_stack;
use super::symbols::Symbols;
use super::{rounded, split};
use crate::cores::{InProgress, Window};
use crate::thread::{self, ThreadState};

/// Requests have this many times that long to show their stacks. Hundreds of long ones must each have a turn.
const LOOKS: u32 = 50;
const LOOK_INTERVAL: Nanos = Nanos::from_millis(5);

/// A context has room for one answer.
static ASKING: Mutex<()> = Mutex::new(());

/// The oldest come first.
pub(crate) fn list_in_progress(groups: &[Arc<Window>]) -> String {
    let mut symbols = Symbols::new();
    let mut found: Vec<_> =
        groups.iter().flat_map(|group| locate(group, group.in_progress(), &mut symbols)).collect();
    found.sort_by_key(|(account, _)| account.arrived);
    let mut text = format!("{} request(s) in progress\n", found.len());
    for (account, place) in found {
        let (class, age) = (groups[0].classes.name(account.class), rounded(account.latency()));
        let _ = writeln!(
            text,
            "\n{class}, {age} old, now {}; so far {}",
            account.phase.in_words(),
            split(&account)
        );
        place.iter().for_each(|line| _ = writeln!(text, "    {line}"));
    }
    text
}

/// Adds lines that say where each request is. It has none if it has not started, or has ended meanwhile.
pub(super) fn locate(
    group: &Window,
    requests: Vec<InProgress>,
    symbols: &mut Symbols,
) -> Vec<(Account, Vec<String>)> {
    let _asking = ASKING.lock().unwrap_or_else(PoisonError::into_inner);
    let contexts = || requests.iter().filter_map(|request| request.context);
    contexts().for_each(|context| group.ask_whereabouts(context));
    // One that is in a call at home answers only when that returns.
    let can_answer = |request: &&InProgress| request.account.phase != Phase::Home;
    let awaited = || requests.iter().filter(can_answer).filter_map(|request| request.context);
    for _ in 0..LOOKS {
        thread::nap(LOOK_INTERVAL);
        if !awaited()
            .any(|context| matches!(group.whereabouts(context), Some(Whereabouts::OnThread(_))))
        {
            break;
        }
    }
    let answers: Vec<_> =
        requests.iter().map(|request| group.whereabouts(request.context?)).collect();
    // A context whose request has ended may have answered for the next.
    let remaining: HashMap<_, _> =
        group.in_progress().iter().map(|it| (it.account.serial, it.context)).collect();
    let place = |(request, answer): (&InProgress, Option<Whereabouts>)| {
        let is_same = remaining.get(&request.account.serial) == Some(&request.context);
        let lines = match answer.filter(|_| is_same) {
            Some(Whereabouts::Stack(addresses)) => describe_stack(symbols, &addresses),
            Some(Whereabouts::OnThread(thread)) => {
                describe_thread(request.account.phase, thread, symbols)
            }
            None => Vec::new(),
        };
        (request.account, lines)
    };
    requests.iter().zip(answers).map(place).collect()
}

/// For a request that has reached no probe. Unless it is on a core, it runs on `thread`.
fn describe_thread(phase: Phase, thread: libc::pid_t, symbols: &mut Symbols) -> Vec<String> {
    if !matches!(phase, Phase::Home | Phase::Stalled) {
        return vec!["no stack: it has reached no probe since it was asked".into()];
    }
    let (state, address) = ThreadState::with_address(thread);
    let function = address.map(|address| describe_stack(symbols, &[address])).unwrap_or_default();
    [format!("{state} (thread {thread})")].into_iter().chain(function).collect()
}
