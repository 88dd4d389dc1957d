//! The user's own requests, and the replies that they expect.

use std::fs::File;
use std::ops::Range;

use concord_text::text_file;
use toml::Spanned;

use super::{Reader, schema};
use crate::Error;
use crate::workload::Payload;

/// The limit for one payload, or one expected reply.
const MAX_PAYLOAD_MIB: usize = 1;
const MAX_TOTAL_MIB: usize = 256;

impl Reader<'_> {
    /// Appends `payloads` to `self.payloads`, and returns their indices there.
    pub(super) fn add_payloads(
        &mut self,
        payloads: &[Spanned<schema::Payload>],
        class_reply: Option<Vec<u8>>,
    ) -> Result<Range<usize>, Error> {
        let first = self.payloads.len();
        for payload in payloads {
            let schema::Payload { text, hex, file, expect } = payload.get_ref();
            let bytes = self.bytes(payload.span(), text, hex, file)?;
            let own_reply = expect.as_ref().map(|reply| self.reply(reply)).transpose()?;
            let expected_reply = own_reply.or_else(|| class_reply.clone());
            self.total_bytes += bytes.len() + expected_reply.as_ref().map_or(0, Vec::len);
            if self.total_bytes > MAX_TOTAL_MIB << 20 {
                let message = format!("payloads and replies pass {MAX_TOTAL_MIB} MiB in all");
                return Err(self.error(payload.span(), message));
            }
            self.payloads.push(Payload { bytes, expected_reply });
        }
        Ok(first..self.payloads.len())
    }

    pub(super) fn reply(&self, reply: &Spanned<schema::Reply>) -> Result<Vec<u8>, Error> {
        let schema::Reply { text, hex, file } = reply.get_ref();
        self.bytes(reply.span(), text, hex, file)
    }

    fn bytes(
        &self,
        span: Range<usize>,
        text: &Option<String>,
        hex: &Option<String>,
        file: &Option<String>,
    ) -> Result<Vec<u8>, Error> {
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
            bytes => bytes.map_err(|why| self.error(span, why)),
        }
    }
}
