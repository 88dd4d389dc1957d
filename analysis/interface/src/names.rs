//! Names for inputs, from the source.

use std::collections::HashMap;
use std::path::Path;

use concord_pass_interface::{Event, Site};
use heck::ToSnakeCase;

use crate::Input;

/// Python's keywords, and the names that every program uses itself.
const RESERVED: &str = "and as assert async await break class continue def del elif else except finally for from \
    global if import in is lambda nonlocal not or pass raise return try while with yield False None True \
    Unknown TypeError _ metric";
/// The further names that a measured interface uses itself.
const RESERVED_FOR_REQUESTS: [&str; 5] = ["dict", "latency", "latency_from_counts", "log2", "max"];
/// The further names that an interface uses if it takes the request's bytes. They are not always
/// reserved, because `len` is a common name for a field.
const RESERVED_FOR_BYTES: [&str; 2] = ["len", "request"];
const RUNTIME_CRATES: [&str; 6] = [
    "concord::",
    "concord_base::",
    "concord_context::",
    "concord_dispatcher::",
    "concord_interpose::",
    "concord_net::",
];
const MAX_NAME_BYTES: usize = 40;

/// Gives out Python identifiers, no two of which are the same.
#[derive(Clone, Default)]
pub struct Identifiers {
    /// Each name in use, with the last number that was appended to it to make another.
    taken: HashMap<String, usize>,
}

impl Identifiers {
    /// Takes `wanted` if it is legal and free, and otherwise a name that is made from it.
    pub fn fresh(&mut self, wanted: &str) -> String {
        let wanted = if is_legal(wanted) { wanted.to_owned() } else { identifier(wanted) };
        let mut name = wanted.clone();
        while is_reserved(&name) || self.taken.contains_key(&name) {
            let number = self.taken.entry(wanted.clone()).or_insert(1);
            *number += 1;
            name = format!("{wanted}_{number}");
        }
        self.taken.insert(name.clone(), 1);
        name
    }

    /// The Python attribute for a member of a structure.
    pub fn attribute(name: &str) -> String {
        match is_legal(name) {
            true if is_reserved(name) && name != "metric" => format!("{name}_"),
            true => name.to_owned(),
            false => identifier(name),
        }
    }
}

fn is_reserved(name: &str) -> bool {
    RESERVED.split_whitespace().any(|reserved| reserved == name)
}

