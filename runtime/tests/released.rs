//! The released Rust API. Add to this file when the API grows, and never change what is in it: if it stops compiling,
//! so do users' programs.

#![allow(clippy::type_complexity, reason = "the types are the point")]

use std::alloc::{GlobalAlloc, System};
use std::any::Any;
use std::fmt::Debug;
use std::hash::Hash;
use std::io;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::str::FromStr;
use std::time::Duration;

use concord::fast_path::{self, Call, FastPath, Hits, Key, Map, Rule, Verdict};
use concord::*;

/// Has only the required items.
struct Least;

impl Handler for Least {
    type Local = std::rc::Rc<()>;

    fn setup_worker(&self) -> Self::Local {
        ().into()
    }

    fn handle(&self, _: &mut Self::Local, _: &[u8], _: &mut Response<'_>) {}
}

impl Framing for Least {
    fn frame(&self, _: &[u8], _: &mut Progress) -> Frame {
        Frame::Partial
    }

    fn refuse(&self, refusal: &Refusal<'_>, _: &mut dyn io::Write) -> io::Result<()> {
        let _: (Reason, &str, &[u8]) = (refusal.reason, refusal.message, refusal.request);
        Ok(())
    }
}

macro_rules! implements {
    ($($type:ty: [$($bounds:tt)*];)*) => {$(
        const _: fn() = || {
            fn check<T: $($bounds)*>() {}
            check::<$type>();
        };
    )*};
}

implements! {
    Address: [Copy + Debug + Eq + Send + Sync + FromStr<Err = String> + From<SocketAddr>];
    Connection: [Copy + Debug + Eq + Hash + Send + Sync];
    Error: [std::error::Error + Send + Sync];
    Frame: [Copy + Debug + Eq];
    Job<u8>: [Future<Output = Result<u8, JobError>> + Debug + Send + Sync + Unpin];
    JobError: [std::error::Error + Send + Sync];
    NoPreempt<System>: [GlobalAlloc + Debug + Default];
    Options: [clap::Parser + clap::Args + Clone + Debug + Default + Send + Sync];
    QueueFull: [std::error::Error + Copy + Eq + Send + Sync];
    Reason: [Copy + Debug + Eq];
    Response<'static>: [io::Write + Debug + Send];
    Runtime: [Debug + Send + Sync];
    Stats: [Clone + Debug + Send + Sync];
    fast_path::Error: [std::error::Error + Clone + Eq + Send + Sync];
    FastPath: [Clone + Debug + Default + Send + Sync];
    Hits: [Copy + Debug + Default + Eq];
    Key: [Copy + Debug + Eq];
    Map: [Clone + Debug + Send + Sync];
    Rule: [Clone + Debug + Send + Sync];
    Verdict<'static>: [Copy + Debug + Eq];
}

const _: fn() = || {
    let _: fn(fn() -> Least) -> ExitCode = concord::main;
    let _: fn(&Options, fn() -> Result<Least, String>) -> Result<Stats, Error> = serve;
    let _: (fn(&Error) -> u8, fn(&Error) -> ExitCode) = (Error::exit_status, Error::report);
    let _: fn(&Least, &[u8], &mut Fields) = Least::describe;
    let _: for<'a> fn(&'a mut Fields, &str, &str) -> &'a mut Fields = Fields::kind;
    let _: for<'a> fn(&'a mut Fields, &str, u64) -> &'a mut Fields = Fields::number;

    let _: fn(&Response<'static>) -> Option<Connection> = Response::connection;
    let _: fn(&mut Response<'static>) = Response::close_connection;
    let _: fn(&Response<'static>) -> bool = Response::has_failed;
    let _: fn(&Response<'static>) -> usize = Response::room;
    let _: fn(&mut Response<'static>, &[u8]) = Response::append;
    let _: fn(&mut Response<'static>, u8) = Response::fail;
    let _: fn(Connection) -> u64 = Connection::id;
    let _: [fn(Connection) -> usize; 2] = [Connection::index, Connection::listener];

    let _: (fn(&Least) -> bool, fn(&Least, &[u8]) -> bool) = (Least::is_in_order, Least::may_shed);
    let _: (Progress, [Frame; 3]) =
        ([0_usize; 2], [Frame::Request(1_usize), Frame::Skip(1_usize), Frame::Invalid("")]);
    let _ = [
        Reason::Failed,
        Reason::Overloaded,
        Reason::TooLarge,
        Reason::Invalid,
        Reason::TooManyConnections,
    ];
    let _: fn(Reason, &'static [u8], &'static [u8]) -> Refusal<'static> = Refusal::new;

    let _: [fn(Options, usize) -> Options; 7] = [
        Options::workers,
        Options::dispatchers,
        Options::contexts,
        Options::stack_size,
        Options::max_request,
        Options::max_response,
        Options::queue,
    ];
    let _: fn(Options, Vec<usize>) -> Options = Options::cores;
    let _: fn(Options, Option<Duration>) -> Options = Options::quantum;
    let _: fn(Options, Least) -> Options = Options::tcp_framing;
    let _: fn(Options, Address, Least) -> Options = Options::listen;
    let _: fn(Options, &FastPath) -> Options = Options::fast_path;

    let _: fn(&Options) -> Result<Runtime, Error> = Runtime::start;
    let _: fn(&Runtime, fn() -> u8) -> Job<u8> = Runtime::spawn;
    let _: fn(&Runtime, fn()) -> Result<(), QueueFull> = Runtime::try_execute;
    let _: fn(&Runtime) -> Stats = Runtime::stats;
    let _: fn(JobError) -> Option<Box<dyn Any + Send>> = JobError::into_panic;
    let _: fn(Stats) -> [u64; 6] =
        |all| [all.completed, all.failed, all.rejected, all.panicked, all.stuck, all.preemptions];
    let _: fn(&Stats, f64) -> Option<Duration> = Stats::preemption_lateness;

    let _: fn(fn() -> u8) -> u8 = blocking;
    let _: (fn(Duration), fn() -> NoPreemptGuard) = (hint_service_time, no_preempt);
    let _ = NoPreempt(System);
    no_probes! { fn _plain() {} }

    let _: fn() -> FastPath = FastPath::new;
    let _: fn(&FastPath, &str, Rule) -> Result<(), fast_path::Error> = FastPath::set;
    let _: fn(&FastPath, &str) -> bool = FastPath::remove;
    let _: fn(&FastPath, usize) -> Result<Map, fast_path::Error> = FastPath::map;
    let _: fn(&FastPath) -> Vec<String> = FastPath::names;
    let _: fn(&FastPath, &str) -> Option<Hits> = FastPath::hits;
    let _: fn(Hits) -> [u64; 5] =
        |hits| [hits.answered, hits.dropped, hits.passed, hits.reset, hits.in_kernel];
    let _: fn(&Map, &[u8], Verdict<'_>) -> Result<(), fast_path::Error> = Map::insert;
    let _: (fn(&Map, &[u8]) -> bool, fn(&Map, &[u8]) -> Option<u64>) = (Map::remove, Map::hits);
    let _: fn(Verdict<'_>) -> Rule = Rule::always;
    let _: fn(&Map, Key, Verdict<'_>) -> Rule = Rule::look_up;
    let _: fn(fn(Call<'_>) -> Verdict<'_>) -> Rule = Rule::call;
    let _: (fn(Rule, u16) -> Rule, fn(Rule, u16, &[u8]) -> Rule) = (Rule::on_port, Rule::when);
    let _: (fn(Rule, usize) -> Rule, fn(Call<'_>) -> usize) =
        (Rule::on_listener, |call| call.listener);
    let _: fn(Call<'_>) -> (&[u8], &mut [u8]) = |call| (call.request, call.room);
    let _: fn(&Call<'static>, &Map, &[u8]) -> Option<Verdict<'static>> = Call::look_up;
    let _ = [Verdict::Answer(b""), Verdict::Drop, Verdict::Pass, Verdict::Reset];
    let _ = [
        Key::Rest { offset: 0_u16 },
        Key::Fixed { offset: 0_u16, len: 0_u16 },
        Key::Until { offset: 0_u16, delimiter: 0_u8 },
    ];
};

#[test]
fn provided_methods_keep_their_defaults() {
    assert!(Least.is_in_order() && Least.may_shed(b""));
}
