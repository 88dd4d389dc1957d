//! Plays one script in as many runs as it takes to measure everything, and joins their records.

use std::cmp::Reverse;
use std::io::ErrorKind;
use std::ops::Range;
use std::thread;

use concord_analysis_interface::{Metric, Stretch, is_in_runtime};
use concord_base::Nanos;
use concord_loadgen::{Event, Experiment, Observer, ServerCommand, Target};
use concord_net::recording::{self, DIRECTORY_VARIABLE, Log, Mode, Order, Record};

use crate::callgrind::{self, Totals};
use crate::sample::{self, Sample, Sites};
use crate::script::Script;
use crate::{Error, Measurements, Study, classes};

/// A request's time is its least over this many runs, which filters out stalls of the machine.
/// Stretches are treated likewise.
const TIME_RUNS: usize = 7;
const STRETCH_RUNS: usize = 2;
/// Callgrind is slow, so this many may run at once, each for a share of the windows.
const MAX_CALLGRINDS: usize = 4;
/// How long a run may wait for the server's other threads in all. They take far longer under Callgrind.
const PAUSE_BUDGET: Nanos = Nanos::from_millis(8_000);
const CALLGRIND_SLOWDOWN: u64 = 10;

pub(crate) struct Runs<'a> {
    study: &'a Study,
    experiment: Experiment,
    script: Script,
}

struct Run {
    records: Vec<Record>,
    sites: Sites,
    /// Empty unless it ran under Callgrind.
    totals: Vec<Totals>,
}

