//! The status that a reply carries.

/// How a request ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Status {
    /// The handler answered.
    #[default]
    Ok = 1,
    /// The handler reported an error or panicked. The body is a message.
    Failed = 2,
    /// The handler never saw the request. The body is a message.
    Rejected = 3,
    /// The server was too busy to run the request, which may be sent again later. The body is a message.
    Overloaded = 4,
}

impl Status {
    /// The status that is stored or sent as `code`.
    #[inline]
    pub fn from_code(code: u8) -> Option<Self> {
        [Self::Ok, Self::Failed, Self::Rejected, Self::Overloaded]
            .into_iter()
            .find(|&status| status as u8 == code)
    }
}
