//! Samples from a running server's real traffic.

use concord_analysis_interface::{Input, Metric, Origin};
use concord_net::recording::{Field, Log, Record};

use crate::sample::{self, Sample, Sites};
use crate::{Error, Measurements, classes};

const SEED: u64 = 1;

/// Two samples that a server has taken of itself, one after the other.
#[derive(Clone, Debug)]
pub struct LiveTraffic {
    address: String,
    pub(crate) metric: Metric,
    /// With the counters on, which slow requests down.
    counted: Log,
    timed: Log,
}

impl LiveTraffic {
    /// The logs are as the server at `address` has sent them.
    pub fn new(
        address: String,
        metric: Metric,
        counted: &[u8],
        timed: &[u8],
    ) -> Result<Self, Error> {
        let read = |bytes| Log::from_bytes(bytes).map_err(|why| unreadable(&address, why));
        Ok(Self { counted: read(counted)?, timed: read(timed)?, address, metric })
    }

    pub(crate) fn origin(&self) -> Origin {
        Origin {
            server: self.address.clone(),
            workload: "its live traffic".to_owned(),
            objectives: Vec::new(),
            seed: SEED,
            requests: self.timed.classes.iter().map(|class| class.1).sum(),
            samples: self.timed.records.len() as u64,
        }
    }

    pub(crate) fn measure(&self) -> Result<Measurements, Error> {
        // Only the classes that have had requests are listed.
        let logs = [&self.counted, &self.timed];
        let begun = |class: usize| {
            logs.iter().filter_map(|log| log.classes.get(class)).map(|class| class.1).sum::<u64>()
        };
        let all = self.timed.classes.iter().enumerate();
        let active = Vec::from_iter(all.filter(|&(class, _)| begun(class) > 0));
        let total: u64 = active.iter().map(|&(class, _)| begun(class)).sum();
        if total == 0 {
            return Err(Error::Usage(format!(
                "{} began no request meanwhile: send it traffic, or raise --duration",
                self.address
            )));
        }
        let shares = Vec::from_iter(
            active
                .iter()
                .map(|&(class, (name, _))| (&name[..], begun(class) as f64 / total as f64)),
        );
        let samples_of = |log: &Log| {
            let sites = Sites::of(log).map_err(|why| unreadable(&self.address, why))?;
            let sample = |record: &Record| {
                let class = active.iter().position(|own| own.0 as u64 == record.class)?;
                Some(sample(record, class, shares[class].0, &sites))
            };
            let mut samples = Vec::from_iter(log.records.iter().filter_map(sample));
            sample::hold_out(&mut samples, &shares, SEED);
            Ok::<_, Error>(samples)
        };
        let (mut samples, mut timed) = (samples_of(&self.counted)?, samples_of(&self.timed)?);
        let note = if self.counted.sites.is_empty() {
            samples.append(&mut timed);
            "the server was built without CONCORD_COUNT=1, so no counts explain its costs"
        } else {
            "the times that go with counts were taken with the counters on, and are too high"
        };
        let undisturbed = Some(timed).filter(|timed| !timed.is_empty());
        let sent = Vec::from_iter(active.iter().map(|&(class, _)| begun(class) as usize));
        let mut classes =
            classes::summarise(&shares, &sent, undisturbed.as_ref().unwrap_or(&samples));
        for (class, counted) in classes.iter_mut().zip(classes::summarise(&shares, &sent, &samples))
        {
            class.busiest = counted.busiest;
        }
        Ok(Measurements { samples, undisturbed, classes, notes: vec![note.to_owned()] })
    }
}

fn unreadable(address: &str, why: impl std::fmt::Display) -> Error {
    Error::Recording {
        server: address.to_owned(),
        problem: format!("has sent a sample that cannot be read: {why}"),
    }
}

fn sample(record: &Record, class: usize, class_name: &str, sites: &Sites) -> Sample {
    let mut fields = record.fields.clone();
    if fields.is_empty() {
        fields.push(("kind".to_owned(), Field::Kind(class_name.to_owned())));
        fields.extend((record.len > 0).then(|| ("len".to_owned(), Field::Number(record.len))));
    }
    let time = record.time.0.max(1) as f64;
    let waits =
        Vec::from_iter(record.waits.iter().map(|(cause, time)| (cause.clone(), time.0 as f64)));
    let latency = time + waits.iter().map(|wait| wait.1).sum::<f64>();
    Sample {
        class,
        weight: 0.0,
        is_held_out: false,
        costs: [(Metric::Time, time), (Metric::Latency, latency)].into(),
        waits,
        fields: fields.into_iter().map(|(name, value)| (Input::Field(name), value)).collect(),
        counts: sites.counts(record),
        sites: sites.distinct.clone(),
    }
}
