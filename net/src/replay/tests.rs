use std::os::unix::fs::FileExt;

use concord_base::Nanos;

use super::*;
use crate::{Reply, ServerFacts, Status, Token, Transport};

fn answer(injector: &mut Injector, index: u64, body: &[u8], now: u64) {
    let reply =
        Reply { status: Status::Ok, body, service: Nanos(7), preemptions: 2, ..Reply::default() };
    injector.reply(Token(index), &reply, Nanos(now));
}

fn receive(injector: &mut Injector, now: u64) -> Option<Vec<u8>> {
    let mut room = [0; 64];
    injector.receive(Nanos(now), &mut room).map(|incoming| room[..incoming.len].to_vec())
}

fn schedule() -> Schedule {
    let mut builder = ScheduleBuilder::default();
    builder.push_sequential(b"load", 8).unwrap();
    builder.push_timed(Nanos(100), b"first", 2).unwrap();
    builder.push_timed(Nanos(200), b"second", 8).unwrap();
    builder.finish(Nanos(1_000)).unwrap()
}

#[test]
fn latency_counts_from_the_planned_arrival() {
    let schedule = schedule();
    let mut injector = Injector::new(&schedule.file).unwrap();
    assert_eq!(receive(&mut injector, 5_000).unwrap(), b"load");
    assert_eq!(receive(&mut injector, 9_000), None, "the clock waits for sequential requests");
    answer(&mut injector, 0, b"ok", 10_000);

    assert_eq!(receive(&mut injector, 10_000), None);
    assert_eq!(receive(&mut injector, 10_099), None);
    assert_eq!(receive(&mut injector, 10_500).unwrap(), b"first");
    assert_eq!(receive(&mut injector, 10_500).unwrap(), b"second");
    assert!(injector.is_exhausted());
    answer(&mut injector, 1, b"too long", 10_600);

    assert_eq!(schedule.answered(), 2);
    assert_eq!(schedule.outcome(0).unwrap().latency, Nanos(5_000));
    let first = schedule.outcome(1).unwrap();
    assert_eq!((first.latency, first.service, first.preemptions), (Nanos(500), Nanos(7), 2));
    assert_eq!((first.reply, first.reply_len), (&b"to"[..], 8));
    assert_eq!(schedule.outcome(2), None);
}

#[test]
fn a_server_behind_the_cutoff_stops_injecting() {
    let schedule = schedule();
    let mut injector = Injector::new(&schedule.file).unwrap();
    receive(&mut injector, 0).unwrap();
    answer(&mut injector, 0, b"", 0);
    assert_eq!(receive(&mut injector, 0), None);
    assert_eq!(receive(&mut injector, 1_001), None);
    assert!(injector.is_exhausted());
}

#[test]
fn the_server_describes_itself() {
    let schedule = schedule();
    assert_eq!(schedule.server_facts(), None);
    let facts = ServerFacts {
        dispatchers: 1,
        workers: 3,
        dispatcher_works: false,
        quantum: Some(Nanos(5)),
        has_probes: true,
    };
    Injector::new(&schedule.file).unwrap().open(&facts);
    assert_eq!(schedule.server_facts(), Some(facts));
}

#[test]
fn other_versions_and_other_files_are_refused() {
    let schedule = schedule();
    schedule.file.write_at(&[9], 8).unwrap();
    assert!(matches!(Injector::new(&schedule.file), Err(Error::Version(9))));
    schedule.file.write_at(b"x", 0).unwrap();
    assert!(matches!(Injector::new(&schedule.file), Err(Error::NotASchedule)));
}

#[test]
fn a_schedule_has_a_size_limit() {
    let mut builder = ScheduleBuilder::default();
    assert!(matches!(builder.push_sequential(b"", MAX_SCHEDULE_BYTES - 10), Err(Error::TooLarge)));
}
