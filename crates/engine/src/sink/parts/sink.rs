//! A folder of parts as a sink. Each task writes its own parts, under their final names.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shardmill_store::{Condition, Location};

use super::folder::{PartsFolder, mark};
use super::markers::{Generation, Markers};
use super::names::{MOST_PARTS, PartName};
use crate::column_info::ColumnInfo;
use crate::exec::wait;
use crate::job::{
    Address, FolderFormat, JobOptions, Names, Output, Receipts, Report, Sink, SweepScope, Task,
    TaskWriter,
};
use crate::plan::Dataset;
use crate::sink::file::{FileColumns, FileEntry, Files, Outlet, Settings};
use crate::source::{AsWritten, Position};
use crate::{Error, ErrorKind, Monitor, Result, Setting, message};

#[derive(Clone, Serialize, Deserialize)]
pub struct PartsSink {
    out: Address,
    settings: Settings,
}

impl PartsSink {
    pub fn new(out: Address, settings: Settings) -> Self {
        Self { out, settings }
    }

    /// A job that replaces its own input cannot be run again, and so cannot go on.
    fn is_input(&self, dataset: &Dataset) -> bool {
        dataset.scan().is_some_and(|scan| scan.files.manifest.has_file_in(&self.folder().url()))
    }

    fn generation(&self, output: &Output) -> Generation {
        let (number, identity) =
            (output.claim.generation.unwrap_or(0), output.claim.identity.clone());
        Generation {
            number,
            extension: self.settings.part_extension(),
            identity,
            ..Default::default()
        }
    }
}

/// Parts that start or finish together all change the marker, and all but one have to look again.
fn mark_together(output: &Output, own: &Generation, is_new: bool) -> Result<()> {
    mark(output, own, is_new).or_else(|error| match output.claim.parts {
        Some(_) if error.kind() == ErrorKind::Exists => mark(output, own, is_new),
        _ => Err(error),
    })
}

impl Sink for PartsSink {
    type Columns = FileColumns;
    type Entry = FileEntry;

    const FORMAT: &'static dyn FolderFormat = &PartsFolder;
    const SHARES_ATTEMPTS: bool = true;

    fn folder(&self) -> &Location {
        self.out.location()
    }

    fn as_written(&self) -> Option<AsWritten> {
        self.settings.format.as_written()
    }

    fn fingerprint(&self, dataset: &Dataset) -> Result<Option<Value>> {
        Ok((!self.is_input(dataset)).then(|| json!(["parts", self.settings])))
    }

    fn check(&self, dataset: &Dataset, options: &JobOptions, _: &dyn Monitor) -> Result<()> {
        if options.resumes() && self.is_input(dataset) {
            let cause = format!(
                "{} holds the input, so a job that replaces it cannot be resumed",
                self.folder()
            );
            return Err(Error::usage(format!("{cause}; choose another output")));
        }
        Ok(())
    }

    fn plan(&self, dataset: &Dataset, _: bool, monitor: &dyn Monitor) -> Result<FileColumns> {
        FileColumns::of(dataset, &self.settings, monitor)
    }

    fn describe(&self, columns: &FileColumns) -> Result<Vec<ColumnInfo>> {
        Ok(columns.describe())
    }

    fn begin(&self, output: &Output, is_new: bool) -> Result<()> {
        mark_together(output, &self.generation(output), is_new)
    }

    fn writer(
        &self,
        columns: &FileColumns,
        dataset: &Dataset,
        from: Position,
        monitor: &dyn Monitor,
    ) -> Result<TaskWriter<FileEntry>> {
        let write = columns.start(&self.settings, dataset, from, monitor)?;
        let extension = self.settings.part_extension();
        Ok(Box::new(move |task, monitor| {
            write(&mut TaskParts { task, extension: &extension, wants_empty_file: false }, monitor)
        }))
    }

