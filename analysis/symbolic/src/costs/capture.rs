//! Runs the packets of a capture through the real code, in order, and counts what each costs.

use std::collections::BTreeSet;
use std::path::PathBuf;

use concord_text::FileError;

use super::pcap::{self, EthernetFrame};
use crate::explore::{Explorer, Goal};
use crate::expr::{Assignment, Expr};
use crate::machine::{Offset, PathCost, State, Stop};
use crate::program::Program;
use crate::solver::Facts;
use crate::world::{Call, ObjectId, STACK};
use crate::{Error, Subject};

const MAX_PACKETS: usize = 100_000;

/// Traffic to make an interface for. Start from [`Capture::new`], and set the fields that differ.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Capture {
    /// Ethernet frames, as pcap or pcapng.
    pub path: PathBuf,
    /// A function without arguments, to call before the first packet.
    pub setup: Option<String>,
    /// The argument that gets each packet's time, in nanoseconds.
    pub clock: Option<String>,
    /// The percentile of the packets' costs to report.
    pub percentile: f64,
}

pub(super) struct Packet {
    /// The arguments that the function got for it.
    pub(super) input: Assignment,
    pub(super) cost: PathCost,
}

pub(super) struct Traffic {
    pub(super) packets: Vec<Packet>,
    /// The object that holds the current packet.
    pub(super) object: ObjectId,
    /// The unknowns of contracts that the run had no values for.
    pub(super) guessed: BTreeSet<String>,
    /// Why some packets were not run.
    pub(super) gap: Option<String>,
    pub(super) warning: Option<String>,
    /// Notes on the contracts and stand-ins that ran.
    pub(super) notes: Vec<String>,
}

impl Capture {
    /// A capture with the defaults, which reports the median.
    pub fn new(path: PathBuf) -> Self {
        Self { path, setup: None, clock: None, percentile: 50.0 }
    }

    pub(super) fn run(&self, program: &Program, subject: &Subject) -> Result<Traffic, Error> {
        let mut frames = pcap::read(&self.path, MAX_PACKETS + 1)
            .map_err(|message| FileError::new(&self.path, message))?;
        let mut gap = (frames.len() > MAX_PACKETS)
            .then(|| format!("only the capture's first {MAX_PACKETS} packets were run"));
        frames.truncate(MAX_PACKETS);
        let warning = match frames.iter().filter(|frame| frame.is_cut()).count() {
            0 => None,
            cut => Some(format!(
                "the capture cut {cut} of its frames short, and they count as that short"
            )),
        };
        let (mut explorer, call) = Explorer::new(program, subject, Goal::ConcreteRun, &[])?;
        let (object, length) = packet_argument(&explorer, &call)?;
        let number = |name| {
            call.argument(name, "--clock")?
                .number
                .ok_or_else(|| Error::Usage(format!("--clock: `{name}` is no integer")))
        };
        let clock = self.clock.as_deref().map(number).transpose()?.map(|number| number.0);
        let mut assumed = explorer.meet_assumptions(&call)?;
        // Forget the packet bytes that the solver chose. An assumption about the packet filters the
        // frames, and must not change them.
        assumed.bytes.retain(|(source, _), _| source.id != object);

        let mut state = State::new(&explorer.world, &Call::default(), Facts::default());
        if let Some(setup) = &self.setup {
            state.ip = program.function(setup)?;
            finish(&mut explorer, &mut state)
                .map_err(|why| Error::Usage(format!("--setup {setup} does not return: {why}")))?;
        }
        let mut packets = Vec::new();
        for (number, EthernetFrame { time, bytes: frame, .. }) in (1..).zip(frames) {
            let mut input = assumed.clone();
            let known = length
                .map(|length| (length, frame.len() as u64))
                .into_iter()
                .chain(clock.map(|clock| (clock, time.as_nanos() as u64)));
            input.values.extend(known.map(|(variable, value)| (variable, value & variable.most)));
            input.images.insert(object, frame);
            if !call.assumptions.iter().all(|&assumption| input.holds(assumption)) {
                continue;
            }
            let mut memory = std::mem::take(&mut state.memory);
            memory.retain(|&id, _| id != STACK && id != object);
            state = State::new(&explorer.world, &Call::default(), Facts::default());
            state.memory = memory;
            state.pass(&call, |value| value.like(input.value_of(value)));
            for (offset, &byte) in (0..).zip(&input.images[&object]) {
                state.store(object, Offset::new(Expr::word(offset)), Expr::number(byte.into(), 8));
            }
            explorer.world.objects[object].size =
                Some(Expr::word(input.images[&object].len() as u64));
            if let Err(why) = finish(&mut explorer, &mut state) {
                gap = Some(format!("the capture was run up to packet {number}, where {why}"));
                break;
            }
            packets.push(Packet { input, cost: state.cost.clone() });
        }
        let notes = explorer.caveats.notes(Goal::ConcreteRun);
        Ok(Traffic { packets, object, guessed: explorer.world.guessed, gap, warning, notes })
    }
}

fn finish(explorer: &mut Explorer<'_>, state: &mut State) -> Result<(), String> {
    match explorer.run(state, &mut Vec::new(), 1) {
        Stop::Returned => Ok(()),
        stop => Err(stop.reason().expect("the others are for loops with formulas").to_owned()),
    }
}

/// The packet's object, and the variable for its length: a slice's own length, that of `--size`, or
/// the next argument.
fn packet_argument(
    explorer: &Explorer<'_>,
    call: &Call,
) -> Result<(ObjectId, Option<Expr>), Error> {
    let objects = &explorer.world.objects;
    let mut arguments = call.arguments.iter();
    let found = arguments.find_map(|argument| {
        Some((argument.object.filter(|&id| objects[id].is_packet)?, argument.length))
    });
    let (object, length) = found.ok_or_else(|| {
        Error::Usage("--pcap: say which argument is the packet, with --packet".to_owned())
    })?;
    let sized = objects[object].size.and_then(|size| {
        size.nodes().into_iter().find(|node| node.args.is_empty() && node.source().is_some())
    });
    Ok((object, length.or(sized).or_else(|| Some(arguments.next()?.number?.0))))
}
