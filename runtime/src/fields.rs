//! An application's description of a request.

use concord_net::recording::Field;

const MAX_FIELDS: usize = 32;
const MAX_TEXT_CHARS: usize = 64;

/// What [`Handler::describe`](crate::Handler::describe) fills in. It keeps the first 32 fields, and 64
/// characters of each name and kind. A name that is given again is ignored.
#[derive(Debug, Default)]
pub struct Fields(pub(crate) Vec<(String, Field)>);

impl Fields {
    /// A field with one of a few values, such as an operation. Each value gets a formula of its own.
    pub fn kind(&mut self, name: &str, value: &str) -> &mut Self {
        self.add(name, Field::Kind(shortened(value)))
    }

    /// An amount, such as a size or a limit, which formulas and conditions may use.
    pub fn number(&mut self, name: &str, value: u64) -> &mut Self {
        self.add(name, Field::Number(value))
    }

    fn add(&mut self, name: &str, value: Field) -> &mut Self {
        let name = shortened(name);
        if self.0.len() < MAX_FIELDS && self.0.iter().all(|(earlier, _)| *earlier != name) {
            self.0.push((name, value));
        }
        self
    }
}

fn shortened(text: &str) -> String {
    text.chars().take(MAX_TEXT_CHARS).collect()
}
