//! Native headers and the bundled servers' payloads: whatever decodes, encodes to the same bytes.

#![no_main]

use concord_wire::native::{self, REQUEST_HEADER, ReplyHeader, RequestHeader};
use concord_wire::{Frame, kv, synthetic};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Ok(Some(header)) = RequestHeader::decode(data) {
        assert!(data.starts_with(&header.encode()));
        assert_eq!(native::frame(data), Frame::Request(REQUEST_HEADER + header.len as usize));
    }
    if let Ok(Some(header)) = ReplyHeader::decode(data) {
        assert!(data.starts_with(&header.encode()));
        assert!(matches!(native::frame(data), Frame::Invalid(_)));
    }
    if let Ok(request) = kv::Request::decode(data) {
        let mut again = Vec::new();
        request.encode(|piece| again.extend_from_slice(piece));
        assert_eq!(again, data);
    }
    if let Ok(reply) = kv::Reply::decode(data) {
        let mut again = Vec::new();
        reply.encode(|piece| again.extend_from_slice(piece));
        assert_eq!(again, data);
    }
    if let Some(request) = synthetic::Request::decode(data) {
        assert_eq!(request.encode(), data);
    }
});