    fn publish(
        &self,
        output: &Output,
        columns: Option<&FileColumns>,
        receipts: Receipts<FileEntry>,
        monitor: &dyn Monitor,
    ) -> Result<(Report, Names)> {
        let (mut files, own) = (Vec::new(), self.generation(output));
        let mut report = receipts.for_each(monitor, |_, entries| {
            files.extend(entries.into_iter().map(|entry| entry.name));
            Ok(())
        })?;
        // Without rows, one empty part keeps the columns.
        if let Some(columns) = columns.filter(|_| files.is_empty()) {
            let task = &mut Task::new(output.clone(), output.claim.shared_attempt(0), false);
            let parts = &mut TaskParts { task, extension: &own.extension, wants_empty_file: true };
            columns.join(&self.settings, (Vec::new(), 0), parts, monitor)?;
            report.add_file(0, task.report().bytes);
            files.extend(task.entries.pop().map(|entry| entry.name));
        }
        let mut names = Names::default();
        for name in &files {
            names.insert(name);
        }
        let (parts, rows, bytes) = (Some(files.len()), Some(report.rows), Some(report.bytes));
        let files = Some(files).filter(|_| !output.claim.at_root);
        monitor.check()?;
        mark_together(output, &Generation { parts, files, rows, bytes, ..own.clone() }, false)?;

        if let Err(error) = output.sweep(&names, SweepScope::Everything, &()) {
            let Markers { success, unfinished } =
                Markers::read(&output.folder, &()).map_err(|_| error.clone())?;
            let is_ours = |it: &Generation| it.number == own.number && it.identity == own.identity;
            if unfinished.stat.is_some() || !success.generations.iter().flatten().any(is_ours) {
                return Err(error);
            } else if error.kind() != ErrorKind::Exists {
                let out = &output.folder;
                let cause = error.message().clone();
                monitor.warn(message![
                    "the parts are whole, but records are left over (",
                    cause,
                    "); run shardmill clean {out}"
                ]);
            }
        }
        Ok((report, names))
    }
}

struct TaskParts<'a> {
    task: &'a mut Task<FileEntry>,
    extension: &'a str,
    wants_empty_file: bool,
}

impl TaskParts<'_> {
    fn next_name(&self) -> String {
        let Task { output: Output { claim, .. }, attempt, entries, .. } = &*self.task;
        let (number, index) =
            if claim.at_root { (entries.len(), None) } else { (attempt.task, Some(entries.len())) };
        let (generation, extension) = (claim.generation.unwrap_or(0), self.extension);
        let attempt = (!claim.is_shared(attempt)).then_some(attempt.id);
        PartName { number, index, generation, attempt, extension }.to_string()
    }
}

impl Files for TaskParts<'_> {
    fn rows(&self) -> u64 {
        self.task.report().rows
    }

    fn wants_empty_file(&self) -> bool {
        self.wants_empty_file
    }

    /// What is found before the claim is checked cannot be a later job's, and so may be replaced.
    fn create(&mut self) -> Result<Outlet> {
        if self.task.entries.len().max(self.task.attempt.task) >= MOST_PARTS {
            return Err(Error::usage(message![
                "a folder takes a million parts; raise ",
                Setting::MaxFileSize
            ]));
        }
        let place = self.task.begin_file(&self.next_name());
        let earlier = wait(&(), place.stat())??;
        if earlier.is_some() {
            self.task.output.check_open(&())?;
        }
        Ok(Outlet::upload(&place, earlier.map_or(Condition::Absent, Condition::Unchanged)))
    }

    /// Not to be interrupted: a part that was given up could still land, after the clean-up.
    fn finish(
        &mut self,
        outlet: &mut Outlet,
        (rows, bytes): (u64, u64),
        next: Option<Position>,
        _: &dyn Monitor,
    ) -> Result<()> {
        self.task.output.check_open(&())?;
        outlet.finish(&())?;
        let entry = FileEntry { name: self.next_name(), bytes, rows };
        let recorded = self.task.checkpoint(self.task.entries.len(), next)(entry);
        self.task.entries.push(wait(&(), recorded)??);
        Ok(())
    }
}
