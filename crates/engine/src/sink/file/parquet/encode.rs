//! Encodes row groups, several at a time, and each one's columns in parallel.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, new_empty_array};
use arrow_schema::{DataType, Field, FieldRef, Schema, TimeUnit};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::try_join_all;
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{BrotliLevel, Compression, Encoding, GzipLevel, ZstdLevel};
use parquet::file::metadata::{
    ColumnChunkMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader,
};
use parquet::file::properties::{
    EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterVersion,
};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;
use shardmill_values::{array_weight, type_name};

use super::dictionary;
use super::flat::FlatColumn;
use super::frame::{ColumnChunk, Group, ParquetFrame};
use super::notes::with_unordered_dictionaries;
use super::pages::Pages;
use crate::exec::{Pool, guard};
use crate::retype::{retyped, retyped_schema};
use crate::sink::file::codec::{Codec, Family};
use crate::sink::file::encoder::{Encoder, Frame, PendingPiece, Piece, Portable, damaged};
use crate::sink::file::runs::Run;
use crate::sink::file::types::cast;
use crate::{Error, Result, Setting, message};

const GROUP_BYTES: usize = 32 << 20;
/// Narrow columns share a job up to this size.
const JOB_BYTES: usize = 1 << 20;

pub struct ParquetEncoder {
    schema: Schema,
    compression: Compression,
    frame: ParquetFrame,
}

/// Parquet lacks these types, and readers without Arrow would take them for plain integers.
fn storable(data_type: DataType) -> DataType {
    match data_type {
        DataType::Timestamp(TimeUnit::Second, zone) => {
            DataType::Timestamp(TimeUnit::Millisecond, zone)
        }
        DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
        DataType::Date64 => DataType::Date32,
        other => other,
    }
}

pub(super) fn compression(codec: Codec) -> Result<Compression> {
    Ok(match codec.family {
        Family::None => Compression::UNCOMPRESSED,
        Family::Zstd => Compression::ZSTD(ZstdLevel::try_new(codec.level() as i32)?),
        Family::Gzip => Compression::GZIP(GzipLevel::try_new(codec.level())?),
        Family::Brotli => Compression::BROTLI(BrotliLevel::try_new(codec.level())?),
        Family::Snappy => Compression::SNAPPY,
        Family::Lz4 => Compression::LZ4_RAW,
    })
}

impl ParquetEncoder {
    pub fn new(schema: &Schema, codec: Codec) -> Result<Self> {
        let schema = with_unordered_dictionaries(&retyped_schema(schema, storable));
        schema.fields().iter().try_for_each(check_type)?;
        let columns = ArrowSchemaConverter::new().convert(&schema)?;
        let frame = ParquetFrame::new(&schema, columns.into())?;
        Ok(Self { schema, compression: compression(codec)?, frame })
    }

    fn column(&self, index: usize, arrays: Vec<ArrayRef>, first_row: u64) -> Result<EncodedColumn> {
        let (field, compression) = (&self.schema.fields()[index], self.compression);
        let columns = ArrowSchemaConverter::new().convert(&Schema::new([field.clone()]))?;
        let mut row = first_row;
        let stored = arrays.into_iter().map(|array| {
            let first_row = row;
            row += array.len() as u64;
            cast(&array, &retyped(&holding(field, &array).into(), storable), first_row)
        });
        let arrays = stored.collect::<Result<Vec<_>>>()?;
        let mut properties = WriterProperties::builder().set_compression(compression);
        if matches!(&arrays[..], [only] if only.len() == 1 && array_weight(only) > GROUP_BYTES) {
            return through_arrow_rs(field, &columns, arrays, with_fewest_copies(properties));
        }
        for (column, has_dictionary) in columns.columns().iter().zip(dictionary::pays(&arrays)) {
            let flat =
                FlatColumn { column: column.clone(), compression, has_dictionary, arrays: &arrays };
            if let Some((chunk, pages)) = flat.encode()? {
                return Ok((vec![chunk], pages));
            }
            let path = column.path().clone();
            properties = properties.set_column_dictionary_enabled(path, has_dictionary);
        }
        through_arrow_rs(field, &columns, arrays, properties)
    }
}

/// The array's strings may be views where the schema's are not.
fn holding(field: &Field, array: &ArrayRef) -> Field {
    field.clone().with_data_type(array.data_type().clone())
}

/// Writes one column as a file of its own, of which only the pages and their entries are kept.
fn through_arrow_rs(
    field: &FieldRef,
    columns: &SchemaDescriptor,
    arrays: Vec<ArrayRef>,
    properties: WriterPropertiesBuilder,
) -> Result<EncodedColumn> {
    let (root, properties) = (columns.root_schema_ptr(), properties.build().into());
    let mut file = SerializedFileWriter::new(std::io::sink(), root, properties)?;
    let (schema, pages) = (Schema::new([field.clone()]), Pages::default());
    let mut writers = ArrowRowGroupWriterFactory::try_new(&file, schema.into())?
        .with_page_store_factory(Arc::new(pages.clone()))
        .create_column_writers(0)?;
    for array in arrays {
        let leaves = compute_leaves(&holding(field, &array), &array)?;
        writers.iter_mut().zip(&leaves).try_for_each(|(writer, leaf)| writer.write(leaf))?;
    }
    let mut group = file.next_row_group()?;
    for writer in writers {
        writer.close()?.append_to_row_group(&mut group)?;
    }
    group.close()?;
    Ok((first_group(&file.finish()?).chunks, pages.written()))
}

