//! Cuts a file's row groups into splits, and sizes their batches from the footer.

use std::collections::HashSet;
use std::mem::replace;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::Type;
use parquet::file::metadata::ColumnChunkMetaData;
use shardmill_values::indices_by_name;

use super::decode::{LongList, OpenFile, RowGroupSplit, RowSpan};
use super::footer::Footer;
use super::{bounds, fetch, int96, lists};
use crate::exec::{self, BLOCK_BYTES, Split};
use crate::source::conform::with_views;
use crate::source::reader::Start;
use crate::source::{Block, InputFile, Wanted};
use crate::{Error, Result, Setting, message};

/// Small row groups share a split up to this decoded size.
const SPLIT_BYTES: u64 = 4 << 20;
const MOST_BATCH_ROWS: u64 = 1 << 16;
/// An average says little about the longest values of a chunk this large, so its batches are short.
const HUGE_CHUNK: u64 = 128 << 20;
const MOST_ROWS_OF_A_HUGE_CHUNK: u64 = 1024;

pub(super) fn splits(
    footer: &Footer,
    file: &InputFile,
    wanted: &Wanted,
) -> Result<Vec<Box<dyn Split<Block>>>> {
    let opened = Arc::new(open(footer, file, wanted)?);
    let groups = footer.metadata().row_groups();
    let share = file.share_of(file.live_rows(footer.rows()));
    // A piece has whole row groups, so that no other piece has to read past its rows.
    let edge = |row: u64| {
        let starts =
            groups.iter().scan(0, |end, it| Some(replace(end, *end + it.num_rows() as u64)));
        let next =
            starts.map(|start| opened.deleted.live_before(start)).find(|&start| start >= row);
        if row == share.start { row } else { next.unwrap_or(share.end).min(share.end) }
    };
    let live = file.piece.of(&share);
    let live = if file.piece.count > 1 { edge(live.start)..edge(live.end) } else { live };
    let needed = wanted.pruning.as_ref().map(|pruning| {
        pruning.needed(groups.len(), &|path| bounds::bounds(footer, pruning.columns.fields(), path))
    });
    let (first_row, unwanted) = match wanted.start {
        Start::At(row) => (row, 0),
        Start::Before(row) => (0, row),
    };
    // From here on, rows are counted as they are stored, with the deleted ones.
    let stored =
        |row: u64| opened.deleted.stored_after(live.start.saturating_add(row).min(live.end));
    let share = stored(0)..stored(u64::MAX);
    let (rows, unwanted) = (stored(first_row)..share.end, stored(unwanted) - share.start);
    let bytes_of = |rows: u64| {
        let (part, bytes) =
            (rows as f64 / (share.end - share.start).max(1) as f64, file.piece.of(&file.share));
        (part * (bytes.end - bytes.start) as f64) as u64
    };
    let without_rows =
        |rows: u64| Block::new(RecordBatch::new_empty(wanted.schema.clone()), bytes_of(rows));

    let (mut splits, mut passed) = (Vec::new(), rows.start - share.start);
    let (mut pending, mut end) = (SpanBuilder::default(), 0);
    let mut flush = |pending: SpanBuilder| {
        if splits.is_empty() && passed + pending.rows <= unwanted {
            return passed += pending.rows;
        }
        if pending.is_pruned {
            let (mut block, first) = (without_rows(pending.rows), pending.first_row);
            let live_before = |row| opened.deleted.live_before(row);
            block.tally.pruned = live_before(first + pending.rows) - live_before(first);
            block.tally.source_rows = block.tally.pruned;
            return splits.push(exec::tasks([block].into_iter(), Ok));
        }
        let input_bytes = bytes_of(pending.rows);
        let split =
            |span| Box::new(RowGroupSplit::new(opened.clone(), span)) as Box<dyn Split<Block>>;
        splits.extend(pending.span(input_bytes, file.location.local_path().is_none()).map(split));
    };
    for (index, group) in groups.iter().enumerate() {
        let start = end;
        end += group.num_rows() as u64;
        let taken = rows.start.max(start)..rows.end.min(end);
        if !taken.is_empty() {
            let chunks = group.columns().iter().enumerate();
            let chunks = chunks.filter(|(leaf, _)| opened.mask.leaf_included(*leaf));
            let chunks: Vec<_> = chunks.map(|(_, chunk)| chunk).collect();
            let size = chunks.iter().map(|chunk| decoded_size(chunk)).fold(0, u64::saturating_add);
            let is_pruned = needed.as_ref().is_some_and(|needed| !needed[index]);
            let is_full = !is_pruned && pending.decoded.saturating_add(size) > SPLIT_BYTES;
            if is_full || is_pruned != pending.is_pruned {
                flush(replace(&mut pending, SpanBuilder { is_pruned, ..SpanBuilder::default() }));
            }
            pending.add(index, taken, start..end, &chunks);
        }
    }
    flush(pending);
    if passed > 0 {
        let mut block = without_rows(passed);
        block.tally.passed = opened.deleted.live_before(share.start + passed) - live.start;
        splits.insert(0, exec::tasks([block].into_iter(), Ok));
    }
    Ok(splits)
}

