//! The commands about the connection itself.

use concord::wire::resp;

use super::call::{Call, Error, Outcome, integer, is};
use super::{REDIS_VERSION, auth};

const MAX_NAME: usize = 1024;

pub(super) fn ping(call: &mut Call<'_, '_>) -> Outcome {
    match call.arguments.next() {
        Some(message) => call.reply().bulk(message),
        None => call.reply().status("PONG"),
    }
    Ok(())
}

pub(super) fn quit(call: &mut Call<'_, '_>) -> Outcome {
    call.response.close_connection();
    call.reply_ok()
}

/// Closes a connection that speaks HTTP. Otherwise a web page could make a browser post commands to a server
/// on loopback.
pub(super) fn hang_up_on_http(call: &mut Call<'_, '_>) -> Outcome {
    call.response.close_connection();
    Ok(())
}

pub(super) fn select(call: &mut Call<'_, '_>) -> Outcome {
    match integer(call.argument()?)? {
        0 => call.reply_ok(),
        _ => Err(Error::new("DB index is out of range")),
    }
}

/// Refuses MULTI, and every write until EXEC or DISCARD. Clients send a whole transaction before they read
/// any reply. If only MULTI were refused, the writes would take effect one by one, while the client reported
/// a failure.
pub(super) fn begin_transaction(call: &mut Call<'_, '_>) -> Outcome {
    call.redis.sessions.change(call.connection, |session| session.expects_transaction = true);
    Err(Error::new("MULTI is not supported: use MSET, or a pipeline without a transaction"))
}

pub(super) fn end_transaction(call: &mut Call<'_, '_>) -> Outcome {
    let had_begun = call
        .redis
        .sessions
        .change(call.connection, |session| std::mem::take(&mut session.expects_transaction));
    Err(Error::new(if had_begun {
        "transactions are not supported, and nothing since MULTI was written"
    } else {
        "transactions are not supported, and there was no MULTI"
    }))
}

pub(super) fn hello(call: &mut Call<'_, '_>) -> Outcome {
    let is_resp3 = match call.arguments.next().map(resp::integer) {
        None => call.is_resp3(),
        Some(Some(version @ (2 | 3))) => version == 3,
        Some(Some(_)) => {
            return Err(Error::Client {
                code: "NOPROTO",
                message: "unsupported protocol version".into(),
            });
        }
        Some(None) => return Err(Error::new("Protocol version is not an integer or out of range")),
    };
    let mut name = None;
    while let Some(option) = call.arguments.next() {
        if is(option, "auth") {
            let (user, password) = (call.argument()?, call.argument()?);
            auth::log_in(call, user, password)?;
        } else if is(option, "setname") {
            name = Some(checked_name(call.argument()?)?);
        } else {
            return Err(Error::unsupported(option));
        }
    }
    auth::require(call)?;
    call.redis.sessions.change(call.connection, |session| {
        session.is_resp3 = is_resp3;
        name.into_iter().for_each(|name| name.clone_into(&mut session.name));
    });
    let numbers = [("proto", if is_resp3 { 3 } else { 2 }), ("id", call.connection.id() as i64)];
    let mut reply = call.reply();
    reply.map(7, is_resp3);
    for word in ["server", "redis", "version", REDIS_VERSION] {
        reply.bulk(word.as_bytes());
    }
    for (name, number) in numbers {
        reply.bulk(name.as_bytes());
        reply.integer(number);
    }
    for word in ["mode", "standalone", "role", "master", "modules"] {
        reply.bulk(word.as_bytes());
    }
    reply.array(0);
    Ok(())
}

pub(super) fn client(call: &mut Call<'_, '_>) -> Outcome {
    let (subcommand, sessions, connection) =
        (call.argument()?, &call.redis.sessions, call.connection);
    match call.arguments.len() {
        0 if is(subcommand, "id") => call.reply().integer(connection.id() as i64),
        0 if is(subcommand, "getname") => {
            let name = sessions.read(connection, |session| session.name.clone());
            call.reply_value((!name.is_empty()).then_some(&name));
        }
        // The label is ignored: only CLIENT LIST would show it, and this server lacks that command.
        2 if is(subcommand, "setinfo") => match call.argument()? {
            label if is(label, "lib-name") || is(label, "lib-ver") => call.reply_ok()?,
            label => return Err(Error::unsupported(label)),
        },
        1 if is(subcommand, "setname") => {
            let name = checked_name(call.argument()?)?;
            sessions.change(connection, |session| name.clone_into(&mut session.name));
            call.reply_ok()?;
        }
        _ => return Err(Error::subcommand(subcommand)),
    }
    Ok(())
}

fn checked_name(name: &[u8]) -> Result<&[u8], Error> {
    if name.len() > MAX_NAME {
        Err(Error::new(format!("Client names can have at most {MAX_NAME} bytes.")))
    } else if !name.iter().all(u8::is_ascii_graphic) {
        Err(Error::new("Client names cannot contain spaces, newlines or special characters."))
    } else {
        Ok(name)
    }
}
