//! The commands about the connection and the server, which clients send as they connect.

use concord_net::resp::{self, Pattern};

use super::call::{Call, Error, Outcome, integer, is};
use super::scans;

/// The Redis whose behaviour this follows. Clients choose features by it.
const REDIS_VERSION: &str = "7.0.0";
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

/// Otherwise a web page could have a browser post commands to a server on loopback.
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

/// Clients send a whole transaction before they read any reply. Refusing only MULTI would run its
/// commands one by one, while the client reports that it failed.
pub(super) fn begin_transaction(call: &mut Call<'_, '_>) -> Outcome {
    call.redis.sessions.change(call.connection, |session| session.expects_transaction = true);
    Err(Error::new("MULTI is not supported: use MSET, or a pipeline without a transaction"))
}

pub(super) fn end_transaction(call: &mut Call<'_, '_>) -> Outcome {
    let sessions = &call.redis.sessions;
    Err(Error::new(
        match sessions
            .change(call.connection, |session| std::mem::take(&mut session.expects_transaction))
        {
            true => "transactions are not supported, and nothing since MULTI was written",
            false => "transactions are not supported, and there was no MULTI",
        },
    ))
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
        if !is(option, "setname") {
            return Err(Error::unsupported(option));
        }
        name = Some(checked_name(call.argument()?)?);
    }
    call.redis.sessions.change(call.connection, |session| {
        session.is_resp3 = is_resp3;
        name.into_iter().for_each(|name| name.clone_into(&mut session.name));
    });
    let numbers = [("proto", if is_resp3 { 3 } else { 2 }), ("id", call.connection.id() as i64)];
    let mut reply = call.reply();
    reply.map(7, is_resp3);
    ["server", "redis", "version", REDIS_VERSION]
        .iter()
        .for_each(|word| reply.bulk(word.as_bytes()));
    for (name, number) in numbers {
        reply.bulk(name.as_bytes());
        reply.integer(number);
    }
    ["mode", "standalone", "role", "master", "modules"]
        .iter()
        .for_each(|word| reply.bulk(word.as_bytes()));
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
        // It only labels the connection for CLIENT LIST, which there is none of.
        2 if is(subcommand, "setinfo") => match call.argument()? {
            label if is(label, "lib-name") || is(label, "lib-ver") => call.reply_ok()?,
            label => return Err(Error::unsupported(label)),
        },
        1 if is(subcommand, "setname") => {
            let name = checked_name(call.argument()?)?;
            sessions.change(connection, |session| name.clone_into(&mut session.name));
            call.reply_ok()?;
        }
        _ => {
            return Err(Error::about(
                "unknown subcommand or wrong number of arguments for",
                subcommand,
            ));
        }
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

/// Gives only the settings that have a true counterpart here.
pub(super) fn config(call: &mut Call<'_, '_>) -> Outcome {
    let subcommand = call.argument()?;
    if !is(subcommand, "get") || call.arguments.len() == 0 {
        return Err(Error::about(
            "unknown subcommand or wrong number of arguments for",
            subcommand,
        ));
    }
    let fsync = if call.store.is_synced() { "always" } else { "no" };
    let mut settings =
        vec![("appendfsync", fsync), ("appendonly", "yes"), ("databases", "1"), ("save", "")];
    settings.retain(|(name, _)| {
        call.arguments
            .clone()
            .any(|pattern| Pattern::new(&pattern.to_ascii_lowercase()).matches(name.as_bytes()))
    });
    let is_resp3 = call.is_resp3();
    let mut reply = call.reply();
    reply.map(settings.len(), is_resp3);
    settings
        .iter()
        .flat_map(|&(name, value)| [name, value])
        .for_each(|word| reply.bulk(word.as_bytes()));
    Ok(())
}

pub(super) fn info(call: &mut Call<'_, '_>) -> Outcome {
    const GROUPS: [&str; 3] = ["default", "all", "everything"];
    let server = format!(
        "redis_version:{REDIS_VERSION}\r\nserver_name:concord-leveldb\r\nconcord_version:{}\r\n\
         redis_mode:standalone\r\nprocess_id:{}\r\nuptime_in_seconds:{}\r\n",
        env!("CARGO_PKG_VERSION"),
        std::process::id(),
        call.redis.started.elapsed().as_secs()
    );
    let mut sections = vec![
        ("Server", server),
        ("Persistence", "loading:0\r\n".into()),
        ("Replication", "role:master\r\nconnected_slaves:0\r\n".into()),
        ("Cluster", "cluster_enabled:0\r\n".into()),
        ("Keyspace", String::new()),
    ];
    let names = |word, title| is(word, title) || GROUPS.iter().any(|group| is(word, group));
    let mut asked = call.arguments.clone();
    if let Some(unknown) = asked.find(|word| !sections.iter().any(|(title, _)| names(word, title)))
    {
        return Err(Error::about("unsupported INFO section", unknown));
    }
    // Counting keys reads the whole database, which a client that only says hello has not asked for.
    let is_asked = |title: &'static str| match call.arguments.len() {
        0 => title != "Keyspace",
        _ => call.arguments.clone().any(|word| names(word, title)),
    };
    sections.retain(|&(title, _)| is_asked(title));
    if let Some(("Keyspace", text)) = sections.last_mut()
        && let keys @ 1.. = scans::count_keys(call)?
    {
        *text = format!("db0:keys={keys},expires=0,avg_ttl=0\r\n");
    }
    let texts: Vec<_> =
        sections.iter().map(|(title, text)| format!("# {title}\r\n{text}")).collect();
    let is_resp3 = call.is_resp3();
    call.reply().text(&texts.join("\r\n"), is_resp3);
    Ok(())
}
