//! Parts of messages.

/// How much of something a message shows.
pub(crate) const QUOTED_BYTES: usize = 200;

/// The start of something `len` bytes long, fit to print.
pub(crate) fn quote(bytes: &[u8], len: usize) -> String {
    let shown = &bytes[..bytes.len().min(QUOTED_BYTES)];
    let rest = if shown.len() < len { format!("... ({len} bytes)") } else { String::new() };
    format!("\"{}\"{rest}", shown.escape_ascii())
}

/// The end of a message about the unknown name `typed`: the nearest of `known`, or all of them.
pub(crate) fn hint<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let likeness = |name: &str| strsim::jaro(&typed.to_lowercase(), &name.to_lowercase());
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) > 0.75 => format!("did you mean `{nearest}`?"),
        _ => format!("the choices are {}", known.join(", ")),
    }
}

/// The one of `known` that `typed` is a slip of the fingers from, if there is one.
pub(crate) fn misspelt<'a>(
    typed: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let slips = |name: &&str| strsim::osa_distance(&typed, name);
    let comparable = known.into_iter().filter(|name| name.len().abs_diff(typed.len()) <= 2);
    comparable.filter(|name| slips(name) <= if name.len() < 8 { 1 } else { 2 }).min_by_key(slips)
}

/// The first few of `names`, fit to print.
pub(crate) fn list(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 20;
    let short = |name: &str| name.chars().take(60).flat_map(char::escape_debug).collect::<String>();
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| short(name.as_ref())).collect();
    let rest = names.len() - shown.len();
    shown.join(", ") + &if rest > 0 { format!(" and {rest} more") } else { String::new() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_only_what_is_near() {
        assert_eq!(hint("wieght", ["name", "weight"]), "did you mean `weight`?");
        assert_eq!(hint("get", ["GET", "SCAN"]), "did you mean `GET`?");
        assert_eq!(hint("colour", ["name", "weight"]), "the choices are name, weight");
    }
}
