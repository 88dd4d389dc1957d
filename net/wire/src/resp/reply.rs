//! Writing replies.

/// Passes each value's encoding to a function, piece by piece.
pub struct Writer<F>(F);

impl<F: FnMut(&[u8])> Writer<F> {
    /// A writer that gives its bytes to `write`.
    pub fn new(write: F) -> Self {
        Self(write)
    }

    /// Writes a word such as `OK`.
    #[inline]
    pub fn status(&mut self, word: &'static str) {
        self.line(b"+", word.as_bytes());
    }

    /// Writes an error. `code` is a word such as `ERR`. Line ends in `message` become spaces, so that it may
    /// quote a client.
    pub fn error(&mut self, code: &'static str, message: &str) {
        self.0(b"-");
        self.0(code.as_bytes());
        for part in message.split(['\r', '\n']) {
            self.0(b" ");
            self.0(part.as_bytes());
        }
        self.0(b"\r\n");
    }

    /// Writes a number.
    #[inline]
    pub fn integer(&mut self, value: i64) {
        self.number(b":", value);
    }

    /// Writes a string of any bytes.
    #[inline]
    pub fn bulk(&mut self, bytes: &[u8]) {
        self.number(b"$", bytes.len());
        self.0(bytes);
        self.0(b"\r\n");
    }

    /// Writes the absence of a value.
    #[inline]
    pub fn null(&mut self, is_resp3: bool) {
        self.0(if is_resp3 { b"_\r\n" } else { b"$-1\r\n" });
    }

    /// Starts an array. `len` values must follow.
    pub fn array(&mut self, len: usize) {
        self.number(b"*", len);
    }

    /// Starts a map. `len` keys must follow, each with its value.
    pub fn map(&mut self, len: usize, is_resp3: bool) {
        if is_resp3 { self.number(b"%", len) } else { self.array(2 * len) }
    }

    /// Writes text that is meant to be shown to people as it is.
    pub fn text(&mut self, text: &str, is_resp3: bool) {
        if is_resp3 {
            self.number(b"=", text.len() + 4);
            self.line(b"txt:", text.as_bytes());
        } else {
            self.bulk(text.as_bytes());
        }
    }

    /// Writes values that another writer has encoded.
    pub fn encoded(&mut self, bytes: &[u8]) {
        self.0(bytes);
    }

    #[inline]
    fn number(&mut self, kind: &[u8], value: impl itoa::Integer) {
        self.line(kind, itoa::Buffer::new().format(value).as_bytes());
    }

    #[inline]
    fn line(&mut self, kind: &[u8], text: &[u8]) {
        self.0(kind);
        self.0(text);
        self.0(b"\r\n");
    }
}
