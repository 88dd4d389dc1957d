//! Inputs that are the same in every run, with the skewed repetition of real text.

struct Words(u64);

impl Words {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) % limit
    }

    /// Roughly Zipf: each doubling of a word's rank is equally likely, and rarer words are longer.
    fn word(&mut self) -> String {
        const SYLLABLES: [&str; 13] =
            ["a", "the", "in", "er", "ta", "on", "an", "sti", "lo", "mer", "ch", "us", "wid"];
        let magnitude = 4 << self.below(13);
        let ranks = std::iter::successors(Some(self.below(magnitude)), |rank| {
            (*rank >= 13).then(|| rank / 13)
        });
        ranks.map(|rank| SYLLABLES[rank as usize % 13]).collect()
    }

    fn sentence(&mut self) -> String {
        let mut sentence = self.word();
        sentence[..1].make_ascii_uppercase();
        for _ in 0..3 + self.below(14) {
            sentence += &match self.below(40) {
                0 => format!(" {}", self.below(5_000)),
                1..4 => format!(", {}", self.word()),
                _ => format!(" {}", self.word()),
            };
        }
        sentence + "."
    }
}

fn fill(bytes: usize, mut piece: impl FnMut(&mut Words) -> String) -> String {
    let (mut text, mut words) = (String::new(), Words(1));
    while text.len() < bytes {
        text += &piece(&mut words);
    }
    text
}

/// At least `bytes` of sentences.
pub fn prose(bytes: usize) -> String {
    fill(bytes, |words| words.sentence() + if words.below(4) == 0 { "\n" } else { " " })
}

/// At least `bytes` of headings, lists, links and emphasis.
pub fn markdown(bytes: usize) -> String {
    fill(bytes, |words| match words.below(10) {
        0 => format!("\n## {}\n\n", words.sentence()),
        1 => format!("\n- {}\n- `{}`\n\n", words.sentence(), words.word()),
        2 => format!("[{}](/{}) *{}* ", words.word(), words.word(), words.sentence()),
        _ => words.sentence() + "\n",
    })
}

/// An array of `count` small records.
pub fn json(count: usize) -> String {
    let mut words = Words(1);
    let record = |id| {
        let (name, note, tags) = (words.word(), words.sentence(), [words.word(), words.word()]);
        let score = words.below(100_000) as f64 / 64.0;
        format!(
            r#"{{"id": {id}, "name": "{name}", "note": "{note}", "score": {score}, "tags": {tags:?}, "owner": null}}"#
        )
    };
    format!("[{}]", (0..count).map(record).collect::<Vec<_>>().join(",\n"))
}
