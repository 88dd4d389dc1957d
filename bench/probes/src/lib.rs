//! Turns a program into a Concord server, so that probes are measured under the real runtime.

pub mod input;

use std::hash::{DefaultHasher, Hasher};
use std::process::ExitCode;

use clap::Parser;
use concord::{Handler, Response};

/// Prepares a program's input and state.
pub type Program = fn() -> Job;

/// One run of a program. Every run has the same output.
pub type Job = Box<dyn FnMut(&mut Output)>;

/// A digest of what a job computed. It is left empty in timed runs, which should time the job alone.
pub struct Output(Option<DefaultHasher>);

impl Output {
    /// Adds to the output.
    pub fn add(&mut self, bytes: &[u8]) {
        if let Some(digest) = &mut self.0 {
            digest.write(bytes);
        }
    }
}

/// The request that asks for the digest of the output. Any other gets an empty reply.
pub const CHECK: &[u8] = b"check";

#[derive(Parser)]
struct Arguments {
    program: String,
    /// Run it so many times on this thread, without the runtime, and exit
    #[arg(long)]
    alone: Option<usize>,
    #[command(flatten)]
    runtime: concord::Options,
}

struct Server(Program);

impl Handler for Server {
    /// Made on first use, as most contexts never run a request.
    type Local = Option<Job>;

    fn setup_worker(&self) -> Option<Job> {
        None
    }

    fn handle(&self, job: &mut Option<Job>, request: &[u8], response: &mut Response<'_>) {
        let mut output = Output((request == CHECK).then(DefaultHasher::new));
        job.get_or_insert_with(self.0)(&mut output);
        if let Some(digest) = output.0 {
            response.append(&digest.finish().to_le_bytes());
        }
    }
}

/// Serves the program that the command line names. At the end, prints how late its preemptions
/// were: the median and the 99th percentile, in nanoseconds.
pub fn serve(programs: &[(&str, Program)]) -> ExitCode {
    let arguments = Arguments::parse();
    let chosen = programs.iter().find(|(name, _)| *name == arguments.program);
    if let Some((runs, (_, program))) = arguments.alone.zip(chosen) {
        let mut job = program();
        (0..runs).for_each(|_| job(&mut Output(None)));
        return ExitCode::SUCCESS;
    }
    let setup = || chosen.map(|&(_, program)| Server(program)).ok_or("no such program was built");
    match concord::serve(&arguments.runtime, setup) {
        Ok(stats) => {
            let [median, tail] =
                [0.5, 0.99].map(|share| stats.preemption_lateness(share).unwrap_or_default());
            println!("{} {}", median.as_nanos(), tail.as_nanos());
            ExitCode::SUCCESS
        }
        Err(error) => error.report(),
    }
}
