//! The one writer, which appends pieces in order, and starts a new part where one is full.

use std::sync::Arc;

use bytes::Bytes;
use shardmill_store::Condition;

use super::Destination;
use super::encoder::{Frame, Piece};
use super::options::Settings;
use super::outlet::{Outlet, check_vacancy};
use super::parts::{Folder, Found};
use crate::{Error, Monitor, Report, Result, Size};

/// A destination that was free when the job was planned.
pub(super) enum Vacancy {
    File(Destination),
    Folder(Found),
}

impl Vacancy {
    pub fn check(out: &Destination, settings: &Settings, monitor: &dyn Monitor) -> Result<Self> {
        match (out.location(), settings.max_file_size) {
            (Some(folder), Some(_)) => {
                return Found::inspect(folder, settings.overwrite, monitor).map(Self::Folder);
            }
            (Some(file), None) => check_vacancy(file, settings.overwrite, monitor)?,
            (None, _) => {}
        }
        Ok(Self::File(out.clone()))
    }
}

enum Target {
    File(Destination, Condition),
    Folder(Box<Folder>),
}

struct OpenFile<Entry> {
    outlet: Outlet,
    entries: Vec<(u64, Entry)>,
    size: u64,
    /// The most that the file would take if it ended here. Kept only for parts.
    claimed: u64,
}

pub(super) struct Writer<F: Frame> {
    frame: Arc<F>,
    target: Target,
    max_file_size: Option<u64>,
    /// The size of a file without rows.
    empty_size: u64,
    file: Option<OpenFile<F::Entry>>,
    report: Report,
    warned: bool,
}

impl<F: Frame> Writer<F> {
    /// Publishes what `fill` appends, or nothing if anything fails.
    pub fn write(
        frame: Arc<F>,
        vacancy: Vacancy,
        settings: &Settings,
        monitor: &dyn Monitor,
        fill: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Report> {
        let empty_size = frame.empty_size()?;
        let target = match vacancy {
            Vacancy::File(out) if settings.overwrite => Target::File(out, Condition::Any),
            Vacancy::File(out) => Target::File(out, Condition::Absent),
            Vacancy::Folder(found) => {
                Target::Folder(found.claim(settings.part_extension())?.into())
            }
        };
        let (max_file_size, report) = (settings.max_file_size, Report::default());
        let mut writer =
            Self { frame, target, max_file_size, empty_size, file: None, report, warned: false };
        match crate::exec::guard(|| fill(&mut writer).and_then(|()| writer.finish(monitor))) {
            Ok(()) => Ok(writer.report),
            Err(error) => Err(writer.abort(error)),
        }
    }

    pub fn makes_parts(&self) -> bool {
        self.max_file_size.is_some()
    }

    /// Whether nobody reads the pipe any more.
    pub fn is_abandoned(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.outlet.is_abandoned())
    }

    pub fn fits_a_part(&self, piece: &Piece<F::Entry>) -> Result<bool> {
        Ok(self.fits(self.empty_size + self.cost(piece)?))
    }

    fn fits(&self, size: u64) -> bool {
        self.max_file_size.is_none_or(|most| size <= most)
    }

    fn cost(&self, piece: &Piece<F::Entry>) -> Result<u64> {
        Ok(if self.makes_parts() { piece.size + self.frame.entry_size(&piece.entry)? } else { 0 })
    }

    pub fn append(&mut self, piece: Piece<F::Entry>, monitor: &dyn Monitor) -> Result<()> {
        let cost = self.cost(&piece)?;
        if self.file.as_ref().is_some_and(|file| !self.fits(file.claimed + cost)) {
            self.close(monitor)?;
        }
        self.report.rows += piece.rows;
        let file = self.open(monitor)?;
        file.claimed += cost;
        file.entries.push((file.size, piece.entry));
        piece.body.into_iter().try_for_each(|bytes| self.extend(bytes, monitor))
    }

    /// Adds to the body of the latest piece.
    pub fn extend(&mut self, bytes: Bytes, monitor: &dyn Monitor) -> Result<()> {
        let file = self.open(monitor)?;
        file.size += bytes.len() as u64;
        file.outlet.write(bytes, monitor)
    }

    fn open(&mut self, monitor: &dyn Monitor) -> Result<&mut OpenFile<F::Entry>> {
        let (file, header) = match self.file.take() {
            Some(file) => return Ok(self.file.insert(file)),
            None => (&mut self.file, self.frame.header()?),
        };
        let outlet = match &mut self.target {
            Target::File(Destination::StandardOutput, _) => Outlet::standard_output()?,
            Target::File(Destination::Store(file), condition) => Outlet::upload(file, *condition),
            Target::Folder(folder) => Outlet::upload(&folder.next_part()?, Condition::Absent),
        };
        let (size, claimed) = (header.len() as u64, self.empty_size);
        let file = file.insert(OpenFile { outlet, entries: Vec::new(), size, claimed });
        file.outlet.write(header, monitor)?;
        Ok(file)
    }

    fn close(&mut self, monitor: &dyn Monitor) -> Result<()> {
        let (frame, is_part) = (self.frame.clone(), self.makes_parts());
        let file = self.open(monitor)?;
        let footer = frame.footer(std::mem::take(&mut file.entries), file.size)?;
        let size = file.size + footer.len() as u64;
        file.outlet.write(footer, monitor)?;
        // A part that was given up could still land, after its folder has been put back as it was.
        file.outlet.finish(if is_part { &() } else { monitor })?;
        self.file = None;
        self.report.files += 1;
        self.report.bytes += size;
        if !self.fits(size) && !std::mem::replace(&mut self.warned, true) {
            monitor.warn(
                format!(
                    "a part takes {}, since one row does not fit in less; raise --max-file-size",
                    Size(size)
                )
                .into(),
            );
        }
        Ok(())
    }

    fn finish(&mut self, monitor: &dyn Monitor) -> Result<()> {
        self.close(monitor)?;
        match &mut self.target {
            Target::File(..) => Ok(()),
            Target::Folder(folder) => folder.commit(),
        }
    }

    fn abort(self, error: Error) -> Error {
        if let Some(file) = self.file {
            file.outlet.abort();
        }
        match self.target {
            Target::File(..) => error,
            Target::Folder(folder) => folder.abort(error),
        }
    }
}
