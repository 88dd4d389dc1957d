//! What a command is given, and how it fails.

use std::borrow::Cow;

use concord::wire::resp::{self, Arguments, Writer};
use concord::{Connection, Response};

use super::Redis;
use crate::database::Database;
use crate::store::{self, Store, Update};

pub(super) type Outcome = Result<(), Error>;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    /// An error reply for the client. It may be returned only before any of the reply has been written.
    #[error("{message}")]
    Client { code: &'static str, message: Cow<'static, str> },
    #[error(transparent)]
    Store(store::Error),
}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        use concord_replication::Error::{NotDone, Uncertain};
        let code = match error {
            store::Error::Replica(NotDone(_)) => "TRYAGAIN",
            store::Error::Replica(Uncertain(_)) => "UNCERTAIN",
            _ => return Self::Store(error),
        };
        Self::Client { code, message: error.to_string().into() }
    }
}

impl Error {
    pub(super) fn new(message: impl Into<Cow<'static, str>>) -> Self {
        Self::Client { code: "ERR", message: message.into() }
    }

    /// An error whose message ends by quoting the start of `word`, which came from the client.
    pub(super) fn about(message: &str, word: &[u8]) -> Self {
        Self::new(format!("{message} '{}'", word[..word.len().min(64)].escape_ascii()))
    }

    pub(super) fn syntax() -> Self {
        Self::new("syntax error")
    }

    pub(super) fn not_an_integer() -> Self {
        Self::new("value is not an integer or out of range")
    }

    pub(super) fn unsupported(option: &[u8]) -> Self {
        Self::about("syntax error, or unsupported option", option)
    }

    pub(super) fn subcommand(name: &[u8]) -> Self {
        Self::about("unknown subcommand or wrong number of arguments for", name)
    }

    pub(super) fn arity(command: &str) -> Self {
        Self::new(format!("wrong number of arguments for '{command}' command"))
    }
}

pub(super) struct Call<'a, 'response> {
    pub(super) redis: &'a Redis,
    pub(super) database: &'a Database,
    /// The database's store, for reading.
    pub(super) store: &'a Store,
    pub(super) connection: Connection,
    /// The arguments that have not been read yet.
    pub(super) arguments: Arguments<'a>,
    pub(super) response: &'a mut Response<'response>,
}

impl<'a> Call<'a, '_> {
    #[inline]
    pub(super) fn argument(&mut self) -> Result<&'a [u8], Error> {
        self.arguments.next().ok_or_else(Error::syntax)
    }

    pub(super) fn update(&self, update: &Update<'_>) -> Result<store::Outcome, Error> {
        if self.redis.sessions.read(self.connection, |session| session.expects_transaction) {
            return Err(Error::new(
                "MULTI is not supported, so writes are refused until EXEC or DISCARD",
            ));
        }
        Ok(self.database.update(update)?)
    }

    pub(super) fn is_resp3(&self) -> bool {
        self.redis.sessions.read(self.connection, |session| session.is_resp3)
    }

    #[inline]
    pub(super) fn reply(&mut self) -> Writer<impl FnMut(&[u8])> {
        writer(self.response)
    }

    #[inline]
    pub(super) fn reply_value(&mut self, value: Option<&[u8]>) {
        match value {
            Some(value) => self.reply().bulk(value),
            None => {
                let is_resp3 = self.is_resp3();
                self.reply().null(is_resp3);
            }
        }
    }

    pub(super) fn reply_ok(&mut self) -> Outcome {
        self.reply().status("OK");
        Ok(())
    }
}

#[inline]
pub(super) fn writer(response: &mut Response<'_>) -> Writer<impl FnMut(&[u8])> {
    Writer::new(|bytes| response.append(bytes))
}

/// Whether `word` is `name`, in any letter case.
#[inline]
pub(super) fn is(word: &[u8], name: &str) -> bool {
    word.eq_ignore_ascii_case(name.as_bytes())
}

pub(super) fn integer(word: &[u8]) -> Result<i64, Error> {
    resp::integer(word).ok_or_else(Error::not_an_integer)
}
