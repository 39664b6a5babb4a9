//! Compresses the pages of one column chunk, and keeps its statistics and its page index.

use arrow_buffer::NullBuffer;
use bytes::Bytes;
use parquet::basic::{BoundaryOrder, Compression, Encoding, PageType, Type};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{
    ColumnChunkMetaData, ColumnIndexBuilder, LevelHistogram, OffsetIndexBuilder, PageEncodingStats,
};
use parquet::file::statistics::ValueStatistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::super::frame::ColumnChunk;
use super::rle;
use super::value::{Value, bounds};

/// What the values of a data page add to the statistics.
pub(super) struct Summary<V> {
    pub bounds: Option<[V; 2]>,
    /// For strings, the sum of their lengths.
    pub text_bytes: Option<i64>,
}

pub(super) fn has_codec(compression: Compression) -> bool {
    matches!(compression, Compression::ZSTD(_) | Compression::SNAPPY | Compression::UNCOMPRESSED)
}

pub(super) struct ChunkWriter<V> {
    column: ColumnDescPtr,
    compression: Compression,
    zstd: Option<zstd::bulk::Compressor<'static>>,
    /// The page that is being made, before compression.
    page: Vec<u8>,
    pages: Vec<Bytes>,
    stored_bytes: i64,
    expanded_bytes: i64,
    /// The size of the dictionary page, if there is one.
    dictionary_bytes: Option<i64>,
    rows: usize,
    nulls: usize,
    text_bytes: Option<i64>,
    /// Of the data pages that hold a value.
    bounds: Vec<[V; 2]>,
    column_index: ColumnIndexBuilder,
    offset_index: OffsetIndexBuilder,
}

impl<V: Value> ChunkWriter<V> {
    /// The codec must be one that [`has_codec`] accepts.
    pub fn new(column: ColumnDescPtr, compression: Compression) -> Result<Self> {
        let zstd = match compression {
            Compression::ZSTD(level) => {
                Some(zstd::bulk::Compressor::new(level.compression_level())?)
            }
            _ => None,
        };
        Ok(Self {
            column_index: ColumnIndexBuilder::new(column.physical_type()),
            offset_index: OffsetIndexBuilder::new(),
            column,
            compression,
            zstd,
            page: Vec::new(),
            pages: Vec::new(),
            stored_bytes: 0,
            expanded_bytes: 0,
            dictionary_bytes: None,
            rows: 0,
            nulls: 0,
            text_bytes: None,
            bounds: Vec::new(),
        })
    }

    /// Comes before any data page, and says that those hold keys.
    pub fn write_dictionary(&mut self, values: &[V]) -> Result<()> {
        for value in values {
            if self.column.physical_type() == Type::BYTE_ARRAY {
                self.page.extend_from_slice(&(value.bytes().len() as u32).to_le_bytes());
            }
            self.page.extend_from_slice(value.bytes());
        }
        let (num_values, encoding) = (values.len() as u32, Encoding::PLAIN);
        let page = |buf| Page::DictionaryPage { buf, num_values, encoding, is_sorted: false };
        self.dictionary_bytes = Some(self.append(page)?);
        Ok(())
    }

    /// `values` appends those of the rows that are not null.
    pub fn write_page(
        &mut self,
        rows: usize,
        nulls: Option<&NullBuffer>,
        values: impl FnOnce(&mut Vec<u8>) -> Summary<V>,
    ) -> Result<()> {
        if self.column.max_def_level() > 0 {
            rle::write_levels(rows, nulls, &mut self.page);
        }
        let Summary { bounds, text_bytes } = values(&mut self.page);
        let (offset, encoding) = (self.stored_bytes, self.encoding());
        let size = self.append(|buf| Page::DataPage {
            buf,
            num_values: rows as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })?;
        self.offset_index.append_offset_and_size(offset, size as i32);
        self.offset_index.append_row_count(rows as i64);
        self.offset_index.append_unencoded_byte_array_data_bytes(text_bytes);

        let nulls = nulls.map_or(0, NullBuffer::null_count);
        let [min, max] = bounds.map(|it| it.map(|one| one.bytes().to_vec())).unwrap_or_default();
        let nans = self.is_float().then_some(0);
        self.column_index.append(bounds.is_none(), min, max, nulls as i64, nans);
        self.column_index.append_histograms(&None, &self.histogram(rows, nulls));
        self.bounds.extend(bounds);
        (self.rows, self.nulls) = (self.rows + rows, self.nulls + nulls);
        self.text_bytes = text_bytes.map(|bytes| bytes + self.text_bytes.unwrap_or(0));
        Ok(())
    }

