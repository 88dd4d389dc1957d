//! Runs the packets of a capture through the real code, in order, and counts what each costs.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::Duration;

use concord_loadgen::Error;
use pcap_file::DataLink;
use pcap_file::pcap::PcapReader;
use pcap_file::pcapng::{Block, PcapNgReader};

use super::super::Subject;
use super::super::explore::{Explorer, Goal};
use super::super::expr::{Expr, Model};
use super::super::machine::{Counts, Offset, State, Stop};
use super::super::program::Program;
use super::super::solver::Facts;
use super::super::world::{Call, ObjectId, STACK};

const MAX_PACKETS: usize = 100_000;
const PCAPNG_MAGIC: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];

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
    /// Of the costs.
    pub percentile: f64,
}

pub(super) struct Packet {
    /// The arguments.
    pub(super) input: Model,
    pub(super) cost: Counts,
}

pub(super) struct Traffic {
    pub(super) packets: Vec<Packet>,
    /// The object that they are in.
    pub(super) object: ObjectId,
    /// Why some were not run.
    pub(super) gap: Option<String>,
}

impl Capture {
    /// For the median.
    pub fn new(path: PathBuf) -> Self {
        Self { path, setup: None, clock: None, percentile: 50.0 }
    }

    pub(super) fn run(&self, program: &Program, subject: &Subject) -> Result<Traffic, Error> {
        let frames = frames(&self.path).map_err(|message| Error::File {
            path: self.path.clone(),
            line: None,
            message,
        })?;
        let (mut explorer, call) = Explorer::new(program, subject, Goal::Run, &[])?;
        let (object, length) = packet_argument(&explorer, &call)?;
        let number = |name| {
            call.argument(name, "--clock")?
                .number
                .ok_or_else(|| Error::Usage(format!("--clock: `{name}` is no integer")))
        };
        let clock = self.clock.as_deref().map(number).transpose()?.map(|number| number.0);
        let assumed = explorer.meet_assumptions(&call)?;

        let mut state = State::new(&explorer.world, &Call::default(), Facts::default());
        if let Some(setup) = &self.setup {
            state.ip = program.function(setup)?;
            finish(&mut explorer, &mut state)
                .map_err(|why| Error::Usage(format!("--setup {setup} does not return: {why}")))?;
        }
        let mut traffic = Traffic { packets: Vec::new(), object, gap: None };
        for (number, (time, frame)) in (1..).zip(frames) {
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
            traffic.gap = match finish(&mut explorer, &mut state) {
                _ if number > MAX_PACKETS => {
                    Some(format!("only the capture's first {MAX_PACKETS} packets were run"))
                }
                Err(why) => Some(format!("the capture was run up to packet {number}, where {why}")),
                Ok(()) => None,
            };
            if traffic.gap.is_some() {
                break;
            }
            traffic.packets.push(Packet { input, cost: state.cost.fixed });
        }
        Ok(traffic)
    }
}

fn finish(explorer: &mut Explorer<'_>, state: &mut State) -> Result<(), String> {
    match explorer.run(state, &mut Vec::new(), 1) {
        Stop::Returned => Ok(()),
        stop => Err(stop.reason().expect("the others are for loops with formulas").to_owned()),
    }
}

/// Its object, and the variable for its length: a slice's own, that of `--size`, or the integer that comes next.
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

/// At most one more than the limit.
fn frames(path: &Path) -> Result<Vec<(Duration, Vec<u8>)>, String> {
    let refuse =
        |why: &dyn std::fmt::Display| format!("this is no whole pcap or pcapng file: {why}");
    let require_ethernet = |link| {
        if link == DataLink::ETHERNET {
            Ok(())
        } else {
            Err(format!("its frames are {link:?}, not Ethernet"))
        }
    };
    let mut file =
        BufReader::new(File::open(path).map_err(|why| format!("cannot read it: {why}"))?);
    let mut frames = Vec::new();
    if file.fill_buf().map_err(|why| format!("cannot read it: {why}"))?.starts_with(&PCAPNG_MAGIC) {
        let mut reader = PcapNgReader::new(file).map_err(|why| refuse(&why))?;
        while frames.len() <= MAX_PACKETS
            && let Some(block) = reader.next_block()
        {
            match block.map_err(|why| refuse(&why))?.0 {
                Block::InterfaceDescription(interface) => require_ethernet(interface.linktype)?,
                Block::EnhancedPacket(packet) => {
                    frames.push((packet.timestamp, packet.data.into_owned()))
                }
                Block::SimplePacket(packet) => {
                    frames.push((Duration::ZERO, packet.data.into_owned()))
                }
                _ => {}
            }
        }
    } else {
        let mut reader = PcapReader::new(file).map_err(|why| refuse(&why))?;
        require_ethernet(reader.header().datalink)?;
        while frames.len() <= MAX_PACKETS
            && let Some(packet) = reader.next_packet()
        {
            let packet = packet.map_err(|why| refuse(&why))?;
            frames.push((packet.timestamp(), packet.into_data().into_owned()));
        }
    }
    if frames.is_empty() { Err("it has no packets".to_owned()) } else { Ok(frames) }
}
