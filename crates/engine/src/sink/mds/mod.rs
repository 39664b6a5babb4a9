//! MDS datasets: writing them, adding to them, and looking after them.

mod append;
mod columns;
mod commit;
mod folder;
mod index;
mod merge;
mod options;
mod sample_writer;
#[cfg(all(test, target_os = "linux"))]
mod scale;
mod shard;
mod shard_writer;
mod sink;
mod spill;
mod verify;

pub use commit::Indexes;
pub use merge::merge_index;
pub use options::MdsOptions;
pub use sample_writer::SampleWriter;
pub use shardmill_mds as format;
pub use sink::{CallersRows, MdsJob, MdsSink};
pub use verify::{Verification, verify};
