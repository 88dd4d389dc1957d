//! The application's side of the fast path.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use left_right::{ReadGuard, ReadHandle, WriteHandle};

use crate::error::Cause;
use crate::map::MapId;
use crate::rule::{self, Action};
use crate::tables::{Change, NamedRule, Tables};
use crate::xdp::Kernel;
use crate::{Error, Hits, MAX_ENTRIES, MAX_MAPS, MAX_NAME, MAX_RULES, Map, Rule};

/// A set of named [`Rule`]s, and the [`Map`]s that they use. Its clones share the same rules and maps.
///
/// Any thread or request may change them while the server runs. A change holds for every request that
/// arrives after its call has returned, on the dispatcher and in the kernel.
#[derive(Clone)]
pub struct FastPath(Arc<Mutex<Writer>>);

pub(crate) struct Writer {
    tables: WriteHandle<Tables, Change>,
    pub(crate) kernel: Option<Kernel>,
    total_capacity: usize,
}

impl FastPath {
    /// A fast path without rules, so that every request passes.
    pub fn new() -> Self {
        let (tables, _) = left_right::new_from_empty(Tables::new());
        Self(Arc::new(Mutex::new(Writer { tables, kernel: None, total_capacity: 0 })))
    }

    /// Adds `rule` after the others, or puts it in the place of the one that has this name. A request is
    /// decided by the first rule that applies to it. A rule that is replaced is not running when this
    /// returns.
    ///
    /// There can be 32 rules. A name is 1 to 64 letters, digits, `-` or `_`.
    pub fn set(&self, name: &str, rule: Rule) -> Result<(), Error> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if !(1..=MAX_NAME).contains(&name.len()) || !name.bytes().all(is_allowed) {
            return Err(Cause::Name(name.chars().take(2 * MAX_NAME).collect()).into());
        }
        rule.check()?;
        let writer = self.lock();
        if matches!(rule.action, Action::LookUp { map, .. } if map.owner != writer.tables().owner) {
            return Err(Cause::ForeignMap.into());
        }
        let mut rules = writer.tables().rules.clone();
        let replaced = if let Some(named) = rules.iter_mut().find(|named| named.name == name) {
            Some(std::mem::replace(&mut named.rule, rule))
        } else {
            let is_free = |&slot: &usize| rules.iter().all(|named| named.slot != slot);
            let slot = (0..MAX_RULES).find(is_free).ok_or(Cause::TooManyRules)?;
            rules.push(NamedRule { name: name.into(), slot, rule, counters: Arc::default() });
            None
        };
        replace_rules(writer, rules, replaced);
        Ok(())
    }

    /// Removes a rule with its [`hits`](Self::hits), and says whether there was one.
    pub fn remove(&self, name: &str) -> bool {
        let writer = self.lock();
        let mut rules = writer.tables().rules.clone();
        let Some(index) = rules.iter().position(|named| named.name == name) else { return false };
        let removed = rules.remove(index).rule;
        replace_rules(writer, rules, Some(removed));
        true
    }

    /// Makes an empty map, which lasts as long as the fast path. There can be 32 maps, whose capacities add
    /// up to at most 1,048,576.
    pub fn map(&self, capacity: usize) -> Result<Map, Error> {
        let mut writer = self.lock();
        let id = MapId { owner: writer.tables().owner, index: writer.tables().maps.len() };
        if id.index == MAX_MAPS || capacity > MAX_ENTRIES - writer.total_capacity {
            return Err(Cause::TooManyMaps.into());
        }
        writer.total_capacity += capacity;
        writer.apply(Change::NewMap(capacity));
        Ok(Map { fast_path: self.clone(), id, capacity })
    }

    /// The names of the rules, in the order in which they are tried.
    pub fn names(&self) -> Vec<String> {
        self.lock().tables().rules.iter().map(|named| named.name.clone()).collect()
    }

    /// The counts of the rule with this name, if there is one. They include those of any rules that it
    /// replaced.
    pub fn hits(&self, name: &str) -> Option<Hits> {
        let writer = self.lock();
        let tables = writer.tables();
        let named = tables.rule(name)?;
        let in_kernel = writer.kernel.as_ref().map(|kernel| kernel.rule_hits(named.slot));
        Some(named.counters.total_with(in_kernel.unwrap_or_default()))
    }

    /// None of the application's code runs while this lock is held.
    pub(crate) fn lock(&self) -> MutexGuard<'_, Writer> {
        // Locking from a rule's function could deadlock: a writer may hold the lock while it waits for that function.
        assert!(
            !rule::is_calling(),
            "a rule's function may use the fast path only through its call"
        );
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Writer {
    pub(crate) fn tables(&self) -> ReadGuard<'_, Tables> {
        self.tables.enter().expect("this is the writer")
    }

    pub(crate) fn reader(&self) -> ReadHandle<Tables> {
        ReadHandle::clone(&self.tables)
    }

    /// Applies a change for the dispatchers and the kernel. The XDP program passes every packet on meanwhile,
    /// so the change takes effect in both places at one instant.
    pub(crate) fn apply(&mut self, change: Change) {
        let _pause = self.kernel.as_mut().map(|kernel| kernel.pause_and_apply(&change));
        self.tables.append(change).publish();
    }
}

/// Publishes `rules`, and drops the `outgoing` rule only after unlocking. Dropping its function runs the
/// application's destructors. Those may use the fast path, or panic, and a panic inside `publish` would
/// poison the tables for good.
fn replace_rules(
    mut writer: MutexGuard<'_, Writer>,
    rules: Vec<NamedRule>,
    outgoing: Option<Rule>,
) {
    writer.apply(Change::Rules(rules));
    // Publishing a second time waits until no dispatcher reads the old rules.
    writer.tables.publish();
    drop(writer);
    drop(outgoing);
}

impl Default for FastPath {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for FastPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FastPath").field(&self.names()).finish()
    }
}
