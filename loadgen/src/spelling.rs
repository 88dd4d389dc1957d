//! Parts of messages.

/// The start of something `len` bytes long, fit to print.
pub(crate) fn quote(bytes: &[u8], len: usize) -> String {
    let shown = &bytes[..bytes.len().min(200)];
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