/// For a value that outweighs a row group. Statistics would copy it twice, and a version 1 page once.
/// Without a limit on its size, the page is made only once the array has been dropped.
fn with_fewest_copies(properties: WriterPropertiesBuilder) -> WriterPropertiesBuilder {
    properties
        .set_statistics_enabled(EnabledStatistics::None)
        .set_dictionary_enabled(false)
        .set_encoding(Encoding::PLAIN)
        .set_writer_version(WriterVersion::PARQUET_2_0)
        .set_data_page_size_limit(i32::MAX as usize)
}

/// The chunks of one Arrow column, and their bytes.
type EncodedColumn = (Vec<ColumnChunk>, Vec<Bytes>);

fn first_group(file: &ParquetMetaData) -> Group {
    let (group, pages) = (file.row_group(0), file.page_index_for_row_group(0));
    let chunk = |(leaf, metadata): (usize, &ColumnChunkMetaData)| ColumnChunk {
        metadata: metadata.clone(),
        column_index: pages.column_index(leaf).cloned(),
        offset_index: pages.offset_index(leaf).cloned(),
    };
    Group {
        rows: group.num_rows(),
        chunks: group.columns().iter().enumerate().map(chunk).collect(),
    }
}

fn check_type(field: &FieldRef) -> Result<()> {
    let tried = guard(|| {
        ArrowSchemaConverter::new().convert(&Schema::new([field.clone()]))?;
        Ok(compute_leaves(field, &new_empty_array(field.data_type())).map(drop)?)
    });
    tried.map_err(|_| {
        let (name, kind) = (field.name(), type_name(field.data_type()));
        Error::data(message![
            "column {name:?}: Parquet cannot hold {kind}; write IPC, or pass ",
            Setting::Select,
            " to leave it out"
        ])
    })
}

/// Cuts columns of these sizes into jobs.
fn jobs(sizes: impl ExactSizeIterator<Item = usize>) -> Vec<Range<usize>> {
    let (count, mut jobs, mut start, mut bytes) = (sizes.len(), Vec::new(), 0, 0);
    for (index, size) in sizes.enumerate() {
        bytes += size;
        if bytes >= JOB_BYTES || index + 1 == count {
            jobs.push(start..index + 1);
            (start, bytes) = (index + 1, 0);
        }
    }
    jobs
}

impl Frame for ParquetEncoder {
    type Entry = Group;

    fn header(&self) -> Result<Bytes> {
        self.frame.header()
    }

    fn footer(&self, entries: Vec<(u64, Group)>, end: u64) -> Result<Bytes> {
        self.frame.footer(entries, end)
    }

    fn entry_size(&self, group: &Group) -> Result<u64> {
        self.frame.entry_size(group)
    }
}

/// An entry travels as the end of a file that holds its row group alone.
impl Portable for ParquetEncoder {
    fn save(&self, group: Group, size: u64) -> Result<Bytes> {
        let start = self.header()?.len() as u64;
        self.footer(vec![(start, group)], start + size)
    }

    fn load(&self, saved: Bytes, size: u64) -> Result<Group> {
        let mut reader =
            ParquetMetaDataReader::new().with_page_index_policy(PageIndexPolicy::Optional);
        reader.try_parse_sized(&saved, size + (self.header()?.len() + saved.len()) as u64)?;
        let file = Some(reader.finish()?).filter(|file| file.num_row_groups() == 1);
        Ok(first_group(&file.ok_or_else(damaged)?))
    }
}

impl Encoder for ParquetEncoder {
    const TAKES_VIEWS: bool = true;

    fn run_bytes(&self) -> usize {
        GROUP_BYTES
    }

    fn encode(self: Arc<Self>, run: Run, pool: &Pool) -> PendingPiece<Group> {
        let Run { batches, first_row, rows, .. } = run;
        let arrays = |index: usize| batches.iter().map(move |batch| batch.column(index));
        let size = |index| arrays(index).map(|array| array_weight(array)).sum();
        let start = |job: Range<usize>| {
            let columns =
                Vec::from_iter(job.map(|index| (index, arrays(index).cloned().collect())));
            let encoder = self.clone();
            let encode = move |(index, arrays)| encoder.column(index, arrays, first_row);
            pool.run(move || columns.into_iter().map(encode).collect::<Result<Vec<_>>>())
        };
        let jobs = jobs((0..self.schema.fields().len()).map(size));
        let started = try_join_all(jobs.into_iter().map(start).collect::<Vec<_>>());
        async move {
            let (chunks, body): (Vec<_>, Vec<_>) = started.await?.into_iter().flatten().unzip();
            let chunks = chunks.into_iter().flatten().collect();
            let body = body.into_iter().flatten().collect();
            Ok(Piece::new(rows, Group { rows: rows as i64, chunks }, body))
        }
        .boxed()
    }
}
