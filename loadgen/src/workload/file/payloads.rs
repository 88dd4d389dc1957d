//! The user's own requests, and the replies that they expect.

use std::fs::File;
use std::ops::Range;

use concord_text::text_file;
use toml::Spanned;

use super::{Kind, Reader, schema};
use crate::Error;
use crate::workload::{Expected, Payload, Template};

/// The limit for one payload, or one expected reply.
const MAX_PAYLOAD_MIB: usize = 1;
const MAX_TOTAL_MIB: usize = 256;

impl Reader<'_> {
    /// Appends `payloads` to `self.payloads`, and returns their indices there.
    pub(super) fn add_payloads(
        &mut self,
        payloads: &[Spanned<schema::Payload>],
        class_reply: Option<Expected>,
    ) -> Result<Range<usize>, Error> {
        let first = self.payloads.len();
        for written in payloads {
            let schema::Payload { text, hex, file, expect } = written.get_ref();
            let bytes = self.bytes(written.span(), text, hex, file)?;
            let own_reply = expect.as_ref().map(|reply| self.expected(reply)).transpose()?;
            let payload =
                Payload { bytes, expected: own_reply.or_else(|| class_reply.clone()), http: None };
            self.total_bytes += payload.bytes.len(0) + payload.expected_bytes();
            if self.total_bytes > MAX_TOTAL_MIB << 20 {
                let message = format!("payloads and replies pass {MAX_TOTAL_MIB} MiB in all");
                return Err(self.error(written.span(), message));
            }
            self.payloads.push(payload);
        }
        Ok(first..self.payloads.len())
    }

    pub(super) fn expected(&self, reply: &Spanned<schema::Reply>) -> Result<Expected, Error> {
        match reply.get_ref() {
            schema::Reply { text, hex, file, contains: None } => {
                self.bytes(reply.span(), text, hex, file).map(Expected::Exactly)
            }
            schema::Reply { text: None, hex: None, file: None, contains }
                if self.kind == Kind::Http =>
            {
                self.bytes(reply.span(), contains, &None, &None).map(Expected::Containing)
            }
            _ => Err(self
                .error(reply.span(), "`contains` stands alone, and is for a class with a `path`")),
        }
    }

    pub(super) fn bytes(
        &self,
        span: Range<usize>,
        text: &Option<String>,
        hex: &Option<String>,
        file: &Option<String>,
    ) -> Result<Template, Error> {
        let bytes = match (text, hex, file) {
            (Some(text), None, None) => Ok(text.clone().into_bytes()),
            (None, Some(digits), None) => {
                // Decode each word by itself. Otherwise `0x1 0x2` would become one byte.
                let words = digits.split_whitespace().map(|word| word.trim_start_matches("0x"));
                (words.map(hex::decode).collect::<Result<Vec<_>, _>>())
                    .map(|words| words.concat())
                    .map_err(|why| format!("`hex` takes two hexadecimal digits a byte ({why})"))
            }
            (None, None, Some(file)) => {
                let path = self.path.with_file_name("").join(file);
                File::open(&path)
                    .and_then(|file| text_file::bounded(file, MAX_PAYLOAD_MIB))
                    .map_err(|why| format!("cannot use {}: {why}", path.display()))
            }
            _ => Err("give exactly one of `text`, `hex` and `file`".to_owned()),
        };
        match bytes {
            Ok(bytes) if bytes.len() > MAX_PAYLOAD_MIB << 20 => {
                Err(self.error(span, format!("this is over the limit of {MAX_PAYLOAD_MIB} MiB")))
            }
            Ok(bytes) => Ok(match text {
                Some(text) if self.has_templates => Template::parse(text),
                _ => Template::literal(bytes),
            }),
            Err(why) => Err(self.error(span, why)),
        }
    }
}
