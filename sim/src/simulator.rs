//! A simulated server.

use std::fmt;
use std::num::NonZeroUsize;
use std::time::Duration;

use concord_dispatcher::{Config, Nanos, PolicyName, Share};
use concord_loadgen::Error;
use concord_loadgen::machine::Stalls;
use concord_loadgen::model::{Finished, Job, Model};
use concord_net::ServerFacts;

use crate::Profile;
use crate::group::Group;

pub(crate) const MAX_WORKERS: usize = 1_024;
const MAX_DISPATCHERS: usize = 64;
const MAX_DEPTH: usize = 64;
const MAX_CONTEXTS: usize = 1 << 20;
const SHORTEST_QUANTUM: Nanos = Nanos(100);

/// Each field but the profile is the server flag of the same name. Start from [`Simulator::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the flags are documented")]
pub struct Simulator {
    pub profile: Profile,
    pub dispatchers: usize,
    pub workers: usize,
    pub dispatcher_works: bool,
    pub quantum: Option<Nanos>,
    pub jbsq: usize,
    pub policy: PolicyName,
    pub contexts: usize,
}

impl Simulator {
    /// The profiles that need no measuring and no file.
    pub const PRESETS: [&str; 3] = ["ideal", "paper", "shinjuku"];

    /// With the runtime's defaults, and one worker.
    pub fn new(profile: Profile) -> Self {
        let (quantum, policy) = (Some(Nanos::from_micros(5)), PolicyName::default());
        Self {
            profile,
            dispatchers: 1,
            workers: 1,
            dispatcher_works: true,
            quantum,
            jbsq: 2,
            policy,
            contexts: 500,
        }
    }

    /// One of [`PRESETS`](Self::PRESETS). A published system comes with its own way of scheduling.
    pub fn preset(name: &str) -> Option<Self> {
        let policy = PolicyName::AsPublished;
        match name {
            "ideal" => Some(Self::new(Profile::ideal())),
            "paper" => Some(Self { policy, ..Self::new(Profile::paper()) }),
            "shinjuku" => Some(Self {
                policy,
                jbsq: 1,
                dispatcher_works: false,
                ..Self::new(Profile::shinjuku())
            }),
            _ => None,
        }
    }

    /// Refuses a set-up that cannot run.
    pub fn check(&self) -> Result<(), Error> {
        let fewest_workers = if self.dispatcher_works { 0 } else { self.dispatchers };
        let limits = [
            ("--dispatchers", self.dispatchers, 1..=MAX_DISPATCHERS),
            ("--workers", self.workers, fewest_workers..=MAX_WORKERS),
            ("--jbsq", self.jbsq, 1..=MAX_DEPTH),
            ("--contexts", self.contexts, 1..=MAX_CONTEXTS),
        ];
        if let Some((flag, value, range)) =
            limits.into_iter().find(|(_, value, range)| !range.contains(value))
        {
            return Err(Error::Usage(format!(
                "{flag} is {value}, but must be from {} to {}",
                range.start(),
                range.end()
            )));
        }
        match self.quantum {
            Some(quantum) if quantum < SHORTEST_QUANTUM => Err(Error::Usage(format!(
                "--quantum is {quantum}, but must be at least {SHORTEST_QUANTUM}"
            ))),
            _ => Ok(()),
        }
    }

    fn config(&self, share: Share) -> Config {
        let &Self { dispatcher_works, quantum, policy, .. } = self;
        let (workers, depth) =
            (share.of(self.workers), NonZeroUsize::new(self.jbsq).unwrap_or(NonZeroUsize::MIN));
        Config {
            workers,
            dispatcher_works,
            depth,
            quantum,
            policy,
            restless: false,
            max_tasks: self.contexts,
        }
    }
}

impl Model for Simulator {
    fn facts(&self) -> ServerFacts {
        let &Self { dispatcher_works, quantum, .. } = self;
        let has_probes = self.profile.worker_slowdown > 1.0;
        ServerFacts {
            dispatchers: self.dispatchers as u32,
            workers: self.workers as u32,
            dispatcher_works,
            quantum,
            has_probes,
        }
    }

    fn stalls(&self) -> Stalls {
        let Profile { stalls_us, stalls_per_second, .. } = &self.profile;
        let lengths =
            stalls_us.iter().map(|micros| Duration::from_secs_f64(micros / 1e6)).collect();
        let core_time = Duration::try_from_secs_f64(stalls_us.len() as f64 / stalls_per_second);
        core_time.map(|core_time| Stalls { lengths, core_time }).unwrap_or_default()
    }

    fn serve(
        &self,
        seed: u64,
        jobs: &mut dyn Iterator<Item = Job>,
        done: &mut dyn FnMut(Finished),
    ) {
        let group = |share: Share| {
            Group::new(&self.config(share), &self.profile, seed << 20 | (share.index << 12) as u64)
        };
        let mut groups: Vec<_> = Share::all(self.dispatchers).map(group).collect();
        for (number, job) in jobs.enumerate() {
            groups[Share::index_for(number, self.dispatchers)].offer(job, done);
        }
        groups.iter_mut().for_each(|group| group.run_until(Nanos::MAX, done));
    }
}

impl fmt::Display for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, JBSQ({}), with the costs of {}", self.policy, self.jbsq, self.profile.name)
    }
}
