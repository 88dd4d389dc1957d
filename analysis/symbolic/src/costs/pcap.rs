//! Ethernet frames from a pcap or pcapng file.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::time::Duration;

use pcap_file::DataLink;
use pcap_file::pcap::PcapReader;
use pcap_file::pcapng::{Block, PcapNgReader};

const PCAPNG_MAGIC: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];

pub(super) struct EthernetFrame {
    pub(super) time: Duration,
    pub(super) bytes: Vec<u8>,
    len_on_wire: u32,
}

impl EthernetFrame {
    /// Whether the capture kept only its start.
    pub(super) fn is_cut(&self) -> bool {
        self.bytes.len() < self.len_on_wire as usize
    }
}

/// Reads up to `most` frames. A file with none is an error.
pub(super) fn read(path: &Path, most: usize) -> Result<Vec<EthernetFrame>, String> {
    let unreadable = |why: io::Error| format!("cannot read it: {why}");
    let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
    let is_pcapng = file.fill_buf().map_err(unreadable)?.starts_with(&PCAPNG_MAGIC);
    let frames = if is_pcapng { read_pcapng(file, most) } else { read_pcap(file, most) }?;
    if frames.is_empty() { Err("it has no packets".to_owned()) } else { Ok(frames) }
}

fn read_pcap(file: impl BufRead, most: usize) -> Result<Vec<EthernetFrame>, String> {
    let (mut reader, mut frames) = (PcapReader::new(file).map_err(malformed)?, Vec::new());
    require_ethernet(reader.header().datalink)?;
    while frames.len() < most
        && let Some(packet) = reader.next_packet()
    {
        let packet = packet.map_err(malformed)?;
        let (time, len_on_wire) = (packet.timestamp(), packet.orig_len());
        frames.push(EthernetFrame { time, bytes: packet.into_data().into_owned(), len_on_wire });
    }
    Ok(frames)
}

fn read_pcapng(file: impl BufRead, most: usize) -> Result<Vec<EthernetFrame>, String> {
    let (mut reader, mut frames) = (PcapNgReader::new(file).map_err(malformed)?, Vec::new());
    while frames.len() < most
        && let Some(block) = reader.next_block()
    {
        let (time, bytes, len_on_wire) = match block.map_err(malformed)?.0 {
            Block::EnhancedPacket(packet) => (packet.timestamp, packet.data, packet.original_len),
            Block::SimplePacket(packet) => (Duration::ZERO, packet.data, packet.original_len),
            Block::InterfaceDescription(interface) => {
                require_ethernet(interface.linktype)?;
                continue;
            }
            _ => continue,
        };
        frames.push(EthernetFrame { time, bytes: bytes.into_owned(), len_on_wire });
    }
    Ok(frames)
}

fn require_ethernet(link: DataLink) -> Result<(), String> {
    match link {
        DataLink::ETHERNET => Ok(()),
        _ => Err(format!("its frames are {link:?}, not Ethernet")),
    }
}

fn malformed(why: impl Display) -> String {
    format!("this is no whole pcap or pcapng file: {why}")
}
