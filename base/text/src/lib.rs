//! Text files and aligned tables, which the load generator and the analyses share. They are not in
//! `concord-base`, so that servers do not depend on their libraries. This crate's API is internal.

mod table;
pub mod text_file;

pub use table::Table;
pub use text_file::FileError;
