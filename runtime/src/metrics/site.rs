//! The pages of the `--metrics` endpoint.

use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use concord_base::Nanos;
use concord_base::flags::within;
use concord_fast_path::FastPath;
use concord_net::recording::Mode;
use concord_net::{Incoming, Token};

use super::text;
use crate::cores::Window;
use crate::inspect::{self, Trace};
use crate::metrics_page::MetricsPage;
use crate::recording::live::{COLLECTION_INTERVAL, Sampling};

const USUAL_DURATION: Nanos = Nanos::from_millis(3_000);
const LONGEST_TRACE: Nanos = Nanos::from_millis(60_000);
/// `concord analyze` takes two samples, one after the other.
const LONGEST_SAMPLE: Nanos = Nanos::from_millis(1_800_000);
const USUAL_REQUESTS: u64 = 1_000;
const MAX_REQUESTS: u64 = 100_000;

const BUSY: &str = "another trace or sample is being taken\n";

/// What takes a while to record.
enum Capture {
    Trace(Trace),
    Sample(Box<Sampling>),
}

pub(super) struct Site {
    groups: Vec<Arc<Window>>,
    fast_path: Option<FastPath>,
    add_own: Box<dyn Fn(&mut MetricsPage) + Send>,
    /// The one that is being recorded, the request that waits for it, and when it ends.
    capture: Option<(Capture, Incoming, Nanos)>,
}

impl Site {
    pub(super) fn new(
        groups: Vec<Arc<Window>>,
        fast_path: Option<FastPath>,
        add_own: Box<dyn Fn(&mut MetricsPage) + Send>,
    ) -> Self {
        Self { groups, fast_path, add_own, capture: None }
    }

    /// `None` if the response comes from [`poll_capture`](Self::poll_capture).
    pub(super) fn respond(
        &mut self,
        request: &[u8],
        incoming: Incoming,
        now: Nanos,
    ) -> Option<String> {
        let request = String::from_utf8_lossy(request);
        let target = request
            .strip_prefix("GET ")
            .and_then(|rest| rest.split(' ').next())
            .unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        Some(match path {
            "/metrics" | "/" => {
                scrape_with(text::render(&self.groups, self.fast_path.as_ref()), &self.add_own)
            }
            "/slow" => http("200 OK", &inspect::list_slowest(&self.groups)),
            "/requests" => http("200 OK", &inspect::list_in_progress(&self.groups)),
            "/trace" | "/sample" if self.capture.is_some() => http("409 Conflict", BUSY),
            "/trace" | "/sample" => match self.begin_capture(path, query, now) {
                Ok((capture, duration)) => {
                    self.capture = Some((capture, incoming, now + duration));
                    return None;
                }
                Err(refusal) => refusal,
            },
            _ => http(
                "404 Not Found",
                "only GET /metrics, /slow, /requests, /trace and /sample are served here\n",
            ),
        })
    }

