//! A rule: which requests it applies to, and what it does with them.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

use crate::error::check_len;
use crate::map::MapId;
use crate::tables::Tables;
use crate::{Error, MAX_ANSWER, MAX_PATTERN, Map, Origin};

/// What becomes of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict<'a> {
    /// It gets this response, of at most 16 KiB, as if the handler had written it.
    Answer(&'a [u8]),
    /// It gets no response.
    Drop,
    /// It is queued for the handler.
    Pass,
    /// Its TCP connection is reset. Without a connection, it is rejected.
    Reset,
}

/// A [`Verdict`] that owns its answer.
#[derive(Clone, Debug)]
pub(crate) enum OwnedVerdict {
    Answer(Box<[u8]>),
    Other(Verdict<'static>),
}

impl OwnedVerdict {
    pub(crate) fn new(verdict: Verdict<'_>) -> Self {
        match verdict {
            Verdict::Answer(answer) => Self::Answer(answer.into()),
            Verdict::Drop => Self::Other(Verdict::Drop),
            Verdict::Pass => Self::Other(Verdict::Pass),
            Verdict::Reset => Self::Other(Verdict::Reset),
        }
    }

    #[inline]
    pub(crate) fn get(&self) -> Verdict<'_> {
        match self {
            Self::Answer(answer) => Verdict::Answer(answer),
            Self::Other(verdict) => *verdict,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let Self::Answer(answer) = self else { return Ok(()) };
        check_len("an answer", answer.len(), MAX_ANSWER)
    }
}

/// Which bytes of a request are looked up in a [`Map`]. A request that lacks them is a miss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields' names say it all")]
pub enum Key {
    /// From `offset` to the end.
    Rest { offset: u16 },
    /// `len` bytes from `offset`.
    Fixed { offset: u16, len: u16 },
    /// From `offset` up to the next `delimiter`, and without it.
    Until { offset: u16, delimiter: u8 },
}

impl Key {
    #[inline]
    fn of(self, request: &[u8]) -> Option<&[u8]> {
        match self {
            Self::Rest { offset } => request.get(offset.into()..),
            Self::Fixed { offset, len } => request.get(offset.into()..)?.get(..len.into()),
            Self::Until { offset, delimiter } => {
                let rest = request.get(offset.into()..)?;
                let mut searched = rest.iter().take(crate::MAX_KEY + 1);
                Some(&rest[..searched.position(|&byte| byte == delimiter)?])
            }
        }
    }
}

/// What the function of a [`Rule::call`] is given. Its answer may borrow from any of it.
#[non_exhaustive]
pub struct Call<'a> {
    /// What the handler would get.
    pub request: &'a [u8],
    /// The number of the request's listener, as in [`Rule::on_listener`].
    pub listener: usize,
    /// 16 KiB to write an answer in.
    pub room: &'a mut [u8],
    tables: &'a Tables,
}

impl<'a> Call<'a> {
    /// The verdict that `map` has for `key`. Finding one counts as a hit of that key. Returns `None` if the
    /// key is missing, or the map belongs to another fast path.
    #[inline]
    pub fn look_up(&self, map: &Map, key: &[u8]) -> Option<Verdict<'a>> {
        self.tables.look_up(map.id, key)
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("request", &self.request).finish_non_exhaustive()
    }
}

thread_local!(static IS_CALLING: Cell<bool> = const { Cell::new(false) });

/// Whether this thread is in a rule's function.
pub(crate) fn is_calling() -> bool {
    IS_CALLING.get()
}

type Function = dyn for<'a> Fn(Call<'a>) -> Verdict<'a> + Send + Sync;

#[derive(Clone)]
pub(crate) enum Action {
    Always(OwnedVerdict),
    LookUp { map: MapId, key: Key, otherwise: OwnedVerdict },
    Call(Arc<Function>),
}

/// A fast-path handler. It applies to every request, unless [`on_port`](Self::on_port),
/// [`on_listener`](Self::on_listener) or [`when`](Self::when) narrows that.
#[derive(Clone)]
pub struct Rule {
    pub(crate) port: Option<u16>,
    pub(crate) listener: Option<usize>,
    pub(crate) offset: u16,
    pub(crate) pattern: Box<[u8]>,
    pub(crate) action: Action,
}

