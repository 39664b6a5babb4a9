//! The protocol by which every sink writes: claim, attempt, receipt, commit and sweep. It knows no
//! format. `docs/architecture.md` explains the order of its steps.

mod address;
mod claim;
mod cleanup;
mod cluster;
mod driver;
mod folder;
mod input;
mod inventory;
mod options;
mod output;
mod receipt;
mod record;
mod report;
mod sink;
mod stages;
mod status;
mod sweep;
mod takeover;
mod task;
mod transaction;

pub use address::Address;
pub(crate) use claim::{Attempt, CLAIM, Claim, RECORDS};
pub(crate) use cleanup::clean;
pub use cluster::{Cluster, Outcome, Outcomes};
pub(crate) use cluster::{format_of, run_described};
pub use driver::Executor;
pub(crate) use driver::{dry_run, write};
pub(crate) use folder::{FolderFormat, Published, SweepScope};
pub(crate) use inventory::{Inventory, Names};
pub use options::{Existing, JobOptions, Part};
pub(crate) use output::Output;
pub(crate) use receipt::{Receipts, StoredFile};
pub(crate) use record::{Stored, read as read_record, write as write_record};
pub use report::Report;
pub(crate) use sink::{Sink, TaskWriter};
pub(crate) use status::held_claim;
pub use status::{Unfinished, unfinished};
pub(crate) use task::Task;
pub use transaction::Job;
#[cfg(test)]
pub(crate) use {address::UNPARSED_ROOT, receipt::Receipt, record::seal};
