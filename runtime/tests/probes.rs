//! Preemption, waiting and the watchdog, with probes that are written out by hand. So these need no compiler pass, and
//! run with the runtime's debug assertions on.

use std::cell::Cell;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::time::Duration;

use clap::Parser;
use concord::{Options, Runtime};
use concord_abi::offset;

/// No test takes nearly this long unless it hangs.
const HANG: Duration = Duration::from_secs(60);

/// A pacing probe, as the pass would emit it. The slow path keeps every register that the C convention does.
#[inline(never)]
fn probe() {
    // SAFETY: the fields are those of the ABI, and the slow path is installed before a signal byte is ever set.
    unsafe {
        std::arch::asm!(
            "movzx eax, byte ptr fs:[{pacing}]",
            "sub dword ptr fs:[{countdown}], eax",
            "jns 2f",
            "call qword ptr fs:[{slow_path}]",
            "2:",
            pacing = const offset::PACING,
            countdown = const offset::COUNTDOWN,
            slow_path = const offset::SLOW_PATH,
            clobber_abi("C"),
        );
    }
}

fn spin_until(flag: &AtomicBool) {
    while !flag.load(SeqCst) {
        probe();
    }
}

/// No request looks again by itself, so a wake that is lost hangs its test.
fn start(flags: &str) -> Runtime {
    let flags = format!("test --contexts 16 --no-rechecks {flags}");
    Runtime::start(&Options::parse_from(flags.split_whitespace())).unwrap()
}

/// Runs `job` for each number below `count`, all at once, and stops the runtime. Returns its totals from just before.
fn run_all(
    runtime: Runtime,
    count: u64,
    job: impl Fn(u64) + Send + Sync + 'static,
) -> concord::Stats {
    let job = Arc::new(job);
    let (done, finished) = mpsc::channel();
    // A runtime that hangs must not be dropped, which would wait for it.
    let runtime = std::mem::ManuallyDrop::new(runtime);
    for number in 0..count {
        let (job, done) = (job.clone(), done.clone());
        let run = move || {
            job(number);
            done.send(()).unwrap();
        };
        runtime.try_execute(run).unwrap();
    }
    drop(done);
    (0..count).for_each(|_| finished.recv_timeout(HANG).expect("a job hung or failed"));
    let stats = runtime.stats();
    drop(std::mem::ManuallyDrop::into_inner(runtime));
    stats
}

const SETUPS: [&str; 3] = ["--workers 0", "--workers 1", "--workers 1 --no-dispatcher-work"];

#[test]
fn a_short_job_gets_past_endless_ones() {
    for setup in SETUPS {
        let is_over = AtomicBool::new(false);
        let stats = run_all(start(&format!("{setup} --watchdog off")), 5, move |number| {
            if number == 4 { is_over.store(true, SeqCst) } else { spin_until(&is_over) }
        });
        assert!(stats.preemptions > 0, "{setup}");
    }
}

#[test]
fn thread_locals_and_errno_follow_a_job_from_core_to_core() {
    thread_local!(static OWN: Cell<u64> = const { Cell::new(0) });
    let stats = run_all(start("--workers 1 --stress every"), 8, |number| {
        OWN.set(number);
        concord_context::errno::set(number as i32);
        for _ in 0..100 {
            probe();
            assert_eq!(std::hint::black_box(&OWN).get(), number);
            assert_eq!(io::Error::last_os_error().raw_os_error(), Some(number as i32));
        }
    });
    assert!(stats.preemptions >= 700);
}

#[test]
fn a_guard_defers_preemption_to_its_end() {
    let counter = Arc::new(AtomicU64::new(0));
    let shared = counter.clone();
    let stats = run_all(start("--workers 0 --stress every --watchdog off"), 8, move |_| {
        let _guard = concord::no_preempt();
        let seen = shared.load(SeqCst);
        (0..100).for_each(|_| probe());
        shared.store(seen + 1, SeqCst);
    });
    assert_eq!((counter.load(SeqCst), stats.preemptions), (8, 8));
}

