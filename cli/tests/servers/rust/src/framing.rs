//! A framing that does what safe code may, however unwise. Each line is a request.

use std::cell::Cell;
use std::io::{self, Write};

use concord::{Frame, Framing, Progress, Refusal};

thread_local! {
    static MARK: Cell<u64> = const { Cell::new(0) };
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

/// Checks that the framing, which interrupts it, never sees its thread-local.
pub(crate) fn run(scenario: &str, rounds: u64) -> Option<u64> {
    (scenario == "keep-mark").then(|| {
        for round in 0..rounds {
            MARK.set(round);
            crate::dawdle();
            assert_eq!(std::hint::black_box(&MARK).get(), round);
        }
        rounds
    })
}
