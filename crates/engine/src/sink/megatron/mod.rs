//! Megatron's indexed dataset: `PREFIX.bin`, which is bare tokens, and `PREFIX.idx`.

mod folder;
mod pair;
mod sink;

pub(super) use folder::job_folder;
pub(super) use sink::MegatronSink;