    /// The chunk as if it began a file, and its bytes.
    pub fn finish(mut self) -> Result<(ColumnChunk, Vec<Bytes>)> {
        let all = bounds(self.bounds.as_flattened().iter().copied());
        let [min, max] = [0, 1].map(|end| all.map(|all| all[end].stored()));
        let statistics = ValueStatistics::new(min, max, None, Some(self.nulls as u64), false)
            .with_nan_count((self.is_float() && all.is_some()).then_some(0))
            .with_backwards_compatible_min_max(self.column.sort_order().is_signed());
        let dictionaries = usize::from(self.dictionary_bytes.is_some());
        let kinds = [
            (PageType::DICTIONARY_PAGE, Encoding::PLAIN, dictionaries),
            (PageType::DATA_PAGE, self.encoding(), self.pages.len() - dictionaries),
        ];
        let kinds = kinds.into_iter().filter(|kind| kind.2 > 0).map(|(page_type, encoding, n)| {
            PageEncodingStats { page_type, encoding, count: n as i32 }
        });
        let metadata = ColumnChunkMetaData::builder(self.column.clone())
            .set_compression(self.compression)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, self.encoding()])
            .set_page_encoding_stats(kinds.collect())
            .set_total_compressed_size(self.stored_bytes)
            .set_total_uncompressed_size(self.expanded_bytes)
            .set_num_values(self.rows as i64)
            .set_dictionary_page_offset(self.dictionary_bytes.map(|_| 0))
            .set_data_page_offset(self.dictionary_bytes.unwrap_or(0))
            .set_statistics(V::STATISTICS(statistics))
            .set_unencoded_byte_array_data_bytes(self.text_bytes)
            .set_definition_level_histogram(self.histogram(self.rows, self.nulls));
        self.column_index.set_boundary_order(boundary_order(&self.bounds));
        let chunk = ColumnChunk {
            metadata: metadata.build()?,
            column_index: Some(self.column_index.build()?),
            offset_index: Some(self.offset_index.build()),
        };
        Ok((chunk, self.pages))
    }

    /// Compresses the page that was made and puts a header before it. Returns the size of both.
    fn append(&mut self, page: impl FnOnce(Bytes) -> Page) -> Result<i64> {
        let body = match (&mut self.zstd, self.compression) {
            (Some(zstd), _) => zstd.compress(&self.page)?,
            (_, Compression::SNAPPY) => (snap::raw::Encoder::new().compress_vec(&self.page))
                .map_err(|error| ParquetError::External(error.into()))?,
            _ => self.page.clone(),
        };
        const HEADER_BYTES: usize = 64;
        let mut out = TrackedWrite::new(Vec::with_capacity(HEADER_BYTES + body.len()));
        let page = CompressedPage::new(page(body.into()), self.page.len());
        let written = SerializedPageWriter::new(&mut out).write_page(page)?;
        self.page.clear();
        self.pages.push(out.into_inner()?.into());
        self.stored_bytes += written.compressed_size as i64;
        self.expanded_bytes += written.uncompressed_size as i64;
        Ok(written.compressed_size as i64)
    }

    fn encoding(&self) -> Encoding {
        self.dictionary_bytes.map_or(Encoding::PLAIN, |_| Encoding::RLE_DICTIONARY)
    }

    fn is_float(&self) -> bool {
        matches!(self.column.physical_type(), Type::FLOAT | Type::DOUBLE)
    }

    fn histogram(&self, rows: usize, nulls: usize) -> Option<LevelHistogram> {
        let counts = || vec![nulls as i64, (rows - nulls) as i64].into();
        (self.column.max_def_level() > 0).then(counts)
    }
}

fn boundary_order<V: Value>(pages: &[[V; 2]]) -> BoundaryOrder {
    let follows = |a: &[V; 2], b: &[V; 2]| (0..2).all(|end| a[end].ordinal() <= b[end].ordinal());
    if pages.is_sorted_by(follows) {
        BoundaryOrder::ASCENDING
    } else if pages.is_sorted_by(|a, b| follows(b, a)) {
        BoundaryOrder::DESCENDING
    } else {
        BoundaryOrder::UNORDERED
    }
}
