//! The one writer, which appends pieces in order, and starts a new file where one is full.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::encoder::{Frame, Piece};
use super::outlet::Outlet;
use crate::job::StoredFile;
use crate::source::Position;
use crate::{Monitor, Result, Setting, Size, message};

#[derive(Serialize, Deserialize)]
pub struct FileEntry {
    pub name: String,
    pub bytes: u64,
    pub rows: u64,
}

impl StoredFile for FileEntry {
    fn file(&self) -> (&str, u64) {
        (&self.name, self.bytes)
    }

    fn rows(&self) -> u64 {
        self.rows
    }
}

/// Where a writer's files go, one after another.
pub trait Files {
    /// The rows in the files that are finished, those of earlier runs included.
    fn rows(&self) -> u64;

    /// Whether a file is written even if there are no rows.
    fn wants_empty_file(&self) -> bool;

    fn create(&mut self) -> Result<Outlet>;

    /// Makes the latest file appear. `next` is where the input goes on after it, if it does.
    fn finish(
        &mut self,
        outlet: &mut Outlet,
        rows_and_bytes: (u64, u64),
        next: Option<Position>,
        monitor: &dyn Monitor,
    ) -> Result<()>;
}

struct OpenFile<Entry> {
    outlet: Outlet,
    entries: Vec<(u64, Entry)>,
    rows: u64,
    size: u64,
    /// The most that the file would take if it ended here. Kept only under a size limit.
    size_with_footer: u64,
}

pub(super) struct Writer<'a, F: Frame> {
    frame: Arc<F>,
    pub files: &'a mut dyn Files,
    pub max_file_size: Option<u64>,
    /// The size of a file without rows.
    empty_size: u64,
    file: Option<OpenFile<F::Entry>>,
    warned: bool,
}

impl<'a, F: Frame> Writer<'a, F> {
    /// Stores what `fill` appends. If anything fails, the file under way is given up.
    pub fn write<T>(
        frame: Arc<F>,
        files: &'a mut dyn Files,
        max_file_size: Option<u64>,
        monitor: &dyn Monitor,
        fill: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let empty_size = frame.empty_size()?;
        let mut writer =
            Self { frame, files, max_file_size, empty_size, file: None, warned: false };
        let written = crate::exec::guard(|| {
            let filled = fill(&mut writer)?;
            if writer.file.is_some() || writer.files.wants_empty_file() {
                writer.close(None, monitor)?;
            }
            Ok(filled)
        });
        writer.file.into_iter().for_each(|file| file.outlet.abort());
        written
    }

    /// Whether nobody reads the pipe any more.
    pub fn is_abandoned(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.outlet.is_abandoned())
    }

    pub fn fits_a_file(&self, piece: &Piece<F::Entry>) -> Result<bool> {
        Ok(self.fits(self.empty_size + self.cost(piece)?))
    }

    fn fits(&self, size: u64) -> bool {
        self.max_file_size.is_none_or(|most| size <= most)
    }

    fn cost(&self, piece: &Piece<F::Entry>) -> Result<u64> {
        self.max_file_size.map_or(Ok(0), |_| Ok(piece.size + self.frame.entry_size(&piece.entry)?))
    }

    /// `position` is where a pass must start to make the piece again.
    pub fn append(
        &mut self,
        piece: Piece<F::Entry>,
        position: Position,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let cost = self.cost(&piece)?;
        if self.file.as_ref().is_some_and(|file| !self.fits(file.size_with_footer + cost)) {
            self.close(Some(position), monitor)?;
        }
        let file = self.open(monitor)?;
        file.rows += piece.rows;
        file.size_with_footer += cost;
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
        let (outlet, size, size_with_footer) =
            (self.files.create()?, header.len() as u64, self.empty_size);
        let file =
            file.insert(OpenFile { outlet, entries: Vec::new(), rows: 0, size, size_with_footer });
        file.outlet.write(header, monitor)?;
        Ok(file)
    }

    fn close(&mut self, next: Option<Position>, monitor: &dyn Monitor) -> Result<()> {
        self.open(monitor)?;
        let Some(file) = &mut self.file else { return Ok(()) };
        let footer = self.frame.footer(std::mem::take(&mut file.entries), file.size)?;
        let size = file.size + footer.len() as u64;
        file.outlet.write(footer, monitor)?;
        self.files.finish(&mut file.outlet, (file.rows, size), next, monitor)?;
        self.file = None;
        if !self.fits(size) && !std::mem::replace(&mut self.warned, true) {
            let size = Size(size);
            monitor.warn(message![
                "a part takes {size}, since one row does not fit in less; raise ",
                Setting::MaxFileSize
            ]);
        }
        Ok(())
    }
}
