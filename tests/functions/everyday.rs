//! Everyday Rust.

use std::collections::HashMap;

#[unsafe(no_mangle)]
pub fn pick(index: Option<u32>, items: &[u32]) -> u32 {
    index.map_or(1, |index| items.get(index as usize).copied().unwrap_or(0))
}

#[unsafe(no_mangle)]
pub fn pick_by_reference(index: &Option<u32>, items: Option<&[u32]>) -> u32 {
    index.zip(items).and_then(|(index, items)| items.get(index as usize).copied()).unwrap_or(7)
}

#[unsafe(no_mangle)]
pub fn look_up(table: &HashMap<u64, u64>, key: u64) -> u64 {
    table.get(&key).map_or(0, |value| value + 1)
}

#[unsafe(no_mangle)]
pub fn is_text(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok()
}

#[unsafe(no_mangle)]
pub fn copy(bytes: &[u8]) -> usize {
    std::hint::black_box(bytes.to_owned()).len()
}

pub struct Queue {
    pub waiting: Vec<u16>,
    pub limit: Option<u8>,
}

#[unsafe(no_mangle)]
pub fn first_over_limit(queue: &Queue) -> Option<usize> {
    let limit = queue.limit?;
    queue.waiting.iter().position(|&size| size > limit.into())
}
