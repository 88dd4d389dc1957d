//! The server's reads and writes that have not been settled. There is no I/O here, and no clock.
//!
//! A write is sent to one leader at a time, which may append it only in its own term. The log then tells its fate. If it
//! appears there, it is done. If an entry of a later leader appears first, it never will, and it is sent again. So a change of
//! leader neither loses a write nor makes it twice.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use concord_replication::Error;
use concord_replication::link::{REQUEST_TIMEOUT, Ticket};

use crate::consensus::{BATCH_BYTES, LeaderId, Write};

const MAX_REQUESTS: usize = 1 << 16;
const MAX_BYTES: usize = 128 << 20;

/// A refused write with less time than this left fails at once. Finding a leader unreachable takes a second, and a write whose time ran
/// out meanwhile would count as uncertain.
const LAST_ATTEMPT: Duration = Duration::from_millis(1100);

const NO_LEADER: &str = "the cluster has no leader that this node can reach";

#[derive(Default)]
pub(super) struct Requests {
    pending: HashMap<Ticket, Pending>,
    bytes: usize,
    // These three may also hold tickets that have been settled.
    unsent_writes: VecDeque<Ticket>,
    unsent_reads: Vec<Ticket>,
    /// Reads, with the index that each waits for, in the order of those.
    indexed_reads: VecDeque<(u64, Ticket)>,
    /// The last write of the batch that is on its way. The next batch waits for it, until the next tick at most.
    last_sent: Option<Ticket>,
    /// The leader of the last entry that the server was given.
    latest_leader: Option<LeaderId>,
    /// Why the last attempt failed, if it did.
    obstacle: Option<String>,
}

struct Pending {
    deadline: Instant,
    stage: Stage,
}

enum Stage {
    Write { write: Write, sent_to: Option<LeaderId> },
    Read { has_index: bool },
}

impl Requests {
    pub(super) fn add_write(&mut self, write: Write, now: Instant) -> Result<(), Error> {
        let (ticket, size) = (write.ticket, write.size());
        self.add(ticket, size, Stage::Write { write, sent_to: None }, now)?;
        self.unsent_writes.push_back(ticket);
        Ok(())
    }

    pub(super) fn add_read(&mut self, ticket: Ticket, now: Instant) -> Result<(), Error> {
        self.add(ticket, 0, Stage::Read { has_index: false }, now)?;
        self.unsent_reads.push(ticket);
        Ok(())
    }

    fn add(
        &mut self,
        ticket: Ticket,
        size: usize,
        stage: Stage,
        now: Instant,
    ) -> Result<(), Error> {
        if self.pending.len() >= MAX_REQUESTS || self.bytes + size > MAX_BYTES {
            return Err(Error::NotDone("too many requests are waiting for the cluster".into()));
        }
        self.bytes += size;
        self.pending.insert(ticket, Pending { deadline: now + REQUEST_TIMEOUT, stage });
        Ok(())
    }

    fn remove(&mut self, ticket: Ticket) -> bool {
        let removed = self.pending.remove(&ticket);
        if let Some(Pending { stage: Stage::Write { write, .. }, .. }) = &removed {
            self.bytes -= write.size();
        }
        removed.is_some()
    }

    /// A batch costs every node a sync, whatever its size. So writes gather while the batch before them commits.
    pub(super) fn has_writes_to_send(&self) -> bool {
        let last_sent = self.last_sent.and_then(|ticket| self.pending.get(&ticket));
        let is_committing =
            last_sent.is_some_and(|it| matches!(it.stage, Stage::Write { sent_to: Some(_), .. }));
        !self.unsent_writes.is_empty() && !is_committing
    }

    pub(super) fn has_unsent_reads(&self) -> bool {
        !self.unsent_reads.is_empty()
    }

