//! Redis's commands. Replies, and the order in which errors are found, are those of Redis 7.0.

mod auth;
mod call;
mod connection;
mod cursors;
mod key_count;
mod scans;
mod server;
mod sessions;
mod strings;

use std::sync::Arc;
use std::time::Instant;

use concord::wire::resp::{Command, Resp};
use concord::{Connection, Response};

use self::call::{Call, Error, Outcome};
use self::cursors::Cursors;
use self::key_count::KeyCount;
use self::sessions::Sessions;
use crate::classes::Kind;
use crate::database::Database;
use crate::store::{self, Store};

/// The version of Redis that this server imitates. Clients choose which features to use by it.
const REDIS_VERSION: &str = "7.0.0";

const ANY: usize = usize::MAX;

/// A command's name, its class, its least and greatest number of arguments, and the function that runs it.
type Entry = (&'static str, Option<Kind>, usize, usize, fn(&mut Call<'_, '_>) -> Outcome);

/// The list is searched in order, so the most common commands come first. A command that reads the data must be a `Get` or a
/// `Scan`, because only those wait until a replica is up to date.
const COMMANDS: &[Entry] = &[
    ("get", Some(Kind::Get), 1, 1, strings::get),
    ("set", Some(Kind::Put), 2, ANY, strings::set),
    ("mget", Some(Kind::Get), 1, ANY, strings::mget),
    ("mset", Some(Kind::Put), 2, ANY, strings::mset),
    ("del", Some(Kind::Delete), 1, ANY, strings::del),
    ("exists", Some(Kind::Get), 1, ANY, strings::exists),
    ("type", Some(Kind::Get), 1, 1, strings::type_of),
    ("strlen", Some(Kind::Get), 1, 1, strings::strlen),
    ("incr", Some(Kind::Put), 1, 1, strings::increase),
    ("incrby", Some(Kind::Put), 2, 2, strings::increase),
    ("decr", Some(Kind::Put), 1, 1, strings::decrease),
    ("decrby", Some(Kind::Put), 2, 2, strings::decrease),
    ("scan", Some(Kind::Scan), 1, ANY, scans::scan),
    ("range", Some(Kind::Scan), 2, ANY, scans::range),
    ("keys", Some(Kind::Scan), 1, 1, scans::keys),
    ("dbsize", Some(Kind::Scan), 0, 0, scans::dbsize),
    ("ping", None, 0, 1, connection::ping),
    ("echo", None, 1, 1, connection::ping),
    ("info", None, 0, ANY, server::info),
    ("hello", None, 0, ANY, connection::hello),
    ("auth", None, 1, ANY, auth::auth),
    ("client", None, 1, ANY, connection::client),
    ("config", None, 1, ANY, server::config),
    ("select", None, 1, 1, connection::select),
    ("quit", None, 0, ANY, connection::quit),
    ("multi", None, 0, 0, connection::begin_transaction),
    ("exec", None, 0, 0, connection::end_transaction),
    ("discard", None, 0, 0, connection::end_transaction),
    ("post", None, 0, ANY, connection::hang_up_on_http),
    ("host:", None, 0, ANY, connection::hang_up_on_http),
];

/// What the commands keep besides the data.
pub(crate) struct Redis {
    password: Option<String>,
    sessions: Sessions,
    cursors: Cursors,
    key_count: KeyCount,
    started: Instant,
}

impl Redis {
    pub(crate) fn new(store: Arc<Store>, password: Option<String>) -> Self {
        Self {
            password,
            sessions: Sessions::default(),
            cursors: Cursors::new(),
            key_count: KeyCount::new(store),
            started: Instant::now(),
        }
    }

    /// Runs one command. A client's mistake gets an error reply. An error of the store is returned instead,
    /// because part of the reply may have been written by then.
    pub(crate) fn answer(
        &self,
        database: &Database,
        connection: Connection,
        request: &[u8],
        response: &mut Response<'_>,
    ) -> Result<(), store::Error> {
        let outcome = match Command::new(request) {
            Ok(command) => run(&mut Call {
                redis: self,
                database,
                store: database.store(),
                connection,
                arguments: command.words(),
                response,
            }),
            Err(error) => {
                response.close_connection();
                Err(Error::new(error.to_string()))
            }
        };
        match outcome {
            Ok(()) => {}
            Err(Error::Client { code, message }) => call::writer(response).error(code, &message),
            Err(Error::Store(error)) => return Err(error),
        }
        Ok(())
    }
}

pub(crate) fn classify(request: &[u8]) -> Option<Kind> {
    find(Resp::command_name(request))?.1
}

fn find(name: &[u8]) -> Option<&'static Entry> {
    COMMANDS.iter().find(|entry| call::is(name, entry.0))
}

fn run(call: &mut Call<'_, '_>) -> Outcome {
    let name = call.argument()?;
    let Some(&(name, kind, least, most, run)) = find(name) else {
        return Err(Error::about("unknown command", name));
    };
    if !(least..=most).contains(&call.arguments.len()) {
        return Err(Error::arity(name));
    }
    auth::check(call, name)?;
    match kind {
        Some(Kind::Get | Kind::Scan) => call.database.read(|_| run(call))?,
        _ => run(call),
    }
}
