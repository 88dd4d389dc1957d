//! HTTP/1.1.

use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use concord_net::Status;
use concord_wire::http::{Response, ResponseReader};

use super::{Awaited, Codec, Conventions, Decoder, Objection, Reply, check_held};
use crate::Workload;
use crate::check::OnlineChecker;
use crate::network::Endpoint;
use crate::network::fault::Fault;
use crate::network::in_flight::Pending;
use crate::spelling::{QUOTED_BYTES, quote};
use crate::workload::{Header, HttpHead, Operation, Payload, Request, Template};

/// Most servers and proxies serve pipelined requests one by one, or not at all.
const CONVENTIONS: Conventions = Conventions {
    name: "HTTP/1.1",
    is_ordered: true,
    closes_routinely: true,
    usual_pipeline: Some(1),
};
const IDEMPOTENT: [&str; 6] = ["GET", "HEAD", "PUT", "DELETE", "OPTIONS", "TRACE"];
/// These state a length even if they have no body.
const WITH_CONTENT: [&str; 3] = ["POST", "PUT", "PATCH"];

/// One entry for each of the workload's payloads.
pub(super) struct Http<'a>(Vec<Prepared<'a>>);

struct Prepared<'a> {
    /// The request's line and headers, without Content-Length and the blank line.
    head: Template,
    /// `None` if it states no length.
    body: Option<&'a Template>,
    statuses: &'a [u16],
    awaited: Awaited,
}

impl<'a> Http<'a> {
    pub(super) fn new(
        workload: &'a Workload,
        endpoint: &Endpoint,
        headers: &[Header],
    ) -> Result<Self, String> {
        let prepare = |Payload { bytes, expected, http }: &'a Payload| {
            let http = http.as_ref().expect("the workload is for HTTP");
            let method = http.method.as_str();
            let head = head(http, endpoint, headers)?;
            Ok(Prepared {
                head: Template::parse(&head),
                body: (bytes.longest() > 0 || WITH_CONTENT.contains(&method)).then_some(bytes),
                statuses: &http.statuses,
                awaited: Awaited {
                    id: 0,
                    is_idempotent: IDEMPOTENT.contains(&method),
                    is_last: head.to_ascii_lowercase().contains("\nconnection: close\r"),
                    has_no_body: method == "HEAD",
                    needs_whole_body: expected.is_some(),
                },
            })
        };
        workload.payloads().iter().map(prepare).collect::<Result<_, _>>().map(Self)
    }

    #[inline]
    fn prepared(&self, operation: Operation) -> (&Prepared<'a>, u32) {
        let Operation::Payload { index, key } = operation else {
            unreachable!("the workload is for HTTP")
        };
        (&self.0[index as usize], key)
    }
}

/// A class's headers replace those of the command that have the same name, and both replace the client's own.
fn head(http: &HttpHead, endpoint: &Endpoint, common: &[Header]) -> Result<String, String> {
    let base = endpoint.path();
    let path = match &http.path {
        None => base,
        Some(_) if base.contains('?') => {
            return Err(
                "the workload's paths follow the URL's, so that cannot have a query".to_owned()
            );
        }
        Some(path) => format!("{}{path}", base.trim_end_matches('/')),
    };
    let header = |name: &str, value: String| Header { name: name.to_owned(), value };
    let mut own = vec![
        header("Host", endpoint.authority().to_owned()),
        header("User-Agent", format!("concord/{}", env!("CARGO_PKG_VERSION"))),
    ];
    if !endpoint.user.is_empty() || !endpoint.password.is_empty() {
        let login = BASE64_STANDARD.encode([&endpoint.user[..], &endpoint.password].join(&b':'));
        own.push(header("Authorization", format!("Basic {login}")));
    }
    let (layers, mut head) =
        ([&own[..], common, &http.headers], format!("{} {path} HTTP/1.1\r\n", http.method));
    for (depth, layer) in layers.into_iter().enumerate() {
        for Header { name, value } in layer {
            let mut later = layers[depth + 1..].iter().copied().flatten();
            if !later.any(|other| other.name.eq_ignore_ascii_case(name)) {
                write!(head, "{name}: {value}\r\n").expect("memory takes any write");
            }
        }
    }
    Ok(head)
}

impl Codec for Http<'_> {
    fn conventions(&self) -> Conventions {
        CONVENTIONS
    }

    fn encode(&self, id: u64, request: &Request<'_>, _: &[u8], output: &mut Vec<u8>) -> Awaited {
        let (prepared, key) = self.prepared(request.operation);
        prepared.head.write(key, output);
        if let Some(body) = prepared.body {
            output.extend_from_slice(b"Content-Length: ");
            output.extend_from_slice(itoa::Buffer::new().format(body.len(key)).as_bytes());
            output.extend_from_slice(b"\r\n\r\n");
            body.write(key, output);
        } else {
            output.extend_from_slice(b"\r\n");
        }
        Awaited { id, ..prepared.awaited }
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<HttpDecoder>::default()
    }

    fn judge(
        &self,
        checker: &OnlineChecker<'_>,
        pending: &Pending,
        reply: &Reply<'_>,
    ) -> Result<Status, Objection> {
        let code = reply.code.expect("the decoder gives one");
        let is_success = match self.prepared(pending.operation).0.statuses {
            [] => (200..400).contains(&code),
            statuses => statuses.contains(&code),
        };
        match code {
            _ if is_success => {
                checker
                    .check(pending.operation, pending.snapshot, reply.body)
                    .map_err(Objection::Wrong)?;
                Ok(Status::Ok)
            }
            429 | 503 => Ok(Status::Overloaded),
            _ => Ok(Status::Failed),
        }
    }
}

#[derive(Default)]
struct HttpDecoder {
    reader: ResponseReader,
    body: Vec<u8>,
    /// Whether `body` is still that of the last reply.
    is_body_stale: bool,
}

impl HttpDecoder {
    fn reply(&mut self, to: Awaited, Response { code, is_last }: Response) -> Reply<'_> {
        self.is_body_stale = true;
        Reply {
            id: to.id,
            code: Some(code),
            body: &self.body,
            is_last: is_last || to.is_last,
            ..Reply::default()
        }
    }
}

impl Decoder for HttpDecoder {
    fn decode<'a>(
        &'a mut self,
        input: &'a [u8],
        oldest: Awaited,
    ) -> Result<(usize, Option<Reply<'a>>), Fault> {
        if std::mem::take(&mut self.is_body_stale) {
            self.body.clear();
            self.body.shrink_to(QUOTED_BYTES);
        }
        let most = if oldest.needs_whole_body { usize::MAX } else { QUOTED_BYTES };
        let keep = |piece: &[u8]| {
            self.body
                .extend_from_slice(&piece[..piece.len().min(most.saturating_sub(self.body.len()))])
        };
        let (used, response) =
            self.reader.read(input, oldest.has_no_body, keep).map_err(|why| {
                Fault::Foreign(format!(
                    "sent a reply that is not HTTP/1.1, as {why}: {}",
                    quote(input, input.len())
                ))
            })?;
        check_held(self.body.len())?;
        Ok((used, response.map(|response| self.reply(oldest, response))))
    }

    fn finish(&mut self, oldest: Awaited) -> Option<Reply<'_>> {
        self.reader.finish().map(|response| self.reply(oldest, response))
    }
}
