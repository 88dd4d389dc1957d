//! Reading HTTP/1.1 responses, as a client does (RFC 9112). A body is passed on as it comes, so it may have any size.

use std::mem::MaybeUninit;

use httparse::{Header, ParserConfig, Status};

/// The limit for a response's head, for the line that starts a chunk, and for a trailer.
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 256;

/// What a whole response said, apart from its body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Response {
    /// The status code.
    pub code: u16,
    /// Whether the server answers no further request on this connection.
    pub is_last: bool,
}

/// Why some bytes are no response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(&'static str);

/// Finds where each response on one connection ends.
#[derive(Clone, Copy, Debug, Default)]
pub struct ResponseReader {
    next: Part,
    response: Response,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Part {
    #[default]
    Head,
    /// This many bytes, which end the response.
    Body(u64),
    BodyUntilClose,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailer,
    End,
}

impl ResponseReader {
    /// Reads up to the end of one response, and passes `body` its content. Returns how much of `input` it has used, and
    /// the response if that is whole. The next call must start with the bytes that were not used.
    #[inline]
    pub fn read(
        &mut self,
        input: &[u8],
        answers_head_request: bool,
        mut body: impl FnMut(&[u8]),
    ) -> Result<(usize, Option<Response>), Malformed> {
        let mut used = 0;
        while self.next != Part::End {
            let rest = &input[used..];
            let step = match self.next {
                _ if rest.is_empty() => None,
                Part::Body(left) | Part::Chunk(left) => {
                    let len = rest.len().min(left as usize);
                    body(&rest[..len]);
                    let next = match (self.next, left - len as u64) {
                        (Part::Body(_), 0) => Part::End,
                        (Part::Body(_), left) => Part::Body(left),
                        (_, 0) => Part::ChunkEnd,
                        (_, left) => Part::Chunk(left),
                    };
                    Some((len, next))
                }
                Part::BodyUntilClose => {
                    body(rest);
                    Some((rest.len(), Part::BodyUntilClose))
                }
                _ => self.read_lines(rest, answers_head_request)?,
            };
            let Some((len, next)) = step else { return Ok((used, None)) };
            used += len;
            self.next = next;
        }
        Ok((used, Some(std::mem::take(self).response)))
    }

    /// The connection has closed. Returns the response that this completes, if there is one.
    pub fn finish(&mut self) -> Option<Response> {
        (self.next == Part::BodyUntilClose).then(|| std::mem::take(self).response)
    }

    /// Reads a part that is text. Returns its length and the part after it, if it is whole.
    fn read_lines(
        &mut self,
        input: &[u8],
        answers_head_request: bool,
    ) -> Result<Option<(usize, Part)>, Malformed> {
        let input = &input[..input.len().min(MAX_HEAD_BYTES)];
        let step = match self.next {
            Part::Head => self.read_head(input, answers_head_request)?,
            Part::ChunkSize => match httparse::parse_chunk_size(input) {
                Ok(Status::Partial) => None,
                // The parser takes an empty line for a size of zero.
                Ok(Status::Complete((len, size))) if input[0].is_ascii_hexdigit() => {
                    Some((len, if size == 0 { Part::Trailer } else { Part::Chunk(size) }))
                }
                _ => return Err(Malformed("a chunk has no size")),
            },
            Part::ChunkEnd => match input {
                [b'\r'] => None,
                [b'\r', b'\n', ..] => Some((2, Part::ChunkSize)),
                _ => return Err(Malformed("a chunk is longer than its size")),
            },
            _ => memchr::memchr(b'\n', input).map(|end| {
                let is_blank = matches!(input[..end], [] | [b'\r']);
                (end + 1, if is_blank { Part::End } else { Part::Trailer })
            }),
        };
        if step.is_none() && input.len() == MAX_HEAD_BYTES {
            return Err(Malformed("its headers are longer than 64 KiB"));
        }
        Ok(step)
    }

    fn read_head(
        &mut self,
        input: &[u8],
        answers_head_request: bool,
    ) -> Result<Option<(usize, Part)>, Malformed> {
        let mut headers = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut head = httparse::Response::new(&mut []);
        let parsed = ParserConfig::default()
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .parse_response_with_uninit_headers(&mut head, input, &mut headers);
        let len = match parsed {
            Ok(Status::Complete(len)) => len,
            Ok(Status::Partial) => return Ok(None),
            Err(httparse::Error::TooManyHeaders) => {
                return Err(Malformed("it has over 256 headers"));
            }
            Err(_) => return Err(Malformed("it has no valid status line and headers")),
        };
        let code = head.code.unwrap_or_default();
        let has_option = |option: &[u8]| {
            items(head.headers, "connection").any(|one| one.eq_ignore_ascii_case(option))
        };
        let next = match code {
            101 => return Err(Malformed("it switches to another protocol")),
            100..200 => return Ok(Some((len, Part::Head))),
            204 | 304 => Part::End,
            _ if answers_head_request => Part::End,
            _ => body_of(head.headers)?,
        };
        let is_last = next == Part::BodyUntilClose
            || has_option(b"close")
            || head.version == Some(0) && !has_option(b"keep-alive");
        self.response = Response { code, is_last };
        Ok(Some((len, next)))
    }
}

/// The part with which the body starts.
fn body_of(headers: &[Header<'_>]) -> Result<Part, Malformed> {
    if let Some(coding) = items(headers, "transfer-encoding").last() {
        let is_chunked = coding.eq_ignore_ascii_case(b"chunked");
        return Ok(if is_chunked { Part::ChunkSize } else { Part::BodyUntilClose });
    }
    let mut lengths = items(headers, "content-length");
    let Some(first) = lengths.next() else { return Ok(Part::BodyUntilClose) };
    let is_plain = first.iter().all(u8::is_ascii_digit) && lengths.all(|other| other == first);
    match str::from_utf8(first).ok().filter(|_| is_plain).and_then(|text| text.parse().ok()) {
        Some(0) => Ok(Part::End),
        Some(length) => Ok(Part::Body(length)),
        None => Err(Malformed("its Content-Length is not one number")),
    }
}

/// The comma-separated items of all headers with that name.
fn items<'a>(headers: &'a [Header<'a>], name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let named = headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
    named.flat_map(|header| header.value.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

#[cfg(test)]
mod tests;
