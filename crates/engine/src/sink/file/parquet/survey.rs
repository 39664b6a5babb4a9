//! What footers tell about whether files can be joined undecoded.

use std::sync::Arc;

use arrow_schema::SchemaRef;
use parquet::basic::{CompressionCodec, Type};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::schema::types::{self, SchemaDescPtr, SchemaDescriptor};
use shardmill_store::File;
use shardmill_values::indices_by_name;

use crate::Result;
use crate::exec::Weigh;
use crate::source::Files;
use crate::source::parquet::Footer;

/// A row group below both of these is tiny: readers do better if it is merged with others.
const TINY_BYTES: i64 = 1 << 20;
const TINY_ROWS: i64 = 1 << 16;

/// The columns to copy.
#[derive(Clone)]
pub(super) struct CopySource {
    pub files: Arc<Files>,
    pub schema: SchemaRef,
    /// Whether files may have more columns.
    pub selected: bool,
}

/// One file's footer, with the Parquet columns that the dataset is made of, in its order.
pub(super) struct CopiedFile {
    pub file: File,
    pub footer: Footer,
    leaves: Vec<usize>,
    pub columns: SchemaDescPtr,
}

impl CopySource {
    /// `None` if the file's columns are not the dataset's.
    pub fn open(&self, index: usize) -> Result<Option<CopiedFile>> {
        let input = self.files.file(index, 0..0)?;
        let file = input.open()?;
        let footer = Footer::read(&file).map_err(|error| error.at(&input.location))?;
        let (fields, described) = (footer.schema().fields(), footer.arrow.parquet_schema());
        let mut leaves_of = vec![Vec::new(); fields.len()];
        for leaf in 0..described.num_columns() {
            let Some(leaves) = leaves_of.get_mut(described.get_column_root_idx(leaf)) else {
                return Ok(None);
            };
            leaves.push(leaf);
        }
        let (mut leaves, mut roots) = (Vec::new(), Vec::new());
        let by_name = indices_by_name(fields);
        for (at, wanted) in self.schema.fields().iter().enumerate() {
            let in_place =
                fields.get(at).filter(|field| field.name() == wanted.name()).map(|_| &at);
            match in_place.or_else(|| by_name.get(&**wanted.name())).map(|at| (*at, &fields[*at])) {
                Some((root, field)) if field == wanted => {
                    leaves.extend(&leaves_of[root]);
                    roots.push(described.root_schema().get_fields()[root].clone());
                }
                _ => return Ok(None),
            }
        }
        let whole = (self.selected || roots.len() == fields.len())
            && !footer.encrypted.iter().any(|leaf| leaves.contains(leaf));
        let root = types::Type::group_type_builder("schema").with_fields(roots).build()?;
        let columns = SchemaDescriptor::new(root.into()).into();
        Ok(whole.then_some(CopiedFile { file, footer, leaves, columns }))
    }
}

impl CopiedFile {
    fn groups(&self) -> impl Iterator<Item = &RowGroupMetaData> {
        self.footer.metadata().row_groups().iter().filter(|group| group.num_rows() > 0)
    }

    pub fn chunks<'a>(&self, group: &'a RowGroupMetaData) -> Vec<&'a ColumnChunkMetaData> {
        self.leaves.iter().map(|leaf| group.column(*leaf)).collect()
    }
}

/// What planning learns from footers.
pub(super) struct CopySurvey {
    pub columns: SchemaDescPtr,
    /// How many more row groups are of a good size than are tiny.
    pub surplus: i64,
    pub indexed: bool,
}

impl Weigh for Option<CopySurvey> {
    fn weight(&self) -> usize {
        self.as_ref().map_or(0, |survey| 512 * survey.columns.num_columns())
    }
}

/// `None` if the file must be decoded.
pub(super) fn survey(
    opened: CopiedFile,
    codec: Option<CompressionCodec>,
    part: Option<u64>,
) -> Option<CopySurvey> {
    // Writers from before column orders had other faults too, which readers know by their names.
    opened.footer.metadata().file_metadata().column_orders()?;
    let (mut surplus, mut indexed) = (0, true);
    for group in opened.groups() {
        let chunks = opened.chunks(group);
        let is_copyable = |chunk: &&ColumnChunkMetaData| {
            let (start, length) = chunk.byte_range();
            (start..start + length).contains(&(chunk.data_page_offset() as u64))
                && start > 0
                && chunk.file_path().is_none_or(str::is_empty)
                && chunk.column_type() != Type::INT96
                && codec.is_none_or(|codec| codec == chunk.compression_codec())
        };
        let stored: u64 = chunks.iter().map(|chunk| chunk.byte_range().1).sum();
        let footer = 2048 * chunks.len() as u64;
        if !chunks.iter().all(is_copyable) || part.is_some_and(|part| stored + footer > part / 2) {
            return None;
        }
        let bytes =
            chunks.iter().map(|chunk| chunk.uncompressed_size()).fold(0, i64::saturating_add);
        surplus += if bytes < TINY_BYTES && group.num_rows() < TINY_ROWS { -1 } else { 1 };
        indexed &= chunks.iter().all(|chunk| chunk.offset_index_range().is_some());
    }
    Some(CopySurvey { columns: opened.columns, surplus, indexed })
}