fn is_legal(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

/// An identifier for each field and counter.
pub struct InputNames(Vec<(Input, String)>);

impl InputNames {
    /// Names the inputs in order, so the first of two with one name keeps it.
    pub fn new<'a>(inputs: impl IntoIterator<Item = &'a Input>) -> Self {
        let (mut names, mut identifiers) = (Vec::<(Input, String)>::new(), Identifiers::default());
        let inputs = Vec::from_iter(inputs);
        let takes_bytes = inputs.iter().any(|input| input.is_of_bytes());
        let reserved =
            RESERVED_FOR_REQUESTS.iter().chain(RESERVED_FOR_BYTES.iter().filter(|_| takes_bytes));
        reserved.for_each(|name| drop(identifiers.fresh(name)));
        for input in inputs {
            let wanted = match input {
                _ if names.iter().any(|(named, _)| named == input) => continue,
                Input::Length | Input::Byte(_) | Input::Arguments | Input::Term(_) => continue,
                Input::Field(name) => identifier(name),
                Input::Count(site) => name_of_site(site),
            };
            names.push((input.clone(), identifiers.fresh(&wanted)));
        }
        Self(names)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &(Input, String)> {
        self.0.iter()
    }

    /// The Python expression for `input`.
    pub fn of(&self, input: &Input) -> String {
        match input {
            Input::Length => "len(request)".to_owned(),
            Input::Byte(offset) => format!("request[{offset}]"),
            Input::Arguments => "arguments".to_owned(),
            Input::Term(text) => text.clone(),
            _ => self
                .0
                .iter()
                .find(|(named, _)| named == input)
                .expect("every input was given")
                .1
                .clone(),
        }
    }
}

fn identifier(text: &str) -> String {
    let mut name =
        text.replace(|letter: char| !letter.is_ascii_alphanumeric(), " ").to_snake_case();
    name.truncate(MAX_NAME_BYTES);
    if name.starts_with(|first: char| first.is_ascii_alphabetic()) {
        name
    } else {
        format!("x{name}")
    }
}

fn name_of_site(site: &Site) -> String {
    let (symbol, ending) = match &site.event {
        Event::Turn { .. } | Event::FixedTurn { .. } => (&site.function, "turns"),
        Event::Entry => (&site.function, "calls"),
        Event::Call { callee } => (callee, "calls"),
    };
    let function = short_name(symbol);
    let own = identifier(function.rsplit("::").next().unwrap_or_default());
    // One word, such as `Next`, says too little without its class.
    format!("{}_{ending}", if own.contains('_') { own } else { identifier(&function) })
}

/// A symbol as the source has it, without its parameters.
pub fn demangle(symbol: &str) -> String {
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let cxx = || cpp_demangle::Symbol::new(symbol).ok()?.demangle_with_options(&options).ok();
    match rustc_demangle::try_demangle(symbol) {
        Ok(rust) => format!("{rust:#}"),
        Err(_) => symbol.starts_with("_Z").then(cxx).flatten().unwrap_or_else(|| symbol.to_owned()),
    }
}

/// The last two parts of a function's name, without parameters of any kind.
fn short_name(symbol: &str) -> String {
    let whole = demangle(symbol);
    // Rust writes a method as `<Type as Trait>::name`.
    let owner = whole
        .strip_prefix('<')
        .and_then(|rest| rest.split([' ', '<', '>']).next())
        .unwrap_or_default();
    let mut depth = 0_u32;
    let is_outside = |&letter: &char| {
        depth += u32::from("<([{".contains(letter));
        let is_outside = depth == 0;
        depth = depth.saturating_sub(u32::from(">)]}".contains(letter)));
        is_outside
    };
    let bare: String = owner.chars().chain(whole.chars().filter(is_outside)).collect();
    let parts: Vec<_> = bare.split("::").filter(|part| !part.is_empty()).collect();
    parts[parts.len().saturating_sub(2)..].join("::")
}

/// The site's function, file and line. Only the file's last directory is kept, since the rest of
/// the path depends on who built it.
pub(crate) fn function_and_place(site: &Site) -> String {
    let (function, parts) = (short_name(&site.function), Vec::from_iter(Path::new(&site.file)));
    let file = std::path::PathBuf::from_iter(&parts[parts.len().saturating_sub(2)..]);
    let file = file.strip_prefix(".").unwrap_or(&file).display();
    printable(&if site.line == 0 { function } else { format!("{function}, {file}:{}", site.line) })
}

/// Whether the site is in Concord's own code, which gets counters too under link-time optimisation.
pub fn is_in_runtime(site: &Site) -> bool {
    rustc_demangle::try_demangle(&site.function).is_ok_and(|name| {
        let name = format!("{name:#}");
        RUNTIME_CRATES.iter().any(|own| name.trim_start_matches('<').starts_with(own))
    })
}

/// What a site counts, in words.
pub fn describe_site(site: &Site) -> String {
    let what = match &site.event {
        Event::Turn { part: 0 } | Event::FixedTurn { part: 0 } => "turns of a loop in".to_owned(),
        Event::Turn { part } | Event::FixedTurn { part } => {
            format!("turns of part {} of a loop in", part.saturating_add(1))
        }
        Event::Entry => "calls of".to_owned(),
        Event::Call { callee } => format!("calls of {} from", printable(&short_name(callee))),
    };
    format!("{what} {}", function_and_place(site))
}

/// Replaces control characters, which could end a comment or send commands to a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_keeps_the_name_len_unless_the_program_needs_it() {
        let len = Input::Field("len".into());
        assert_eq!(InputNames::new([&len]).of(&len), "len");
        assert_eq!(InputNames::new([&len, &Input::Length]).of(&len), "len_2");
    }

    #[test]
    fn names_are_short_distinct_and_legal() {
        let site = |function: &str, event| {
            Input::Count(Site { event, function: function.into(), file: String::new(), line: 0 })
        };
        let inputs = [
            site(
                "_ZNK7leveldb8SkipListIPKcNS_8MemTable13KeyComparatorEE18FindGreaterOrEqualERKS2_PPNS5_4NodeE",
                Event::Turn { part: 0 },
            ),
            site("_ZN7leveldb12_GLOBAL__N_16DBIter4NextEv", Event::Entry),
            site("_ZN6server5Table6lookup17h0123456789abcdefE", Event::Turn { part: 0 }),
            site("_ZN6server5Table6lookup17h0123456789abcdefE", Event::Turn { part: 1 }),
            Input::Field("class".into()),
            Input::Field("9 \n\u{e9}".into()),
        ];
        assert_eq!(
            inputs.each_ref().map(|input| InputNames::new(&inputs).of(input)),
            [
                "find_greater_or_equal_turns",
                "db_iter_next_calls",
                "table_lookup_turns",
                "table_lookup_turns_2",
                "class_2",
                "x9"
            ]
        );
    }
}
