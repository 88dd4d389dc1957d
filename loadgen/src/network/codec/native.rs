//! Concord's own protocol.

use concord_net::native::{REPLY_HEADER, REQUEST_HEADER, ReplyHeader, RequestHeader};
use concord_net::{Status, kv};

use super::{Awaited, Codec, Conventions, Decoder, Objection, Reply, check_held, foreign};
use crate::Workload;
use crate::check::OnlineChecker;
use crate::network::fault::Fault;
use crate::network::in_flight::Pending;
use crate::workload::Request;

const CONVENTIONS: Conventions = Conventions {
    name: "Concord's native protocol",
    is_ordered: false,
    closes_routinely: false,
    usual_pipeline: None,
};

pub(super) struct Native<'a>(pub(super) &'a Workload);

impl Codec for Native<'_> {
    fn conventions(&self) -> Conventions {
        CONVENTIONS
    }

    fn encode(
        &self,
        id: u64,
        request: &Request<'_>,
        value: &[u8],
        output: &mut Vec<u8>,
    ) -> Awaited {
        let start = output.len();
        output.extend([0; REQUEST_HEADER]);
        request.encode(self.0, value, output);
        let header = RequestHeader { id, len: (output.len() - start - REQUEST_HEADER) as u32 };
        output[start..][..REQUEST_HEADER].copy_from_slice(&header.encode());
        Awaited { id, ..Awaited::default() }
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::new(NativeDecoder)
    }

    fn judge(
        &self,
        checker: &OnlineChecker<'_>,
        pending: &Pending,
        reply: &Reply<'_>,
    ) -> Result<Status, Objection> {
        if reply.status == Status::Ok {
            checker
                .check(pending.operation, pending.snapshot, reply.body)
                .map_err(Objection::Wrong)?;
        }
        Ok(reply.status)
    }

    fn value_read<'r>(&self, reply: &'r [u8]) -> Option<&'r [u8]> {
        if let Ok(kv::Reply::Value(value)) = kv::Reply::decode(reply) { Some(value) } else { None }
    }
}

struct NativeDecoder;

impl Decoder for NativeDecoder {
    fn decode<'a>(
        &'a mut self,
        input: &'a [u8],
        _: Awaited,
    ) -> Result<(usize, Option<Reply<'a>>), Fault> {
        let header = ReplyHeader::decode(input).map_err(|_| foreign(CONVENTIONS, input))?;
        let Some(ReplyHeader { id, len, status, service, .. }) = header else {
            return Ok((0, None));
        };
        check_held(len as usize)?;
        Ok(input[REPLY_HEADER..].get(..len as usize).map_or((0, None), |body| {
            let reply = Reply { id, status, body, service: Some(service), ..Reply::default() };
            (REPLY_HEADER + body.len(), Some(reply))
        }))
    }
}
