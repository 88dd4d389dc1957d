//! Ethernet frames that carry ARP, or UDP over IPv4.

use std::net::Ipv4Addr;

use etherparse::checksum::Sum16BitWords;
use etherparse::{
    ArpEthIpv4Packet, ArpHardwareId, ArpOperation, ArpPacketSlice, EtherType, Ethernet2Header,
    Ethernet2Slice, IpNumber, Ipv4Header, Ipv4Slice, UdpHeader, UdpSlice,
};

use super::{Datagram, Discard, MAX_DATAGRAM, Station};

const BROADCAST: [u8; 6] = [0xff; 6];
const TIME_TO_LIVE: u8 = 64;
const UDP_HEADERS: usize = Ethernet2Header::LEN + Ipv4Header::MIN_LEN + UdpHeader::LEN;
/// The shortest frame that Ethernet has. Not every device pads.
const ARP_FRAME: usize = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Identity {
    pub(super) mac: [u8; 6],
    pub(super) ip: [u8; 4],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arp {
    Request,
    Reply,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Packet<'a> {
    Udp(Datagram<'a>),
    /// An ARP message, and its sender.
    Arp(Arp, Identity),
}

/// Whether this can be the address of a single machine on a network.
#[inline]
pub(super) fn is_station(address: Ipv4Addr) -> bool {
    !(address.is_unspecified()
        || address.is_loopback()
        || address.is_multicast()
        || address.is_broadcast())
}

#[inline]
pub(super) fn read<'a>(frame: &'a [u8], own: &Identity) -> Result<Packet<'a>, Discard> {
    let ethernet = Ethernet2Slice::from_slice_without_fcs(frame).map_err(|_| Discard::Malformed)?;
    let (source, payload) = (ethernet.source(), ethernet.payload_slice());
    match (ethernet.ether_type(), ethernet.destination()) {
        (EtherType::IPV4, mac) if mac == own.mac => read_udp(payload, source, own).map(Packet::Udp),
        (EtherType::ARP, mac) if mac == own.mac || mac == BROADCAST => read_arp(payload, own),
        _ => Err(Discard::Foreign),
    }
}

#[inline]
fn read_udp<'a>(bytes: &'a [u8], mac: [u8; 6], own: &Identity) -> Result<Datagram<'a>, Discard> {
    let packet = Ipv4Slice::from_slice(bytes).map_err(|_| Discard::Malformed)?;
    let (header, inner) = (packet.header(), packet.payload());
    if Sum16BitWords::new().add_slice(header.slice()).ones_complement() != 0 {
        return Err(Discard::Malformed);
    }
    if header.destination() != own.ip || header.protocol() != IpNumber::UDP {
        return Err(Discard::Foreign);
    }
    let udp = UdpSlice::from_slice(inner.payload).map_err(|_| Discard::Malformed)?;
    let from = Station { mac, ip: header.source(), port: udp.source_port() };
    let is_group = mac[0] & 1 == 1;
    let has_sender = !is_group && is_station(from.ip.into()) && from.port != 0;
    let is_whole = !inner.fragmented && udp.length() != 0 && udp.payload().len() <= MAX_DATAGRAM;
    if !(has_sender && is_whole && is_intact(&udp, from.ip, own.ip)) {
        return Err(Discard::Malformed);
    }
    Ok(Datagram { from, port: udp.destination_port(), payload: udp.payload() })
}

#[inline]
fn is_intact(udp: &UdpSlice<'_>, source: [u8; 4], destination: [u8; 4]) -> bool {
    let pseudo_header = Sum16BitWords::new().add_4bytes(source).add_4bytes(destination);
    let pseudo_header =
        pseudo_header.add_2bytes([0, IpNumber::UDP.0]).add_2bytes(udp.length().to_be_bytes());
    // Linux sums only the pseudo-header and leaves the rest to the card, which a packet on a veth never
    // reaches. So that partial checksum is accepted too.
    let unfinished = (!pseudo_header.ones_complement()).to_be();
    [0, unfinished].contains(&udp.checksum())
        || pseudo_header.add_slice(udp.slice()).ones_complement() == 0
}

fn read_arp(bytes: &[u8], own: &Identity) -> Result<Packet<'static>, Discard> {
    let arp = ArpPacketSlice::from_slice(bytes).map_err(|_| Discard::Malformed)?;
    let is_usual =
        (arp.hw_addr_type(), arp.proto_addr_type()) == (ArpHardwareId::ETHERNET, EtherType::IPV4);
    if !is_usual || arp.target_protocol_addr() != own.ip {
        return Err(Discard::Foreign);
    }
    let (Ok(mac), Ok(ip)) =
        (arp.sender_hw_addr().try_into(), arp.sender_protocol_addr().try_into())
    else {
        return Err(Discard::Malformed);
    };
    match arp.operation() {
        ArpOperation::REQUEST => Ok(Packet::Arp(Arp::Request, Identity { mac, ip })),
        ArpOperation::REPLY => Ok(Packet::Arp(Arp::Reply, Identity { mac, ip })),
        _ => Err(Discard::Foreign),
    }
}

