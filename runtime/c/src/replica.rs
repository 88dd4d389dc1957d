//! `concord_replica`.

use std::ffi::{c_int, c_void};
use std::io::{self, Read, Write};
use std::time::UNIX_EPOCH;

use concord_replication::{Entry, Error, Position, Replica, SnapshotWriter, StateMachine, Stored};

use crate::{bytes, last_error, read_sized};

const DONE: c_int = 0;
const NOT_DONE: c_int = 1;
const UNCERTAIN: c_int = 2;
const WRITE_TOO_LARGE: c_int = 3;

#[repr(C)]
struct CEntry {
    request: *const u8,
    len: usize,
    position: Position,
    unix_micros: u64,
    random: u64,
}

/// `concord_snapshot_reader`. It makes a thin pointer of a wide one.
struct Reader<'a>(&'a mut dyn Read);

#[repr(C)]
struct CStateMachine {
    state: *mut c_void,
    apply: Option<unsafe extern "C" fn(*mut c_void, &CEntry, *mut c_void) -> c_int>,
    save: Option<unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int>,
    restore: Option<unsafe extern "C" fn(*mut c_void, Position, *mut c_void) -> c_int>,
    flush: Option<unsafe extern "C" fn(*mut c_void) -> c_int>,
    has_data: c_int,
    position: Position,
}

// SAFETY: the header says on which threads the callbacks run, sharing `state`.
unsafe impl Send for CStateMachine {}
// SAFETY: as above.
unsafe impl Sync for CStateMachine {}

const CHECKED: &str = "checked when it joined";

fn checked(callback: &str, status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(io::Error::other(format!("concord_state_machine.{callback} returned {status}"))),
    }
}

fn opaque<T>(value: &mut T) -> *mut c_void {
    std::ptr::from_mut(value).cast()
}

impl StateMachine for CStateMachine {
    fn stored(&self) -> io::Result<Stored> {
        Ok(match (self.position, self.has_data) {
            (Position { cluster: 0, index: 0 }, 0) => Stored::Nothing,
            (Position { cluster: 0, index: 0 }, _) => Stored::Unreplicated,
            (position, _) => Stored::At(position),
        })
    }

    fn apply(&self, entry: &Entry<'_>, reply: &mut Vec<u8>) -> io::Result<()> {
        let entry = CEntry {
            request: entry.request.as_ptr(),
            len: entry.request.len(),
            position: entry.position,
            unix_micros: entry.time.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros()
                as u64,
            random: entry.random,
        };
        // SAFETY: the application supplied this callback for this purpose.
        checked("apply", unsafe { self.apply.expect(CHECKED)(self.state, &entry, opaque(reply)) })
    }

    fn flush(&self) -> io::Result<()> {
        // SAFETY: as above.
        checked("flush", self.flush.map_or(0, |flush| unsafe { flush(self.state) }))
    }

    fn save(&self, snapshot: &mut SnapshotWriter<'_>) -> io::Result<()> {
        // SAFETY: as above.
        checked("save", unsafe { self.save.expect(CHECKED)(self.state, opaque(snapshot)) })
    }

    fn restore(&self, position: Position, snapshot: &mut dyn Read) -> io::Result<()> {
        let reader = &mut Reader(snapshot);
        // SAFETY: as above.
        checked("restore", unsafe {
            self.restore.expect(CHECKED)(self.state, position, opaque(reader))
        })
    }
}

fn status<T>(outcome: Result<T, Error>) -> c_int {
    let failure = match outcome {
        Err(Error::NotDone(_)) => NOT_DONE,
        Err(Error::TooLarge) => WRITE_TOO_LARGE,
        _ => UNCERTAIN,
    };
    last_error::note(outcome).map_or(failure, |_| DONE)
}

#[unsafe(no_mangle)]
extern "C" fn concord_has_sidecar() -> c_int {
    concord_replication::has_sidecar().into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn concord_replica_join_sized(
    machine: *const CStateMachine,
    size: usize,
) -> Option<Box<Replica<CStateMachine>>> {
    // SAFETY: the caller passes its `concord_state_machine`.
    let machine = unsafe { read_sized(machine, size) };
    if machine.apply.is_none() || machine.save.is_none() || machine.restore.is_none() {
        return last_error::note(Err("a concord_state_machine needs apply, save and restore"));
    }
    last_error::note(Replica::join(machine)).map(Box::new)
}

#[unsafe(no_mangle)]
extern "C" fn concord_replica_leave(_replica: Option<Box<Replica<CStateMachine>>>) {}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn concord_replica_write(
    replica: &Replica<CStateMachine>,
    request: *const u8,
    len: usize,
    on_reply: Option<unsafe extern "C-unwind" fn(*mut c_void, *const u8, usize)>,
    user: *mut c_void,
) -> c_int {
    // SAFETY: the caller passes `len` readable bytes.
    let outcome = replica.write(unsafe { bytes(request, len) });
    if let (Ok(reply), Some(on_reply)) = (&outcome, on_reply) {
        // SAFETY: the caller passes a function and its argument.
        unsafe { on_reply(user, reply.as_ptr(), reply.len()) };
    }
    status(outcome)
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn concord_replica_read(
    replica: &Replica<CStateMachine>,
    read: unsafe extern "C-unwind" fn(*mut c_void, *mut c_void),
    user: *mut c_void,
) -> c_int {
    // SAFETY: the caller passes a function and its argument.
    status(replica.read(|machine| unsafe { read(machine.state, user) }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn concord_reply_append(reply: &mut Vec<u8>, start: *const u8, len: usize) {
    // SAFETY: the caller passes `len` readable bytes.
    reply.extend_from_slice(unsafe { bytes(start, len) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn concord_snapshot_write(
    snapshot: &mut SnapshotWriter<'_>,
    start: *const u8,
    len: usize,
) -> c_int {
    // SAFETY: the caller passes `len` readable bytes.
    last_error::note(snapshot.write_all(unsafe { bytes(start, len) })).map_or(-1, |()| 0)
}

#[unsafe(no_mangle)]
extern "C" fn concord_snapshot_resume_writes(snapshot: &mut SnapshotWriter<'_>) {
    snapshot.resume_writes();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn concord_snapshot_read(
    snapshot: &mut Reader<'_>,
    room: *mut u8,
    len: usize,
) -> isize {
    if len == 0 {
        return 0;
    }
    // SAFETY: the caller passes `len` writable bytes, which are initialised here.
    let mut room = unsafe {
        room.write_bytes(0, len);
        std::slice::from_raw_parts_mut(room, len)
    };
    let read = io::copy(&mut snapshot.0.take(len as u64), &mut room);
    last_error::note(read).map_or(-1, |len| len as isize)
}
