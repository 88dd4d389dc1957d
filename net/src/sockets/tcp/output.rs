//! A connection's replies, until the kernel has taken them. No I/O.

use std::io::IoSlice;

use crate::sockets::pool::{self, BufferPool, Full, PoolVec};

/// The first chunk can be small, because most output is a few short replies.
const FIRST_CHUNK: usize = 1 << 10;
const CHUNK: usize = 32 << 10;

/// The bytes are kept in chunks, so that growing never copies what a slow client has not read yet.
pub(super) struct Output {
    chunks: PoolVec<PoolVec<u8>>,
    /// How much of the first chunk has been sent.
    sent: usize,
    len: usize,
}

impl Output {
    pub(super) fn new(pool: &BufferPool) -> Self {
        Self { chunks: pool.empty(), sent: 0, len: 0 }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Appends `bytes`, and leaves in `bytes` what there was no room for.
    #[inline]
    pub(super) fn push(&mut self, bytes: &mut &[u8]) -> Result<(), Full> {
        while !bytes.is_empty() {
            match self.chunks.last_mut().filter(|chunk| chunk.len() < chunk.capacity()) {
                Some(chunk) => {
                    let (now, later) =
                        bytes.split_at(bytes.len().min(chunk.capacity() - chunk.len()));
                    pool::append(chunk, now);
                    *bytes = later;
                    self.len += now.len();
                }
                None => {
                    let size = self.len.max(bytes.len()).clamp(FIRST_CHUNK, CHUNK);
                    self.chunks.try_reserve(1).map_err(|_| Full)?;
                    self.chunks.push(self.chunks.allocator().with_capacity(size)?);
                }
            }
        }
        Ok(())
    }

    /// The start of the output: no more than about 64 KiB, so that one send is soon over.
    #[inline]
    pub(super) fn front<'a, 'b>(&'a self, slices: &'b mut [IoSlice<'a>; 8]) -> &'b [IoSlice<'a>] {
        let (mut count, mut total) = (0, 0);
        while let Some(chunk) =
            self.chunks.get(count).filter(|_| count < slices.len() && total < 2 * CHUNK)
        {
            slices[count] = IoSlice::new(&chunk[if count == 0 { self.sent } else { 0 }..]);
            total += slices[count].len();
            count += 1;
        }
        &slices[..count]
    }

    #[inline]
    pub(super) fn consume(&mut self, len: usize) {
        self.len -= len;
        self.sent += len;
        if self.len == 0 {
            *self = Self::new(self.chunks.allocator());
            return;
        }
        let mut whole = 0;
        while let Some(rest) = self.sent.checked_sub(self.chunks[whole].len()) {
            whole += 1;
            self.sent = rest;
        }
        self.chunks.drain(..whole);
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn what_fits_comes_out_in_order(steps in vec((0..17_u32, 0..17_u32), 0..40)) {
            let pool = BufferPool::new(256 << 10).unwrap();
            let (mut output, mut pushed, mut sent) = (Output::new(&pool), Vec::new(), Vec::new());
            let mut send = |output: &mut Output, most: usize| {
                let mut slices = [IoSlice::new(&[]); _];
                let before = sent.len();
                sent.extend(output.front(&mut slices).iter().flat_map(|slice| slice.iter().copied()).take(most));
                output.consume(sent.len() - before);
            };
            for (push_bits, send_bits) in steps {
                let bytes: Vec<u8> = (0..(1 << push_bits) + 1).map(|byte: usize| (byte % 251) as u8).collect();
                let mut rest = &bytes[..];
                prop_assert_eq!(output.push(&mut rest).is_ok(), rest.is_empty());
                pushed.extend(&bytes[..bytes.len() - rest.len()]);
                send(&mut output, (1 << send_bits) - 1);
            }
            while output.len() > 0 {
                send(&mut output, usize::MAX);
            }
            prop_assert!(sent == pushed && pool.in_use() == 0);
        }
    }
}
