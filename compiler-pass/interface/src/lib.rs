//! What the drivers and the plugin tell each other. Settings go one way, through the environment:
//! the one channel that reaches the plugin through make, cargo, clang, rustc and the linker alike.
//! Records of what the plugin did come back in a file.

mod record;
mod settings;
mod site;

pub use record::{Call, FunctionRecord, RECORD_VERSION};
pub use settings::{LinkTime, Placement, REPORT_VARIABLE, Settings};
pub use site::{Event, Site};
