//! Programs that played no part in tuning the pass, and so show what to expect of others. Keep it that way.

use std::io::Read;

use concord_probe_benchmark::{Job, input};

/// A JavaScript interpreter in C.
#[cfg(feature = "quickjs")]
pub(crate) fn quickjs() -> Job {
    const SCRIPT: &str = r#"
        function summarise(text) {
            const records = JSON.parse(text);
            const lengths = new Map();
            const visit = value => {
                if (typeof value === "string") lengths.set(value.length, (lengths.get(value.length) || 0) + 1);
                else if (value && typeof value === "object") Object.values(value).forEach(visit);
            };
            visit(records);
            let hash = 0;
            for (let index = 0; index < text.length; index++) hash = (hash * 31 + text.charCodeAt(index)) | 0;
            return [...lengths].sort((a, b) => b[1] - a[1] || a[0] - b[0]).join(";") + hash;
        }"#;
    let context = rquickjs::Context::full(&rquickjs::Runtime::new().unwrap()).unwrap();
    context.with(|context| context.eval::<(), _>(SCRIPT).unwrap());
    let document = input::json(200);
    Box::new(move |output| {
        context.with(|context| {
            let summarise: rquickjs::Function<'_> = context.globals().get("summarise").unwrap();
            output.add(summarise.call::<_, String>((&document[..],)).unwrap().as_bytes());
        });
    })
}

/// A backtracking matcher in C, without its compiler to machine code.
#[cfg(feature = "pcre2")]
pub(crate) fn pcre2() -> Job {
    let text = input::prose(24 << 10);
    let patterns = [r"\b(\w+) \1\b", r"(?<=, )[a-z]+?(?=an|er)", r"(?i)\b(?:t\w*a|k\w*o)\b"];
    let patterns = patterns.map(|pattern| pcre2::bytes::Regex::new(pattern).unwrap());
    Box::new(move |output| {
        for pattern in &patterns {
            let starts = pattern.find_iter(text.as_bytes()).map(|found| found.unwrap().start());
            output.add(&starts.sum::<usize>().to_le_bytes());
        }
    })
}

/// A compressor in Rust, at a level that web servers use.
#[cfg(feature = "brotli")]
pub(crate) fn brotli() -> Job {
    let text = input::prose(64 << 10);
    Box::new(move |output| {
        let (mut packed, mut unpacked) = (Vec::new(), Vec::new());
        brotli::CompressorReader::new(text.as_bytes(), 4096, 5, 18)
            .read_to_end(&mut packed)
            .unwrap();
        brotli::Decompressor::new(&packed[..], 4096).read_to_end(&mut unpacked).unwrap();
        output.add(&packed);
        output.add(&unpacked);
    })
}

/// An XML parser in Rust.
#[cfg(feature = "roxmltree")]
pub(crate) fn roxmltree() -> Job {
    let entry = |(number, sentence): (usize, &str)| {
        let (title, body) = sentence.trim().split_once(' ').unwrap_or_default();
        format!(
            "<entry id='{number}' lang='en'><title>{title} &amp; more</title><body>{body}</body></entry>\n"
        )
    };
    let entries: String =
        input::prose(128 << 10).split([',', '.']).enumerate().map(entry).collect();
    let document = format!("<feed xmlns='urn:example'>{entries}</feed>");
    Box::new(move |output| {
        let tree = roxmltree::Document::parse(&document).unwrap();
        let titles = tree.descendants().filter(|node| node.has_tag_name("title"));
        titles.filter_map(|title| title.text()).for_each(|text| output.add(text.as_bytes()));
    })
}
