//! Classes of HTTP requests.

use toml::Spanned;

use super::Reader;
use super::schema::{self, Body, Headers, Statuses};
use crate::Error;
use crate::workload::{Header, HttpHead, Payload, Template};

const MAX_HEADERS: usize = 100;

impl Reader<'_> {
    pub(super) fn http(
        &self,
        class: &schema::Class,
        path: &Spanned<String>,
    ) -> Result<Payload, Error> {
        let method = HttpHead::method(
            class.method.as_ref().map(|name| &**name.get_ref()),
            class.body.is_some(),
        )
        .map_err(|why| self.error(class.method.as_ref().unwrap_or(path).span(), why))?;
        let head = HttpHead {
            method,
            path: Some(
                HttpHead::path(path.get_ref().trim())
                    .map_err(|why| self.error(path.span(), why))?,
            ),
            headers: class
                .headers
                .as_ref()
                .map_or(Ok(Vec::new()), |headers| self.headers(headers))?,
            statuses: class.status.as_ref().map_or(Ok(Vec::new()), |codes| self.statuses(codes))?,
        };
        let bytes = match class.body.as_ref().map(|body| (body.span(), body.get_ref())) {
            Some((span, Body::Text(text))) => {
                self.bytes(span, &Some(text.clone()), &None, &None)?
            }
            Some((span, Body::Table { text, hex, file })) => self.bytes(span, text, hex, file)?,
            None => Template::default(),
        };
        let expected = class.expect.as_ref().map(|reply| self.expected(reply)).transpose()?;
        Ok(Payload { bytes, expected, http: Some(head.into()) })
    }

    fn headers(&self, headers: &Spanned<Headers>) -> Result<Vec<Header>, Error> {
        let parsed: Result<Vec<_>, _> = match headers.get_ref() {
            Headers::Table(table) => {
                table.iter().map(|(name, value)| Header::new(name, value)).collect()
            }
            Headers::Lines(lines) => lines.iter().map(|line| line.parse()).collect(),
        };
        match parsed {
            Ok(parsed) if parsed.len() > MAX_HEADERS => {
                Err(self
                    .error(headers.span(), format!("a class has at most {MAX_HEADERS} headers")))
            }
            parsed => parsed.map_err(|why| self.error(headers.span(), why)),
        }
    }

    fn statuses(&self, statuses: &Spanned<Statuses>) -> Result<Vec<u16>, Error> {
        let mut codes = match statuses.get_ref() {
            Statuses::One(code) => vec![*code],
            Statuses::Several(codes) => codes.clone(),
        };
        if codes.is_empty() || !codes.iter().all(|code| (200..600).contains(code)) {
            return Err(self.error(statuses.span(), "give at least one status, from 200 to 599"));
        }
        codes.sort_unstable();
        codes.dedup();
        Ok(codes)
    }
}
