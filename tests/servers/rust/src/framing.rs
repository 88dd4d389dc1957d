//! A framing that does what safe code may, however unwise. Each line is a request.

use std::cell::Cell;
use std::io::{self, Write};
use std::panic;
use std::sync::Mutex;

use concord::{Frame, Framing, Progress, Refusal};

thread_local! {
    static MARK: Cell<u64> = const { Cell::new(0) };
}

static LOG: Mutex<()> = Mutex::new(());

/// As a logger's hook does, and as the usual one does with the lock for backtraces.
pub(crate) fn log_panics_under_a_lock() {
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        let _log = LOG.lock();
        usual(panic);
    }));
}

pub(crate) struct Lines {
    pub(crate) is_in_order: bool,
}

impl Framing for Lines {
    fn frame(&self, input: &[u8], _: &mut Progress) -> Frame {
        MARK.set(u64::MAX);
        assert!(!input.starts_with(b"!"), "the framing was told to panic");
        input
            .iter()
            .position(|&byte| byte == b'\n')
            .map_or(Frame::Partial, |end| Frame::Request(end + 1))
    }

    fn refuse(&self, refusal: &Refusal<'_>, response: &mut dyn Write) -> io::Result<()> {
        writeln!(response, "{:?}: {}", refusal.reason, refusal.message)
    }

    fn is_in_order(&self) -> bool {
        self.is_in_order
    }
}

pub(crate) fn run(scenario: &str, number: u64) -> Option<u64> {
    match scenario {
        // The framing, which interrupts this, must never see its thread-local.
        "keep-mark" => {
            for round in 0..number {
                MARK.set(round);
                crate::dawdle();
                assert_eq!(std::hint::black_box(&MARK).get(), round);
            }
            Some(number)
        }
        "hold-log" => {
            let _log = LOG.lock();
            crate::gate::run("gate-wait", number)
        }
        _ => None,
    }
}