/// Chooses the columns, and the types to decode them to.
fn open(footer: &Footer, file: &InputFile, wanted: &Wanted) -> Result<OpenFile> {
    let (fields, descriptor) = (footer.schema().fields(), footer.arrow.parquet_schema());
    let names = indices_by_name(wanted.schema.fields());
    let is_wanted = |root: &usize| !wanted.chosen || names.contains_key(&**fields[*root].name());
    let mask = ProjectionMask::roots(descriptor, (0..fields.len()).filter(is_wanted));
    if let Some(&leaf) = footer.encrypted.iter().find(|&&leaf| mask.leaf_included(leaf)) {
        let name = descriptor.get_column_root(leaf).name();
        let remedy = message!["decrypt the file, or pass ", Setting::Select, " to leave it out"];
        return Err(Error::data(message!["column {name:?}: it is encrypted; ", remedy]));
    }
    // Views point into the pages, so a batch costs no copy and cannot overflow an offset. For a
    // small file that gains less than the cast back costs.
    let sizes = footer.metadata().row_groups().iter().map(|group| group.total_byte_size());
    let views = wanted.views || sizes.fold(0, i64::saturating_add) > 4 << 10;
    let hinted = fields.iter().enumerate().map(|(root, field)| {
        let field = int96::in_wanted_unit(descriptor, root, field, &wanted.schema);
        if views { with_views(&field) } else { field }
    });
    let hinted = hinted.collect();
    let metadata = footer.metadata().clone();
    let chosen = Vec::from_iter((0..fields.len()).filter(is_wanted));
    let long_lists = (0..descriptor.num_columns()).filter_map(|leaf| {
        let root = Some(descriptor.get_column_root_idx(leaf)).filter(is_wanted)?;
        let place = || chosen.partition_point(|&other| other < root);
        let field = &fields[root];
        lists::suits(&metadata, leaf, field).then(|| LongList {
            leaf,
            place: place(),
            field: field.clone(),
        })
    });
    let long_lists: Vec<_> = long_lists.collect();
    let roots = HashSet::<usize>::from_iter(
        long_lists.iter().map(|list| descriptor.get_column_root_idx(list.leaf)),
    );
    let others = chosen.iter().copied().filter(|root| !roots.contains(root));
    let others = ProjectionMask::roots(descriptor, others);
    let levels = parquet_to_arrow_field_levels(descriptor, others, Some(&hinted))?;
    let int96 = int96::as_seconds(descriptor, &hinted, &mask)?;
    let range_index =
        footer.range_index().filter(|it| !wanted.chosen || names.contains_key(&*it.name));
    let (deleted, file, data) =
        (file.deleted_rows(footer.rows())?, file.open()?, footer.data.clone());
    Ok(OpenFile { file, data, metadata, levels, long_lists, mask, int96, deleted, range_index })
}

pub(super) fn decoded_size(chunk: &ColumnChunkMetaData) -> u64 {
    let width = match chunk.column_type() {
        Type::BOOLEAN => 1,
        Type::INT32 | Type::FLOAT => 4,
        Type::INT64 | Type::INT96 | Type::DOUBLE | Type::BYTE_ARRAY => 8,
        Type::FIXED_LEN_BYTE_ARRAY => chunk.column_descr().type_length().into(),
    };
    let values = chunk.num_values().saturating_mul(width);
    let unencoded = values.saturating_add(chunk.unencoded_byte_array_data_bytes().unwrap_or(0));
    unencoded.max(chunk.uncompressed_size()).max(0) as u64
}

/// What the decoder holds of a chunk: its dictionary and a page. Writers commonly look at a page's
/// size once in 1,024 values, so pages of large values far exceed the usual mebibyte.
fn held_size(chunk: &ColumnChunkMetaData) -> u64 {
    let size = chunk.uncompressed_size().max(0) as u64;
    let page = (size / chunk.num_values().max(1) as u64).saturating_mul(1024).max(1 << 20);
    page.saturating_mul(2).min(size)
}

#[derive(Default)]
struct SpanBuilder {
    groups: Vec<usize>,
    /// The numbers in the file of the first group's first row, and of the first row to read.
    group_start: u64,
    first_row: u64,
    rows: u64,
    group_rows: u64,
    decoded: u64,
    held: u64,
    huge: bool,
    /// Whether the statistics rule these groups out.
    is_pruned: bool,
    chunks: Vec<Range<u64>>,
}

impl SpanBuilder {
    fn add(
        &mut self,
        group: usize,
        rows: Range<u64>,
        group_rows: Range<u64>,
        chunks: &[&ColumnChunkMetaData],
    ) {
        if self.groups.is_empty() {
            (self.group_start, self.first_row) = (group_rows.start, rows.start);
        }
        self.groups.push(group);
        self.rows += rows.end - rows.start;
        self.group_rows += group_rows.end - group_rows.start;
        for chunk in chunks {
            let (start, length) = chunk.byte_range();
            self.chunks.push(start..start + length);
            self.decoded = self.decoded.saturating_add(decoded_size(chunk));
            self.held = self.held.saturating_add(held_size(chunk));
            self.huge |=
                chunk.column_type() == Type::BYTE_ARRAY && decoded_size(chunk) > HUGE_CHUNK;
        }
    }

    fn span(self, input_bytes: u64, remote: bool) -> Option<RowSpan> {
        self.groups.first()?;
        let most = if self.huge { MOST_ROWS_OF_A_HUGE_CHUNK } else { MOST_BATCH_ROWS };
        let batch_rows =
            (BLOCK_BYTES as u64 / (self.decoded / self.group_rows).max(1)).clamp(1, most);
        let extents = fetch::extents(self.chunks);
        let is_held =
            |(range, ahead): &&(Range<u64>, u64)| remote || range.end - range.start == *ahead;
        let fetched: u64 = extents.iter().filter(is_held).map(|(_, ahead)| ahead).sum();
        let passed = (self.first_row - self.group_start) as usize;
        Some(RowSpan {
            groups: self.groups.into(),
            rows: passed..passed + self.rows as usize,
            end_row: self.first_row + self.rows,
            whole: self.rows == self.group_rows,
            batch_rows: batch_rows as usize,
            extents,
            footprint: self.held.saturating_add(fetched).min(1 << 40) as usize,
            input_bytes,
        })
    }
}
