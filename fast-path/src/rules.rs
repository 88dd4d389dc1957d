//! A dispatcher's view of the fast path.

use left_right::ReadHandle;

use crate::tables::Tables;
use crate::{FastPath, MAX_ANSWER, Verdict};

/// Where a request came in. The default is that of a replay.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin {
    /// The server's port.
    pub port: Option<u16>,
    /// See [`Rule::on_listener`](crate::Rule::on_listener).
    pub listener: usize,
}

/// Evaluates the rules for one transport. Once made, it neither allocates nor waits.
pub struct Rules {
    tables: ReadHandle<Tables>,
    room: Box<[u8]>,
    /// A copy of the latest answer, so that no writer waits while it is sent.
    answer: Box<[u8]>,
    has_intervened: bool,
    /// Keeps the writer alive, because the tables can be read only while it exists.
    _fast_path: FastPath,
}

impl Rules {
    /// A view of the rules of `fast_path`, which follows every later change.
    pub fn new(fast_path: &FastPath) -> Self {
        Self {
            tables: fast_path.lock().reader(),
            room: vec![0; MAX_ANSWER].into(),
            answer: vec![0; MAX_ANSWER].into(),
            has_intervened: false,
            _fast_path: fast_path.clone(),
        }
    }

    /// The verdict of the first rule that applies to `request`. The verdict is counted, so evaluate each
    /// request only once.
    #[inline]
    pub fn evaluate(&mut self, origin: Origin, request: &[u8]) -> Verdict<'_> {
        let tables = self.tables.enter().expect("the writer is alive");
        let Some(named) = tables.rules.iter().find(|named| named.rule.is_for(origin, request))
        else {
            return Verdict::Pass;
        };
        let verdict = named.rule.decide(&tables, origin.listener, request, &mut self.room);
        named.counters.count(verdict);
        self.has_intervened |= verdict != Verdict::Pass;
        match verdict {
            Verdict::Answer(answer) => {
                let copy = &mut self.answer[..answer.len()];
                copy.copy_from_slice(answer);
                Verdict::Answer(copy)
            }
            Verdict::Drop => Verdict::Drop,
            Verdict::Pass => Verdict::Pass,
            Verdict::Reset => Verdict::Reset,
        }
    }

    /// Whether any verdict has been other than `Pass` since the last call of this method.
    #[inline]
    pub fn has_intervened(&mut self) -> bool {
        std::mem::take(&mut self.has_intervened)
    }
}