#[test]
fn no_wake_is_lost_between_jobs_that_are_preempted_around_a_lock() {
    for setup in SETUPS {
        let turn = (Mutex::new(0), Condvar::new());
        run_all(start(&format!("{setup} --stress 1 --watchdog off")), 8, move |number| {
            for round in 0..20 {
                let own = 8 * round + number;
                let mut now = turn.1.wait_while(turn.0.lock().unwrap(), |now| *now != own).unwrap();
                (0..20).for_each(|_| probe());
                *now += 1;
                turn.1.notify_all();
            }
        });
    }
}

#[test]
fn a_blocking_call_may_wait_and_pass_probes() {
    for setup in SETUPS {
        let (arrived, is_over) = (AtomicU64::new(0), AtomicBool::new(false));
        run_all(start(&format!("{setup} --watchdog off")), 4, move |_| {
            concord::blocking(|| {
                is_over.fetch_or(arrived.fetch_add(1, SeqCst) == 3, SeqCst);
                while !is_over.load(SeqCst) {
                    concord::blocking(probe);
                    std::thread::sleep(Duration::from_micros(100));
                }
            });
        });
    }
}

#[test]
fn the_watchdog_takes_the_core_of_a_stuck_job_which_then_rejoins() {
    for setup in ["--workers 0", "--workers 1 --no-dispatcher-work"] {
        let pipe = UnseenPipe::new();
        let stats = run_all(start(&format!("{setup} --watchdog 1ms")), 2, move |number| {
            if number == 0 {
                pipe.wait()
            } else {
                pipe.open()
            }
            (0..1_000).for_each(|_| probe());
        });
        assert!(stats.stuck > 0, "{setup}");
    }
}

/// rustix makes its system calls itself, so the runtime does not see them.
struct UnseenPipe(io::PipeReader, io::PipeWriter);

impl UnseenPipe {
    fn new() -> Self {
        let (reader, writer) = io::pipe().unwrap();
        Self(reader, writer)
    }

    fn wait(&self) {
        assert_eq!(rustix::io::read(&self.0, &mut [0]), Ok(1));
    }

    fn open(&self) {
        assert_eq!(rustix::io::write(&self.1, &[0]), Ok(1));
    }
}

/// Both cores are asleep when each pair comes, and the quick job before it makes the dispatcher put off waking the other.
#[test]
fn the_other_core_serves_a_backlog_or_a_timer_while_either_is_stalled() {
    let runtime = std::mem::ManuallyDrop::new(start("--workers 1 --watchdog off"));
    for round in 0..40 {
        let (pipe, (done, finished)) = (Arc::new(UnseenPipe::new()), mpsc::channel());
        let other_end = pipe.clone();
        let open = move || {
            if round % 2 == 0 {
                std::thread::sleep(Duration::from_millis(2));
            }
            other_end.open();
        };
        let stall = move || {
            pipe.wait();
            done.send(()).unwrap();
        };
        runtime.try_execute(|| {}).unwrap();
        if round % 2 == 0 {
            runtime.try_execute(open).unwrap();
            std::thread::sleep(Duration::from_millis(1));
            runtime.try_execute(stall).unwrap();
        } else {
            runtime.try_execute(stall).unwrap();
            runtime.try_execute(open).unwrap();
        }
        finished.recv_timeout(HANG).expect("a job waits beside a sleeping core");
        std::thread::sleep(Duration::from_millis(1));
    }
    drop(std::mem::ManuallyDrop::into_inner(runtime));
}

#[test]
fn threads_are_pinned_only_with_cores() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let first = (0..).find(|&cpu| allowed.is_set(cpu)).unwrap();
    for (flags, count) in [(String::new(), allowed.count()), (format!("--cores {first}"), 1)] {
        run_all(start(&flags), 1, move |_| {
            assert_eq!(rustix::thread::sched_getaffinity(None).unwrap().count(), count);
        });
    }
}

