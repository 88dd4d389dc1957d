//! The user's own requests.

use std::str::FromStr;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::Template;
use crate::ParseError;

/// What a request's target cannot hold, besides characters outside ASCII.
const ESCAPED_IN_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'#');
/// The client frames each request itself.
const FRAMING_HEADERS: [&str; 2] = ["content-length", "transfer-encoding"];

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Payload {
    /// For HTTP, the body.
    pub(crate) bytes: Template,
    pub(crate) expected: Option<Expected>,
    pub(crate) http: Option<Box<HttpHead>>,
}

/// What a reply must be. For HTTP, that is the body.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Expected {
    Exactly(Template),
    Containing(Template),
}

impl Expected {
    pub(crate) fn template(&self) -> &Template {
        let (Self::Exactly(template) | Self::Containing(template)) = self;
        template
    }
}

impl Payload {
    pub(crate) fn has_key(&self) -> bool {
        let path = self.http.as_ref().and_then(|head| head.path.as_ref());
        self.bytes.has_key()
            || path.is_some_and(|path| path.contains("{key}"))
            || self.expected.as_ref().is_some_and(|reply| reply.template().has_key())
    }

    /// How much of a reply it takes to check it.
    pub(crate) fn expected_bytes(&self) -> usize {
        self.expected.as_ref().map_or(0, |reply| reply.template().longest())
    }
}

/// An HTTP request without its body. Any `{key}` is still text.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HttpHead {
    pub(crate) method: String,
    /// It follows the URL's own path. `None` asks for the URL itself.
    pub(crate) path: Option<String>,
    pub(crate) headers: Vec<Header>,
    /// The codes that mean success. If there are none, 200 to 399 do.
    pub(crate) statuses: Vec<u16>,
}

impl HttpHead {
    pub(super) fn method(text: Option<&str>, has_body: bool) -> Result<String, String> {
        match text.unwrap_or(if has_body { "POST" } else { "GET" }).trim().to_ascii_uppercase() {
            method if method == "CONNECT" => {
                Err("CONNECT opens a tunnel, which cannot be timed".to_owned())
            }
            method if is_token(&method) => Ok(method),
            _ => Err("a method is one word, such as \"POST\"".to_owned()),
        }
    }

    /// Percent-encodes what could end the path, or the request's line.
    pub(super) fn path(text: &str) -> Result<String, String> {
        if !text.starts_with('/') {
            return Err("a path starts with `/`: the host goes in the command's URL".to_owned());
        }
        Ok(utf8_percent_encode(text, ESCAPED_IN_PATH).to_string())
    }
}

/// A header of HTTP requests, written `Name: value`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub(crate) name: String,
    pub(crate) value: String,
}

impl Header {
    /// No message repeats the value, which may be a secret.
    pub(crate) fn new(name: &str, value: &str) -> Result<Self, ParseError> {
        let (name, value) = (name.trim(), value.trim());
        let problem = if !is_token(name) {
            "a header's name is one word, such as Content-Type".to_owned()
        } else if FRAMING_HEADERS.iter().any(|framing| name.eq_ignore_ascii_case(framing)) {
            format!("leave out {name}: the client sends each body's length itself")
        } else if value.contains(|c: char| c.is_control() && c != '\t') {
            format!("the value of {name} has a line end, or another control character")
        } else {
            return Ok(Self { name: name.to_owned(), value: value.to_owned() });
        };
        Err(ParseError(problem))
    }
}

impl FromStr for Header {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parts = text.split_once(':');
        let (name, value) =
            parts.ok_or_else(|| ParseError("write a header as 'Name: value'".to_owned()))?;
        Self::new(name, value)
    }
}

fn is_token(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
    !text.is_empty() && text.chars().all(is_allowed)
}
