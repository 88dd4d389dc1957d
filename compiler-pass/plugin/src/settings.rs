//! The pass's settings. They come from the environment, the one channel that reaches the plugin
//! through clang, rustc and the linker alike.

use concord_placement::Limits;

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) limits: Limits,
    pub(crate) as_published: bool,
}

impl Settings {
    pub(crate) fn from_env() -> Self {
        Self { limits: Limits::default(), as_published: false }
    }
}
