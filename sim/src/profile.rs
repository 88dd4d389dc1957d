//! What scheduling costs on some machine.

use std::path::Path;

use concord_loadgen::{Error, read_toml};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const MAX_COST_NS: f64 = 1e9;
const MAX_SLOWDOWN: f64 = 100.0;
const MAX_STALLS_PER_SECOND: f64 = 1e5;

/// Stored as TOML with these keys. One that is left out costs nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default = "Profile::unversioned")]
#[non_exhaustive]
pub struct Profile {
    pub(crate) version: u32,
    /// Whose costs they are.
    pub name: String,
    /// The dispatcher's time for a turn on a worker: half for the order, and half for the report.
    pub dispatch_ns: f64,
    /// The dispatcher's time for a signal.
    pub signalling_ns: f64,
    /// How long an order or a report takes to arrive.
    pub handoff_ns: f64,
    /// How long a worker runs on after it is signalled.
    pub signal_ns: f64,
    /// A worker's time for a request, besides its work.
    pub request_ns: f64,
    /// The dispatcher's time for a request that it serves itself, besides its work.
    pub own_request_ns: f64,
    /// A core's time for a preemption and a resumption.
    pub preemption_ns: f64,
    /// The dispatcher's time for interrupting a request of its own to run a round. With zero, it
    /// notices every event at once.
    pub look_ns: f64,
    /// A core's time for each unit of work, with its probes.
    pub slowdown: f64,
    /// How often each core is taken away, for each second that it runs.
    pub stalls_per_second: f64,
    /// The lengths that stalls are drawn from.
    pub stalls_us: Vec<f64>,
}

impl Profile {
    /// Nothing costs anything.
    pub fn ideal() -> Self {
        Self {
            version: VERSION,
            name: "an ideal machine".to_owned(),
            dispatch_ns: 0.0,
            signalling_ns: 0.0,
            handoff_ns: 0.0,
            signal_ns: 0.0,
            request_ns: 0.0,
            own_request_ns: 0.0,
            preemption_ns: 0.0,
            look_ns: 0.0,
            slowdown: 1.0,
            stalls_per_second: 0.0,
            stalls_us: Vec::new(),
        }
    }

    fn unversioned() -> Self {
        Self { version: 0, name: String::new(), ..Self::ideal() }
    }

    /// The thesis's cycles at 2 GHz: 120 to signal, 150 to notice, 400 for a round trip, and a switch of
    /// 100 ns. Probes add 1.04%, and the dispatcher's `rdtsc` 13.7%, which is what `look_ns` comes
    /// to with 14 workers. The dispatcher's time for a turn is our assumption: the round trip.
    pub(crate) fn paper() -> Self {
        Self {
            name: "Concord as published".to_owned(),
            dispatch_ns: 200.0,
            signalling_ns: 60.0,
            handoff_ns: 50.0,
            signal_ns: 100.0,
            own_request_ns: 100.0,
            preemption_ns: 175.0,
            look_ns: 105.0,
            slowdown: 1.0104,
            ..Self::ideal()
        }
    }

    /// From the same source: 300 cycles to send an interrupt, and 1,200 to receive one.
    pub(crate) fn shinjuku() -> Self {
        Self {
            name: "Shinjuku".to_owned(),
            signalling_ns: 150.0,
            preemption_ns: 700.0,
            slowdown: 1.0,
            ..Self::paper()
        }
    }

    /// Reads and checks a file.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut profile: Self = read_toml(path, VERSION)?;
        if profile.name.is_empty() {
            profile.name = path.display().to_string();
        }
        profile.check().map_err(|message| Error::File {
            path: path.to_owned(),
            line: None,
            message,
        })?;
        Ok(profile)
    }

    /// The contents of a file.
    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("it has only numbers and text")
    }

    fn check(&self) -> Result<(), String> {
        let times = [
            ("dispatch_ns", self.dispatch_ns),
            ("signalling_ns", self.signalling_ns),
            ("handoff_ns", self.handoff_ns),
            ("signal_ns", self.signal_ns),
            ("request_ns", self.request_ns),
            ("own_request_ns", self.own_request_ns),
            ("preemption_ns", self.preemption_ns),
            ("look_ns", self.look_ns),
        ];
        let mut figures = (times.into_iter().map(|figure| (figure, 0.0..=MAX_COST_NS)))
            .chain([(("slowdown", self.slowdown), 1.0 / MAX_SLOWDOWN..=MAX_SLOWDOWN)])
            .chain([(("stalls_per_second", self.stalls_per_second), 0.0..=MAX_STALLS_PER_SECOND)])
            .chain(
                self.stalls_us
                    .iter()
                    .map(|&micros| (("stalls_us", micros), 0.0..=MAX_COST_NS / 1e3)),
            );
        match figures.find(|((_, value), range)| !range.contains(value)) {
            Some(((key, value), range)) => Err(format!(
                "`{key}` has {value}, but is from {} to {}",
                range.start(),
                range.end()
            )),
            None if self.stalls_per_second > 0.0 && self.stalls_us.is_empty() => {
                Err("`stalls_per_second` needs `stalls_us`".to_owned())
            }
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Profile, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Profile::read(file.path()).map_err(|why| why.to_string())
    }

    #[test]
    fn a_saved_profile_reads_the_same() {
        let profile =
            Profile { stalls_per_second: 2.5, stalls_us: vec![60.0], ..Profile::shinjuku() };
        assert_eq!(
            read(&format!("\u{feff}{}", profile.to_toml().replace('\n', "\r\n"))),
            Ok(profile)
        );
        assert_eq!(read("version = 1\nhandoff_ns = 7").unwrap().handoff_ns, 7.0);
    }

    #[test]
    fn mistakes_are_named() {
        for (text, words) in [
            ("handoff_ns = 7", ":1: start the file with `version = 1`"),
            ("version = 2\nnew = 1", ":1: this release reads version 1, not 2"),
            (
                "version = 1\nhandof_ns = 7",
                ":2: unknown key `handof_ns`: did you mean `handoff_ns`?",
            ),
            ("version = 1\nslowdown = 0", "`slowdown` has 0"),
            ("version = 1\nstalls_us = [nan]", "`stalls_us` has NaN"),
            ("version = 1\nstalls_per_second = 5", "needs `stalls_us`"),
        ] {
            assert!(read(text).unwrap_err().contains(words), "{text}: {:?}", read(text));
        }
    }
}
