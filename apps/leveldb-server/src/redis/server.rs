//! The commands that describe the server.

use concord::wire::resp::Pattern;

use super::call::{Call, Error, Outcome, is};
use super::{REDIS_VERSION, scans};
use crate::store::Store;

/// CONFIG GET. It reports only those of Redis's settings that have a real equivalent in this server.
pub(super) fn config(call: &mut Call<'_, '_>) -> Outcome {
    let subcommand = call.argument()?;
    if !is(subcommand, "get") || call.arguments.len() == 0 {
        return Err(Error::subcommand(subcommand));
    }
    let fsync = if call.store.is_synced() { "always" } else { "no" };
    let directory = call.store.directory();
    let path = directory.path().to_string_lossy();
    let mut settings = vec![
        ("appendfsync", fsync),
        ("appendonly", if directory.is_temporary() { "no" } else { "yes" }),
        ("databases", "1"),
        ("dir", &path),
        ("save", ""),
    ];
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

/// INFO's persistence section. Monitoring tools watch the status of Redis's append-only file, so LevelDB's
/// log is reported as that file.
fn persistence(store: &Store) -> String {
    let status = store.write_failure().map_or("ok".into(), |failure| {
        format!("err\r\nlast_write_error:{}", failure.cause.escape_debug())
    });
    let is_lasting = u8::from(!store.directory().is_temporary());
    format!("loading:0\r\naof_enabled:{is_lasting}\r\naof_last_write_status:{status}\r\n")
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
        ("Persistence", persistence(call.store)),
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
    // Plain INFO leaves out the keyspace. Counting keys reads the whole database, and clients send INFO just
    // to check a connection.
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
