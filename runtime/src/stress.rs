//! `--stress`: preempting far more often than any quantum would, to shake bugs out of handlers.

use std::str::FromStr;

use concord_context::arch::probe::ProbeBlock;

/// At which probes a request yields.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Stress {
    Every,
    /// The state of a random generator.
    Random(u64),
}

impl Stress {
    /// Each core draws its own sequence.
    pub(crate) fn for_core(self, core: usize) -> Self {
        match self {
            Self::Every => Self::Every,
            Self::Random(seed) => Self::Random(seed ^ (core as u64) << 32),
        }
    }

    /// Chooses the probe to yield at.
    pub(crate) fn choose_next_probe(&mut self, probe: &ProbeBlock) {
        probe.raise();
        if let Self::Random(state) = self {
            // Knuth's MMIX generator. Every scale is equally likely, up to 1,000 probes.
            *state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            probe.pace();
            probe.set_countdown(((*state >> 54) >> ((*state >> 32 & 0xffff) % 12)) as i32);
        }
    }
}

impl FromStr for Stress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "every" => Ok(Self::Every),
            _ => text
                .parse()
                .map(Self::Random)
                .map_err(|_| format!("`{text}` is neither `every` nor a number to seed with")),
        }
    }
}
