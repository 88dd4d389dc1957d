//! Names for the fields of Ethernet, IP, TCP and UDP headers, where the path has shown that those
//! are there.

use super::Printer;
use super::fields::Template;
use crate::expr::{Expr, Op, mask};
use crate::world::ObjectId;

/// Each field with its bits, in order.
type Layout = &'static [(&'static str, u32)];

const ETHERNET: Layout = &[("dst", 48), ("src", 48), ("type", 16)];
const IPV4: Layout = &[
    ("version", 4),
    ("ihl", 4),
    ("tos", 8),
    ("length", 16),
    ("id", 16),
    ("flags", 3),
    ("fragment", 13),
    ("ttl", 8),
    ("protocol", 8),
    ("checksum", 16),
    ("src", 32),
    ("dst", 32),
];
const IPV6: Layout = &[
    ("version", 4),
    ("class", 8),
    ("flow", 20),
    ("length", 16),
    ("next_header", 8),
    ("hop_limit", 8),
    ("src_high", 64),
    ("src_low", 64),
    ("dst_high", 64),
    ("dst_low", 64),
];
const PORTS: Layout = &[("src_port", 16), ("dst_port", 16)];
const TCP: Layout = &[
    ("src_port", 16),
    ("dst_port", 16),
    ("seq", 32),
    ("ack", 32),
    ("offset", 4),
    ("reserved", 4),
    ("flags", 8),
    ("window", 16),
    ("checksum", 16),
    ("urgent", 16),
];
const UDP: Layout = &[("src_port", 16), ("dst_port", 16), ("length", 16), ("checksum", 16)];

struct Header {
    name: &'static str,
    layout: Layout,
    start: Expr,
    is_there: Expr,
}

/// The known headers, in the order in which Python must define their fields.
fn headers(read: &Op) -> [Header; 9] {
    let big_endian =
        |offset, bits| Expr::plain(read.clone(), bits, &[Expr::word(offset)]).swap_bytes();
    let is = |offset, bits, value| big_endian(offset, bits).equals(Expr::number(value, bits));
    let (v4, v6) = (is(12, 16, 0x0800), is(12, 16, 0x86dd));
    let after_v4 = big_endian(14, 8).extract(0, 4).extend(64, false).times(4).plus(14);
    [
        ("eth", ETHERNET, Expr::word(0), Expr::truth(true)),
        ("ipv4", IPV4, Expr::word(14), v4),
        ("ipv6", IPV6, Expr::word(14), v6),
        ("l4", PORTS, after_v4, v4 & (is(23, 8, 6) | is(23, 8, 17))),
        ("l4v6", PORTS, Expr::word(54), v6 & (is(20, 8, 6) | is(20, 8, 17))),
        ("tcp", TCP, after_v4, v4 & is(23, 8, 6)),
        ("udp", UDP, after_v4, v4 & is(23, 8, 17)),
        ("tcp6", TCP, Expr::word(54), v6 & is(20, 8, 6)),
        ("udp6", UDP, Expr::word(54), v6 & is(20, 8, 17)),
    ]
    .map(|(name, layout, start, is_there)| Header { name, layout, start, is_there })
}

impl Printer<'_, '_> {
    /// `None` unless all of `read` lies in one header.
    pub(super) fn packet_fields(&mut self, read: Expr, id: ObjectId) -> Option<Expr> {
        let (rank, header, first) =
            headers(&read.op).into_iter().enumerate().find_map(|(rank, header)| {
                let (distance, bits) = (
                    read.args[0] - header.start,
                    header.layout.iter().map(|field| field.1).sum::<u32>(),
                );
                let first = self.context.witness.value_of(distance);
                let is_inside =
                    first.saturating_mul(8).saturating_add(read.width.into()) <= bits.into();
                (is_inside && self.entails(header.is_there & distance.equals(Expr::word(first))))
                    .then(|| (rank, header, 8 * first as u32))
            })?;
        let (mut start, mut parts) = (0, Vec::new());
        for &(field, bits) in header.layout {
            let (from, to) = (start.max(first), (start + bits).min(first + read.width));
            if from < to {
                let named = self.packet_field(read, id, (rank, &header), field, start, bits);
                parts.push(named.extract(start + bits - to, to - from));
            }
            start += bits;
        }
        Some(parts.into_iter().reduce(Expr::concat)?.swap_bytes())
    }

    fn packet_field(
        &mut self,
        read: Expr,
        id: ObjectId,
        (rank, header): (usize, &Header),
        field: &str,
        start: u32,
        bits: u32,
    ) -> Expr {
        let (offset, bytes) =
            (header.start.plus((start / 8).into()), (start % 8 + bits).div_ceil(8));
        let shift = 8 * bytes - start % 8 - bits;
        let value =
            Expr::plain(read.op.clone(), 8 * bytes, &[offset]).swap_bytes().extract(shift, bits);
        let (path, at) = (self.path(id).code, self.offset(offset));
        let mut code = format!("{}({path}, {at}, {bytes})", self.helpers.big);
        if shift > 0 {
            code += &format!(" >> {shift}");
        }
        if !start.is_multiple_of(8) {
            code += &format!(" & {:#x}", mask(bits));
        }
        Template::plain(self.define_field(&format!("{}_{field}", header.name), code, rank))
            .of(value, false)
    }
}
