//! Joins Parquet files of one schema by copying their column chunks undecoded.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use bytes::Bytes;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::page_index::index_reader::{decode_column_index, decode_offset_index};
use parquet::schema::types::SchemaDescPtr;
use serde::{Deserialize, Serialize};
use shardmill_store::File;

use super::encode::compression;
use super::frame::{ColumnChunk, Group, ParquetFrame};
use super::survey::{CopiedFile, CopySource, CopySurvey, survey};
use crate::exec::{self, BLOCK_BYTES, Pipeline, Pool, Split, Step, Weigh};
use crate::plan::{Dataset, Source};
use crate::sink::file::encoder::Piece;
use crate::sink::file::format::FileFormat;
use crate::sink::file::options::Settings;
use crate::sink::file::writer::{Files, Writer};
use crate::source::{Cursor, Position, Scan};
use crate::{Error, Monitor, Progress, Resources, Result};

/// Files of a smaller mean size are taken for tiny without a look at their footers.
const TINY_FILE: u64 = 16 << 10;
/// Little enough that what was read is still in the cache when it is written.
const LOCAL_AHEAD: usize = 8 << 20;
const REMOTE_FETCH: u64 = 4 << 20;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct CopyPlan {
    /// Some readers refuse a page index that only some row groups have.
    indexed: bool,
}

/// `None` unless the dataset is Parquet files, with no operator.
fn source_of<'a>(dataset: &'a Dataset, schema: &SchemaRef) -> Option<(&'a Scan, CopySource)> {
    let Source::Files(scan) = &dataset.plan().source else { return None };
    let (files, selected) = (scan.files.clone(), scan.columns.is_some());
    let is_plain = files.are_plain_parquet() && dataset.plan().ops.is_empty();
    is_plain.then(|| (scan, CopySource { files, schema: schema.clone(), selected }))
}

impl CopyPlan {
    /// `None` unless the rows can be copied, and are better for it.
    pub fn of(
        dataset: &Dataset,
        schema: &SchemaRef,
        settings: &Settings,
        monitor: &dyn Monitor,
    ) -> Result<Option<Self>> {
        let Some((scan @ Scan { files, .. }, source)) = source_of(dataset, schema) else {
            return Ok(None);
        };
        let count = files.manifest.count();
        // A footer does not tell the level that a chunk was compressed at.
        if settings.format != FileFormat::Parquet
            || !scan.is_whole()
            || settings.chosen_codec.is_some_and(|codec| codec.chosen_level.is_some())
            || files.manifest.bytes() < TINY_FILE * count as u64
            || schema.fields().is_empty()
        {
            return Ok(None);
        }
        let codec = settings.chosen_codec.map(compression).transpose()?.map(Into::into);
        let (part, resources) = (settings.max_file_size, dataset.resources());
        let surveys = exec::tasks(0..count, move |index| {
            Ok(source.open(index)?.and_then(|opened| survey(opened, codec, part)))
        });
        let allowance = files.allowance(Pool::new(resources), resources.reading());
        let mut surveys = Pipeline::new(surveys, allowance);
        let Some(Some(mut all)) = surveys.next(monitor)? else { return Ok(None) };
        while let Some(next) = surveys.next(monitor)? {
            let same = |next: &CopySurvey| next.columns.root_schema() == all.columns.root_schema();
            let Some(next) = next.filter(same) else { return Ok(None) };
            all.surplus += next.surplus;
            all.indexed &= next.indexed;
        }
        Ok((all.surplus >= 0).then_some(Self { indexed: all.indexed }))
    }
}

fn changed() -> Error {
    Error::data("it changed while it was read; run again")
}

/// Copies the row groups that start within a scan, from a cursor on.
pub struct Copying {
    scan: Scan,
    source: CopySource,
    resources: Resources,
    columns: SchemaDescPtr,
    indexed: bool,
    from: Cursor,
}

impl Copying {
    pub fn new(
        plan: CopyPlan,
        dataset: &Dataset,
        schema: &SchemaRef,
        from: Cursor,
    ) -> Result<Self> {
        let (scan, source) = source_of(dataset, schema).ok_or_else(changed)?;
        let columns = source.open(0)?.ok_or_else(changed)?.columns;
        let (scan, resources) = (scan.clone(), *dataset.resources());
        Ok(Self { scan, source, resources, columns, indexed: plan.indexed, from })
    }

    pub fn write(
        self,
        out: &mut dyn Files,
        max_file_size: Option<u64>,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let Self { resources, from, .. } = self;
        let (scan, frame) =
            (self.scan.clone(), ParquetFrame::new(&self.source.schema, self.columns.clone())?);
        let (mut rows, mut done, mut total) = (out.rows(), 0, 0);
        for (file, share) in scan.shares() {
            total += share.end - share.start;
            done = if file < from.file { total } else { done };
        }
        let job = Arc::new(self);
        let copies =
            scan.shares().filter(move |(file, _)| *file >= from.file).map(move |(index, share)| {
                Box::new(FileCopy { job: job.clone(), index, share, opened: None })
                    as Box<dyn Split<Item>>
            });
        let ahead =
            if scan.files.manifest.is_remote() { resources.reading() / 2 } else { LOCAL_AHEAD };
        let mut items =
            Pipeline::new(exec::forks(copies), scan.files.allowance(Pool::new(&resources), ahead));
        Writer::write(frame.into(), out, max_file_size, monitor, |writer| {
            while !writer.is_abandoned()
                && let Some(item) = items.next(monitor)?
            {
                match item {
                    Item::Start(piece, cursor) => {
                        rows += piece.rows;
                        writer.append(piece, Position::at(cursor), monitor)?;
                    }
                    Item::Body(bytes) => {
                        done += bytes.len() as u64;
                        writer.extend(bytes, monitor)?;
                    }
                }
                monitor.progress(Progress::Reading {
                    rows,
                    done: done.min(total),
                    total: Some(total),
                });
            }
            Ok(())
        })
    }

