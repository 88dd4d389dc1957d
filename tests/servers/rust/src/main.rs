//! Handlers for the system tests. A request is a scenario's name and a number. A scenario that
//! checks something panics if it does not hold.

mod allocator;
mod client;
mod framing;
mod gate;
mod leveldb;
mod locks;
mod rules;
mod stuck;
mod thread_state;

use std::hint::black_box;
use std::io::Write;
use std::process::ExitCode;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use concord::{Handler, Response};

#[derive(Default)]
struct Scenarios {
    store: leveldb::Store,
}

impl Handler for Scenarios {
    type Local = ();

    fn setup_worker(&self) {}

    fn handle(&self, _: &mut (), request: &[u8], response: &mut Response<'_>) {
        let (scenario, number) = str::from_utf8(request).unwrap().split_once(' ').unwrap();
        let number = number.trim_end().parse().unwrap();
        let reply = match scenario {
            "fibonacci" => fibonacci_and_moves(number, false),
            "until-moved" => fibonacci_and_moves(number, true),
            "fill" => "x".repeat(number as usize),
            "panic" => panic!("number {number}"),
            "allocator" => allocator::churn(number).to_string(),
            "leveldb" => self.store.check_against_model(number).to_string(),
            _ => [
                thread_state::run,
                locks::run,
                stuck::run,
                gate::run,
                framing::run,
                rules::run,
                client::run,
            ]
            .iter()
            .find_map(|run| run(scenario, number))
            .expect("there is such a scenario")
            .to_string(),
        };
        let _ = response.write_all(reply.as_bytes());
        if request.ends_with(b"\n") {
            response.append(b"\n");
        }
    }
}

fn fibonacci(n: u64) -> u64 {
    if n < 2 { n } else { black_box(fibonacci(n - 1)) + fibonacci(n - 2) }
}

/// Passes a few dozen probes.
fn dawdle() {
    black_box(fibonacci(black_box(8)));
}

/// The sum of the first `count` Fibonacci numbers, and how often the kernel thread changed. With `until_moved`, it
/// works that out again and again, until some request has seen such a change.
fn fibonacci_and_moves(count: u64, until_moved: bool) -> String {
    // rustix asks the kernel itself, where glibc's `gettid` would give the request's own id.
    let thread = rustix::thread::gettid;
    static ALL_MOVES: AtomicU32 = AtomicU32::new(0);
    let (mut moves, mut last) = (0, thread());
    loop {
        let mut sum = 0;
        for n in 0..count {
            sum += fibonacci(n);
            moves += u32::from(std::mem::replace(&mut last, thread()) != last);
        }
        if ALL_MOVES.fetch_add(moves, Relaxed) + moves > 0 || !until_moved {
            return format!("{sum} {moves}");
        }
    }
}

fn main() -> ExitCode {
    let mut options: concord::Options = clap::Parser::parse();
    if let Ok(order) = std::env::var("FRAME_LINES") {
        framing::log_panics_under_a_lock();
        options = options.tcp_framing(framing::Lines { is_in_order: order == "in-order" });
    }
    let has_rules = std::env::var_os("FAST_PATH").is_some();
    if has_rules {
        rules::set_all();
        options = options.fast_path(&rules::FAST_PATH);
    }
    let result = concord::serve(&options, || {
        if std::env::var_os("SET_UP_UNTIL_EOF").is_some() {
            std::io::read_to_string(std::io::stdin())?;
        }
        std::io::Result::Ok(Scenarios::default())
    });
    if has_rules {
        eprintln!("key 101 has {:?} hits", rules::run("key-hits", 101));
    }
    result.map_or_else(|error| error.report(), |_| ExitCode::SUCCESS)
}
