//! The commands that an operator runs against a cluster.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use concord_text::Table;
use serde::Serialize;

use crate::address::{Address, Id};
use crate::cluster::members::CHANGE_TIMEOUT;
use crate::cluster::recovery;
use crate::options::{ClusterOptions, Command};
use crate::peers::{Call, CallError, Client, Key, Refusal, Request, survey};
use crate::status::{Role, Status};

const JSON_VERSION: u32 = 1;
/// How long `remove` keeps trying.
const REMOVE_TIMEOUT: Duration = Duration::from_secs(10);

/// The members as the best informed node knows them, and what each says of itself.
struct View {
    best: Status,
    nodes: Vec<(Id, Address, Result<Status, String>)>,
}

#[derive(Serialize)]
struct Row {
    id: Id,
    address: Address,
    role: &'static str,
    term: Option<u64>,
    committed: Option<u64>,
    applied: Option<u64>,
    lag: Option<u64>,
    server: Option<&'static str>,
    problem: Option<String>,
}

/// Returns the status to exit with.
pub(crate) async fn run(command: Command) -> Result<u8> {
    match command {
        Command::Status { cluster, json } => status(&cluster, json).await,
        Command::Remove { id, cluster } => remove(&cluster, id).await.map(|()| 0),
        Command::Recover { log } => {
            let last = recovery::recover(&log).await?;
            let advice = "Start it as before, and then the others with empty logs.";
            writeln!(
                std::io::stdout(),
                "This node is now the only member, with the entries up to {last}. {advice}"
            )?;
            Ok(0)
        }
    }
}

async fn view(key: Key, options: &ClusterOptions) -> Result<View> {
    let mut answers = survey(key, options.peers.0.values().cloned()).await;
    let best_of = |answers: &[(Address, Result<Status, CallError>)]| {
        let statuses = answers.iter().filter_map(|(_, answer)| answer.as_ref().ok());
        statuses
            .max_by_key(|it| (it.has_leader, it.term, it.role == Role::Leader, it.committed))
            .cloned()
    };
    let Some(first) = best_of(&answers) else {
        let causes =
            answers.iter().filter_map(|(at, it)| Some(format!("{at}: {}", it.as_ref().err()?)));
        bail!("no node answers: {}", causes.collect::<Vec<_>>().join("; "));
    };
    let mut unasked: Vec<_> = first.members.iter().map(|member| member.address.clone()).collect();
    unasked.retain(|address| answers.iter().all(|(asked, _)| asked != address));
    answers.extend(survey(key, unasked).await);
    let best = best_of(&answers).unwrap_or(first);
    let mut places = best.peers.0.clone();
    places.extend(options.peers.0.clone());
    if !best.members.is_empty() {
        places = best.members.iter().map(|it| (it.member.id, it.address.clone())).collect();
    }
    let node = |(id, address): (Id, Address)| {
        let answer = match answers.iter().find(|(at, _)| *at == address).map(|(_, answer)| answer) {
            Some(Ok(it)) if it.cluster.is_some() && it.cluster != best.cluster => {
                Err("it is in another cluster".into())
            }
            Some(answer) => answer.as_ref().cloned().map_err(ToString::to_string),
            None => Err("it was not asked".into()),
        };
        (id, address, answer)
    };
    let nodes = places.into_iter().map(node).collect();
    Ok(View { best, nodes })
}

async fn status(options: &ClusterOptions, as_json: bool) -> Result<u8> {
    let View { best, nodes } = view(Key::read(&options.secret_file)?, options).await?;
    let row = |(id, address, answer): (Id, Address, Result<Status, String>)| {
        let status = answer.as_ref().ok();
        Row {
            id,
            address,
            role: status.map_or("unreachable", |it| it.role.name()),
            term: status.map(|it| it.term),
            committed: status.map(|it| it.committed),
            applied: status.map(|it| it.server.applied),
            lag: status.map(|it| best.committed.saturating_sub(it.server.applied)),
            server: status.map(|it| it.server.state.name()),
            problem: answer.err(),
        }
    };
    let rows: Vec<_> = nodes.into_iter().map(row).collect();
    let leader = (best.role == Role::Leader).then_some(best.member.id);
    let text = if as_json {
        let cluster = best.cluster.map(|cluster| format!("{cluster:016x}"));
        let all = serde_json::json!({ "version": JSON_VERSION, "cluster": cluster, "leader": leader, "nodes": rows });
        format!("{all:#}\n")
    } else {
        let cells = |row: Row| {
            let mut cells = vec![row.id.to_string(), row.address.to_string(), row.role.into()];
            let numbers = [row.term, row.committed, row.applied, row.lag];
            cells.extend(numbers.map(|number| number.map_or("-".into(), |it| it.to_string())));
            cells.push(row.server.map(Into::into).or(row.problem).unwrap_or_default());
            cells
        };
        let header = ["Id", "Address", "Role", "Term", "Committed", "Applied", "Lag", "Server"];
        Table::new(&header, 3..7, rows.into_iter().map(cells)).to_string()
    };
    std::io::stdout().write_all(text.as_bytes())?;
    ensure!(leader.is_some(), "the cluster has no leader that can be reached from here");
    Ok(0)
}

async fn remove(options: &ClusterOptions, id: Id) -> Result<()> {
    let (key, start) = (Key::read(&options.secret_file)?, Instant::now());
    let mut has_asked = false;
    loop {
        let View { best, nodes } = view(key, options).await?;
        let leader =
            nodes.iter().find(|node| best.role == Role::Leader && node.0 == best.member.id);
        let obstacle = if let (Some((_, address, _)), Some(cluster)) = (leader, best.cluster) {
            ensure!(
                has_asked || nodes.iter().any(|node| node.0 == id),
                "node {id} is not a member"
            );
            has_asked = true;
            let request = Request::To(cluster, best.member, Call::Remove(id));
            match Client::new(key).call_within(CHANGE_TIMEOUT, address, &request).await {
                Ok(()) => return Ok(writeln!(std::io::stdout(), "Node {id} has been removed.")?),
                Err(CallError::Refused(Refusal::ForGood(cause))) => bail!(cause),
                Err(error) => error.to_string(),
            }
        } else {
            "the cluster has no leader that can be reached from here".into()
        };
        let fate = if has_asked { "may not have been" } else { "was not" };
        ensure!(start.elapsed() < REMOVE_TIMEOUT, "node {id} {fate} removed: {obstacle}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
