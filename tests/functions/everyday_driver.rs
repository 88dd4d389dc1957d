//! Calls the function of everyday.rs that its argument names, on seeded inputs.

mod trace;

use std::collections::HashMap;
use std::hash::RandomState;

use analysed::*;
use trace::{below, trace};

fn main() {
    let name = std::env::args().nth(1).unwrap();
    for _ in 0..60 {
        let items = Vec::from_iter(0..below(4) * below(10));
        let (index, key) = ((below(4) > 0).then(|| below(20)), below(40).into());
        let letter = |_| ['a', 'a', 'a', 'a', 'é', '€', '😀', '\u{800}'][below(8) as usize];
        let text = String::from_iter((0..below(20)).map(letter)) + &"a".repeat(below(60) as usize);
        let mut bytes = text.into_bytes();
        bytes.insert(below(bytes.len() as u32 + 1) as usize, if below(2) == 0 { 32 } else { below(256) as u8 });
        let bytes = &bytes[below(2) as usize..];
        // SAFETY: a `RandomState` is two numbers. They are fixed so that every run probes alike.
        let mut table = HashMap::with_hasher(unsafe { std::mem::transmute::<[u64; 2], RandomState>([1, 2]) });
        table.extend(items.iter().map(|&item| (u64::from(item), 0)));
        let some = (below(4) > 0).then_some(&items[..]);
        let queue = Queue { waiting: items.iter().map(|&item| item as u16).collect(), limit: index.map(|index| index as u8) };
        drop(bytes.to_owned());
        match &name[..] {
            "pick" => trace(format!("{index:?}, {items:?}"), || pick(index, &items)),
            "pick_by_reference" => trace(format!("{index:?}, {some:?}"), || pick_by_reference(&index, some)),
            "look_up" => trace(format!("{items:?}, {key}"), || look_up(&table, key)),
            "is_text" => trace(format!("bytes({bytes:?})"), || is_text(bytes)),
            "copy" => trace(format!("bytes({bytes:?})"), || copy(bytes)),
            _ => trace(format!("S(waiting={items:?}, limit={index:?})"), || first_over_limit(&queue)),
        }
    }
}
