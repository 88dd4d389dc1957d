//! The keys of a workload file.

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use toml::Spanned;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    #[serde(rename = "version")]
    _version: Option<IgnoredAny>,
    pub(super) name: Option<String>,
    #[serde(default)]
    pub(super) objectives: Vec<Spanned<String>>,
    pub(super) arrivals: Option<Spanned<String>>,
    pub(super) keys: Option<Spanned<Keys>>,
    #[serde(default)]
    pub(super) preload: Vec<Spanned<Payload>>,
    #[serde(default)]
    pub(super) class: Vec<Class>,
}

/// A number, a text or a table. It is read by hand, so that the error for a bare number can ask for
/// a unit.
pub(super) type Quantity = Spanned<toml::Value>;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a `[keys]` table")]
pub(super) struct Keys {
    pub(super) count: Option<Spanned<i64>>,
    pub(super) size: Option<Spanned<i64>>,
    pub(super) distribution: Option<Spanned<String>>,
    pub(super) skew: Option<Spanned<f64>>,
    pub(super) value_size: Option<Quantity>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a `[[class]]` table")]
pub(super) struct Class {
    pub(super) name: Spanned<String>,
    pub(super) weight: Option<Spanned<f64>>,
    pub(super) service_time: Option<Quantity>,
    pub(super) payloads: Option<Spanned<Vec<Spanned<Payload>>>>,
    pub(super) expect: Option<Spanned<Reply>>,
    pub(super) op: Option<Spanned<String>>,
    pub(super) distribution: Option<Spanned<String>>,
    pub(super) value_size: Option<Quantity>,
    pub(super) length: Option<Quantity>,
    pub(super) path: Option<Spanned<String>>,
    pub(super) method: Option<Spanned<String>>,
    pub(super) headers: Option<Spanned<Headers>>,
    pub(super) body: Option<Spanned<Body>>,
    pub(super) status: Option<Spanned<Statuses>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`headers` is a table of texts, such as { Accept = \"text/html\" }")]
pub(super) enum Headers {
    Table(IndexMap<String, String>),
    /// Each is `Name: value`, so that a name can be repeated.
    Lines(Vec<String>),
}

#[derive(Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a `body` is text, or a table such as { file = \"body.json\" }"
)]
pub(super) enum Body {
    Text(String),
    Table { text: Option<String>, hex: Option<String>, file: Option<String> },
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`status` is a number such as 200, or a list of them")]
pub(super) enum Statuses {
    One(u16),
    Several(Vec<u16>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { text = \"ping\" }")]
pub(super) struct Payload {
    pub(super) text: Option<String>,
    pub(super) hex: Option<String>,
    pub(super) file: Option<String>,
    pub(super) expect: Option<Spanned<Reply>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { text = \"pong\" }")]
pub(super) struct Reply {
    pub(super) text: Option<String>,
    pub(super) hex: Option<String>,
    pub(super) file: Option<String>,
    pub(super) contains: Option<String>,
}