impl Run {
    fn of(server: &ServerCommand, (log, totals): (Log, Vec<Totals>)) -> Result<Self, Error> {
        let sites = Sites::of(&log).map_err(|why| Error::Recording {
            server: server.to_string(),
            problem: format!("has sites that this release cannot read: {why}"),
        })?;
        Ok(Self { records: log.records, sites, totals })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Processor {
    Real,
    Callgrind { core: u64 },
}

impl<'a> Runs<'a> {
    pub(crate) fn plan(study: &'a Study, observer: &mut Observer<'_>) -> Result<Self, Error> {
        let mut experiment =
            Experiment::new(study.workload.clone(), Target::Replay(study.server.clone()));
        experiment.seed = study.seed;
        experiment.timeout = study.timeout;
        experiment.overwrite = study.overwrite;
        let mut runs =
            Self { study, experiment, script: Script::pilot(study.workload.shares().len()) };
        runs.check_keys(observer)?;
        let pilot = runs.run(&study.server, Mode::Counts, observer)?;
        if pilot.sites.distinct.is_empty() {
            return Err(Error::Usage(format!(
                "`{}` was built without counting: set CONCORD_COUNT=1, and build it afresh with concord-cc, \
                 concord-c++ or `concord cargo`",
                study.server
            )));
        }
        runs.script = Script::full(study, &runs.script, &pilot.records);
        runs.check_keys(observer)?;
        Ok(runs)
    }

    /// Refuses a script that would change data which the server's database already has.
    fn check_keys(&self, observer: &mut Observer<'_>) -> Result<(), Error> {
        [&self.study.server].into_iter().chain(&self.study.baseline).try_for_each(|server| {
            self.experiment.check_keys_in_order(
                server,
                self.script.requests(self.study.seed),
                observer,
            )
        })?;
        Ok(())
    }

    pub(crate) fn measure(&self, observer: &mut Observer<'_>) -> Result<Measurements, Error> {
        let Study { server, baseline, metric, workload, .. } = self.study;
        let counted = self.run(server, Mode::Counts, observer)?;
        let again = self.run(server, Mode::Counts, observer)?;
        let repeats: Vec<_> = counted
            .records
            .iter()
            .zip(&again.records)
            .map(|(one, other)| one.counts == other.counts)
            .collect();
        let (mut samples, mut notes, classes) =
            (self.samples(&counted), Vec::new(), workload.shares());
        let mostly_repeats = |class| {
            let own = self.script.recorded().zip(&repeats).filter(|&(own, _)| own == class);
            own.map(|(_, &repeats)| if repeats { 1 } else { -1 }).sum::<i64>() >= 0
        };
        let is_repeatable: Vec<_> = (0..classes.len()).map(mostly_repeats).collect();
        for ((name, _), _) in
            classes.iter().zip(&is_repeatable).filter(|(_, is_repeatable)| !**is_repeatable)
        {
            let problem = format!("{name} takes other paths when the same requests come again");
            if baseline.is_some() {
                return Err(Error::Usage(format!(
                    "{problem}, so its counts fit no other run: leave out --baseline"
                )));
            }
            notes.push(format!(
                "{problem}, so its times are from one run with the counters on, and are too high"
            ));
        }

        let times = self.times(baseline.as_ref().unwrap_or(server), observer)?;
        for (index, sample) in samples.iter_mut().enumerate() {
            let time = if is_repeatable[sample.class] {
                repeats[index].then_some(times[index])
            } else {
                Some(counted.records[index].time.0)
            };
            sample.costs.extend(time.map(|time| (Metric::Time, time.max(1) as f64)));
        }
        if *metric != Metric::Time {
            let run = self.under_callgrind(baseline.as_ref().unwrap_or(server), observer)?;
            // Valgrind changes the timing of background threads, and with it the paths that
            // requests take. So use the counts of the Valgrind run itself, unless that ran the
            // baseline, which has no counters.
            let mut exact = self.samples(if baseline.is_some() { &counted } else { &run });
            for ((sample, record), totals) in exact.iter_mut().zip(&run.records).zip(&run.totals) {
                // Subtract the counters' own cost. An increment is one instruction, and to
                // Callgrind one access.
                let increments: u64 = record.counts.iter().map(|count| count.1).sum();
                let own = |total: u64| total.saturating_sub(increments).max(1) as f64;
                sample.costs.extend([
                    (Metric::Instructions, own(totals.instructions)),
                    (Metric::Accesses, own(totals.accesses)),
                ]);
            }
            samples.extend(exact);
        }
        let sent = |class| self.script.classes.iter().filter(|&&own| own == class).count();
        let mut classes =
            classes::summarise(&classes, &Vec::from_iter((0..classes.len()).map(sent)), &samples);
        for (class, stretch) in classes.iter_mut().zip(self.stretches(&repeats, observer)?) {
            class.longest_stretch = stretch;
        }
        Ok(Measurements { samples, undisturbed: None, classes, notes })
    }

    /// The samples of a run, as yet without costs.
    fn samples(&self, run: &Run) -> Vec<Sample> {
        let is_described = run.records.iter().any(|record| !record.fields.is_empty());
        let sample = |(class, record): (usize, &Record)| Sample {
            class,
            weight: 0.0,
            is_held_out: false,
            costs: Default::default(),
            waits: Vec::new(),
            fields: sample::fields(record, is_described),
            counts: run.sites.counts(record),
            sites: run.sites.distinct.clone(),
        };
        let mut samples: Vec<_> = self.script.recorded().zip(&run.records).map(sample).collect();
        sample::hold_out(&mut samples, &self.study.workload.shares(), self.study.seed);
        samples
    }

    fn times(
        &self,
        server: &ServerCommand,
        observer: &mut Observer<'_>,
    ) -> Result<Vec<u64>, Error> {
        let runs = self.repeat(TIME_RUNS, server, Mode::Time, observer)?;
        let least = |index: usize| runs.iter().map(|run| run.records[index].time.0).min();
        Ok((0..runs[0].records.len()).filter_map(least).collect())
    }

    /// The longest stretch without preemption of each class.
    fn stretches(
        &self,
        repeats: &[bool],
        observer: &mut Observer<'_>,
    ) -> Result<Vec<Stretch>, Error> {
        let runs = self.repeat(STRETCH_RUNS, &self.study.server, Mode::Stretch, observer)?;
        // A record keeps only its longest stretches. If a run dropped this one, it was at most as
        // long there as the shortest that was kept.
        let undisturbed = |index: usize, stretch: &recording::Stretch| {
            let same = |run: &Run| {
                let kept = &run.records[index].stretches;
                kept.iter()
                    .find(|other| other.number == stretch.number || !repeats[index])
                    .or(kept.last())
                    .map(|other| other.time.0)
            };
            runs.iter().filter_map(same).fold(stretch.time.0, u64::min)
        };
        let longest = |class| {
            let own = self.script.recorded().enumerate().filter(|&(_, own)| own == class);
            let all = own.flat_map(|(index, _)| {
                runs[0].records[index].stretches.iter().map(move |stretch| (index, stretch))
            });
            let (ns, stretch) = all
                .map(|(index, stretch)| (undisturbed(index, stretch), stretch))
                .min_by_key(|&(ns, _)| Reverse(ns))?;
            Some(Stretch {
                ns,
                held: stretch.was_held,
                near: runs[0]
                    .sites
                    .function_at(stretch.probe)
                    .filter(|site| !is_in_runtime(site))
                    .cloned(),
            })
        };
        Ok((0..self.study.workload.shares().len())
            .map(|class| longest(class).unwrap_or_default())
            .collect())
    }

    fn repeat(
        &self,
        count: usize,
        server: &ServerCommand,
        mode: Mode,
        observer: &mut Observer<'_>,
    ) -> Result<Vec<Run>, Error> {
        (0..count).map(|_| self.run(server, mode, observer)).collect()
    }

    fn run(
        &self,
        server: &ServerCommand,
        mode: Mode,
        observer: &mut Observer<'_>,
    ) -> Result<Run, Error> {
        observer.announce(Event::Stage(match mode {
            Mode::Counts => "counting loops and calls",
            Mode::Time => "timing",
            Mode::Stretch => "looking for long stretches",
        }));
        Run::of(server, self.record(server, mode, Processor::Real, &self.script.windows, observer)?)
    }

    fn under_callgrind(
        &self,
        server: &ServerCommand,
        observer: &mut Observer<'_>,
    ) -> Result<Run, Error> {
        observer.announce(Event::Stage("counting instructions"));
        let (windows, cores) =
            (&self.script.windows, thread::available_parallelism().map_or(1, usize::from));
        let mut shares = windows.chunks(windows.len().div_ceil(cores.min(MAX_CALLGRINDS)));
        let record = &|core, windows, observer: &mut Observer<'_>| {
            self.record(server, Mode::Counts, Processor::Callgrind { core }, windows, observer)
        };
        let (last, interruption) =
            (shares.next_back().expect("there is a window"), observer.interruption());
        let parts = thread::scope(|scope| {
            let earlier: Vec<_> = (1..)
                .zip(shares)
                .map(|(core, share)| {
                    scope.spawn(move || {
                        record(core, share, &mut Observer::new(interruption, |_| {}))
                    })
                })
                .collect();
            let last = record(0, last, observer);
            let earlier =
                earlier.into_iter().map(|part| part.join().expect("recording does not panic"));
            earlier.chain([last]).collect::<Result<Vec<_>, _>>()
        })?;
        let joined = parts.into_iter().reduce(|mut all, (log, totals)| {
            all.0.records.extend(log.records);
            all.1.extend(totals);
            all
        });
        Run::of(server, joined.expect("there is a part"))
    }

    /// The server stops after the last of `windows`.
    fn record(
        &self,
        server: &ServerCommand,
        mode: Mode,
        processor: Processor,
        windows: &[Range<usize>],
        observer: &mut Observer<'_>,
    ) -> Result<(Log, Vec<Totals>), Error> {
        let (wanted, end) =
            windows.iter().fold((0, 0), |(count, _), window| (count + window.len(), window.end));
        let (directory, preloaded) =
            (tempfile::TempDir::with_prefix("concord-analyze-")?, self.study.workload.preloaded()?);
        let windows = windows
            .iter()
            .map(|window| preloaded + window.start as u64..preloaded + window.end as u64);
        let pauses = self.script.pauses().iter().map(|&pause| preloaded + pause as u64).collect();
        let core = if let Processor::Callgrind { core } = processor { core } else { 0 };
        let pause_budget =
            PAUSE_BUDGET * if processor == Processor::Real { 1 } else { CALLGRIND_SLOWDOWN };
        Order { mode, windows: windows.collect(), pauses, pause_budget, core }
            .save(directory.path())?;
        let mut command = server.clone().with_variable(DIRECTORY_VARIABLE, directory.path());
        if processor != Processor::Real {
            command = callgrind::command(&command, directory.path());
        }
        self.experiment
            .play_in_order(&command, self.script.requests(self.study.seed).take(end), observer)
            .map_err(|error| match processor {
                Processor::Real => error.into(),
                Processor::Callgrind { .. } => callgrind::explain(error, server, directory.path()),
            })?;

        let bad_recording =
            |problem: String| Error::Recording { server: server.to_string(), problem };
        let log = Log::load(directory.path()).map_err(|why| match why.kind() {
            ErrorKind::NotFound => bad_recording(
                "recorded nothing: it must be built on Concord's runtime, and keep its environment"
                    .to_owned(),
            ),
            _ => bad_recording(format!("left a recording that cannot be read: {why}")),
        })?;
        let totals = callgrind::read(directory.path())?;
        let recorded = if processor != Processor::Real { totals.len() } else { log.records.len() };
        if recorded != wanted || log.records.len() != wanted {
            return Err(bad_recording(format!("recorded {recorded} requests instead of {wanted}")));
        }
        Ok((log, totals))
    }
}