    fn piece(&self, opened: &CopiedFile, group: &RowGroupMetaData) -> Result<Piece<Group>> {
        let given = opened.chunks(group);
        let read = |range: fn(&ColumnChunkMetaData) -> Option<Range<u64>>| {
            read_together(&opened.file, given.iter().map(|c| range(c).filter(|_| self.indexed)))
        };
        let column_indexes = read(ColumnChunkMetaData::column_index_range)?;
        let offset_indexes = read(ColumnChunkMetaData::offset_index_range)?;
        let mut chunks = Vec::new();
        for ((chunk, columns), offsets) in given.into_iter().zip(column_indexes).zip(offset_indexes)
        {
            let columns = columns.map(|bytes| decode_column_index(&bytes, chunk.column_type()));
            chunks.push(ColumnChunk {
                metadata: chunk.clone(),
                column_index: columns.transpose()?,
                offset_index: offsets.map(|bytes| decode_offset_index(&bytes)).transpose()?,
            });
        }
        let (rows, size) =
            (group.num_rows(), chunks.iter().map(|c| c.metadata.byte_range().1).sum());
        Ok(Piece { rows: rows as u64, size, entry: Group { rows, chunks }, body: Vec::new() })
    }
}

/// Fetches ranges that lie close together in one request.
fn read_together(
    file: &File,
    ranges: impl Iterator<Item = Option<Range<u64>>> + Clone,
) -> Result<Vec<Option<Bytes>>> {
    let span = ranges.clone().flatten().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
    let near = span.filter(|span| span.end - span.start <= REMOTE_FETCH);
    let fetched = near.map(|span| file.read_at(span.clone()).map(|all| (span.start, all)));
    let fetched = fetched.transpose()?;
    let read = |range: Range<u64>| match &fetched {
        Some((start, all)) => {
            Ok(all.slice((range.start - start) as usize..(range.end - start) as usize))
        }
        None => Ok(file.read_at(range)?),
    };
    ranges.map(|range| range.map(read).transpose()).collect()
}

enum Item {
    /// A row group, and the place of its first row.
    Start(Piece<Group>, Cursor),
    Body(Bytes),
}

impl Weigh for Item {
    fn weight(&self) -> usize {
        match self {
            Self::Start(piece, _) => 1024 * piece.entry.chunks.len(),
            Self::Body(bytes) => bytes.len(),
        }
    }
}

enum Fetch {
    /// The index of a row group, and the number of its first row.
    Start(usize, u64),
    Body(Range<u64>),
}

struct FileCopy {
    job: Arc<Copying>,
    index: usize,
    share: Range<u64>,
    opened: Option<(Arc<CopiedFile>, std::vec::IntoIter<Fetch>)>,
}

impl FileCopy {
    fn fetches(&self, opened: &CopiedFile) -> Result<Vec<Fetch>> {
        let remote = self.job.source.files.manifest.is_remote();
        let most = if remote { REMOTE_FETCH } else { BLOCK_BYTES as u64 };
        let file = self.job.source.files.file(self.index, self.share.clone())?;
        let mut wanted = file.share_of(opened.footer.rows());
        if self.index == self.job.from.file {
            wanted.start = wanted.start.max(self.job.from.row);
        }
        let (mut fetches, mut end_row) = (Vec::new(), 0);
        for (index, group) in opened.footer.metadata().row_groups().iter().enumerate() {
            let first_row = end_row;
            end_row += group.num_rows() as u64;
            if first_row == end_row || !wanted.contains(&first_row) {
                continue;
            }
            fetches.push(Fetch::Start(index, first_row));
            for (mut start, length) in opened.chunks(group).iter().map(|c| c.byte_range()) {
                let end = start + length;
                if let Some(Fetch::Body(last)) = fetches.last_mut()
                    && last.end == start
                {
                    last.end = end.min(last.start + most);
                    start = last.end;
                }
                let starts = (start..end).step_by(most as usize);
                fetches.extend(starts.map(|start| Fetch::Body(start..end.min(start + most))));
            }
        }
        Ok(fetches)
    }
}

impl Split<Item> for FileCopy {
    fn step(&mut self, _: &dyn Monitor) -> Result<Step<Item>> {
        let (job, location) =
            (self.job.clone(), self.job.source.files.manifest.location(self.index)?);
        if self.opened.is_none() {
            let same =
                |opened: &CopiedFile| opened.columns.root_schema() == job.columns.root_schema();
            let opened =
                job.source.open(self.index)?.filter(same).ok_or_else(|| changed().at(&location))?;
            let fetches = self.fetches(&opened)?.into_iter();
            self.opened = Some((Arc::new(opened), fetches));
        }
        let next = self
            .opened
            .as_mut()
            .and_then(|(opened, fetches)| Some((opened.clone(), fetches.next()?)));
        let Some((opened, fetch)) = next else { return Ok(Step::Done) };
        let file = self.index;
        Ok(Step::work(move || match fetch {
            Fetch::Start(index, row) => {
                let piece = job.piece(&opened, opened.footer.metadata().row_group(index));
                let cursor = Cursor { file, row, ..Cursor::default() };
                piece.map(|piece| Item::Start(piece, cursor)).map_err(|error| error.at(&location))
            }
            Fetch::Body(range) => Ok(Item::Body(opened.file.read_at(range)?)),
        }))
    }
}