    /// The next batch for `leader`. It is empty if the log shows that there is a later one.
    pub(super) fn poll_writes(&mut self, leader: LeaderId) -> Vec<Write> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes <= BATCH_BYTES
            && self.latest_leader <= Some(leader)
            && let Some(ticket) = self.unsent_writes.pop_front()
        {
            if let Some(Pending { stage: Stage::Write { write, sent_to }, .. }) =
                self.pending.get_mut(&ticket)
            {
                *sent_to = Some(leader);
                self.last_sent = Some(ticket);
                bytes += write.size();
                batch.push(write.clone());
            }
        }
        batch
    }

    /// An error means that `leader` certainly has not appended the writes.
    pub(super) fn handle_sent_writes(
        &mut self,
        leader: LeaderId,
        tickets: &[Ticket],
        outcome: Result<(), String>,
        now: Instant,
    ) {
        self.obstacle = outcome.err();
        for ticket in tickets.iter().rev().filter(|_| self.obstacle.is_some()) {
            if let Some(Pending { stage: Stage::Write { sent_to, .. }, deadline }) =
                self.pending.get_mut(ticket)
                && sent_to.take_if(|to| *to == leader).is_some()
            {
                if now + LAST_ATTEMPT < *deadline {
                    self.unsent_writes.push_front(*ticket);
                } else {
                    *deadline = now;
                }
            }
        }
    }

    /// The reads that can share one read index. That must be asked for after this call, since it must not be older than any of them.
    pub(super) fn poll_reads(&mut self) -> Vec<Ticket> {
        std::mem::take(&mut self.unsent_reads)
    }

    pub(super) fn handle_read_index(&mut self, tickets: Vec<Ticket>, index: Result<u64, String>) {
        self.obstacle = index.as_ref().err().cloned();
        let Ok(index) = index else { return self.unsent_reads.extend(tickets) };
        for ticket in tickets {
            if let Some(pending) = self.pending.get_mut(&ticket) {
                pending.stage = Stage::Read { has_index: true };
                self.indexed_reads.push_back((index, ticket));
            }
        }
    }

    /// A read that may run once the server has applied the log up to `index`.
    pub(super) fn poll_grant(&mut self, index: u64) -> Option<Ticket> {
        loop {
            let (_, ticket) = self.indexed_reads.pop_front_if(|read| read.0 <= index)?;
            if self.remove(ticket) {
                return Some(ticket);
            }
        }
    }

    /// The server is being given the next entry of the log, which may be a write.
    pub(super) fn handle_entry(&mut self, leader: LeaderId, ticket: Option<Ticket>) {
        if self.latest_leader.replace(leader) != Some(leader) {
            for (ticket, pending) in &mut self.pending {
                if let Stage::Write { sent_to, .. } = &mut pending.stage
                    && sent_to.take_if(|to| *to < leader).is_some()
                {
                    self.unsent_writes.push_back(*ticket);
                }
            }
        }
        ticket.map(|ticket| self.remove(ticket));
    }

    /// The server is being given a snapshot in place of entries. Returns the writes that those may have held.
    pub(super) fn handle_snapshot(&mut self) -> Vec<(Ticket, Error)> {
        self.fail(|pending| {
            matches!(pending.stage, Stage::Write { sent_to: Some(_), .. })
                .then(|| Error::Uncertain("this node has skipped a part of the log".into()))
        })
    }

    /// Returns the requests whose time is up.
    pub(super) fn handle_tick(&mut self, now: Instant) -> Vec<(Ticket, Error)> {
        self.last_sent = None;
        let obstacle = self.obstacle.clone().unwrap_or(NO_LEADER.into());
        self.fail(|pending| {
            (pending.deadline <= now).then(|| match pending.stage {
                Stage::Write { sent_to: Some(_), .. } => Error::Uncertain(format!(
                    "this node has not seen the write commit within {REQUEST_TIMEOUT:?}"
                )),
                Stage::Read { has_index: true } => {
                    Error::NotDone("this node is catching up".into())
                }
                _ => Error::NotDone(obstacle.clone()),
            })
        })
    }

    fn fail(&mut self, error_of: impl Fn(&Pending) -> Option<Error>) -> Vec<(Ticket, Error)> {
        let failed = self.pending.iter().filter_map(|(&ticket, it)| Some((ticket, error_of(it)?)));
        let failed: Vec<_> = failed.collect();
        failed.iter().for_each(|&(ticket, _)| _ = self.remove(ticket));
        self.unsent_writes.retain(|ticket| self.pending.contains_key(ticket));
        self.unsent_reads.retain(|ticket| self.pending.contains_key(ticket));
        self.indexed_reads.retain(|(_, ticket)| self.pending.contains_key(ticket));
        failed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::consensus::Member;

    fn leader(term: u64) -> LeaderId {
        LeaderId { term, node_id: Member { id: 1, incarnation: 1 } }
    }

    fn with_writes(tickets: &[Ticket], now: Instant) -> Requests {
        let mut requests = Requests::default();
        for &ticket in tickets {
            let write = Write { ticket, unix_micros: 0, random: 0, request: "x".into() };
            requests.add_write(write, now).unwrap();
        }
        requests
    }

    fn send(requests: &mut Requests, term: u64) -> Vec<Ticket> {
        requests.poll_writes(leader(term)).iter().map(|write| write.ticket).collect()
    }

    #[test]
    fn a_write_is_sent_again_only_once_the_log_has_passed_it_by() {
        let mut requests = with_writes(&[1, 2], Instant::now());
        assert_eq!(send(&mut requests, 1), [1, 2]);
        assert!(send(&mut requests, 2).is_empty());
        requests.handle_entry(leader(1), Some(1));
        assert!(send(&mut requests, 2).is_empty());
        requests.handle_entry(leader(2), None);
        assert!(send(&mut requests, 1).is_empty());
        assert_eq!(send(&mut requests, 2), [2]);
        requests.handle_sent_writes(leader(1), &[1, 2], Err("late".into()), Instant::now());
        assert!(send(&mut requests, 2).is_empty());
        requests.handle_entry(leader(2), Some(2));
        assert_eq!((requests.pending.len(), requests.bytes), (0, 0));
    }

    #[test]
    fn only_a_write_that_no_leader_can_have_is_not_done() {
        let now = Instant::now();
        let mut requests = with_writes(&[1, 2], now);
        send(&mut requests, 1);
        requests.handle_sent_writes(leader(1), &[2], Err("refused".into()), now);
        assert_eq!(send(&mut requests, 1), [2]);
        requests.handle_sent_writes(
            leader(1),
            &[2],
            Err("refused".into()),
            now + REQUEST_TIMEOUT - LAST_ATTEMPT,
        );
        assert!(send(&mut requests, 1).is_empty());
        let mut failed = requests.handle_tick(now + REQUEST_TIMEOUT);
        failed.sort_by_key(|failure| failure.0);
        assert!(matches!(failed[..], [(1, Error::Uncertain(_)), (2, Error::NotDone(_))]));
        assert!(send(&mut requests, 1).is_empty());

        let mut requests = with_writes(&[3], now);
        assert_eq!(requests.handle_snapshot(), []);
        send(&mut requests, 1);
        assert!(matches!(requests.handle_snapshot()[..], [(3, Error::Uncertain(_))]));
    }

    #[test]
    fn a_read_waits_for_an_index_that_was_asked_for_after_it() {
        let (mut requests, now) = (Requests::default(), Instant::now());
        requests.add_read(1, now).unwrap();
        let first = requests.poll_reads();
        requests.add_read(2, now).unwrap();
        requests.handle_read_index(first, Ok(10));
        assert_eq!([9, 10, 99].map(|index| requests.poll_grant(index)), [None, Some(1), None]);
    }
}
