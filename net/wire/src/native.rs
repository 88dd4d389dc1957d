//! Concord's own protocol, the same over UDP and TCP. `docs/networking.md` specifies it.
//!
//! A message is a header and then a payload. Replies carry their request's id, and come in any order.

use bytemuck::{Pod, Zeroable};
use concord_base::Nanos;

use crate::{Frame, Reason, Refusal, Status};

/// No text starts with this byte, so a client of another protocol is detected at once.
const MAGIC: u8 = 0xc0;
const VERSION: u8 = 1;

/// The size of a request's header.
pub const REQUEST_HEADER: usize = size_of::<CommonFields>();
/// The size of a reply's header.
pub const REPLY_HEADER: usize = size_of::<ReplyFields>();
/// The largest message over UDP, header included: what fits in one IPv4 datagram.
pub const MAX_DATAGRAM: usize = 65_507;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct CommonFields {
    magic: u8,
    version: u8,
    /// Zero in a request.
    status: u8,
    flags: u8,
    len: [u8; 4],
    id: [u8; 8],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ReplyFields {
    common: CommonFields,
    queued_ns: [u8; 8],
    service_ns: [u8; 8],
}

/// What precedes a request's payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestHeader {
    /// The client's choice, repeated in the reply.
    pub id: u64,
    /// The size of the payload.
    pub len: u32,
}

/// What precedes a reply's payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReplyHeader {
    /// The request's id.
    pub id: u64,
    /// The size of the payload.
    pub len: u32,
    /// How the request ended.
    pub status: Status,
    /// Time in the server but not on a core.
    pub queued: Nanos,
    /// Time on a core.
    pub service: Nanos,
}

/// Why some bytes are not the header that was expected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.as_str())]
pub enum DecodeError {
    /// The bytes are another protocol, or a message for the other direction.
    Foreign,
    /// The header is of another version, or has flags that this version does not know.
    Unsupported,
}

impl DecodeError {
    /// The message for the client.
    #[inline]
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Foreign => "this port speaks Concord's native protocol, and that was not it",
            Self::Unsupported => "only version 1 of the protocol is supported, with no flags",
        }
    }
}

impl CommonFields {
    #[inline]
    fn new(status: u8, len: u32, id: u64) -> Self {
        let (len, id) = (len.to_le_bytes(), id.to_le_bytes());
        Self { magic: MAGIC, version: VERSION, status, flags: 0, len, id }
    }

    #[inline]
    fn decode(bytes: &[u8], is_request: bool) -> Result<Option<Self>, DecodeError> {
        if bytes.first().is_some_and(|&first| first != MAGIC) {
            return Err(DecodeError::Foreign);
        }
        match bytes.get(..REQUEST_HEADER).map(bytemuck::pod_read_unaligned::<Self>) {
            Some(common) if (common.status == 0) != is_request => Err(DecodeError::Foreign),
            known @ (Some(Self { version: VERSION, flags: 0, .. }) | None) => Ok(known),
            Some(_) => Err(DecodeError::Unsupported),
        }
    }
}

impl RequestHeader {
    /// The header as it is sent.
    #[inline]
    pub fn encode(self) -> [u8; REQUEST_HEADER] {
        bytemuck::cast(CommonFields::new(0, self.len, self.id))
    }

    /// The header at the start of `bytes`, or `None` if they are too few.
    #[inline]
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>, DecodeError> {
        Ok(CommonFields::decode(bytes, true)?.map(|common| Self {
            id: u64::from_le_bytes(common.id),
            len: u32::from_le_bytes(common.len),
        }))
    }
}

impl ReplyHeader {
    /// The header for an answer from the fast path, whose times are zero.
    #[inline]
    pub fn of_answer(id: u64, answer: &[u8]) -> Self {
        Self { id, len: answer.len() as u32, ..Self::default() }
    }

    /// The header for a refusal, whose payload is its message.
    #[inline]
    pub fn of_refusal(refusal: &Refusal<'_>) -> Self {
        let status = match refusal.reason {
            Reason::Failed => Status::Failed,
            Reason::TooLarge | Reason::Invalid => Status::Rejected,
            Reason::Overloaded | Reason::TooManyConnections => Status::Overloaded,
        };
        Self {
            id: id_of(refusal.request),
            len: refusal.message.len() as u32,
            status,
            ..Self::default()
        }
    }

