//! Why the transports use epoll: the same polling echo server on both interfaces, with its client on
//! another core. Prints Markdown.

use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use io_uring::types::Fd;
use io_uring::{IoUring, cqueue, opcode, squeue};
use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

const MESSAGE: [u8; 64] = [7; _];
const RUN: Duration = Duration::from_millis(300);
const ROUNDS: usize = 9;

type Server = fn(&[TcpStream], &AtomicBool);

fn serve_with_epoll(streams: &[TcpStream], stop: &AtomicBool) {
    let poller = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
    for (index, stream) in streams.iter().enumerate() {
        let interest = epoll::EventFlags::IN | epoll::EventFlags::ET;
        epoll::add(&poller, stream, epoll::EventData::new_u64(index as u64), interest).unwrap();
    }
    let mut events = Vec::with_capacity(64);
    while !stop.load(Ordering::Relaxed) {
        epoll::wait(&poller, spare_capacity(&mut events), Some(&Timespec::default())).unwrap();
        for event in events.drain(..) {
            let mut stream = &streams[event.data.u64() as usize];
            if stream.read(&mut [0; 128]).is_ok() {
                stream.write_all(&MESSAGE).unwrap();
            }
        }
    }
}

/// Multishot receives and batched sends. It does without `DEFER_TASKRUN`, which ties a ring to one
/// thread: the watchdog can move the dispatcher to another thread.
fn serve_with_io_uring(streams: &[TcpStream], stop: &AtomicBool) {
    const BUFFERS: u16 = 1024;
    let mut buffers = vec![[0_u8; 128]; BUFFERS.into()];
    let mut ring: IoUring =
        IoUring::builder().setup_coop_taskrun().setup_taskrun_flag().build(4096).unwrap();
    let (submitter, mut submissions, mut completions) = ring.split();
    let provide = opcode::ProvideBuffers::new(buffers.as_mut_ptr().cast(), 128, BUFFERS / 2, 0, 0);
    let provide = provide.build().flags(squeue::Flags::SKIP_SUCCESS);
    let mut entries = vec![provide.clone(), provide.clone()];
    for socket in streams.iter().map(AsRawFd::as_raw_fd) {
        entries.push(opcode::RecvMulti::new(Fd(socket), 0).build().user_data(socket as u64));
    }
    let mut received = 0_u64;
    while !stop.load(Ordering::Relaxed) {
        if !entries.is_empty() || submissions.taskrun() {
            // SAFETY: the buffers and the message outlive the ring.
            unsafe { submissions.push_multiple(&entries).unwrap() };
            entries.clear();
            submissions.sync();
            submitter.submit().unwrap();
            submissions.sync();
        }
        completions.sync();
        for completion in &mut completions {
            assert!(cqueue::more(completion.flags()), "{completion:?}");
            let socket = Fd(completion.user_data() as i32);
            let send = opcode::Send::new(socket, MESSAGE.as_ptr(), MESSAGE.len() as u32);
            entries.push(send.build().flags(squeue::Flags::SKIP_SUCCESS));
            received += 1;
            entries.extend(received.is_multiple_of((BUFFERS / 2).into()).then(|| provide.clone()));
        }
    }
}

fn pin_to(nth_allowed: usize, allowed: &CpuSet) {
    let cpu = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).nth(nth_allowed);
    let mut only = CpuSet::new();
    only.set(cpu.expect("this needs two cores"));
    sched_setaffinity(None, &only).unwrap();
}

/// Round trips a second, with one in flight on each connection.
fn measure(server: Server, connections: usize, allowed: &CpuSet) -> f64 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = |_| {
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let ends = [client, listener.accept().unwrap().0];
        for end in &ends {
            end.set_nodelay(true).and_then(|()| end.set_nonblocking(true)).unwrap();
        }
        ends.into()
    };
    let (clients, served): (Vec<TcpStream>, Vec<TcpStream>) = (0..connections).map(connect).unzip();
    let stop = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            pin_to(1, allowed);
            server(&served, &stop);
        });
        pin_to(0, allowed);
        clients.iter().for_each(|mut client| client.write_all(&MESSAGE).unwrap());
        let (start, mut trips) = (Instant::now(), 0);
        for mut client in clients.iter().cycle().take_while(|_| start.elapsed() < RUN) {
            if black_box(client.read(&mut [0; 128])).is_ok() {
                client.write_all(&MESSAGE).unwrap();
                trips += 1;
            }
        }
        stop.store(true, Ordering::Relaxed);
        f64::from(trips) / RUN.as_secs_f64()
    })
}

fn main() {
    let allowed = sched_getaffinity(None).unwrap();
    println!("| Connections | epoll, round trips a second | io_uring |\n|---|---|---|");
    for connections in [1, 50] {
        let servers = [serve_with_epoll, serve_with_io_uring];
        let rounds = [(); ROUNDS].map(|()| servers.map(|s| measure(s, connections, &allowed)));
        let [epoll, io_uring] = [0, 1].map(|server| {
            let mut rates = rounds.map(|round| (round[server] / 1e3).round() as u64);
            rates.sort_unstable();
            format!("{}k ({}-{})", rates[ROUNDS / 2], rates[0], rates[ROUNDS - 1])
        });
        println!("| {connections} | {epoll} | {io_uring} |");
    }
}
