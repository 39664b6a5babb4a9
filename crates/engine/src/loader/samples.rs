//! Decodes a batch of MDS samples, which may come from shards of different columns.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::DataType::Utf8;
use arrow_schema::{Field, Schema, SchemaRef};
use arrow_select::concat::concat_batches;
use shardmill_mds::{Column, Decoder, ENCODING_KEY, Encoding, MdsError, natural_field};
use shardmill_store::Location;
use shardmill_values::{ColumnBuilder, is_binary};

use crate::source::mds::{Shards, check_columns};
use crate::source::{Scan, column_indices};
use crate::{Dataset, Error, Monitor, Result, Setting, message};

/// The form of the arrays of a dataset whose index has no schema.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Arrays {
    Encoded,
    /// As in the dataset's schema.
    Typed,
    /// No column is decoded, so the shards need not agree. See [`super::raw_samples`].
    Raw,
}

pub(super) struct Decoders {
    schema: SchemaRef,
    /// `schema` without the file column, whose index in `schema` is `file_column`.
    stored: SchemaRef,
    file_column: Option<usize>,
    decoders: Vec<Decoder>,
    /// The decoder of each shard that does not use the first.
    others: HashMap<usize, usize>,
    /// The columns of all shards, if these agree and no column is added to them.
    pub only_columns: Option<Vec<Column>>,
}

impl Decoders {
    pub fn new(
        dataset: &Dataset,
        scan: &Scan,
        shards: &Shards,
        files: impl Iterator<Item = usize> + Clone,
        arrays: Arrays,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let files = files.filter(|_| arrays != Arrays::Raw);
        let (mut kinds, mut others) = (Vec::<(usize, &[Column])>::new(), HashMap::new());
        let options = &scan.files.options;
        let is_added = |name: &String| options.file_column.as_ref() == Some(name);
        let mut is_typed =
            arrays == Arrays::Typed || options.schema.is_some() || !options.types.is_empty();
        for file in files {
            let columns = shards.columns(file);
            let known =
                kinds.iter().position(|kind| std::ptr::eq(kind.1, columns) || kind.1 == columns);
            let kind = known.unwrap_or_else(|| {
                kinds.push((file, columns));
                kinds.len() - 1
            });
            others.extend((kind > 0).then_some((file, kind)));
            is_typed |= shards.has_schema(file);
        }
        let schema = match kinds[..] {
            _ if arrays == Arrays::Raw => Schema::empty(),
            // Arrays stay encoded until they are stacked, so they may have any shape, and no shard
            // is fetched to find that out.
            [(_, columns)] if !is_typed && !columns.iter().any(|column| is_added(&column.name)) => {
                let own = columns.iter().map(|column| natural_field(column, false));
                let added = options.file_column.iter().map(|name| Field::new(name, Utf8, true));
                let all = Schema::new(own.chain(added).collect::<Vec<_>>());
                match &scan.columns {
                    Some(names) => all.project(&column_indices(&all, names)?)?,
                    None => all,
                }
            }
            _ => Schema::clone(&*dataset.schema(monitor)?),
        };
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for column in kinds.iter().flat_map(|kind| kind.1) {
            by_name.entry(&column.name).or_default().push(column);
        }
        let named = |field: &Field| by_name.get(field.name()).map_or(&[][..], Vec::as_slice);
        let fields = schema.fields().iter().map(|field| marked(field, named(field)));
        let schema = Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?));
        let file_column = schema.fields().iter().position(|field| is_added(field.name()));
        let stored = schema.fields().iter().filter(|field| !is_added(field.name()));
        let stored = Arc::new(Schema::new(stored.cloned().collect::<Vec<_>>()));
        let decoder = |&(file, columns): &(usize, &[Column])| {
            let decoder = check_columns(columns, &stored, scan.is_chosen())
                .and_then(|()| Ok(Decoder::new(columns.to_vec(), stored.clone())?));
            decoder.or_else(|error| Err(error.at(scan.files.manifest.location(file)?)))
        };
        let decoders = kinds.iter().map(decoder).collect::<Result<_>>()?;
        let is_plain = kinds.len() == 1 && file_column.is_none();
        let only_columns = is_plain.then(|| kinds[0].1.to_vec());
        Ok(Self { schema, stored, file_column, decoders, others, only_columns })
    }

    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Takes each sample with its shard's index. An error's row counts within `samples`.
    pub fn decode(&self, samples: &[(usize, &[u8])]) -> Result<RecordBatch, MdsError> {
        let kind = |sample: &(usize, &[u8])| self.others.get(&sample.0).copied().unwrap_or(0);
        let (mut batches, mut done) = (Vec::new(), 0);
        for run in samples.chunk_by(|a, b| kind(a) == kind(b)) {
            let batch = self.decoders[kind(&run[0])].decode(run.iter().map(|sample| sample.1));
            batches.push(batch.map_err(|e| MdsError { row: e.row.map(|row| done + row), ..e })?);
            done += run.len();
        }
        if batches.len() == 1 {
            return Ok(batches.remove(0));
        }
        Ok(concat_batches(&self.stored, &batches)?)
    }

    /// Completes what [`Self::decode`] gave. `files` has an item for each row.
    pub fn with_file_column(
        &self,
        stored: RecordBatch,
        files: impl Iterator<Item = Result<Location>>,
    ) -> Result<RecordBatch> {
        let Some(at) = self.file_column else { return Ok(stored) };
        let mut paths = ColumnBuilder::new(self.schema.field(at))?;
        for file in files {
            paths.push_text(file?.to_string().as_bytes())?;
        }
        let (_, mut arrays, _) = stored.into_parts();
        arrays.insert(at, paths.finish()?);
        Ok(RecordBatch::try_new(self.schema.clone(), arrays)?)
    }
}

/// The field, with the encoding that turns its bytes into images or arrays. `columns` are the
/// columns of its name in each kind of shard.
fn marked(field: &Field, columns: &[&Column]) -> Result<Field> {
    let mut columns = columns.iter().copied();
    let is_encoded = |column: &&Column| {
        is_binary(field.data_type())
            && matches!(column.encoding, Encoding::Opaque(_) | Encoding::NdArray { .. })
    };
    let Some(encoded) = columns.clone().find(is_encoded) else { return Ok(field.clone()) };
    if let Some(other) = columns.find(|other| other.encoding != encoded.encoding) {
        let (name, one, other) = (field.name(), &encoded.spelling, &other.spelling);
        let cause = format!("column {name:?}: it is {one} in some shards and {other} in others");
        return Err(Error::data(message!["{cause}; pass ", Setting::Select, " to leave it out"]));
    }
    Ok(field.clone().with_metadata(field.metadata().clone().with(ENCODING_KEY, &encoded.spelling)))
}