    /// Also returns how long it takes. The error is the response.
    fn begin_capture(
        &self,
        path: &str,
        query: &str,
        now: Nanos,
    ) -> Result<(Capture, Nanos), String> {
        let (is_trace, refuse) =
            (path == "/trace", |why: String| http("400 Bad Request", &(why + "\n")));
        let (mut duration, mut requests, mut mode) = (USUAL_DURATION, USUAL_REQUESTS, Mode::Time);
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            match parameter.split_once('=').unwrap_or((parameter, "")) {
                ("duration", text) => {
                    duration = text.parse::<Nanos>().map_err(|why| refuse(why.to_string()))?
                }
                _ if is_trace => {
                    return Err(refuse(
                        "the only parameter is `duration`, as in /trace?duration=3s".into(),
                    ));
                }
                ("requests", text) => {
                    requests = text.parse::<u64>().map_err(|why| refuse(why.to_string()))?
                }
                ("counts", "") => mode = Mode::Counts,
                _ => {
                    return Err(refuse(
                        "the parameters are as in /sample?duration=3s&requests=1000&counts".into(),
                    ));
                }
            }
        }
        let longest = if is_trace { LONGEST_TRACE } else { LONGEST_SAMPLE };
        within("the duration", duration, Nanos::from_millis(1)..=longest).map_err(refuse)?;
        within("the number of requests", requests, 1..=MAX_REQUESTS).map_err(refuse)?;
        if is_trace {
            return Ok((Capture::Trace(Trace::begin(&self.groups)), duration));
        }
        match Sampling::begin(&self.groups[0].classes, mode, requests, duration, now) {
            Ok(sample) => Ok((Capture::Sample(sample.into()), duration)),
            Err(why) if why.kind() == ErrorKind::ResourceBusy => Err(http("409 Conflict", BUSY)),
            Err(why) => Err(http(
                "409 Conflict",
                &format!("the server cannot turn its counters on: {why}\n"),
            )),
        }
    }

    /// When [`poll_capture`](Self::poll_capture) is next due. It may be `Nanos::MAX`.
    pub(super) fn next_poll(&self, now: Nanos) -> Nanos {
        match self.capture {
            Some((Capture::Sample(_), _, ends)) => ends.min(now + COLLECTION_INTERVAL),
            Some((Capture::Trace(_), _, ends)) => ends,
            None => Nanos::MAX,
        }
    }

    /// The response for a capture whose time is up, or whose client has gone.
    pub(super) fn poll_capture(&mut self, now: Nanos) -> Option<(Token, Vec<u8>)> {
        if let Some((Capture::Sample(sample), ..)) = &mut self.capture {
            sample.collect(now);
        }
        // SAFETY: the request has not been answered.
        let has_gone =
            |incoming: Incoming| incoming.departure.is_some_and(|it| unsafe { it.has_happened() });
        let (capture, incoming, _) =
            self.capture.take_if(|&mut (_, incoming, ends)| now >= ends || has_gone(incoming))?;
        let (content_type, body) = match capture {
            Capture::Trace(trace) => ("application/json", trace.finish(&self.groups).into_bytes()),
            Capture::Sample(sample) => ("application/octet-stream", sample.finish()),
        };
        Some((
            incoming.token,
            [head(content_type, "200 OK", body.len()).into_bytes(), body].concat(),
        ))
    }
}

/// The response to a scrape, with the application's metrics after the `builtin` ones.
fn scrape_with(builtin: String, add_own: &dyn Fn(&mut MetricsPage)) -> String {
    let mut page = MetricsPage(builtin);
    match catch_unwind(AssertUnwindSafe(|| add_own(&mut page))) {
        Ok(()) => http_as("text/plain; version=0.0.4", "200 OK", &page.0),
        Err(_) => http("500 Internal Server Error", "a panic: see the server's log\n"),
    }
}

pub(super) fn http(status: &str, body: &str) -> String {
    http_as("text/plain; charset=utf-8", status, body)
}

fn http_as(content_type: &str, status: &str, body: &str) -> String {
    head(content_type, status, body.len()) + body
}

fn head(content_type: &str, status: &str, len: usize) -> String {
    format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {len}\r\nConnection: close\r\n\r\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scrape(report: impl Fn(&mut MetricsPage)) -> String {
        scrape_with("# TYPE taken gauge\ntaken 1\n".into(), &report)
    }

    #[test]
    fn metrics_follow_the_runtimes_with_their_help_escaped() {
        let reply = scrape(|page| {
            page.counter("take_total", "Two\nlines, one \\.", u64::MAX);
            page.gauge("take", "A share.", 0.25);
        });
        let expected = "taken 1\n\
            # HELP take_total Two\\nlines, one \\\\.\n# TYPE take_total counter\n\
            take_total 18446744073709551615\n\
            # HELP take A share.\n# TYPE take gauge\ntake 0.25\n";
        assert!(reply.starts_with("HTTP/1.1 200") && reply.ends_with(expected), "{reply}");
    }

    #[test]
    fn a_bad_or_repeated_name_fails_the_scrape() {
        for name in ["", "1st", "two words", "na\u{ef}ve", "taken"] {
            assert!(scrape(|page| page.gauge(name, "", 0.0)).starts_with("HTTP/1.1 500"), "{name}");
        }
    }
}
