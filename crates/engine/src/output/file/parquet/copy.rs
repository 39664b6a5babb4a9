//! Joins Parquet files of one schema by copying their column chunks undecoded.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use bytes::Bytes;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::page_index::index_reader::{decode_column_index, decode_offset_index};
use parquet::schema::types::SchemaDescPtr;
use shardmill_store::File;

use super::encode::compression;
use super::frame::{Chunk, Group, ParquetFrame};
use super::survey::{Opened, Source, Survey, survey};
use crate::dataset::Origin;
use crate::exec::{self, BLOCK_BYTES, Pipeline, Pool, Split, Step, Weigh};
use crate::output::file::encoder::Piece;
use crate::output::file::options::Settings;
use crate::output::file::writer::Writer;
use crate::source::Scan;
use crate::{Dataset, Error, Format, Monitor, Progress, Resources, Result};

/// Files of a smaller mean size are taken for tiny without a look at their footers.
const TINY_FILE: u64 = 16 << 10;
/// Little enough that what was read is still in the cache when it is written.
const LOCAL_AHEAD: usize = 8 << 20;
const REMOTE_FETCH: u64 = 4 << 20;

pub(crate) struct Copying {
    source: Source,
    resources: Resources,
    columns: SchemaDescPtr,
    frame: Arc<ParquetFrame>,
    /// Some readers refuse a page index that only some row groups have.
    indexed: bool,
}

impl Copying {
    /// `None` unless the rows can be copied, and are better for it.
    pub(in crate::output::file) fn plan(
        dataset: &Dataset,
        schema: &SchemaRef,
        settings: &Settings,
        monitor: &dyn Monitor,
    ) -> Result<Option<Self>> {
        let Origin::Scan(scan @ Scan { files, .. }) = dataset.origin() else { return Ok(None) };
        let count = files.manifest.count();
        // A footer does not tell the level that a chunk was compressed at.
        if files.format != Format::Parquet
            || !dataset.is_repeatable()
            || scan.span != Scan::new(files.clone()).span
            || settings.chosen_codec.is_some_and(|codec| codec.chosen_level.is_some())
            || files.manifest.bytes() < TINY_FILE * count as u64
            || schema.fields().is_empty()
        {
            return Ok(None);
        }
        let codec = settings.chosen_codec.map(compression).transpose()?.map(Into::into);
        let source = Source {
            files: files.clone(),
            schema: schema.clone(),
            selected: scan.columns.is_some(),
        };
        let (opener, part, resources) =
            (source.clone(), settings.max_file_size, *dataset.resources());
        let surveys = exec::tasks(0..count, move |index| {
            Ok(opener.open(index)?.and_then(|opened| survey(opened, codec, part)))
        });
        let allowance = files.allowance(Pool::new(&resources), resources.reading());
        let mut surveys = Pipeline::new(surveys, allowance);
        let Some(Some(mut all)) = surveys.next(monitor)? else { return Ok(None) };
        while let Some(next) = surveys.next(monitor)? {
            let same = |next: &Survey| next.columns.root_schema() == all.columns.root_schema();
            let Some(next) = next.filter(same) else { return Ok(None) };
            all.surplus += next.surplus;
            all.indexed &= next.indexed;
        }
        let Survey { columns, surplus, indexed } = all;
        let frame = ParquetFrame::new(schema, columns.clone())?.into();
        Ok((surplus >= 0).then_some(Self { source, resources, columns, frame, indexed }))
    }

    pub fn frame(&self) -> Arc<ParquetFrame> {
        self.frame.clone()
    }

    pub(in crate::output::file) fn run(
        self,
        writer: &mut Writer<ParquetFrame>,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let (files, resources) = (self.source.files.clone(), self.resources);
        let ahead = if files.manifest.is_remote() { resources.reading() / 2 } else { LOCAL_AHEAD };
        let job = Arc::new(self);
        let copies = (0..files.manifest.count()).map(move |index| {
            Box::new(FileCopy { job: job.clone(), index, opened: None }) as Box<dyn Split<Item>>
        });
        let allowance = files.allowance(Pool::new(&resources), ahead);
        let mut items = Pipeline::new(exec::forks(copies), allowance);
        let (mut rows, mut done, total) = (0, 0, Some(files.manifest.bytes()));
        while !writer.is_abandoned()
            && let Some(item) = items.next(monitor)?
        {
            match item {
                Item::Start(piece) => {
                    rows += piece.rows;
                    writer.append(piece, monitor)?;
                }
                Item::Body(bytes) => {
                    done += bytes.len() as u64;
                    writer.extend(bytes, monitor)?;
                }
            }
            monitor.progress(Progress::Reading { rows, done, total });
        }
        Ok(())
    }

    fn piece(&self, opened: &Opened, group: &RowGroupMetaData) -> Result<Piece<Group>> {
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
            chunks.push(Chunk {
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
    Start(Piece<Group>),
    Body(Bytes),
}

impl Weigh for Item {
    fn weight(&self) -> usize {
        match self {
            Self::Start(piece) => 1024 * piece.entry.chunks.len(),
            Self::Body(bytes) => bytes.len(),
        }
    }
}

enum Task {
    /// The index of a row group.
    Start(usize),
    Body(Range<u64>),
}

struct FileCopy {
    job: Arc<Copying>,
    index: usize,
    opened: Option<(Arc<Opened>, std::vec::IntoIter<Task>)>,
}

impl FileCopy {
    fn tasks(&self, opened: &Opened) -> Vec<Task> {
        let remote = self.job.source.files.manifest.is_remote();
        let most = if remote { REMOTE_FETCH } else { BLOCK_BYTES as u64 };
        let mut tasks = Vec::new();
        let groups = opened.footer.metadata().row_groups().iter().enumerate();
        for (index, group) in groups.filter(|(_, group)| group.num_rows() > 0) {
            tasks.push(Task::Start(index));
            for (mut start, length) in opened.chunks(group).iter().map(|c| c.byte_range()) {
                let end = start + length;
                if let Some(Task::Body(last)) = tasks.last_mut()
                    && last.end == start
                {
                    last.end = end.min(last.start + most);
                    start = last.end;
                }
                let starts = (start..end).step_by(most as usize);
                tasks.extend(starts.map(|start| Task::Body(start..end.min(start + most))));
            }
        }
        tasks
    }
}

impl Split<Item> for FileCopy {
    fn step(&mut self, _: &dyn Monitor) -> Result<Step<Item>> {
        let (job, location) =
            (self.job.clone(), self.job.source.files.manifest.location(self.index)?);
        if self.opened.is_none() {
            let same = |opened: &Opened| opened.columns.root_schema() == job.columns.root_schema();
            let changed = || Error::data("it changed while it was read; run again").at(&location);
            let opened = job.source.open(self.index)?.filter(same).ok_or_else(changed)?;
            let tasks = self.tasks(&opened).into_iter();
            self.opened = Some((Arc::new(opened), tasks));
        }
        let next =
            self.opened.as_mut().and_then(|(opened, tasks)| Some((opened.clone(), tasks.next()?)));
        let Some((opened, task)) = next else { return Ok(Step::Done) };
        Ok(Step::work(move || match task {
            Task::Start(index) => {
                let piece = job.piece(&opened, opened.footer.metadata().row_group(index));
                piece.map(Item::Start).map_err(|error| error.at(&location))
            }
            Task::Body(range) => Ok(Item::Body(opened.file.read_at(range)?)),
        }))
    }
}