#[test]
fn a_long_job_goes_on_at_home_beside_a_rival() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let mut only = rustix::thread::CpuSet::new();
    let cpu = (0..).find(|&cpu| allowed.is_set(cpu)).unwrap();
    only.set(cpu);
    let is_home = Arc::new(AtomicBool::new(false));
    let watched = is_home.clone();
    let rival = std::thread::spawn(move || {
        rustix::thread::sched_setaffinity(None, &only).unwrap();
        let start = std::time::Instant::now();
        while !watched.load(SeqCst) && start.elapsed() < HANG {}
    });
    run_all(start(&format!("--cores {cpu} --watchdog off")), 1, move |_| {
        // SAFETY: it has no requirements. The runtime's replacement gives the id of the home thread.
        let home = unsafe { libc::gettid() };
        while concord_context::arch::syscall::thread_id() != home {
            (0..1_000).for_each(|_| probe());
        }
        is_home.store(true, SeqCst);
    });
    rival.join().unwrap();
}

fn read_byte(mut socket: &UnixStream) -> Option<u8> {
    let mut byte = [0];
    socket.read_exact(&mut byte).ok().map(|()| byte[0])
}

/// Three jobs wait on one socket. Each is fed while the dispatcher is busy, and then while it sleeps.
#[test]
fn jobs_wait_for_a_descriptor_without_their_core() {
    for setup in SETUPS {
        let (near, far) = UnixStream::pair().unwrap();
        let (fed, is_fed) = (AtomicU64::new(0), AtomicBool::new(false));
        run_all(start(&format!("{setup} --watchdog off")), 4, move |number| {
            if number == 3 {
                (&far).write_all(&[1; 3]).unwrap();
                spin_until(&is_fed);
                let far = far.try_clone().unwrap();
                return drop(std::thread::spawn(move || {
                    std::thread::sleep(Duration::from_millis(20));
                    (&far).write_all(&[2; 3]).unwrap();
                }));
            }
            assert_eq!(read_byte(&near), Some(1));
            is_fed.fetch_or(fed.fetch_add(1, SeqCst) == 2, SeqCst);
            spin_until(&is_fed);
            assert_eq!(read_byte(&near), Some(2));
        });
    }
}

#[test]
fn a_wait_for_a_descriptor_ends_at_its_deadline() {
    let (near, _far) = UnixStream::pair().unwrap();
    run_all(start("--workers 0"), 1, move |_| {
        let (limit, start) = (Duration::from_millis(2), std::time::Instant::now());
        near.set_read_timeout(Some(limit)).unwrap();
        assert_eq!(read_byte(&near), None);
        assert!(start.elapsed() >= limit);
    });
}

/// A handler cannot give up its core. If it spun instead, it would never be seen to sleep in the kernel.
#[test]
fn a_signal_handler_waits_in_the_kernel() {
    static LOCK: Mutex<()> = Mutex::new(());
    extern "C" fn handler(_: libc::c_int) {
        drop(LOCK.lock());
    }
    let (held, runtime) = (LOCK.lock(), start("--workers 0 --watchdog off"));
    let (sender, receiver) = mpsc::channel();
    let job = runtime.spawn(move || {
        sender.send(concord_context::arch::syscall::thread_id()).unwrap();
        // SAFETY: the handler has the signature of one, and interrupts nothing but this call.
        unsafe {
            libc::signal(libc::SIGUSR2, handler as *const () as libc::sighandler_t);
            libc::raise(libc::SIGUSR2);
        }
    });
    let path = format!("/proc/self/task/{}/syscall", receiver.recv().unwrap());
    let in_futex = format!("{} {:#x} ", libc::SYS_futex, std::ptr::from_ref(&LOCK).addr());
    let start = std::time::Instant::now();
    let mut has_slept = false;
    while !has_slept && start.elapsed() < HANG {
        has_slept = std::fs::read_to_string(&path).unwrap().starts_with(&in_futex);
        std::thread::sleep(Duration::from_millis(1));
    }
    drop(held);
    pollster::block_on(job).unwrap();
    assert!(has_slept);
}