/// What precedes `payload` in its frame.
#[inline]
pub(super) fn udp_headers(from: &Station, to: &Station, payload: &[u8]) -> [u8; UDP_HEADERS] {
    const FITS: &str = "a datagram is far shorter than 64 KiB";
    let ethernet =
        Ethernet2Header { source: from.mac, destination: to.mac, ether_type: EtherType::IPV4 };
    let len = (UdpHeader::LEN + payload.len()) as u16;
    let mut ip = Ipv4Header::new(len, TIME_TO_LIVE, IpNumber::UDP, from.ip, to.ip).expect(FITS);
    ip.header_checksum = ip.calc_header_checksum();
    let udp = UdpHeader::with_ipv4_checksum(from.port, to.port, &ip, payload).expect(FITS);
    join(&[&ethernet.to_bytes(), &ip.to_bytes()[..Ipv4Header::MIN_LEN], &udp.to_bytes()])
}

pub(super) fn arp(kind: Arp, from: &Identity, to: &Identity) -> [u8; ARP_FRAME] {
    let (operation, destination) = match kind {
        Arp::Request => (ArpOperation::REQUEST, BROADCAST),
        Arp::Reply => (ArpOperation::REPLY, to.mac),
    };
    let ethernet = Ethernet2Header { source: from.mac, destination, ether_type: EtherType::ARP };
    let arp = ArpEthIpv4Packet {
        operation,
        sender_mac: from.mac,
        sender_ipv4: from.ip,
        target_mac: to.mac,
        target_ipv4: to.ip,
    };
    join(&[&ethernet.to_bytes(), &arp.to_bytes()])
}

/// Concatenates `parts`, and pads the result with zeroes.
#[inline(always)]
fn join<const LEN: usize>(parts: &[&[u8]]) -> [u8; LEN] {
    let (mut whole, mut len) = ([0; LEN], 0);
    for part in parts {
        whole[len..][..part.len()].copy_from_slice(part);
        len += part.len();
    }
    whole
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const OWN: Identity = Identity { mac: [2, 0, 0, 0, 0, 1], ip: [10, 0, 0, 1] };
    const CLIENT: Station = Station { mac: [2, 0, 0, 0, 0, 2], ip: [10, 0, 0, 2], port: 4000 };

    fn frame(from: &Station, payload: &[u8]) -> Vec<u8> {
        [&udp_headers(from, &Station { mac: OWN.mac, ip: OWN.ip, port: 9000 }, payload), payload]
            .concat()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_datagram_is_read_whole_or_not_at_all(payload in vec(any::<u8>(), 0..100), place: prop::sample::Index, bit in 0..8_u8) {
            let (whole, expected) = (frame(&CLIENT, &payload), Datagram { from: CLIENT, port: 9000, payload: &payload });
            let padded = [&whole[..], &[7; 18]].concat();
            prop_assert_eq!(read(&padded, &OWN), Ok(Packet::Udp(expected)));
            prop_assert_eq!(read(&whole[..place.index(whole.len())], &OWN), Err(Discard::Malformed));
            let mut damaged = whole.clone();
            damaged[Ethernet2Header::LEN + place.index(whole.len() - Ethernet2Header::LEN)] ^= 1 << bit;
            prop_assert_eq!(read(&damaged, &OWN), Err(Discard::Malformed));
        }
    }

    #[test]
    fn what_cannot_be_answered_is_malformed() {
        for from in [
            Station { port: 0, ..CLIENT },
            Station { ip: [224, 0, 0, 1], ..CLIENT },
            Station { mac: BROADCAST, ..CLIENT },
        ] {
            assert_eq!(read(&frame(&from, b"x"), &OWN), Err(Discard::Malformed));
        }
        assert_eq!(read(&frame(&CLIENT, &[0; MAX_DATAGRAM + 1]), &OWN), Err(Discard::Malformed));
    }

    #[test]
    fn only_arp_for_the_own_address_is_read() {
        let client = Identity { mac: CLIENT.mac, ip: CLIENT.ip };
        assert_eq!(
            read(&arp(Arp::Request, &client, &OWN), &OWN),
            Ok(Packet::Arp(Arp::Request, client))
        );
        assert_eq!(read(&arp(Arp::Request, &client, &client), &OWN), Err(Discard::Foreign));
    }
}
