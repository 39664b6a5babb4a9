//! A file's metadata, fetched in one request where it can be.

use std::sync::Arc;

use arrow_schema::SchemaRef;
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};
use shardmill_store::File;

use super::thrift;
use crate::retype::{MOST_NESTING, check_nesting, retyped_schema, too_deep, with_wide_keys};
use crate::source::lfs;
use crate::source::pandas::RangeIndex;
use crate::{Error, Result, Size};

const TAIL_BYTES: u64 = 64 << 10;
const LARGEST_FOOTER: u64 = 512 << 20;

pub(crate) struct Footer {
    pub arrow: ArrowReaderMetadata,
    /// The whole file, if it was small enough to come with the request for the footer.
    pub data: Option<Bytes>,
    /// The leaf columns that are encrypted, although the footer is not.
    pub encrypted: Vec<usize>,
}

/// Dremio gives a chunk without a dictionary page the offset 0 for one.
fn without_false_offsets(metadata: ParquetMetaData) -> parquet::errors::Result<ParquetMetaData> {
    let is_false = |chunk: &ColumnChunkMetaData| chunk.dictionary_page_offset() == Some(0);
    if !metadata.row_groups().iter().flat_map(|group| group.columns()).any(is_false) {
        return Ok(metadata);
    }
    let mut builder = metadata.into_builder();
    for mut group in builder.take_row_groups() {
        for chunk in group.columns_mut().iter_mut().filter(|chunk| is_false(chunk)) {
            *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
        }
        builder = builder.add_row_group(group);
    }
    Ok(builder.build())
}

fn for_arrow(metadata: ParquetMetaData) -> parquet::errors::Result<ArrowReaderMetadata> {
    let metadata = without_false_offsets(metadata)?;
    let stored = ArrowReaderMetadata::try_new(Arc::new(metadata), ArrowReaderOptions::new())?;
    let wide = retyped_schema(stored.schema(), with_wide_keys);
    if wide.fields() == stored.schema().fields() {
        return Ok(stored);
    }
    let options = ArrowReaderOptions::new().with_schema(wide.into());
    ArrowReaderMetadata::try_new(stored.metadata().clone(), options)
}

impl Footer {
    pub fn read(file: &File) -> Result<Self> {
        let size = file.size();
        let tail = file.read_at(size.saturating_sub(TAIL_BYTES)..size)?;
        let length = match tail.last_chunk::<8>().map(|end| end.split_at(4)) {
            Some((length, b"PAR1")) => u64::from(u32::from_le_bytes(length.as_chunks().0[0])),
            Some((_, b"PARE")) => return Err(Error::data("it is encrypted; decrypt it first")),
            _ if lfs::is_pointer(&tail) => return Err(Error::data(lfs::MESSAGE)),
            _ => {
                return Err(Error::data(
                    "it does not end as a Parquet file does, so it is cut short or of another \
                     format; copy it again, or leave it out",
                ));
            }
        };
        let damaged = |cause: &dyn std::fmt::Display| {
            Error::data(format!("its Parquet footer is damaged ({cause}); write the file again"))
        };
        if length + 8 > size || length > LARGEST_FOOTER {
            return Err(damaged(&format!("it claims to take {}", Size(length))));
        }
        let encoded = match tail.len().checked_sub(length as usize + 8) {
            Some(start) => tail.slice(start..tail.len() - 8),
            None => file.read_at(size - 8 - length..size - 8)?,
        };
        let thrift::Hazards { nesting, encrypted, foreign_fields } = thrift::hazards(&encoded);
        let encoded = thrift::with_unknown_ids(encoded, &foreign_fields);
        if nesting > MOST_NESTING {
            return Err(too_deep("a column"));
        }
        let arrow = ParquetMetaDataReader::decode_metadata(&encoded).and_then(for_arrow);
        let arrow = arrow.map_err(|error| match error.to_string().contains("DepthLimit") {
            true => too_deep("a column"),
            false => damaged(&error),
        })?;
        check_nesting(arrow.schema())?;
        let groups = arrow.metadata().row_groups();
        let chunks =
            || groups.iter().filter(|group| group.num_rows() > 0).flat_map(|group| group.columns());
        let inside = |start: i64, length: i64| {
            start >= 0 && length >= 0 && start as u64 + length as u64 <= size
        };
        let add = |rows: i64, more: i64| rows.checked_add(more).filter(|_| more >= 0);
        let sound = groups.iter().map(|group| group.num_rows()).try_fold(0, add).is_some()
            && chunks().all(|chunk| {
                let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
                inside(start, chunk.compressed_size())
            });
        if !sound {
            return Err(damaged(&"it places data outside the file"));
        }
        Ok(Self { arrow, data: (tail.len() as u64 == size).then_some(tail), encrypted })
    }

    pub fn without_data(&self) -> Self {
        Self { arrow: self.arrow.clone(), data: None, encrypted: self.encrypted.clone() }
    }

    pub fn metadata(&self) -> &Arc<ParquetMetaData> {
        self.arrow.metadata()
    }

    pub fn schema(&self) -> &SchemaRef {
        self.arrow.schema()
    }

    /// The column that pandas keeps in the metadata alone.
    pub(in crate::source) fn range_index(&self) -> Option<RangeIndex> {
        RangeIndex::of(self.schema()).filter(|index| index.rows() == Some(self.rows()))
    }

    pub fn rows(&self) -> u64 {
        self.metadata().row_groups().iter().map(|group| group.num_rows() as u64).sum()
    }
}
