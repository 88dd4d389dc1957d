//! Reading and writing whatever is not a socket: files, pipes and devices.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use concord_context::wait::Deadline;
use concord_context::wait::descriptors::{Side, TRACKED};
use concord_context::{Current, blocking};
use libc::{EAGAIN, EOPNOTSUPP, iovec, off_t};

use super::blocked_call::{BlockedCall, Mode, rest, total_len};
use super::{Outcome, flags, glibc, is_nonblocking, outcome, ready};

/// Copying more than this within the kernel, where there are no probes, takes longer than going home.
const LARGE_BYTES: usize = 256 << 10;

/// For each descriptor, a bit for each side on which it was last seen to be a [`Kind::Cached`] file. That saves three
/// system calls on each write to a log. If it is out of date, a call may block its core until the watchdog acts.
static IS_CACHED_FILE: [AtomicU8; TRACKED] = [const { AtomicU8::new(0) }; _];

pub(super) fn forget(descriptor: c_int) {
    if let Some(sides) = IS_CACHED_FILE.get(descriptor as usize).filter(|it| it.load(Relaxed) != 0)
    {
        sides.store(0, Relaxed);
    }
}

pub(super) fn seems_cached_file(descriptor: c_int, side: Side) -> bool {
    IS_CACHED_FILE
        .get(descriptor as usize)
        .is_some_and(|it| it.load(Relaxed) >> side as u8 & 1 != 0)
}

enum Kind {
    /// A file that goes through the page cache.
    Cached,
    /// A file or a disk where every call waits for the device.
    Direct,
    /// A pipe, or a descriptor without a file such as an eventfd.
    Stream,
    /// A terminal or another device, or a descriptor that is not open.
    Other,
}

fn status(descriptor: c_int) -> Option<libc::stat> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: the call fills in the local when it succeeds.
    unsafe { (libc::fstat(descriptor, status.as_mut_ptr()) == 0).then(|| status.assume_init()) }
}

/// A `read` or a `write`, in any of their forms.
pub(super) struct Transfer<'a, F> {
    pub(super) descriptor: c_int,
    pub(super) side: Side,
    pub(super) buffers: &'a [iovec],
    /// `None` for the descriptor's own position.
    pub(super) offset: Option<off_t>,
    /// The call as the application made it, but for the descriptor.
    pub(super) original: F,
}

