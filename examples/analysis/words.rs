//! A function to analyse.
//!
//! ```sh
//! concord analyze interface words.rs --entry first_word_hash
//! ```

/// Hashes a line up to its first space, ignoring case.
#[unsafe(no_mangle)]
pub fn first_word_hash(line: &[u8]) -> u32 {
    let mut hash = 0_u32;
    for &byte in line {
        if byte == b' ' {
            break;
        }
        hash = hash.wrapping_mul(31).wrapping_add(byte.to_ascii_lowercase().into());
    }
    hash
}
