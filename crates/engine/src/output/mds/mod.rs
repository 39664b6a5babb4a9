//! Writing MDS datasets, and looking after them. `docs/architecture.md` explains the protocol.

mod attempts;
mod blueprint;
mod cluster;
#[cfg(test)]
mod cluster_tests;
mod commit;
mod convert;
mod destination;
mod job;
mod merge;
mod publish;
mod records;
mod resume;
mod sample_writer;
#[cfg(all(test, target_os = "linux"))]
mod scale;
mod shard;
#[cfg(test)]
mod simulation;
mod sweep;
mod task;
mod verify;

pub use blueprint::MdsOptions;
pub use cluster::{MdsJob, Rows, Target};
pub use commit::Indexes;
pub use merge::merge_index;
pub(super) use records::new_id;
pub use sample_writer::{SampleWriter, WriterSettings};
pub use shardmill_mds as format;
pub use sweep::clean;
pub use verify::{Verdict, verify};

pub use super::Existing;
use super::Report;

impl Report {
    fn add(&mut self, shard: &format::index::ShardEntry) {
        self.rows += shard.samples;
        self.bytes += shard.stored().bytes;
        self.files += 1;
    }
}
