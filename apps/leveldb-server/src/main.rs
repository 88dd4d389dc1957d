//! A key-value server around Google's LevelDB, which is compiled with probes but not modified.

mod classes;
mod database;
mod native;
mod redis;
mod store;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use bytesize::ByteSize;
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use concord::fast_path::FastPath;
use concord::wire::resp::Resp;
use concord::{Address, Connection, Fields, Handler, MetricsPage, Response};
use concord_text::text_file;

use crate::database::Database;
use crate::redis::Redis;
use crate::store::{Directory, HotKeys, Mode, Store};

const DEFAULT_DATA: &str = "concord-data";

/// Serves LevelDB to Redis clients, and over Concord's native protocol.
#[derive(Parser)]
#[command(version, after_help = "Example:\n  concord-leveldb --resp 6379 --data ./db")]
struct Arguments {
    /// Speak Redis's protocol at PORT on loopback, or at HOST:PORT. May be repeated
    #[arg(long, value_name = "ADDR")]
    resp: Vec<Address>,

    /// The LevelDB directory, made if missing [default: ./concord-data, but a replay is --temporary]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,

    /// Keep the database in /dev/shm or $TMPDIR, and lose it when the server stops
    #[arg(long, conflicts_with_all = ["data", "sync"])]
    temporary: bool,

    /// Acknowledge a write only once it is on the disk, so that it survives a loss of power
    #[arg(long)]
    sync: bool,

    /// Make Redis clients give the password in this file, with AUTH
    #[arg(long, value_name = "FILE", requires = "resp", conflicts_with = "hot_keys")]
    password_file: Option<PathBuf>,

    /// Turn a replica's database into an ordinary one, which its cluster does not take back, and exit
    #[arg(long, requires = "data")]
    detach: bool,

    /// Memory for values that Redis's GET has read lately, or 0 for none
    #[arg(long, value_name = "SIZE", default_value = "32MiB", value_parser = cache_size)]
    cache: usize,

    /// Answer GETs of up to this many of the most read keys on the fast path, without queueing them
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u32).range(..=1 << 20))]
    hot_keys: u32,

    #[command(flatten)]
    runtime: concord::Options,
}

fn cache_size(text: &str) -> Result<usize, String> {
    match text.parse::<ByteSize>()?.0 {
        bytes @ (0 | 0x10_0000..=0x10_0000_0000) => Ok(bytes as usize),
        _ => Err("it must be 0, or from 1MiB to 64GiB".into()),
    }
}

struct Server {
    database: Database,
    redis: Redis,
}

impl Handler for Server {
    type Local = ();

    fn setup_worker(&self) {}

    fn handle(&self, _: &mut (), request: &[u8], response: &mut Response<'_>) {
        let result = match response.connection().filter(|connection| connection.listener() > 0) {
            Some(connection) => {
                self.redis.answer(&self.database, connection, request, response).map_err(Into::into)
            }
            None => native::answer(&self.database, request, response),
        };
        if let Err(error) = result {
            response.fail(error);
        }
    }

    fn classify(&self, request: &[u8], connection: Option<Connection>) -> Option<usize> {
        let is_redis = connection.is_some_and(|connection| connection.listener() > 0);
        let kind = if is_redis { redis::classify(request) } else { native::classify(request) };
        kind.map(|kind| kind as usize)
    }

    fn describe(&self, request: &[u8], fields: &mut Fields) {
        native::describe(request, fields);
    }

    fn report_metrics(&self, page: &mut MetricsPage) {
        page.gauge(
            "concord_leveldb_writes_stopped",
            "1 while writes are refused because one has failed, as on a full disk.",
            f64::from(self.database.store().write_failure().is_some()),
        );
    }
}

/// By default glibc spreads the contexts over eight arenas for each core. An arena keeps the most memory that
/// it has ever held, and sooner or later that is a whole LevelDB memtable.
fn use_one_malloc_arena_per_core() {
    if std::env::var_os("MALLOC_ARENA_MAX").is_none()
        && let Ok(cores) = std::thread::available_parallelism()
    {
        // SAFETY: no other thread exists yet.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, cores.get() as libc::c_int) };
    }
}

fn announce(directory: &Directory) {
    let fate = if directory.is_temporary() { ", and is lost when the server stops" } else { "" };
    eprintln!("the database is in {}{fate}", directory.path().display());
}

fn refuse(message: &str) -> ! {
    Arguments::command().error(ErrorKind::ArgumentConflict, message).exit()
}

fn detach_database(data: Option<&Path>) -> ExitCode {
    match store::detach(data.expect("clap requires it")) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn main() -> ExitCode {
    use_one_malloc_arena_per_core();
    let Arguments {
        resp,
        data,
        temporary,
        sync,
        password_file,
        detach,
        cache,
        hot_keys,
        mut runtime,
    } = Arguments::parse();
    let mode = if concord_replication::has_sidecar() { Mode::Replica } else { Mode::Alone };
    if password_file.is_some() && runtime.has_listeners() {
        refuse("--password-file guards only --resp, so --tcp and --udp would leave the data open");
    }
    if mode == Mode::Replica && (hot_keys > 0 || detach) {
        refuse(
            "a replica can have neither --hot-keys, which could answer with stale values, nor --detach",
        );
    }
    if detach {
        return detach_database(data.as_deref());
    }
    let cache_bytes = if resp.is_empty() { 0 } else { cache };
    let mut hot = None;
    if hot_keys > 0 {
        let fast_path = FastPath::new();
        hot = Some(
            HotKeys::new(&fast_path, hot_keys as usize).expect("the flag is within the limits"),
        );
        runtime = runtime.fast_path(&fast_path);
    }
    let options = resp
        .into_iter()
        .fold(runtime.classes(classes::all()), |options, address| options.listen(address, Resp));
    let has_clients = options.has_listeners();
    let data = data.or_else(|| (has_clients && !temporary).then(|| DEFAULT_DATA.into()));
    if sync && data.is_none() {
        refuse("--sync needs --data, or an address to serve");
    }
    let setup = || {
        let password = password_file.as_deref().map(text_file::read_secret).transpose()?;
        // A replica's writes are on the disk already, in the log.
        let sync = sync && mode == Mode::Alone;
        let store = Store::open(Directory::claim(data.as_deref())?, mode, sync, cache_bytes, hot)?;
        if has_clients {
            announce(store.directory());
        }
        let redis = Redis::new(store.clone(), password);
        Ok::<_, Box<dyn Error>>(Server { database: Database::new(store, mode)?, redis })
    };
    match concord::serve(&options, setup) {
        Ok(_) => ExitCode::SUCCESS,
        Err(error) => error.report(),
    }
}
