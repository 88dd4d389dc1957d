//! What it costs a worker to learn that its quantum is over, by each mechanism. As in the paper's figure
//! 3.5, nothing is done about it: there is no switch. Prints one run as lines of JSON, for `scripts/bench`.

use std::hint::black_box;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use concord_net::synthetic::{FIRST_STATE, advance};
use core_affinity::CoreId;

const QUANTA_US: [u64; 6] = [1, 2, 5, 10, 25, 100];
/// A check comes after about 200 instructions, as in the paper.
const STEPS_PER_CHECK: u64 = 12;
/// Independent chains keep the core busy. In the gaps of a single one, any check would be free.
const CHAINS: usize = 4;
const CHECKS: u64 = 20_000;
/// The median counts, since the fastest run is one whose dispatcher was stalled.
const ROUNDS: usize = 60;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mechanism {
    None,
    Probe,
    Clock,
    Signal,
}

#[repr(align(128))]
struct Flag(AtomicBool);

/// Set by the dispatcher, and cleared by the worker when it has noticed.
static PENDING: Flag = Flag(AtomicBool::new(false));
static IS_RUNNING: Flag = Flag(AtomicBool::new(false));

extern "C" fn on_signal(_: libc::c_int) {
    PENDING.0.store(false, Relaxed);
}

#[inline(never)]
fn work(check: impl Fn()) -> Duration {
    let (start, mut states) = (Instant::now(), black_box([FIRST_STATE; CHAINS]));
    for _ in 0..CHECKS {
        for _ in 0..STEPS_PER_CHECK {
            states = states.map(|state| advance(state, 1));
        }
        check();
    }
    black_box(states);
    start.elapsed()
}

/// The next quantum starts when the worker has noticed the last one's end.
fn dispatch(mechanism: Mechanism, quantum: Duration, worker: libc::pthread_t) {
    let mut since = Instant::now();
    while IS_RUNNING.0.load(Relaxed) {
        if since.elapsed() < quantum || matches!(mechanism, Mechanism::None | Mechanism::Clock) {
            continue;
        }
        PENDING.0.store(true, Relaxed);
        if mechanism == Mechanism::Signal {
            // SAFETY: the worker is the main thread, which outlives this one.
            unsafe { libc::pthread_kill(worker, libc::SIGUSR1) };
        }
        while PENDING.0.load(Relaxed) && IS_RUNNING.0.load(Relaxed) {
            std::hint::spin_loop();
        }
        since = Instant::now();
    }
}

fn time(mechanism: Mechanism, quantum: Duration, dispatcher: CoreId) -> Duration {
    // SAFETY: it has no preconditions.
    let worker = unsafe { libc::pthread_self() };

    thread::scope(|scope| {
        scope.spawn(|| {
            core_affinity::set_for_current(dispatcher);
            IS_RUNNING.0.store(true, Relaxed);
            dispatch(mechanism, quantum, worker);
        });
        while !IS_RUNNING.0.load(Relaxed) {
            thread::yield_now();
        }
        let elapsed = match mechanism {
            Mechanism::None | Mechanism::Signal => work(|| {}),
            Mechanism::Probe => work(|| {
                if PENDING.0.load(Relaxed) {
                    PENDING.0.store(false, Relaxed);
                }
            }),
            // SAFETY: every x86-64 processor has the instruction.
            Mechanism::Clock => work(|| _ = black_box(unsafe { std::arch::x86_64::_rdtsc() })),
        };
        IS_RUNNING.0.store(false, Relaxed);
        elapsed
    })
}

fn main() -> Result<()> {
    let [worker, dispatcher, ..] =
        core_affinity::get_core_ids().context("cannot list the cores")?[..]
    else {
        bail!("this needs two cores");
    };
    core_affinity::set_for_current(worker);
    // SAFETY: the handler only stores to an atomic.
    unsafe { libc::signal(libc::SIGUSR1, on_signal as extern "C" fn(libc::c_int) as usize) };
    for micros in QUANTA_US {
        let mut runs = [Mechanism::None, Mechanism::Probe, Mechanism::Clock, Mechanism::Signal]
            .map(|one| (one, Vec::new()));
        for _ in 0..ROUNDS {
            for (mechanism, times) in &mut runs {
                let quantum = Duration::from_micros(micros);
                // In a virtual machine, the run after one with signals can be a fifth faster. So all
                // follow the same kind of run.
                time(Mechanism::None, quantum, dispatcher);
                times.push(time(*mechanism, quantum, dispatcher));
            }
        }
        let [plain, others @ ..] =
            runs.map(|(_, mut times)| *times.select_nth_unstable(ROUNDS / 2).1);
        for (name, time) in ["Probes", "`rdtsc`", "Signals"].into_iter().zip(others) {
            let percent = 100.0 * (time.div_duration_f64(plain) - 1.0);
            println!(r#"{{"row": "{name}", "column": "{micros} µs", "value": {percent:.0}}}"#);
        }
    }
    Ok(())
}
