//! What a sink implements.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use shardmill_store::Location;

use super::folder::FolderFormat;
use super::inventory::Names;
use super::options::JobOptions;
use super::output::Output;
use super::receipt::{Receipts, StoredFile};
use super::report::Report;
use super::task::Task;
use crate::column_info::ColumnInfo;
use crate::plan::Dataset;
use crate::source::{AsWritten, Position, Totals};
use crate::{Monitor, Result};

/// Stores a task's rows as files, adds their entries to the task, and returns what it has
/// counted. After an error, nothing of it is still on its way to the store.
pub type TaskWriter<E> = Box<dyn FnOnce(&mut Task<E>, &dyn Monitor) -> Result<Totals>>;

/// A destination with its options. It travels to a cluster's workers as JSON.
pub trait Sink: Clone + Serialize + DeserializeOwned {
    /// What planning decides for all tasks: the columns, and how each is stored.
    type Columns: Clone + Serialize + DeserializeOwned;
    type Entry: StoredFile;

    const FORMAT: &'static dyn FolderFormat;
    /// Whether all attempts at a task use the same names, where they are sure to write the same
    /// bytes. Then a late one adds no file that a reader could take for more rows.
    const SHARES_ATTEMPTS: bool = false;

    /// The folder that the job claims.
    fn folder(&self) -> &Location;

    /// What the job writes, and so must not read.
    fn destination(&self) -> Option<&Location> {
        Some(self.folder())
    }

    /// How it takes nested JSON, unless it stores structs.
    fn as_written(&self) -> Option<AsWritten>;

    /// The options on which the output's bytes depend. `None` if a job cannot be resumed.
    fn fingerprint(&self, dataset: &Dataset) -> Result<Option<Value>>;

    /// The identity that the first release gave this job, with `tasks` 0 for a local one.
    fn first_release_identity(
        &self,
        _plan: &dyn Fn() -> Result<Self::Columns>,
        _rows: &str,
        _tasks: usize,
    ) -> Result<Option<String>> {
        Ok(None)
    }

    /// Finds the mistakes that need no look at the data.
    fn check(&self, dataset: &Dataset, options: &JobOptions, monitor: &dyn Monitor) -> Result<()>;

    fn plan(&self, dataset: &Dataset, append: bool, monitor: &dyn Monitor)
    -> Result<Self::Columns>;

    fn describe(&self, columns: &Self::Columns) -> Result<Vec<ColumnInfo>>;

    /// Writes everything from this process, if that needs no claim because the output appears in
    /// one step.
    fn write_at_once(
        &self,
        _dataset: &Dataset,
        _plan: &dyn Fn() -> Result<Self::Columns>,
        _has_cluster: bool,
        _monitor: &dyn Monitor,
    ) -> Result<Option<Report>> {
        Ok(None)
    }

    /// Called by each run once it holds the claim, before its tasks start.
    fn begin(&self, _output: &Output, _is_new: bool) -> Result<()> {
        Ok(())
    }

    /// Starts reading and encoding `dataset` at `from`. Nothing is stored until the writer is called.
    fn writer(
        &self,
        columns: &Self::Columns,
        dataset: &Dataset,
        from: Position,
        monitor: &dyn Monitor,
    ) -> Result<TaskWriter<Self::Entry>>;

    /// Makes the tasks' files the output, and then sweeps. Returns what it has published. It may
    /// be called again after a crash, and by two parts at once.
    fn publish(
        &self,
        output: &Output,
        columns: Option<&Self::Columns>,
        receipts: Receipts<Self::Entry>,
        monitor: &dyn Monitor,
    ) -> Result<(Report, Names)>;
}
