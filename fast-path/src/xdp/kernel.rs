//! The kernel's copy of the rules and the maps.
//!
//! The kernel reuses a removed entry's memory at once, even while the program reads it. So a counter, the
//! *generation*, works as a sequence lock. It is odd during every change, and the program acts only if it
//! read the same even value before and after deciding.

use std::error::Error;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use aya::Ebpf;
use aya::maps::{HashMap, Map, MapData, MapError, PerCpuArray};
use bytemuck::Zeroable;
use memmap2::{MmapOptions, MmapRaw};

use super::layout::{Config, Endpoint, Entry, Key, Rule};
use super::links;
use crate::hits::KernelHits;
use crate::rule::Action;
use crate::tables::{Change, NamedRule, Tables};
use crate::{MAX_RULES, Verdict};

pub(crate) struct Kernel {
    /// Memory that is shared with the program. It holds the generation, and then a [`Config`].
    shared: MmapRaw,
    config: Box<Config>,
    entries: HashMap<MapData, Key, Entry>,
    counts: PerCpuArray<MapData, [u64; 2]>,
    /// For each slot in use, what earlier rules had counted there. It is subtracted to get the present rule's
    /// counts.
    earlier_counts: [Option<KernelHits>; MAX_RULES],
    /// Whether the kernel has refused a change. If so, the generation stays odd, and the program decides
    /// nothing.
    is_broken: bool,
    /// The [`links::fork_count`] of the process that made this. A forked child shares the maps, and must not
    /// change them.
    fork_count: usize,
}

/// Lets the program act again when it is dropped.
pub(crate) struct Pause<'a>(&'a Kernel);

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.0.generation().fetch_add(u64::from(!self.0.is_broken), SeqCst);
    }
}

impl Kernel {
    pub(super) fn new(
        program: &mut Ebpf,
        endpoints: &[Endpoint],
        max_request: usize,
        tables: &Tables,
    ) -> Result<Self, Box<dyn Error>> {
        let mut take = |name| program.take_map(name).expect("it is in the object");
        let Map::Array(shared) = take("shared") else { unreachable!("it is an array") };
        let len = size_of::<u64>() + size_of::<Config>();
        let mut kernel = Self {
            shared: MmapOptions::new().len(len).map_raw(shared.fd().as_fd().as_raw_fd())?,
            config: Box::new(Config { max_request: max_request as u32, ..Config::zeroed() }),
            entries: take("entries").try_into()?,
            counts: take("counts").try_into()?,
            earlier_counts: [None; _],
            is_broken: false,
            fork_count: links::fork_count(),
        };
        kernel.config.endpoints[..endpoints.len()].copy_from_slice(endpoints);
        kernel.generation().fetch_or(1, SeqCst);
        for (map, entries) in tables.maps.iter().enumerate() {
            for (key, entry) in entries.iter() {
                kernel.set_entry(map, key, Some(entry.verdict.get()))?;
            }
        }
        kernel.set_rules(&tables.rules)?;
        drop(Pause(&kernel));
        Ok(kernel)
    }

    pub(crate) fn pause_and_apply(&mut self, change: &Change) -> Option<Pause<'_>> {
        if self.fork_count != links::fork_count() {
            return None;
        }
        self.generation().fetch_or(1, SeqCst);
        let result = match change {
            _ if self.is_broken => Ok(()),
            Change::Rules(rules) => self.set_rules(rules),
            Change::NewMap(_) => Ok(()),
            Change::Entry { map, key, entry } => {
                self.set_entry(*map, key, entry.as_ref().map(|entry| entry.verdict.get()))
            }
        };
        if let Err(error) = result {
            self.is_broken = true;
            eprintln!("warning: XDP is off from now on, since {}", super::explain(&error));
        }
        Some(Pause(self))
    }

    pub(crate) fn rule_hits(&self, slot: usize) -> KernelHits {
        let earlier = self.earlier_counts[slot].unwrap_or_default();
        let counts = self.counts.get(&(slot as u32), 0);
        let total = |index: usize| {
            counts.iter().flat_map(|cpus| cpus.iter()).map(|cpu| cpu[index]).sum::<u64>()
        };
        KernelHits {
            answered: total(0).saturating_sub(earlier.answered),
            dropped: total(1).saturating_sub(earlier.dropped),
        }
    }

    pub(crate) fn key_hits(&self, map: usize, key: &[u8]) -> u64 {
        Key::new(map, key)
            .and_then(|key| self.entries.get(&key, 0).ok())
            .map_or(0, |entry| entry.hits)
    }

    fn generation(&self) -> &AtomicU64 {
        // SAFETY: it is the start of a mapping that lives as long as this, and is only ever used atomically.
        unsafe { AtomicU64::from_ptr(self.shared.as_mut_ptr().cast()) }
    }

    fn set_entry(
        &mut self,
        map: usize,
        key: &[u8],
        verdict: Option<Verdict<'_>>,
    ) -> Result<(), MapError> {
        match (Key::new(map, key), verdict) {
            (Some(key), Some(verdict)) => self.entries.insert(key, Entry::new(verdict), 0),
            (Some(key), None) => self.entries.remove(&key),
            (None, _) => Ok(()),
        }
    }

    fn set_rules(&mut self, rules: &[NamedRule]) -> Result<(), MapError> {
        let mut earlier_counts = [None; _];
        for (named, own) in rules.iter().zip(0..) {
            let verdict = match &named.rule.action {
                Action::Always(verdict) | Action::LookUp { otherwise: verdict, .. } => {
                    verdict.get()
                }
                Action::Call(_) => Verdict::Pass,
            };
            self.entries.insert(Key::of_rule(named.slot), Entry::new(verdict), 0)?;
            self.config.rules[own] = Rule::new(named);
            earlier_counts[named.slot] =
                self.earlier_counts[named.slot].or_else(|| Some(self.rule_hits(named.slot)));
        }
        self.config.rule_count = rules.len() as u32;
        self.earlier_counts = earlier_counts;
        // SAFETY: the mapping has room for a `Config` after the generation. The program may read it half
        // written, but checks the bounds of whatever it reads.
        unsafe {
            self.shared
                .as_mut_ptr()
                .add(size_of::<u64>())
                .cast::<Config>()
                .write_volatile(*self.config)
        };
        Ok(())
    }
}
