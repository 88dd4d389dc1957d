//! Text processing in Rust.

use concord_probe_benchmark::{Job, input};

#[cfg(feature = "regex")]
pub(crate) fn regex() -> Job {
    let text = input::prose(96 << 10);
    let patterns = [
        r"[a-z]+(an|er)[a-z]*, ",
        r"(?i)\bta[a-z]{2,5}\b",
        r"([A-Z][a-z]+) ([a-z]+)",
        r"[0-9]{3,}",
    ];
    let patterns = patterns.map(|pattern| regex::Regex::new(pattern).unwrap());
    Box::new(move |output| {
        for pattern in &patterns {
            let groups = pattern.captures_iter(&text).filter_map(|groups| groups.iter().last()?);
            output.add(&groups.map(|group| group.start()).sum::<usize>().to_le_bytes());
        }
    })
}

#[cfg(feature = "serde_json")]
pub(crate) fn serde_json() -> Job {
    let document = input::json(1_000);
    Box::new(move |output| {
        let value: serde_json::Value = serde_json::from_str(&document).unwrap();
        output.add(&serde_json::to_vec(&value).unwrap());
    })
}

#[cfg(feature = "pulldown-cmark")]
pub(crate) fn pulldown_cmark() -> Job {
    let document = input::markdown(256 << 10);
    Box::new(move |output| {
        let mut html = String::with_capacity(2 * document.len());
        pulldown_cmark::html::push_html(&mut html, pulldown_cmark::Parser::new(&document));
        output.add(html.as_bytes());
    })
}
