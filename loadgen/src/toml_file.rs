//! Reading versioned TOML, with messages that say where and what to do.

use std::path::Path;

use concord_text::text_file;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::de::{DeTable, Deserializer, ValueDeserializer};
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use crate::{Error, spelling};

/// Parsing takes hundreds of bytes for each value, table or line, however short its text. These limits leave room for
/// a file of the largest size that is all payloads.
const MAX_OF_ONE_TOKEN: usize = 2_000_000;
const MAX_TABLES: usize = 1_500_000;

/// Reads a file that must state `version`.
pub fn read_toml<T: DeserializeOwned>(path: &Path, version: u32) -> Result<T, Error> {
    parse(path, &text_file::read(path)?, version)
}

pub(crate) fn parse<T: DeserializeOwned>(
    path: &Path,
    text: &str,
    version: u32,
) -> Result<T, Error> {
    let line_at = |offset| text_file::line_at(text.as_bytes(), offset);
    let explain = |why: toml::de::Error| {
        let number = line_at(why.span().unwrap_or(0..0).start);
        let line = text.lines().nth(number - 1).unwrap_or_default();
        Error::in_file(path, Some(number), reword(why.message()) + paste_hint(line))
    };
    if let Some(offset) = first_excess(text) {
        let message = format!(
            "this is too many values: a file has at most {MAX_OF_ONE_TOKEN}, in at most {MAX_TABLES} tables and arrays"
        );
        return Err(Error::in_file(path, Some(line_at(offset)), message));
    }
    let document = DeTable::parse(text).map_err(explain)?;
    // Check the version first, since another version's keys would be reported as misspellings.
    let stated = document.get_ref().get("version").cloned();
    if let Some(stated) = &stated {
        let other = i64::deserialize(ValueDeserializer::from(stated.clone())).map_err(explain)?;
        if other != i64::from(version) {
            let message = format!("this release reads version {version}, not {other}");
            return Err(Error::in_file(path, Some(line_at(stated.span().start)), message));
        }
    }
    let contents = T::deserialize(Deserializer::from(document)).map_err(explain)?;
    stated.map(|_| contents).ok_or_else(|| {
        Error::in_file(path, Some(1), format!("start the file with `version = {version}`"))
    })
}

/// The offset at which `text` passes a limit, if it does.
fn first_excess(text: &str) -> Option<usize> {
    let (mut commas, mut pairs, mut lines, mut tables) = (0, 0, 0, 0);
    let excess = Source::new(text).lex().find(|token| {
        match token.kind() {
            TokenKind::Comma => commas += 1,
            TokenKind::Equals => pairs += 1,
            TokenKind::Newline => lines += 1,
            TokenKind::LeftCurlyBracket | TokenKind::LeftSquareBracket | TokenKind::Dot => {
                tables += 1
            }
            _ => {}
        }
        commas.max(pairs).max(lines) > MAX_OF_ONE_TOKEN || tables > MAX_TABLES
    });
    excess.map(|token| token.span().start())
}

/// Puts one of serde's messages in TOML's terms, with a suggestion for an unknown key.
fn reword(message: &str) -> String {
    let unknown =
        message.strip_prefix("unknown field `").and_then(|rest| rest.split_once("`, expected"));
    match unknown {
        Some((key, known)) => {
            format!(
                "unknown key `{key}`: {}",
                spelling::hint(key, known.split('`').skip(1).step_by(2))
            )
        }
        None => message
            .replace("missing field", "missing key")
            .replace("expected a sequence", "expected an array, as in `key = [...]` or `[[class]]`")
            .replace("expected f64", "expected a number without quotes")
            .replace("expected i64", "expected a whole number without quotes"),
    }
}

/// An addition to the message about a `line` that was spoiled by copying it from a document.
fn paste_hint(line: &str) -> &'static str {
    if line.starts_with("```") {
        " (remove the Markdown fence)"
    } else if line.contains('\u{a0}') {
        " (this line has a no-break space: retype its spaces)"
    } else if line.contains(['“', '”', '‘', '’']) {
        " (this line has curly quotes: use straight ones)"
    } else {
        ""
    }
}
