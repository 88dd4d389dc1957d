//! What the dispatcher remembers about each request in progress.

use std::ops::{Index, IndexMut};

use concord_base::Nanos;
use concord_dispatcher::{Config, TaskId};
use concord_net::{Incoming, Token};

use super::Assignment;
use crate::context::ContextId;

/// Task `n` starts out with context `n`; the cores' homes come after those.
pub(super) fn first_home(config: &Config, core: usize) -> ContextId {
    ContextId((config.max_tasks + core) as u16)
}

pub(super) struct Task {
    pub(super) assignment: Assignment,
    pub(super) token: Token,
    pub(super) arrived: Nanos,
    pub(super) preemptions: u32,
}

pub(super) struct Tasks {
    all: Box<[Task]>,
    /// Last in, first out, so that the same few buffers and contexts stay in the cache.
    free: Vec<TaskId>,
}

impl Tasks {
    pub(super) fn new(count: usize) -> Self {
        let ids = (0..count as u32).map(TaskId);
        let unused = |task: TaskId| Task {
            assignment: Assignment {
                task,
                context: ContextId(task.0 as u16),
                started: false,
                request_len: 0,
                connection: None,
            },
            token: Token::default(),
            arrived: Nanos::ZERO,
            preemptions: 0,
        };
        Self { all: ids.clone().map(unused).collect(), free: ids.rev().collect() }
    }

    /// The task that the next [`occupy`](Self::occupy) will use, if there is room for one.
    #[inline]
    pub(super) fn next_free(&self) -> Option<TaskId> {
        self.free.last().copied()
    }

    #[inline]
    pub(super) fn occupy(&mut self, incoming: &Incoming) {
        let id = self.free.pop().expect("the caller found a free task");
        let task = &mut self[id];
        (task.token, task.arrived, task.preemptions) = (incoming.token, incoming.arrived, 0);
        task.assignment = Assignment {
            started: false,
            request_len: incoming.len as u32,
            connection: incoming.connection,
            ..task.assignment
        };
    }

    #[inline]
    pub(super) fn release(&mut self, id: TaskId) {
        self.free.push(id);
    }

    #[inline]
    pub(super) fn in_use(&self) -> usize {
        self.all.len() - self.free.len()
    }
}

impl Index<TaskId> for Tasks {
    type Output = Task;

    #[inline]
    fn index(&self, id: TaskId) -> &Task {
        &self.all[id.index()]
    }
}

impl IndexMut<TaskId> for Tasks {
    #[inline]
    fn index_mut(&mut self, id: TaskId) -> &mut Task {
        &mut self.all[id.index()]
    }
}
