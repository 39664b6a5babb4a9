//! Decodes some row groups of a file into blocks.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowSelection};
use parquet::arrow::{FieldLevels, ProjectionMask};
use parquet::file::metadata::ParquetMetaData;
use shardmill_store::File;

use super::fetch::Fetcher;
use super::int96;
use super::pages::Groups;
use crate::flow::{Split, Step};
use crate::input::Block;
use crate::input::block::take_block;
use crate::{Error, Monitor, Result};

pub(super) struct Opened {
    pub file: File,
    pub data: Option<Bytes>,
    pub metadata: Arc<ParquetMetaData>,
    pub levels: FieldLevels,
    pub mask: ProjectionMask,
    pub int96: Option<FieldLevels>,
}

pub(super) struct Portion {
    pub groups: Arc<[usize]>,
    /// Counted from the start of the first group.
    pub rows: Range<usize>,
    pub whole: bool,
    pub batch_rows: usize,
    pub extents: Vec<(Range<u64>, u64)>,
    pub footprint: usize,
    pub input_bytes: u64,
}

pub(super) struct Decoding {
    opened: Arc<Opened>,
    portion: Portion,
    batches: Option<(Batches, Option<Batches>)>,
    rest: Option<RecordBatch>,
    rows_left: usize,
}

struct Batches(ParquetRecordBatchReader, Arc<Fetcher>);

impl Batches {
    fn start(
        opened: &Opened,
        portion: &Portion,
        levels: &FieldLevels,
        extents: &[(Range<u64>, u64)],
    ) -> Result<Self> {
        let fetcher = Arc::new(Fetcher::start(opened.file.clone(), opened.data.clone(), extents));
        let Portion { groups, rows, batch_rows, .. } = portion;
        let groups = Groups { fetcher, metadata: opened.metadata.clone(), chosen: groups.clone() };
        let selection = (!portion.whole)
            .then(|| RowSelection::from_consecutive_ranges([rows.clone()].into_iter(), rows.end));
        let reader = ParquetRecordBatchReader::try_new_with_row_groups(
            levels,
            &groups,
            rows.len().min(*batch_rows),
            selection,
        );
        Ok(Self(reader?, groups.fetcher))
    }

    fn next(&mut self) -> Result<RecordBatch> {
        let cause = match self.0.next() {
            Some(Ok(batch)) => return Ok(batch),
            Some(Err(error)) => error.to_string().replace("Parquet argument error: ", ""),
            None => "it holds fewer rows than its footer says".into(),
        };
        let damaged =
            || Error::data(format!("its data is damaged ({cause}); write the file again"));
        Err(self.1.failure().map_or_else(damaged, Error::from))
    }
}

impl Decoding {
    pub fn new(opened: Arc<Opened>, portion: Portion) -> Self {
        Self { opened, rows_left: portion.rows.len(), portion, batches: None, rest: None }
    }

    fn decode(&mut self) -> Result<RecordBatch> {
        let Self { opened, portion, .. } = self;
        let (batches, seconds) = match &mut self.batches {
            Some(started) => started,
            unstarted => {
                let start = |levels, extents| Batches::start(opened, portion, levels, extents);
                let seconds = opened.int96.as_ref().map(|levels| start(levels, &[]));
                unstarted.insert((start(&opened.levels, &portion.extents)?, seconds.transpose()?))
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
            if batches.0.next().is_some_and(|more| more.is_ok()) {
                return Err(excess());
            }
            self.batches = None;
        }
        Ok(batch)
    }
}

impl Split<Block> for Decoding {
    fn footprint(&self) -> usize {
        self.portion.footprint
    }

    fn step(&mut self, _: &dyn Monitor) -> Result<Step<Block>> {
        if self.rest.is_none() && self.rows_left > 0 {
            self.rest = Some(self.decode()?);
        }
        let Some(batch) = take_block(&mut self.rest) else { return Ok(Step::Done) };
        let part = batch.num_rows() as f64 / self.portion.rows.len() as f64;
        Ok(Step::ready(Block::new(batch, (part * self.portion.input_bytes as f64) as u64)))
    }
}
