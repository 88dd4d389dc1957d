//! Redis's commands. Replies, and the order in which errors are found, are those of Redis 7.0.

mod call;
mod connection;
mod cursors;
mod scans;
mod server;
mod sessions;
mod strings;

use std::time::Instant;

use concord::wire::resp::Command;
use concord::{Connection, Response};

use self::call::{Call, Error, Outcome};
use self::cursors::Cursors;
use self::sessions::Sessions;
use crate::store::{self, Store};

/// The version of Redis that this server imitates. Clients choose which features to use by it.
const REDIS_VERSION: &str = "7.0.0";

const ANY: usize = usize::MAX;

/// A command's name, its least and greatest number of arguments, and the function that runs it.
type Entry = (&'static str, usize, usize, fn(&mut Call<'_, '_>) -> Outcome);

/// The list is searched in order, so the most common commands come first.
const COMMANDS: &[Entry] = &[
    ("get", 1, 1, strings::get),
    ("set", 2, ANY, strings::set),
    ("mget", 1, ANY, strings::mget),
    ("mset", 2, ANY, strings::mset),
    ("del", 1, ANY, strings::del),
    ("exists", 1, ANY, strings::exists),
    ("incr", 1, 1, strings::increase),
    ("incrby", 2, 2, strings::increase),
    ("decr", 1, 1, strings::decrease),
    ("decrby", 2, 2, strings::decrease),
    ("scan", 1, ANY, scans::scan),
    ("range", 2, ANY, scans::range),
    ("keys", 1, 1, scans::keys),
    ("dbsize", 0, 0, scans::dbsize),
    ("ping", 0, 1, connection::ping),
    ("echo", 1, 1, connection::ping),
    ("info", 0, ANY, server::info),
    ("hello", 0, ANY, connection::hello),
    ("client", 1, ANY, connection::client),
    ("config", 1, ANY, server::config),
    ("select", 1, 1, connection::select),
    ("quit", 0, ANY, connection::quit),
    ("multi", 0, 0, connection::begin_transaction),
    ("exec", 0, 0, connection::end_transaction),
    ("discard", 0, 0, connection::end_transaction),
    ("post", 0, ANY, connection::hang_up_on_http),
    ("host:", 0, ANY, connection::hang_up_on_http),
];

/// What the commands keep besides the data.
pub(crate) struct Redis {
    sessions: Sessions,
    cursors: Cursors,
    started: Instant,
}

impl Redis {
    pub(crate) fn new() -> Self {
        Self { sessions: Sessions::default(), cursors: Cursors::new(), started: Instant::now() }
    }

    /// Runs one command. A client's mistake gets an error reply. An error of the store is returned instead,
    /// because part of the reply may have been written by then.
    pub(crate) fn answer(
        &self,
        store: &Store,
        connection: Connection,
        request: &[u8],
        response: &mut Response<'_>,
    ) -> Result<(), store::Error> {
        let outcome = match Command::new(request) {
            Ok(command) => run(&mut Call {
                redis: self,
                store,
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

fn run(call: &mut Call<'_, '_>) -> Outcome {
    let name = call.argument()?;
    let Some(&(name, least, most, run)) = COMMANDS.iter().find(|entry| call::is(name, entry.0))
    else {
        return Err(Error::about("unknown command", name));
    };
    if (least..=most).contains(&call.arguments.len()) { run(call) } else { Err(Error::arity(name)) }
}
