//! The footer and the page index, made from row groups whose bytes are never looked at.

use std::io::{self, Write};
use std::sync::Arc;

use arrow_schema::Schema;
use bytes::Bytes;
use parquet::file::metadata::page_index::PageIndexBuilder;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, KeyValue, ParquetMetaDataBuilder, ParquetMetaDataWriter,
    RowGroupMetaData,
};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::offset_index::OffsetIndexMetaData;
use parquet::file::properties::DEFAULT_CREATED_BY;
use parquet::file::statistics::Statistics;
use parquet::file::writer::TrackedWrite;
use parquet::schema::types::SchemaDescPtr;

use super::notes::notes;
use crate::Result;
use crate::sink::file::encoder::Frame;

const MAGIC: &[u8] = b"PAR1";

/// A row group whose chunks lie end to end. Their offsets are still those of where they came from.
#[derive(Clone)]
pub(crate) struct Group {
    pub rows: i64,
    pub chunks: Vec<ColumnChunk>,
}

#[derive(Clone)]
pub(crate) struct ColumnChunk {
    pub metadata: ColumnChunkMetaData,
    pub column_index: Option<ColumnIndexMetaData>,
    pub offset_index: Option<OffsetIndexMetaData>,
}

impl ColumnChunk {
    /// Bounds leave NaN out, so Spark, which ranks it highest, would skip its rows by them.
    fn without_nan_bounds(mut self) -> Result<Self> {
        if let Some(1..) = self.metadata.statistics().and_then(Statistics::nan_count_opt) {
            self.column_index = None;
            self.metadata = self.metadata.into_builder().clear_statistics().build()?;
        }
        Ok(self)
    }

    fn moved_to(mut self, start: u64) -> Result<Self> {
        let shift = start as i64 - self.metadata.byte_range().0 as i64;
        for page in self.offset_index.iter_mut().flat_map(|index| &mut index.page_locations) {
            page.offset += shift;
        }
        let (data, dictionary) =
            (self.metadata.data_page_offset(), self.metadata.dictionary_page_offset());
        let metadata = (self.metadata.into_builder())
            .set_data_page_offset(data + shift)
            .set_dictionary_page_offset(dictionary.map(|offset| offset + shift))
            .set_index_page_offset(None)
            .set_bloom_filter_offset(None)
            .set_bloom_filter_length(None);
        Ok(Self { metadata: metadata.build()?, ..self })
    }
}

pub(crate) struct ParquetFrame {
    columns: SchemaDescPtr,
    notes: Vec<KeyValue>,
    empty_footer: u64,
}

impl ParquetFrame {
    pub fn new(schema: &Schema, columns: SchemaDescPtr) -> Result<Self> {
        let mut frame = Self { columns, notes: notes(schema), empty_footer: 0 };
        frame.empty_footer = frame.footer(Vec::new(), 0)?.len() as u64;
        Ok(frame)
    }
}

impl Frame for ParquetFrame {
    type Entry = Group;

    fn header(&self) -> Result<Bytes> {
        Ok(MAGIC.into())
    }

    fn footer(&self, entries: Vec<(u64, Group)>, end: u64) -> Result<Bytes> {
        let mut index = PageIndexBuilder::try_new(entries.len(), self.columns.num_columns())?;
        let mut groups = Vec::new();
        for (number, (start, group)) in entries.into_iter().enumerate() {
            let (mut offset, mut chunks) = (start, Vec::new());
            for (column, chunk) in group.chunks.into_iter().enumerate() {
                let ColumnChunk { metadata, column_index, offset_index } =
                    chunk.without_nan_bounds()?.moved_to(offset)?;
                column_index.map_or(Ok(()), |it| index.try_put_column_index(it, number, column))?;
                offset_index.map_or(Ok(()), |it| index.try_put_offset_index(it, number, column))?;
                offset += metadata.compressed_size() as u64;
                chunks.push(metadata);
            }
            let group = RowGroupMetaData::builder(self.columns.clone())
                .set_num_rows(group.rows)
                .set_total_byte_size(chunks.iter().map(|chunk| chunk.uncompressed_size()).sum())
                .set_file_offset(start as i64)
                .set_column_metadata(chunks);
            groups.push(group.build()?);
        }
        let rows = groups.iter().map(RowGroupMetaData::num_rows).sum();
        let (writer, notes) = (Some(DEFAULT_CREATED_BY.into()), Some(self.notes.clone()));
        let file = FileMetaData::new(1, rows, writer, notes, self.columns.clone(), None);
        let metadata = ParquetMetaDataBuilder::new(file)
            .set_row_groups(groups)
            .set_page_index(Some(Arc::new(index.try_build()?)))
            .build();
        let mut tail = Tail { skip: end, bytes: Vec::new() };
        ParquetMetaDataWriter::new_with_tracked(tail.at_its_start()?, &metadata)
            .with_preserve_page_index_locations(false)
            .finish()?;
        declare_classic_orders(&mut tail.bytes, self.columns.num_columns());
        Ok(tail.bytes.into())
    }

    fn entry_size(&self, group: &Group) -> Result<u64> {
        // Offsets take more bytes the larger they are. Each chunk has two more in its indexes.
        let alone = self.footer(vec![(1 << 48, group.clone())], 0)?.len() as u64;
        Ok(alone - self.empty_footer + 16 * (group.chunks.len() as u64 + 1))
    }
}

/// The library always declares the IEEE total order for floats. Polars 1.35 refuses such a file, and
/// pyarrow ignores its statistics. The orders are the footer's last field, three bytes for each.
fn declare_classic_orders(footer: &mut [u8], columns: usize) {
    const TYPE_DEFINED: [u8; 3] = [0x1c, 0, 0];
    const IEEE_TOTAL: [u8; 3] = [0x2c, 0, 0];
    // After them come the end of the struct, its length and the magic.
    let end = footer.len() - 1 - 4 - MAGIC.len();
    let orders = footer[end - 3 * columns..end].as_chunks_mut().0;
    orders.iter_mut().filter(|order| **order == IEEE_TOTAL).for_each(|order| *order = TYPE_DEFINED);
}

/// The end of a file. The library takes the index's offsets from a count of what it has written,
/// so zeros stand in for the row groups.
struct Tail {
    skip: u64,
    bytes: Vec<u8>,
}

impl Tail {
    fn at_its_start(&mut self) -> io::Result<TrackedWrite<&mut Self>> {
        let mut left = self.skip;
        let zeros = vec![0; left.min(1 << 20) as usize];
        let mut tracked = TrackedWrite::new(self);
        while left > 0 {
            left -= tracked.write(&zeros[..left.min(zeros.len() as u64) as usize])? as u64;
        }
        Ok(tracked)
    }
}

impl Write for Tail {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let skipped = self.skip.min(bytes.len() as u64);
        self.skip -= skipped;
        self.bytes.extend_from_slice(&bytes[skipped as usize..]);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
