//! LevelDB for a long time, under load, overload, and clients that misbehave.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use concord_base::Nanos;
use concord_loadgen::Workload;
use concord_net::native::RequestHeader;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::load::Load;
use crate::server::{Bench, Server};

/// The cache is small, so that it wraps around: the default one would still be filling at the end.
const SERVER: &str =
    "concord-leveldb --workers 1 --cache 1MiB --hot-keys 1000 --udp 0 --tcp 0 --resp 0 --metrics 0";
/// The order in which it announces them.
const UDP: usize = 0;
const TCP: usize = 1;
const REDIS: usize = 2;

/// Each is a name, a scheme, its port, a rate, and seconds. They make about a minute.
const PHASES: [(&str, &str, usize, f64, u64); 4] = [
    ("TCP", "tcp", TCP, 1_000.0, 15),
    ("Redis", "redis", REDIS, 1_000.0, 15),
    ("UDP", "udp", UDP, 1_000.0, 15),
    ("TCP, overloaded", "tcp", TCP, 60_000.0, 10),
];
/// How much the peak of memory may grow from the middle third of the soak to the last.
const MAX_GROWTH: f64 = 1.05;
const PAUSE: Duration = Duration::from_millis(5);

pub(crate) fn run(bench: &Bench, minutes: u64) -> Result<()> {
    let data = tempfile::tempdir_in(&bench.disk)?;
    let (mut server, is_over) =
        (bench.concord_on_all_cores(SERVER, data.path())?, &AtomicBool::new(false));
    let addresses = &server.addresses.clone();
    let (loaded, acknowledged, misdeeds) = std::thread::scope(|scope| {
        let counter = scope.spawn(|| count(addresses[REDIS], is_over));
        let vandal = scope.spawn(|| misbehave(addresses, is_over));
        let loaded = load(&server, minutes);
        is_over.store(true, Relaxed);
        (
            loaded,
            counter.join().expect("it does not panic"),
            vandal.join().expect("it does not panic"),
        )
    });
    let (acknowledged, misdeeds) = (acknowledged?, misdeeds?);
    loaded?;
    ensure!(server.stop()?.success(), "the server did not stop cleanly");

    let server = bench.concord_on_all_cores(SERVER, data.path())?;
    let kept = increment(&mut BufReader::new(TcpStream::connect(server.addresses[REDIS])?))? - 1;
    println!(
        "{misdeeds} clients misbehaved. Of {acknowledged} acknowledged increments, {kept} were there after a restart."
    );
    ensure!(kept == acknowledged, "writes were lost");
    Ok(())
}

/// The load generator checks every reply.
fn load(server: &Server, minutes: u64) -> Result<()> {
    let (start, mut totals, mut memory) = (Instant::now(), [[0; 4]; PHASES.len()], Vec::new());
    while start.elapsed().as_secs() < minutes * 60 {
        for (&(_, scheme, port, rate, seconds), total) in PHASES.iter().zip(&mut totals) {
            let load = Load::new(
                scheme,
                server.addresses[port],
                Workload::find("zippydb")?,
                16,
                memory.len() as u64,
            )?;
            let counts = load.run(rate, Nanos::from_millis(seconds * 1_000))?.overall.counts;
            let figures = [counts.sent, counts.completed, counts.rejected, counts.lost];
            total.iter_mut().zip(figures).for_each(|(sum, figure)| *sum += figure);
        }
        memory.push(server.megabytes("RssAnon")?);
        eprintln!("Round {}: {:.1} MB", memory.len(), memory[memory.len() - 1]);
    }
    println!("| Load | Sent | Completed | Refused as overloaded | Lost |\n|---|---|---|---|---|");
    for ((name, ..), [sent, completed, rejected, lost]) in PHASES.iter().zip(totals) {
        println!("| {name} | {sent} | {completed} | {rejected} | {lost} |");
    }
    println!("\nAnonymous memory after each round, MB: {memory:.1?}");
    ensure!(totals.iter().all(|&[.., lost]| lost == 0), "requests were lost");
    let peak = |third: usize| {
        memory[memory.len() * third / 3..memory.len() * (third + 1) / 3]
            .iter()
            .copied()
            .fold(0.0, f64::max)
    };
    ensure!(memory.len() < 3 || peak(2) <= peak(1) * MAX_GROWTH, "memory is still growing");
    Ok(())
}

/// Returns how many increments were acknowledged.
fn count(address: SocketAddr, is_over: &AtomicBool) -> Result<u64> {
    let (mut stream, mut acknowledged) = (BufReader::new(TcpStream::connect(address)?), 0);
    stream.get_ref().set_read_timeout(Some(Duration::from_secs(60)))?;
    while !is_over.load(Relaxed) {
        acknowledged += 1;
        ensure!(increment(&mut stream)? == acknowledged, "the counter is wrong");
        std::thread::sleep(PAUSE);
    }
    Ok(acknowledged)
}

fn increment(stream: &mut BufReader<TcpStream>) -> Result<u64> {
    stream.get_mut().write_all(b"INCR counter\r\n")?;
    let mut reply = String::new();
    stream.read_line(&mut reply)?;
    reply
        .trim_end()
        .strip_prefix(':')
        .and_then(|number| number.parse().ok())
        .with_context(|| format!("INCR got {reply:?}"))
}

/// Sends reads that are whole, cut short, damaged or of another protocol, and then leaves, rudely or not. Returns
/// how often.
fn misbehave(addresses: &[SocketAddr], is_over: &AtomicBool) -> Result<u64> {
    let native = |payload: &[u8], len| [&RequestHeader { id: 1, len }.encode(), payload].concat();
    let messages = [
        native(b"S\0\0\0\0\x10\0\0\0", 9).repeat(20),
        native(b"G\x01\0\0\0k", 6),
        native(b"G", u32::MAX),
        b"*2\r\n$3\r\nGET\r\n$1\r\nk\r\n".repeat(200),
        b"*1\r\n$99999999999\r\n".into(),
        b"GET / HTTP/1.1\r\n\r\n".into(),
    ];
    let (mut random, mut misdeeds, udp) =
        (SmallRng::seed_from_u64(1), 0, UdpSocket::bind("127.0.0.1:0")?);
    while !is_over.load(Relaxed) {
        let mut bytes = messages.choose(&mut random).expect("there are some").clone();
        let place = random.random_range(0..bytes.len());
        match random.random_range(0..3) {
            0 => bytes.truncate(place),
            // Which makes no write of it.
            1 => bytes[place] ^= 0x80,
            _ => {}
        }
        match random.random_range(0..addresses.len()) {
            UDP => _ = udp.send_to(&bytes, addresses[UDP])?,
            port => {
                let mut stream = TcpStream::connect(addresses[port])?;
                stream.set_read_timeout(Some(PAUSE))?;
                rustix::net::sockopt::set_socket_linger(
                    &stream,
                    random.random_bool(0.5).then_some(Duration::ZERO),
                )?;
                // The server may hang up at any point.
                let _ = stream
                    .write_all(&bytes)
                    .and_then(|()| stream.read(&mut vec![0; random.random_range(0..2)]));
            }
        }
        misdeeds += 1;
        std::thread::sleep(PAUSE);
    }
    Ok(misdeeds)
}