impl<F: Fn(c_int) -> isize> Transfer<'_, F> {
    /// # Safety
    /// The buffers must be those that `original` uses, and the descriptor's contract is that of `original`.
    pub(super) unsafe fn run(&self, current: &Current<'_>) -> Outcome {
        match self.kind() {
            Kind::Cached if total_len(self.buffers) > LARGE_BYTES => self.at_home(),
            // A write to the page cache rarely waits, and most file systems cannot say when.
            Kind::Cached if self.side == Side::Write => self.here(),
            Kind::Cached => self.read_cached(),
            Kind::Direct => self.at_home(),
            Kind::Stream if self.offset.is_none() => self.use_stream(current),
            Kind::Stream | Kind::Other => self.here_if_ready(),
        }
    }

    fn kind(&self) -> Kind {
        let (descriptor, side) = (self.descriptor, self.side);
        if seems_cached_file(descriptor, side) {
            return Kind::Cached;
        }
        let waiting_flags = libc::O_DIRECT | if side == Side::Write { libc::O_DSYNC } else { 0 };
        match status(descriptor).map(|status| status.st_mode & libc::S_IFMT) {
            Some(libc::S_IFREG) if flags(descriptor) & waiting_flags == 0 => {
                IS_CACHED_FILE
                    .get(descriptor as usize)
                    .map(|it| it.fetch_or(1 << side as u8, Relaxed));
                Kind::Cached
            }
            Some(libc::S_IFREG | libc::S_IFBLK) => Kind::Direct,
            Some(libc::S_IFIFO | 0) => Kind::Stream,
            _ => Kind::Other,
        }
    }

    fn here(&self) -> Outcome {
        outcome((self.original)(self.descriptor))
    }

    fn at_home(&self) -> Outcome {
        blocking(|| self.here())
    }

    /// For a descriptor that cannot only try. `poll` promises a writer room for `PIPE_BUF` bytes.
    fn here_if_ready(&self) -> Outcome {
        let is_ready = match self.side {
            Side::Read => ready(self.descriptor, libc::POLLIN) != 0,
            Side::Write => {
                total_len(self.buffers) <= libc::PIPE_BUF
                    && ready(self.descriptor, libc::POLLOUT) != 0
            }
        };
        if is_ready || is_nonblocking(self.descriptor) { self.here() } else { self.at_home() }
    }

    /// Moves `buffers`, which are all or part of the call's, from `skipped` bytes past its offset.
    fn move_part(
        &self,
        descriptor: c_int,
        buffers: &[iovec],
        skipped: usize,
        mode: Mode,
    ) -> Outcome {
        let offset = self.offset.map_or(-1, |offset| offset + skipped as off_t);
        let flags = if mode == Mode::Try { libc::RWF_NOWAIT } else { 0 };
        let function = if self.side == Side::Read { glibc::preadv2 } else { glibc::pwritev2 };
        // SAFETY: the caller of `run` vouches for the buffers.
        outcome(unsafe {
            function(descriptor, buffers.as_ptr(), buffers.len() as c_int, offset, flags)
        })
    }

    fn read_cached(&self) -> Outcome {
        match self.move_part(self.descriptor, self.buffers, 0, Mode::Try) {
            Err(EAGAIN) => {
                forget(self.descriptor);
                self.at_home()
            }
            // The file system cannot only try. Mostly that is because it is in memory.
            Err(EOPNOTSUPP) => self.here(),
            Ok(done) if done < total_len(self.buffers) && self.goes_on_after(done) => {
                Ok(blocking(|| self.read_rest(done)))
            }
            outcome => outcome,
        }
    }

    /// Whether a read has stopped at the end of what is cached, and not at the end of the file.
    fn goes_on_after(&self, done: usize) -> bool {
        // SAFETY: the call accesses no memory.
        let own_position = || unsafe { libc::lseek(self.descriptor, 0, libc::SEEK_CUR) };
        status(self.descriptor).is_some_and(|status| {
            status.st_mode & libc::S_IFMT == libc::S_IFREG
                && self.offset.map_or_else(own_position, |offset| offset + done as off_t)
                    < status.st_size
        })
    }

    fn read_rest(&self, mut done: usize) -> usize {
        for piece in rest(self.buffers, done) {
            let count = self.move_part(self.descriptor, &[piece], done, Mode::Block).unwrap_or(0);
            done += count;
            if count < piece.iov_len {
                break;
            }
        }
        done
    }

    fn use_stream(&self, current: &Current<'_>) -> Outcome {
        let mut wait =
            BlockedCall::new(current, self.descriptor, self.side, |_, _| Deadline::NEVER);
        match wait.until_ready(|descriptor, mode| self.move_part(descriptor, self.buffers, 0, mode))
        {
            // Named pipes cannot only try, nor can any pipe before Linux 6.4.
            Err(EOPNOTSUPP) => self.here_if_ready(),
            Ok(done) if self.side == Side::Write && self.is_pipe_after(done) => {
                let write = |descriptor, piece, mode| self.move_part(descriptor, &[piece], 0, mode);
                Ok(wait.finish(self.buffers, done, write))
            }
            outcome => outcome,
        }
    }

    /// Whether a write was short only because a pipe is full. An eventfd, for one, takes eight bytes of any number.
    fn is_pipe_after(&self, done: usize) -> bool {
        let is_pipe = |status: libc::stat| status.st_mode & libc::S_IFMT == libc::S_IFIFO;
        done < total_len(self.buffers) && status(self.descriptor).is_none_or(is_pipe)
    }
}
