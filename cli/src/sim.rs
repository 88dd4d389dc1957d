//! `concord sim`

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::ensure;
use concord_analysis_interface::Interface;
use concord_analysis_measured::simulated_workload;
use concord_base::Nanos;
use concord_base::flags::TimeOrOff;
use concord_dispatcher::{Config, PolicyName};
use concord_loadgen::{Error, Experiment, Observer, Rate, ServerCommand, Target};
use concord_sim::{CapacityPlan, Profile, Simulator};

use crate::arguments::{positive_time, usage};
use crate::experiment::MAX_TARGETS;
use crate::output::{OUTPUT, OutputArgs};
use crate::workload::WorkloadArgs;
use crate::{progress, sweep};

const LOCAL: &str = "local";
const SERVER: &str = "The simulated server (a list tries each)";
/// The quanta that are tried in finding the fewest workers for a rate, unless `--quantum` is given.
const PLANNED_QUANTA_US: [u64; 4] = [20, 10, 5, 2];

/// Simulate a server with any number of cores: find its highest rate, or the cores that a rate needs
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
#[command(mut_arg("workload", |workload| workload.required_unless_present("interface")))]
pub(crate) struct Args {
    #[command(flatten)]
    workload: WorkloadArgs,

    /// Simulate the requests that `concord analyze interface` measured, in place of a workload
    #[arg(long, value_name = "FILE", conflicts_with_all = ["workload", "baseline"])]
    interface: Option<PathBuf>,

    /// Find the fewest workers for this rate; or with --workers or --cores, simulate one run at it
    #[arg(long)]
    rate: Option<Rate>,

    /// Simulated time for each run [default: enough for a few hundred thousand requests]
    #[arg(long, value_name = "TIME", value_parser = positive_time)]
    duration: Option<Nanos>,

    /// Workers besides the dispatchers
    #[arg(long, value_name = "N", value_delimiter = ',', required_unless_present_any = ["rate", "cores"], help_heading = SERVER)]
    workers: Vec<usize>,

    /// Cores in all, in the groups that a server makes of so many by default
    #[arg(long, value_name = "N", value_delimiter = ',', conflicts_with_all = ["workers", "dispatchers"], help_heading = SERVER)]
    cores: Vec<NonZeroUsize>,

    /// Groups of cores, each with a dispatcher [default: 1]
    #[arg(long, value_name = "N", value_delimiter = ',', help_heading = SERVER)]
    dispatchers: Vec<usize>,

    /// How long a request runs before others may displace it [default: 5us; for a plan, off,20us,10us,5us,2us]
    #[arg(long, value_name = "TIME|off", value_delimiter = ',', help_heading = SERVER)]
    quantum: Vec<TimeOrOff>,

    /// Who runs next: new-first, least-attained, shortest-remaining, round-robin or as-published
    /// [default: new-first]
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = SERVER)]
    policy: Vec<PolicyName>,

    /// The most requests that a worker holds, counting the one it runs [default: 4]
    #[arg(long, value_name = "K", value_delimiter = ',', help_heading = SERVER)]
    jbsq: Vec<usize>,

    /// Keep the dispatchers from serving requests themselves
    #[arg(long, help_heading = SERVER)]
    no_dispatcher_work: bool,

    /// How many requests a dispatcher has in progress at once [default: 500, or as many as fit]
    #[arg(long, value_name = "N", help_heading = SERVER)]
    contexts: Option<usize>,

    /// The costs: local (measured now), ideal, paper, shinjuku, or a file
    #[arg(long, value_name = "NAME|FILE", value_delimiter = ',', default_value = LOCAL, help_heading = SERVER)]
    profile: Vec<String>,

    #[command(flatten)]
    output: OutputArgs,

    /// Write the first profile's costs, to be edited or used again
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    save_profile: Option<PathBuf>,
}

