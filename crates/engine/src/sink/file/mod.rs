//! One file, in order and all or nothing, and the encoders that a folder of parts uses too.
//!
//! Rows are gathered into runs. An `Encoder` makes a `Piece` of each run, in parallel and without
//! knowing its place, and one `Writer` appends the pieces inside their format's `Frame`.

mod codec;
mod csv;
mod encode;
mod encoder;
mod format;
mod ipc;
mod lines;
mod options;
mod outlet;
mod parquet;
mod rows;
mod runs;
mod sink;
mod staged;
mod tar;
mod text;
mod types;
mod writer;

pub use format::FileFormat;
pub use options::FileOptions;
pub(super) use options::Settings;
pub use outlet::Destination;
pub(super) use outlet::Outlet;
pub(super) use rows::FileColumns;
pub(super) use sink::FileSink;
pub(super) use writer::{FileEntry, Files};
