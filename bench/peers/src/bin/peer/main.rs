//! Replays a schedule as a server without Concord's runtime or probes would.

mod handler;
mod schedulers;
mod source;

use anyhow::{Context, Result};
use clap::Parser;
use concord_net::ServerFacts;
use concord_net::replay::Injector;

use crate::handler::{Application, Handler};
use crate::schedulers::Scheduler;

/// Start it with `concord load ... -- peer APPLICATION SCHEDULER`
#[derive(Parser)]
struct Arguments {
    application: Application,
    scheduler: Scheduler,
}

fn main() -> Result<()> {
    let Arguments { application, scheduler } = Arguments::parse();
    let mut injector =
        Injector::from_env()?.context("there is no schedule: start this with `concord load`")?;
    let cores = core_affinity::get_core_ids().context("cannot list the cores")?;
    let handler = Handler::new(application)?;
    injector.open(&ServerFacts { workers: cores.len() as u32, ..ServerFacts::default() });
    scheduler.run(injector, handler.into(), &cores)
}