const AFTER_HELP: &str = "\
Examples:
  concord sim --workload bimodal-ycsb --workers 14 --quantum 5us,off
  concord sim --workload tpcc --rate 1M
  concord sim --interface server.py --rate 200k
  concord sim --workload bimodal-usr --workers 14 --profile paper,shinjuku --quantum 2us --pooled --slo 'p99.9<=50x' --report paper.html

Exits with 1 if nothing that was tried meets the objectives.";

#[derive(Clone)]
struct Variant {
    /// The settings in which it differs from the other variants, for its label.
    names: Vec<String>,
    simulator: Simulator,
    /// Whether its costs must be measured on this machine. That is done only once every flag has been
    /// checked.
    is_local: bool,
}

struct Variants(Vec<Variant>);

impl Variants {
    /// Replaces each variant with a copy for each of `values`, if there are any. `apply` sets the
    /// value, and returns its name.
    fn vary<T: Copy>(
        &mut self,
        values: &[T],
        apply: impl Fn(&mut Simulator, T) -> String,
    ) -> Result<(), Error> {
        if self.0.len() * values.len() > MAX_TARGETS {
            return Err(usage(format!(
                "the lists make more than {MAX_TARGETS} set-ups (a plan tries 5 quanta unless --quantum is given)"
            )));
        }
        let varied = |mut variant: Variant, value| {
            let name = apply(&mut variant.simulator, value);
            variant.names.extend((values.len() > 1).then_some(name));
            variant
        };
        if !values.is_empty() {
            self.0 = self
                .0
                .iter()
                .flat_map(|one| values.iter().map(|&value| varied(one.clone(), value)))
                .collect();
        }
        Ok(())
    }
}

impl Args {
    /// Whether the number of workers is to be found.
    fn is_plan(&self) -> bool {
        self.workers.is_empty() && self.cores.is_empty()
    }

    fn variants(&self) -> Result<Variants, Error> {
        let profile = |name: &String| {
            let simulator = match Simulator::preset(name) {
                Some(preset) => preset,
                None if name == LOCAL => Simulator::new(Profile::ideal()),
                None if Path::new(name).exists() => Simulator::new(Profile::read(Path::new(name))?),
                None => {
                    return Err(usage(format!(
                        "`{name}` is no file, nor {LOCAL} or {}",
                        Simulator::PRESETS.join(" or ")
                    )));
                }
            };
            let names = Vec::from_iter((self.profile.len() > 1).then(|| name.clone()));
            Ok(Variant { names, simulator, is_local: name == LOCAL })
        };
        let planned: Vec<_> = [None]
            .into_iter()
            .chain(PLANNED_QUANTA_US.map(Nanos::from_micros).map(Some))
            .map(TimeOrOff)
            .collect();
        let quanta =
            if self.quantum.is_empty() && self.is_plan() { &planned } else { &self.quantum };
        let mut variants = Variants(self.profile.iter().map(profile).collect::<Result<_, _>>()?);
        variants.vary(&self.dispatchers, |simulator, count| {
            simulator.dispatchers = count;
            simulator.workers = count;
            format!("{count} dispatchers")
        })?;
        variants.vary(&self.workers, |simulator, count| {
            simulator.workers = count;
            format!("{count} workers")
        })?;
        variants.vary(&self.cores, |simulator, count| {
            simulator.dispatchers = Config::default_dispatchers(count.get());
            simulator.workers = count.get() - simulator.dispatchers;
            format!("{count} cores")
        })?;
        variants.vary(quanta, |simulator, quantum| {
            simulator.quantum = quantum.0;
            format!("quantum {quantum}")
        })?;
        variants.vary(&self.policy, |simulator, policy| {
            simulator.policy = policy;
            policy.to_string()
        })?;
        variants.vary(&self.jbsq, |simulator, depth| {
            simulator.jbsq = depth;
            format!("JBSQ({depth})")
        })?;
        if self.rate.is_some() && !self.is_plan() && variants.0.len() > 1 {
            return Err(usage(
                "with both --rate and a number of workers or cores there is one run: give no lists",
            ));
        }
        for Variant { simulator, .. } in &mut variants.0 {
            simulator.dispatcher_works &= !self.no_dispatcher_work;
            simulator.contexts = self.contexts.unwrap_or(simulator.contexts);
            simulator.check()?;
        }
        Ok(variants)
    }

