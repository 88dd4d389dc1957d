//! Which socket takes the next request.

use std::collections::VecDeque;

use super::Layout;

/// What the choice depends on.
pub(super) trait Socket {
    fn has_room(&self) -> bool;

    /// Whether it has requests that have not been offered to the kernel.
    fn is_gathering(&self) -> bool;
}

pub(super) struct Lanes(Vec<Lane>);

/// The sockets for some classes.
struct Lane {
    /// The sockets that await no reply, if the transport keeps count.
    idle: VecDeque<usize>,
    /// The socket that took the latest request.
    current: usize,
}

impl Lanes {
    pub(super) fn new(layout: Layout) -> Self {
        Self(
            (0..layout.lanes).map(|first| Lane { idle: VecDeque::new(), current: first }).collect(),
        )
    }

    /// Whether a request of any class could be queued.
    #[inline]
    pub(super) fn has_room(&self, sockets: &[impl Socket]) -> bool {
        (0..self.0.len()).all(|lane| {
            !self.0[lane].idle.is_empty() || self.next_with_room(lane, sockets).is_some()
        })
    }

    #[inline]
    pub(super) fn has_idle(&self) -> bool {
        self.0.iter().all(|lane| !lane.idle.is_empty())
    }

    /// An idle socket comes first, so that the request is not stuck behind another.
    #[inline]
    pub(super) fn choose(&mut self, class: usize, sockets: &[impl Socket]) -> usize {
        let lane = class.min(self.0.len() - 1);
        let index = self.0[lane].idle.pop_front().or_else(|| self.next_with_room(lane, sockets));
        self.0[lane].current = index.expect("there is room");
        self.0[lane].current
    }

    #[inline]
    pub(super) fn add_idle(&mut self, index: usize) {
        self.idle_of(index).push_back(index);
    }

    pub(super) fn remove_idle(&mut self, index: usize) {
        let idle = self.idle_of(index);
        if let Some(place) = idle.iter().position(|&other| other == index) {
            idle.remove(place);
        }
    }

    #[inline]
    fn idle_of(&mut self, index: usize) -> &mut VecDeque<usize> {
        let lane = index % self.0.len();
        &mut self.0[lane].idle
    }

    /// Requests that are due together share a system call, and otherwise the sockets take turns.
    #[inline]
    fn next_with_room(&self, lane: usize, sockets: &[impl Socket]) -> Option<usize> {
        let (current, step) = (self.0[lane].current, self.0.len());
        let first = if sockets[current].is_gathering() { current } else { current + step };
        let mut in_turn = (first..sockets.len()).step_by(step).chain((lane..first).step_by(step));
        in_turn.find(|&index| sockets[index].has_room())
    }
}
