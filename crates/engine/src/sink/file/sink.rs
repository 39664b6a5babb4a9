//! One file as a sink. One process writes it as a single upload. A cluster's tasks stage their
//! encoded pieces in a folder beside it, and the commit joins them.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use shardmill_store::{Condition, Location, Options};

use super::encoder::damaged;
use super::options::Settings;
use super::outlet::{Destination, Outlet, check_vacancy};
use super::rows::FileColumns;
use super::writer::{FileEntry, Files};
use crate::column_info::ColumnInfo;
use crate::exec::wait;
use crate::id::new_id;
use crate::job::{
    Address, FolderFormat, Inventory, JobOptions, Names, Output, Published, Receipts, Report, Sink,
    SweepScope, TaskWriter,
};
use crate::plan::Dataset;
use crate::source::{AsWritten, Position};
use crate::{Error, Monitor, Result, message};

#[derive(Clone, Serialize, Deserialize)]
pub struct FileSink {
    /// Only the driver writes there.
    #[serde(skip)]
    out: Destination,
    /// Its name starts with an underscore, so readers of the folder above take it for hidden.
    stage: Address,
    settings: Settings,
    overwrite: bool,
}

impl FileSink {
    pub fn new(
        out: Destination,
        storage: &Options,
        settings: Settings,
        overwrite: bool,
    ) -> Result<Self> {
        let file = out
            .location()
            .cloned()
            .map_or_else(|| Location::parse("/dev/stdout", &Options::new()), Ok)?;
        let stage = file.parent().unwrap_or(file).join(&format!("_shardmill-{}", new_id()?));
        Ok(Self { out, stage: Address::of(stage, storage), settings, overwrite })
    }

    fn the_file(&self) -> OneFile {
        let condition = if self.overwrite { Condition::Any } else { Condition::Absent };
        OneFile { out: self.out.clone(), condition, report: Report::default() }
    }
}

impl Sink for FileSink {
    type Columns = FileColumns;
    type Entry = FileEntry;

    const FORMAT: &'static dyn FolderFormat = &StagingFolder;

    fn folder(&self) -> &Location {
        self.stage.location()
    }

    fn destination(&self) -> Option<&Location> {
        self.out.location()
    }

    fn as_written(&self) -> Option<AsWritten> {
        self.settings.format.as_written()
    }

    fn fingerprint(&self, _: &Dataset) -> Result<Option<Value>> {
        Ok(None)
    }

    fn check(&self, _: &Dataset, _: &JobOptions, monitor: &dyn Monitor) -> Result<()> {
        self.out.location().map_or(Ok(()), |file| check_vacancy(file, self.overwrite, monitor))
    }

    fn plan(&self, dataset: &Dataset, _: bool, monitor: &dyn Monitor) -> Result<FileColumns> {
        FileColumns::of(dataset, &self.settings, monitor)
    }

    fn describe(&self, columns: &FileColumns) -> Result<Vec<ColumnInfo>> {
        Ok(columns.describe())
    }

    fn write_at_once(
        &self,
        dataset: &Dataset,
        plan: &dyn Fn() -> Result<FileColumns>,
        has_cluster: bool,
        monitor: &dyn Monitor,
    ) -> Result<Option<Report>> {
        if has_cluster && self.out.location().is_none() {
            return Err(Error::usage("a cluster cannot write to a pipe; name a file or a URL"));
        }
        // Copying is all that a cluster's commit would do.
        let Some(columns) = Some(plan()?).filter(|it| !has_cluster || it.copy.is_some()) else {
            return Ok(None);
        };
        let (write, mut file) = (
            columns.start(&self.settings, dataset, Position::default(), monitor)?,
            self.the_file(),
        );
        let totals = write(&mut file, monitor)?;
        Ok(Some(file.report.with_totals(totals)))
    }

    fn writer(
        &self,
        columns: &FileColumns,
        dataset: &Dataset,
        _: Position,
        monitor: &dyn Monitor,
    ) -> Result<TaskWriter<FileEntry>> {
        let write = columns.start_staging(&self.settings, dataset, monitor)?;
        Ok(Box::new(move |task, monitor| {
            let name = format!("{}/staged", task.attempt.name());
            let (out, report) = (Destination::Store(task.begin_file(&name)), Report::default());
            let mut file = OneFile { out, condition: Condition::Any, report };
            let number = task.attempt.task;
            let totals =
                write(&mut file, monitor).map_err(|error| error.at(format!("task {number}")))?;
            task.entries.push(FileEntry { name, bytes: file.report.bytes, rows: file.report.rows });
            Ok(totals)
        }))
    }

    fn publish(
        &self,
        output: &Output,
        columns: Option<&FileColumns>,
        receipts: Receipts<FileEntry>,
        monitor: &dyn Monitor,
    ) -> Result<(Report, Names)> {
        let (stage, mut versions, mut staged) = (self.folder(), HashMap::new(), Vec::new());
        wait(
            monitor,
            Inventory::take(stage, "", |path, stat| versions.extend([(path.to_owned(), stat)])),
        )??;
        let tasks = receipts.for_each(monitor, |_, entries| {
            for FileEntry { name, .. } in entries {
                staged.push((stage.join(&name), *versions.get(&name).ok_or_else(damaged)?));
            }
            Ok(())
        })?;
        let mut file = self.the_file();
        columns.ok_or_else(damaged)?.join(
            &self.settings,
            (staged, tasks.rows),
            &mut file,
            monitor,
        )?;
        if let Err(error) = output.sweep(&Names::default(), SweepScope::Everything, &()) {
            monitor.warn(message![
                "staged files are left over (",
                error.message().clone(),
                "); delete {stage}"
            ]);
        }
        Ok((Report { bytes: file.report.bytes, files: 1, ..tasks }, Names::default()))
    }
}

struct OneFile {
    out: Destination,
    condition: Condition,
    report: Report,
}

impl Files for OneFile {
    fn rows(&self) -> u64 {
        self.report.rows
    }

    fn wants_empty_file(&self) -> bool {
        true
    }

    fn create(&mut self) -> Result<Outlet> {
        self.out
            .location()
            .map_or_else(Outlet::standard_output, |it| Ok(Outlet::upload(it, self.condition)))
    }

    fn finish(
        &mut self,
        outlet: &mut Outlet,
        (rows, bytes): (u64, u64),
        _: Option<Position>,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        outlet.finish(monitor).map(|()| self.report.add_file(rows, bytes))
    }
}

/// A new folder for each job, in which nothing is ever published.
struct StagingFolder;

impl FolderFormat for StagingFolder {
    fn name(&self) -> Option<&'static str> {
        Some("staged")
    }

    fn index(&self) -> &'static str {
        ""
    }

    fn inspect(&self, _: &Location, _: &dyn Monitor) -> Result<Inventory> {
        let mut found = Inventory::default();
        found.is_scratch = true;
        Ok(found)
    }

    fn published(
        &self,
        _: &Location,
        _: Option<&Inventory>,
        _: &dyn Monitor,
    ) -> Result<Option<Published>> {
        Ok(None)
    }
}