impl Rule {
    fn new(action: Action) -> Self {
        Self { port: None, listener: None, offset: 0, pattern: Box::default(), action }
    }

    /// Gives each request the same verdict.
    pub fn always(verdict: Verdict<'_>) -> Self {
        Self::new(Action::Always(OwnedVerdict::new(verdict)))
    }

    /// Gives each request the verdict that `map` has for its `key`, or else `otherwise`.
    pub fn look_up(map: &Map, key: Key, otherwise: Verdict<'_>) -> Self {
        Self::new(Action::LookUp { map: map.id, key, otherwise: OwnedVerdict::new(otherwise) })
    }

    /// Calls `function` for each verdict, always on the dispatcher. All new requests wait meanwhile, and the
    /// request that it interrupts may hold any lock. So it must be quick, and must not block, lock or
    /// allocate. It reads maps with [`Call::look_up`], and any other use of the fast path panics. A panic, or
    /// an answer of over 16 KiB, counts as [`Verdict::Reset`].
    ///
    /// A function that holds a [`Map`] keeps that map's fast path alive until the rule is removed or replaced.
    pub fn call(
        function: impl for<'a> Fn(Call<'a>) -> Verdict<'a> + Send + Sync + 'static,
    ) -> Self {
        Self::new(Action::Call(Arc::new(function)))
    }

    /// Only for requests that come to this port of the server. A replay's requests have no port.
    #[must_use]
    pub fn on_port(self, port: u16) -> Self {
        Self { port: Some(port), ..self }
    }

    /// Only for requests that come through the listener with this number, which is the one that
    /// `Connection::listener` gives. Zero stands for every request that does not come through a listener of
    /// `Options::listen`.
    #[must_use]
    pub fn on_listener(self, listener: usize) -> Self {
        Self { listener: Some(listener), ..self }
    }

    /// Only for requests that have `pattern`, of at most 32 bytes, at `offset`. The offset counts from the
    /// first byte that the handler would get. A rule has one pattern, so this replaces any other.
    #[must_use]
    pub fn when(self, offset: u16, pattern: &[u8]) -> Self {
        Self { offset, pattern: pattern.into(), ..self }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        check_len("a rule's pattern", self.pattern.len(), MAX_PATTERN)?;
        match &self.action {
            Action::Always(verdict) | Action::LookUp { otherwise: verdict, .. } => verdict.check(),
            Action::Call(_) => Ok(()),
        }
    }

    #[inline]
    pub(crate) fn is_for(&self, Origin { port, listener }: Origin, request: &[u8]) -> bool {
        self.port.is_none_or(|own| Some(own) == port)
            && self.listener.is_none_or(|own| own == listener)
            && request.get(self.offset.into()..).is_some_and(|rest| rest.starts_with(&self.pattern))
    }

    #[inline]
    pub(crate) fn decide<'a>(
        &'a self,
        tables: &'a Tables,
        listener: usize,
        request: &'a [u8],
        room: &'a mut [u8],
    ) -> Verdict<'a> {
        match &self.action {
            Action::Always(verdict) => verdict.get(),
            Action::LookUp { map, key, otherwise } => {
                key.of(request).and_then(|key| tables.look_up(*map, key)).unwrap_or(otherwise.get())
            }
            Action::Call(function) => {
                let call = Call { request, listener, room, tables };
                let call = std::panic::AssertUnwindSafe(move || function(call));
                IS_CALLING.set(true);
                // A panic's payload is leaked, since dropping it might panic too.
                let verdict = std::panic::catch_unwind(call).map_err(std::mem::forget);
                IS_CALLING.set(false);
                match verdict {
                    Ok(Verdict::Answer(answer)) if answer.len() > MAX_ANSWER => Verdict::Reset,
                    verdict => verdict.unwrap_or(Verdict::Reset),
                }
            }
        }
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rule = f.debug_struct("Rule");
        rule.field("port", &self.port)
            .field("listener", &self.listener)
            .field("offset", &self.offset);
        rule.field("pattern", &self.pattern).finish_non_exhaustive()
    }
}
