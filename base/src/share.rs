//! How a server with several dispatchers divides things among them.

/// One dispatcher's group, among all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    /// From zero.
    pub index: usize,
    /// How many groups there are.
    pub count: usize,
}

impl Share {
    /// That of a server with one dispatcher.
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    /// Each of `count` groups.
    pub fn all(count: usize) -> impl Iterator<Item = Self> {
        (0..count).map(move |index| Self { index, count })
    }

    /// Its part of `total`. Earlier groups get what is left over.
    pub fn of(self, total: usize) -> usize {
        total / self.count + usize::from(self.index < total % self.count)
    }

    /// A number that no other group makes of any of its own.
    pub fn spread(self, own: usize) -> usize {
        own * self.count + self.index
    }

    /// Which of `count` groups gets request `number`. It looks random, as a hash of many clients' ports does.
    #[inline]
    pub fn index_for(number: usize, count: usize) -> usize {
        let hash = (number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let hash = (hash ^ hash >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
        (((hash >> 32) * count as u64) >> 32) as usize
    }
}