    /// The header as it is sent.
    #[inline]
    pub fn encode(self) -> [u8; REPLY_HEADER] {
        bytemuck::cast(ReplyFields {
            common: CommonFields::new(self.status as u8, self.len, self.id),
            queued_ns: self.queued.0.to_le_bytes(),
            service_ns: self.service.0.to_le_bytes(),
        })
    }

    /// The header at the start of `bytes`, or `None` if they are too few.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>, DecodeError> {
        CommonFields::decode(bytes, false)?;
        let Some(bytes) = bytes.get(..REPLY_HEADER) else { return Ok(None) };
        let ReplyFields { common, queued_ns, service_ns } = bytemuck::pod_read_unaligned(bytes);
        Ok(Some(Self {
            id: u64::from_le_bytes(common.id),
            len: u32::from_le_bytes(common.len),
            status: Status::from_code(common.status).ok_or(DecodeError::Unsupported)?,
            queued: Nanos(u64::from_le_bytes(queued_ns)),
            service: Nanos(u64::from_le_bytes(service_ns)),
        }))
    }
}

/// What a stream of requests starts with.
#[inline]
pub fn frame(input: &[u8]) -> Frame {
    match RequestHeader::decode(input) {
        Ok(Some(header)) => Frame::Request(REQUEST_HEADER + header.len as usize),
        Ok(None) => Frame::Partial,
        Err(error) => Frame::Invalid(error.as_str()),
    }
}

/// The id in a request of any version, or zero if it has none.
#[inline]
pub fn id_of(request: &[u8]) -> u64 {
    let common = request.get(..REQUEST_HEADER).map(bytemuck::pod_read_unaligned::<CommonFields>);
    common.filter(|common| common.magic == MAGIC).map_or(0, |common| u64::from_le_bytes(common.id))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_layout_is_the_documented_one() {
        assert_eq!(
            RequestHeader { id: 7, len: 5 }.encode(),
            *b"\xc0\x01\0\0\x05\0\0\0\x07\0\0\0\0\0\0\0"
        );
        let (queued, service) = (Nanos(0x102), Nanos(3));
        assert_eq!(
            ReplyHeader { id: 7, len: 5, status: Status::Overloaded, queued, service }.encode(),
            *b"\xc0\x01\x04\0\x05\0\0\0\x07\0\0\0\0\0\0\0\x02\x01\0\0\0\0\0\0\x03\0\0\0\0\0\0\0"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn headers_survive_the_wire_in_their_own_direction_only(id: u64, len: u32, code in 1..=4_u8, queued: u64, cut in 0..REQUEST_HEADER) {
            let request = RequestHeader { id, len };
            let status = Status::from_code(code).unwrap();
            let reply = ReplyHeader { id, len, status, queued: Nanos(queued), service: Nanos(!queued) };
            prop_assert_eq!(RequestHeader::decode(&request.encode()), Ok(Some(request)));
            prop_assert_eq!(ReplyHeader::decode(&reply.encode()), Ok(Some(reply)));
            prop_assert_eq!(frame(&request.encode()[..cut]), Frame::Partial);
            prop_assert_eq!(ReplyHeader::decode(&reply.encode()[..cut * 2]), Ok(None));
            prop_assert_eq!(RequestHeader::decode(&reply.encode()), Err(DecodeError::Foreign));
            prop_assert_eq!(ReplyHeader::decode(&request.encode()), Err(DecodeError::Foreign));
        }

        #[test]
        fn another_version_or_a_flag_is_refused_under_its_id(id: u64, place in prop_oneof![Just(1), Just(3)], change in 1..=255_u8) {
            let mut wire = RequestHeader { id, len: 0 }.encode();
            wire[place as usize] ^= change;
            prop_assert_eq!(RequestHeader::decode(&wire), Err(DecodeError::Unsupported));
            prop_assert_eq!(id_of(&wire), id);
        }
    }
}
