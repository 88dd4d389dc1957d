//! What each connection has said about itself.

use std::sync::{PoisonError, RwLock};

use concord::Connection;

#[derive(Clone, Default)]
pub(super) struct Session {
    pub(super) is_resp3: bool,
    pub(super) has_given_password: bool,
    /// Whether it has sent MULTI, and so does not expect its commands to take effect yet.
    pub(super) expects_transaction: bool,
    pub(super) name: Vec<u8>,
}

/// The sessions, by connection index. Indices are used again, so each is stored with its connection's id.
#[derive(Default)]
pub(super) struct Sessions(RwLock<Vec<(u64, Session)>>);

impl Sessions {
    pub(super) fn read<T>(&self, connection: Connection, read: impl FnOnce(&Session) -> T) -> T {
        match self.0.read().unwrap_or_else(PoisonError::into_inner).get(connection.index()) {
            Some((id, session)) if *id == connection.id() => read(session),
            _ => read(&Session::default()),
        }
    }

    pub(super) fn change<T>(
        &self,
        connection: Connection,
        change: impl FnOnce(&mut Session) -> T,
    ) -> T {
        let mut all = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let len = all.len().max(connection.index() + 1);
        all.resize_with(len, Default::default);
        let entry = &mut all[connection.index()];
        if entry.0 != connection.id() {
            *entry = (connection.id(), Session::default());
        }
        change(&mut entry.1)
    }
}
