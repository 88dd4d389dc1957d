//! The structs of `program.c`, which explains them.

use std::net::Ipv4Addr;

use bytemuck::{Pod, Zeroable};

use crate::rule::Action;
use crate::tables::NamedRule;
use crate::{MAX_MAPS, MAX_PATTERN, MAX_RULES, Verdict};

pub(super) const MAX_ENDPOINTS: usize = 32;
const MAX_KEY: usize = 62;
const MAX_ANSWER: usize = 1440;
/// The sizes of the IPv4, UDP and native reply headers.
const HEADERS: usize = 20 + 8 + 32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Config {
    pub(super) max_request: u32,
    pub(super) rule_count: u32,
    pub(super) endpoints: [Endpoint; MAX_ENDPOINTS],
    pub(super) rules: [Rule; MAX_RULES],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Endpoint {
    interface: u32,
    address: [u8; 4],
    port: [u8; 2],
    max_answer: u16,
}

impl Endpoint {
    pub(super) fn new(interface: u32, address: Ipv4Addr, port: u16, mtu: usize) -> Self {
        let max_answer = mtu.saturating_sub(HEADERS).min(MAX_ANSWER) as u16;
        Self { interface, address: address.octets(), port: port.to_be_bytes(), max_answer }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Rule {
    pattern: [u8; MAX_PATTERN],
    mask: [u8; MAX_PATTERN],
    pattern_end: u32,
    offset: u16,
    port: [u8; 2],
    has_port: u8,
    slot: u8,
    map: u8,
    key_kind: u8,
    key_offset: u16,
    key_len_or_delimiter: u16,
}

impl Rule {
    pub(super) fn new(NamedRule { slot, rule, .. }: &NamedRule) -> Self {
        let mut own = Self {
            pattern_end: match rule.listener {
                // Datagrams come only through listener 0. This length makes the rule match none of them.
                Some(1..) => u32::MAX,
                _ => u32::from(rule.offset) + rule.pattern.len() as u32,
            },
            offset: rule.offset,
            port: rule.port.unwrap_or(0).to_be_bytes(),
            has_port: rule.port.is_some().into(),
            slot: *slot as u8,
            ..Self::zeroed()
        };
        own.pattern[..rule.pattern.len()].copy_from_slice(&rule.pattern);
        own.mask[..rule.pattern.len()].fill(0xff);
        if let Action::LookUp { map, key, .. } = rule.action {
            own.map = map.index as u8;
            (own.key_kind, own.key_offset, own.key_len_or_delimiter) = match key {
                crate::Key::Rest { offset } => (1, offset, 0),
                crate::Key::Fixed { offset, len } => (2, offset, len),
                crate::Key::Until { offset, delimiter } => (3, offset, delimiter.into()),
            };
        }
        own
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Key {
    map: u8,
    len: u8,
    bytes: [u8; MAX_KEY],
}

impl Key {
    /// `None` if it is too long for the kernel.
    pub(super) fn new(map: usize, bytes: &[u8]) -> Option<Self> {
        let mut key = Self { map: map as u8, len: bytes.len() as u8, ..Self::zeroed() };
        key.bytes.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(key)
    }

    /// The key under which the rule in `slot` keeps its default verdict: that of `always`, or `otherwise`.
    pub(super) fn of_rule(slot: usize) -> Self {
        Self { map: (MAX_MAPS + slot) as u8, ..Self::zeroed() }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Entry {
    pub(super) hits: u64,
    verdict: u16,
    len: u16,
    sum: u32,
    answer: [u8; MAX_ANSWER],
}

impl Entry {
    /// A verdict that the kernel cannot carry out becomes "pass", which leaves the request to the dispatcher.
    pub(super) fn new(verdict: Verdict<'_>) -> Self {
        let mut entry = Self::zeroed();
        match verdict {
            Verdict::Answer(answer) if answer.len() <= MAX_ANSWER => {
                entry.verdict = 1;
                entry.len = answer.len() as u16;
                entry.answer[..answer.len()].copy_from_slice(answer);
                let words = entry.answer[..answer.len().next_multiple_of(2)].as_chunks().0;
                entry.sum = words.iter().map(|&word| u32::from(u16::from_ne_bytes(word))).sum();
            }
            Verdict::Drop => entry.verdict = 2,
            _ => {}
        }
        entry
    }
}

// SAFETY: it is `Pod`, which promises the same.
unsafe impl aya::Pod for Key {}
// SAFETY: as above.
unsafe impl aya::Pod for Entry {}