    fn setups(&self, observer: &mut Observer<'_>) -> anyhow::Result<Vec<(Experiment, Simulator)>> {
        let workload = match &self.interface {
            Some(path) => {
                self.workload.with_arrivals(simulated_workload(&Interface::read(path)?)?)?
            }
            None => self.workload.read()?,
        };
        let Variants(variants) = self.variants()?;
        let mut common = self
            .workload
            .experiment(&workload, Target::Model(Arc::new(variants[0].simulator.clone())));
        if common.baseline.is_none() && workload.needs_key_value_times() {
            common.baseline = Some(installed_server("concord-leveldb"));
        }
        common.fix_service_times(observer)?;
        for Variant { simulator, .. } in &variants {
            match self.rate {
                Some(rate) if self.is_plan() => {
                    CapacityPlan::check(&common, simulator, rate, self.duration)?
                }
                rate => common.check_simulation(
                    simulator,
                    rate,
                    self.duration.or(rate.map(CapacityPlan::usual_duration)),
                )?,
            }
        }
        let is_local = variants.iter().any(|variant| variant.is_local);
        let local = is_local
            .then(|| Profile::measure(&installed_server("concord-synthetic"), observer))
            .transpose()?;
        let setup = |Variant { names, mut simulator, is_local }| {
            if let Some(local) = local.as_ref().filter(|_| is_local) {
                simulator.profile = local.clone();
            }
            let mut experiment = common.clone();
            experiment.target = Target::Model(Arc::new(simulator.clone()));
            experiment.label = (!names.is_empty()).then(|| names.join(", "));
            (experiment, simulator)
        };
        Ok(variants.into_iter().map(setup).collect())
    }
}

/// A server that is installed beside this command, or else is on the `PATH`.
fn installed_server(name: &str) -> ServerCommand {
    let beside = std::env::current_exe()
        .map(|own| own.with_file_name(name))
        .ok()
        .filter(|path| path.exists());
    ServerCommand::from_words([beside.unwrap_or(name.into())]).expect("there is a word")
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let observer = &mut progress::observer()?;
    let interface =
        args.interface.iter().flat_map(|path| [path.clone(), path.with_extension("json")]);
    let files: Vec<_> = args.profile.iter().map(PathBuf::from).chain(interface).collect();
    let mut output =
        args.output.open(args.workload.inputs().chain(files.iter().map(PathBuf::as_path)))?;
    let saved = args.save_profile.clone().map(|path| output.reserve(path)).transpose()?;
    let setups = args.setups(observer)?;
    saved.map(|file| file.write(&setups[0].1.profile.to_toml())).transpose()?;
    let is_met = match args.rate {
        None => {
            let experiments: Vec<_> =
                setups.into_iter().map(|(experiment, _)| experiment).collect();
            return sweep::conclude(
                &concord_loadgen::sweep(&experiments, args.duration, observer)?,
                output,
            );
        }
        Some(rate) if args.is_plan() => {
            let plan = CapacityPlan::find(&setups, rate, args.duration, observer)?;
            output.write(&plan, &plan.choices[..].into())?;
            plan.best.is_some()
        }
        Some(rate) => {
            let report = setups[0].0.load(
                rate,
                args.duration.unwrap_or(CapacityPlan::usual_duration(rate)),
                observer,
            )?;
            output.write(&report, &std::slice::from_ref(&report).into())?;
            report.run.met
        }
    };
    ensure!(is_met, "the objectives were not met");
    Ok(ExitCode::SUCCESS)
}
