//! Writing one file, or a folder of parts, in order and all or nothing.
//!
//! Rows are gathered into runs. An `Encoder` makes a `Piece` of each run, in parallel and without
//! knowing its place, and one `Writer` appends the pieces inside their format's `Frame`.

mod cluster;
mod codec;
mod convert;
mod encoder;
mod flights;
mod format;
mod ipc;
mod options;
mod outlet;
mod parquet;
mod parts;
mod runs;
mod staged;
#[cfg(test)]
mod tests;
mod text;
mod types;
mod writer;

pub(super) use cluster::FileJob;
pub use format::FileFormat;
pub use options::FileOptions;
pub use outlet::Destination;
