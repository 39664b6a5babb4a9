//! Decodes some row groups of a file into blocks.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{FieldRef, Schema};
use arrow_select::filter::filter_record_batch;
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection};
use parquet::arrow::{FieldLevels, ProjectionMask};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use shardmill_delta::DeletedRows;
use shardmill_store::File;

use super::fetch::PageFetcher;
use super::int96;
use super::lists::Lists;
use super::pages::GroupPages;
use crate::exec::{Split, Step, Weigh};
use crate::source::Block;
use crate::source::block::take_block;
use crate::source::conform::unpinned;
use crate::source::pandas::RangeIndex;
use crate::{Error, Monitor, Result};

pub(super) struct OpenFile {
    pub file: File,
    pub data: Option<Bytes>,
    pub metadata: Arc<ParquetMetaData>,
    /// For the chosen columns other than `long_lists`.
    pub levels: FieldLevels,
    pub long_lists: Vec<LongList>,
    pub mask: ProjectionMask,
    pub int96: Option<FieldLevels>,
    pub deleted: DeletedRows,
    pub range_index: Option<RangeIndex>,
}

pub(super) struct LongList {
    pub leaf: usize,
    /// Its index among the chosen columns.
    pub place: usize,
    pub field: FieldRef,
}

pub(super) struct RowSpan {
    pub groups: Arc<[usize]>,
    /// Counted from the start of the first group.
    pub rows: Range<usize>,
    /// The number in the file of the row after the last.
    pub end_row: u64,
    pub whole: bool,
    pub batch_rows: usize,
    pub extents: Vec<(Range<u64>, u64)>,
    pub footprint: usize,
    pub input_bytes: u64,
}

pub(super) struct RowGroupSplit {
    opened: Arc<OpenFile>,
    span: RowSpan,
    batches: Option<(BatchReader, Option<BatchReader>)>,
    rest: Option<RecordBatch>,
    rows_left: usize,
}

struct BatchReader {
    reader: ParquetRecordBatchReader,
    lists: Vec<(usize, Lists)>,
    fetcher: Arc<PageFetcher>,
}

fn damaged(fetcher: &PageFetcher, cause: impl ToString) -> Error {
    let cause = cause.to_string().replace("Parquet argument error: ", "");
    let damaged = || Error::data(format!("its data is damaged ({cause}); write the file again"));
    fetcher.failure().map_or_else(damaged, Error::from)
}

impl BatchReader {
    fn start(
        opened: &OpenFile,
        span: &RowSpan,
        levels: &FieldLevels,
        long_lists: &[LongList],
        extents: &[(Range<u64>, u64)],
    ) -> Result<Self> {
        let fetcher =
            Arc::new(PageFetcher::start(opened.file.clone(), opened.data.clone(), extents));
        let RowSpan { groups, rows, batch_rows, .. } = span;
        let groups =
            GroupPages { fetcher, metadata: opened.metadata.clone(), chosen: groups.clone() };
        let selection = (!span.whole)
            .then(|| RowSelection::from_consecutive_ranges([rows.clone()].into_iter(), rows.end));
        let reader = ParquetRecordBatchReader::try_new_with_row_groups(
            levels,
            &groups,
            rows.len().min(*batch_rows),
            selection,
        );
        let start = |LongList { leaf, place, field }: &LongList| {
            let column = opened.metadata.file_metadata().schema_descr().column(*leaf);
            let mut lists = Lists::new(field, &column, groups.column_chunks(*leaf)?)?;
            lists.skip(rows.start, *batch_rows)?;
            Ok((*place, lists))
        };
        let lists: Result<_, ParquetError> = long_lists.iter().map(start).collect();
        let lists = lists.map_err(|error| damaged(&groups.fetcher, error))?;
        Ok(Self { reader: reader?, lists, fetcher: groups.fetcher })
    }

    fn next(&mut self) -> Result<RecordBatch> {
        const TOO_FEW: &str = "it holds fewer rows than its footer says";
        let fetcher = &self.fetcher;
        let batch = self.reader.next().ok_or_else(|| damaged(fetcher, TOO_FEW))?;
        let batch = batch.map_err(|error| damaged(fetcher, error))?;
        if self.lists.is_empty() {
            return Ok(batch);
        }
        let (schema, mut columns, rows) = batch.into_parts();
        let mut fields = schema.fields().to_vec();
        for (place, lists) in &mut self.lists {
            let column = lists.read(rows).map_err(|error| damaged(fetcher, error))?;
            if column.len() < rows {
                return Err(damaged(fetcher, TOO_FEW));
            }
            columns.insert(*place, column);
            fields.insert(*place, lists.field.clone());
        }
        Ok(RecordBatch::try_new(Schema::new(fields).into(), columns)?)
    }

    /// `whole` says that the row groups were to be read to their end.
    fn has_more(&mut self, whole: bool) -> bool {
        let more = |(_, lists): &mut (_, Lists)| lists.read(1).is_ok_and(|one| !one.is_empty());
        self.reader.next().is_some_and(|more| more.is_ok())
            || (whole && self.lists.iter_mut().any(more))
    }
}

impl RowGroupSplit {
    pub fn new(opened: Arc<OpenFile>, span: RowSpan) -> Self {
        Self { opened, rows_left: span.rows.len(), span, batches: None, rest: None }
    }

    fn decode(&mut self) -> Result<RecordBatch> {
        let Self { opened, span, .. } = self;
        let (batches, seconds) = match &mut self.batches {
            Some(started) => started,
            unstarted => {
                let OpenFile { levels, long_lists, int96, .. } = &**opened;
                let batches = BatchReader::start(opened, span, levels, long_lists, &span.extents);
                let seconds =
                    int96.as_ref().map(|levels| BatchReader::start(opened, span, levels, &[], &[]));
                unstarted.insert((batches?, seconds.transpose()?))
            }
        };
        let batch = batches.next()?;
        if let Some(seconds) = seconds {
            int96::compare(&batch, &seconds.next()?)?;
        }
        let excess =
            || Error::data("it holds more rows than its footer says; write the file again");
        self.rows_left = self.rows_left.checked_sub(batch.num_rows()).ok_or_else(excess)?;
        if self.rows_left == 0 {
            if batches.has_more(span.whole) {
                return Err(excess());
            }
            self.batches = None;
        }
        Ok(batch)
    }
}

impl Split<Block> for RowGroupSplit {
    fn footprint(&self) -> usize {
        self.span.footprint
    }

    fn step(&mut self, _: &dyn Monitor) -> Result<Step<Block>> {
        if self.rest.is_none() && self.rows_left > 0 {
            self.rest = Some(self.decode()?);
        }
        let Some(mut batch) = take_block(&mut self.rest) else { return Ok(Step::Done) };
        let part = batch.num_rows() as f64 / self.span.rows.len() as f64;
        let ungiven = self.rows_left + self.rest.as_ref().map_or(0, RecordBatch::num_rows);
        let end = self.span.end_row - ungiven as u64;
        let start = end - batch.num_rows() as u64;
        if let Some(index) = &self.opened.range_index {
            batch = index.appended(batch, start)?;
        }
        if let Some(live) = self.opened.deleted.live_mask(start..end) {
            batch = unpinned(filter_record_batch(&batch, &live)?, batch.weight())?;
        }
        Ok(Step::ready(Block::new(batch, (part * self.span.input_bytes as f64) as u64)))
    }
}
