//! `concord_response`.

use std::ffi::{CStr, c_char};
use std::marker::PhantomData;
use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver, SyncSender};

use concord::{Connection, Response};

/// Where a reply is collected.
pub(crate) trait Sink {
    fn append(&mut self, bytes: &[u8]);
    fn fail(&mut self, message: &str);
    fn connection(&self) -> Option<Connection> {
        None
    }
    fn close_connection(&mut self) {}
}

impl Sink for Response<'_> {
    fn append(&mut self, bytes: &[u8]) {
        self.append(bytes);
    }

    fn fail(&mut self, message: &str) {
        self.fail(message);
    }

    fn connection(&self) -> Option<Connection> {
        self.connection()
    }

    fn close_connection(&mut self) {
        self.close_connection();
    }
}

/// Dropping it waits for `concord_finish`, if the response was deferred. The wait parks the
/// request, so nothing else needs to know about deferring.
pub(crate) struct CResponse<'a> {
    sink: *mut (dyn Sink + 'a),
    borrow: PhantomData<&'a mut ()>,
    finished: OnceLock<(SyncSender<()>, Receiver<()>)>,
}

impl<'a> CResponse<'a> {
    pub(crate) fn new(sink: &'a mut dyn Sink) -> Self {
        Self { sink, borrow: PhantomData, finished: OnceLock::new() }
    }
}

impl Drop for CResponse<'_> {
    fn drop(&mut self) {
        if let Some((_, finished)) = self.finished.get() {
            let _ = finished.recv();
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn concord_respond(response: &CResponse<'_>, bytes: *const u8, len: usize) {
    // SAFETY: the caller passes `len` readable bytes, and is the one thread using the response.
    unsafe { (*response.sink).append(crate::bytes(bytes, len)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn concord_fail(response: &CResponse<'_>, message: *const c_char) {
    // SAFETY: the caller passes a C string, and is the one thread using the response.
    unsafe { (*response.sink).fail(&CStr::from_ptr(message).to_string_lossy()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn concord_close_connection(response: &CResponse<'_>) {
    // SAFETY: the caller is the one thread using the response.
    unsafe { (*response.sink).close_connection() }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn concord_connection(
    response: &CResponse<'_>,
    index: Option<&mut usize>,
) -> u64 {
    // SAFETY: the caller is the one thread using the response.
    let connection = unsafe { (*response.sink).connection() };
    if let Some(index) = index {
        *index = connection.map_or(0, Connection::index);
    }
    connection.map_or(0, Connection::id)
}

#[unsafe(no_mangle)]
extern "C" fn concord_defer(response: &CResponse<'_>) {
    response.finished.get_or_init(|| mpsc::sync_channel(1));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn concord_finish(response: *const CResponse<'_>) {
    // SAFETY: the response is valid until the message is sent, and the clone outlives it.
    if let Some(sender) = unsafe { (*response).finished.get().map(|(sender, _)| sender.clone()) } {
        let _ = sender.try_send(());
    }
}
