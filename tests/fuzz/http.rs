//! Checks that a stream of HTTP responses reads the same however it is split.

#![no_main]

use concord_wire::http::{Response, ResponseReader};

/// Each whole response with its body, and whether the stream then turned out to be malformed.
fn read(stream: &[u8], piece: usize, is_head: bool) -> (Vec<(Response, Vec<u8>)>, bool) {
    let (mut reader, mut body, mut responses) = (ResponseReader::default(), Vec::new(), Vec::new());
    let mut start = 0;
    for end in (0..stream.len()).step_by(piece).chain([stream.len()]) {
        loop {
            let Ok((used, response)) =
                reader.read(&stream[start..end], is_head, |bytes| body.extend(bytes))
            else {
                return (responses, true);
            };
            start += used;
            let Some(response) = response else { break };
            responses.push((response, std::mem::take(&mut body)));
        }
    }
    responses.extend(reader.finish().map(|response| (response, body)));
    (responses, false)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&choice, stream)) = data.split_last() else { return };
    let (piece, is_head) = (usize::from(choice >> 1) + 1, choice & 1 == 1);
    assert_eq!(read(stream, piece, is_head), read(stream, usize::MAX, is_head));
});
