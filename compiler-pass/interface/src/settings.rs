//! The pass's settings.

use std::env;
use std::path::PathBuf;

use concord_placement::Limits;

const BOUND_VARIABLE: &str = "CONCORD_BOUND";
const PLACEMENT_VARIABLE: &str = "CONCORD_PLACEMENT";
const COUNT_VARIABLE: &str = "CONCORD_COUNT";
/// Names the file that the plugin appends its records to.
pub const REPORT_VARIABLE: &str = "CONCORD_REPORT";

/// What the user has asked of the pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The most work between two probes.
    pub limits: Limits,
    /// Where probes go.
    pub placement: Placement,
    /// Whether to add [`Site`](crate::Site)s, for `concord analyze`.
    pub counts: bool,
    /// Where to record what was done.
    pub report: Option<PathBuf>,
}

/// Where probes go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// Wherever the bound needs one.
    Bounded,
    /// Where the paper puts them.
    Paper,
}

impl Settings {
    /// The error says which variable is wrong, and what it may be.
    pub fn from_env() -> Result<Self, String> {
        let value = |name| env::var_os(name).filter(|value| !value.is_empty());
        let limits = match value(BOUND_VARIABLE) {
            None => Limits::default(),
            Some(text) => text.to_str().and_then(|text| Limits::new(text.parse().ok()?)).ok_or_else(|| {
                let (least, most) = Limits::RANGE.into_inner();
                format!("{BOUND_VARIABLE} is {text:?}, but must be a number of instructions from {least} to {most}")
            })?,
        };
        let placement = match value(PLACEMENT_VARIABLE) {
            None => Placement::Bounded,
            Some(name) if name == "bounded" => Placement::Bounded,
            Some(name) if name == "paper" => Placement::Paper,
            Some(name) => {
                return Err(format!(
                    "{PLACEMENT_VARIABLE} is {name:?}, but must be bounded or paper"
                ));
            }
        };
        let counts = match value(COUNT_VARIABLE) {
            None => false,
            Some(text) if text == "0" || text == "1" => text == "1",
            Some(text) => return Err(format!("{COUNT_VARIABLE} is {text:?}, but must be 0 or 1")),
        };
        Ok(Self { limits, placement, counts, report: value(REPORT_VARIABLE).map(PathBuf::from) })
    }

    /// Whether the pass names files and lines, which it gets from debug information.
    pub fn needs_lines(&self) -> bool {
        self.counts || self.report.is_some()
    }
}

/// What to do with code that link-time optimisation will see again. Probes prevent vectorisation,
/// so they are best added after that step, provided that the plugin is loaded then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkTime {
    /// The plugin may not be loaded at link time: add the probes now.
    Absent,
    /// The linker should load the plugin: leave the probes to it, and make the link fail otherwise.
    Expected,
    /// The compiler itself does the link-time optimisation, with the plugin loaded.
    Certain,
}

impl LinkTime {
    /// Set by the drivers, not by users.
    pub const VARIABLE: &str = "CONCORD_PLUGIN_AT_LINK_TIME";

    /// The value of [`VARIABLE`](Self::VARIABLE) that stands for this.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Absent => "absent",
            Self::Expected => "expected",
            Self::Certain => "certain",
        }
    }

    /// What an enclosing driver has set, if any.
    pub fn from_env() -> Option<Self> {
        let value = env::var(Self::VARIABLE).ok()?;
        [Self::Absent, Self::Expected, Self::Certain]
            .into_iter()
            .find(|case| case.as_str() == value)
    }
}
