//! From what the user named to blocks of rows.

mod block;
mod conform;
mod files;
mod format;
mod handle;
pub(crate) mod index_file;
pub(crate) mod listing;
mod manifest;
pub mod mds;
pub(crate) mod natural;
mod options;
pub(crate) mod parquet;
mod reader;
mod run;
mod scan;
mod shelf;

pub use block::{Block, Cursor, Tally, take_block};
pub use conform::conform;
pub use files::Files;
pub use format::Format;
pub use handle::{Handle, Provenance};
pub use manifest::Manifest;
pub use options::ReadOptions;
pub use reader::{InputFile, Reader, Survey, Wanted};
pub use scan::Scan;
pub use shelf::cache_home;
