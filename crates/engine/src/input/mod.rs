//! From what the user named to blocks of rows.

mod added;
mod binary;
mod block;
mod conform;
mod detect;
mod files;
mod format;
mod handle;
pub(crate) mod index_file;
mod ipc;
pub(crate) mod listing;
mod manifest;
pub mod mds;
pub(crate) mod natural;
mod options;
pub(crate) mod parquet;
mod reader;
mod rows;
mod run;
mod scan;
mod schema;
mod sequential;
mod shelf;
mod steps;

pub use block::{Block, Cursor, Tally, take_block};
pub use conform::conform;
pub use files::Files;
pub use format::Format;
pub use handle::{Handle, Provenance};
pub use manifest::Manifest;
pub use options::{BadRows, CsvOptions, ReadOptions};
pub use reader::{InputFile, Reader, Survey, Wanted};
pub use scan::Scan;
pub use schema::Evidence;
pub use sequential::Pipe;
pub use shelf::cache_home;
