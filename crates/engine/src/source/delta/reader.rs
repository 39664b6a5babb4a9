//! A Delta table's files, read as Parquet and given the table's columns.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow_schema::{Field, FieldRef, Schema, SchemaRef};
use shardmill_delta::Columns;
use shardmill_values::indices_by_name;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Tables;
use crate::exec::{self, Split};
use crate::source::parquet::{Footer, Parquet};
use crate::source::{Block, GroupStats, InputFile, Pruning, Reader, Survey, Wanted, steps};
use crate::{ErrorKind, Result};

#[derive(Clone)]
pub(in crate::source) struct DeltaReader {
    tables: Arc<Tables>,
    parquet: Parquet,
}

/// Where one file has the values of a wanted column.
enum Origin {
    /// In its column of this name.
    Stored(String),
    /// In the log: an array of one row.
    Partition(ArrayRef),
    /// Nowhere, because the file is older than the column.
    Absent,
}

impl DeltaReader {
    pub fn new(tables: Arc<Tables>) -> Self {
        Self { tables, parquet: Parquet::default() }
    }

    fn footer(&self, file: &InputFile, keep: bool) -> Result<Arc<Footer>> {
        self.parquet.footer(file, keep).map_err(|error| match error.kind() {
            ErrorKind::NotFound => error.noting(
                "The Delta table's log names it, so VACUUM may have removed this version's files",
            ),
            _ => error,
        })
    }

    fn pruning(&self, pruning: &Pruning, file: usize) -> Result<Pruning> {
        let (columns, values) = self.tables.of_file(file);
        let value = |(name, text): (&String, &Option<String>)| {
            Ok((name.clone(), columns.partition_value(name, text.as_deref())?))
        };
        let constants =
            columns.partition_names().iter().zip(values).map(value).collect::<Result<Vec<_>>>()?;
        Ok(RecordBatch::try_from_iter(constants)
            .map_or(pruning.clone(), |it| pruning.with_constants(it)))
    }

    /// Each wanted column's origin, and the columns to ask of the file.
    fn origins(
        &self,
        file: usize,
        footer: &Footer,
        wanted: &Schema,
    ) -> Result<(Vec<Origin>, SchemaRef)> {
        let ((columns, partition), stored) = (self.tables.of_file(file), footer.schema().fields());
        let found = columns.find(wanted.fields().iter().map(|field| field.name()), stored);
        let (mut origins, mut asked) = (Vec::new(), Vec::new());
        for (field, index) in wanted.fields().iter().zip(found) {
            let name = field.name();
            let place = columns.partition_names().iter().position(|known| known == name);
            origins.push(match (index.map(|index| stored[index].name()), place) {
                (Some(stored), _) => {
                    asked.push(Field::clone(field).with_name(stored));
                    Origin::Stored(stored.clone())
                }
                (_, Some(at)) => {
                    Origin::Partition(columns.partition_value(name, partition[at].as_deref())?)
                }
                _ => Origin::Absent,
            });
        }
        Ok((origins, Schema::new(asked).into()))
    }
}

/// The wanted columns, in types that cast to theirs.
fn table_rows(
    stored: &RecordBatch,
    origins: &[Origin],
    columns: &Columns,
    wanted: &SchemaRef,
) -> Result<RecordBatch> {
    let (rows, indices) = (stored.num_rows(), indices_by_name(stored.schema_ref().fields()));
    if rows == 0 {
        return Ok(RecordBatch::new_empty(wanted.clone()));
    }
    let (mut fields, mut arrays) = (Vec::<FieldRef>::new(), Vec::new());
    for (field, origin) in wanted.fields().iter().zip(origins) {
        let array = match origin {
            Origin::Stored(name) => {
                columns.renamed(field.name(), stored.column(indices[&**name]))?
            }
            Origin::Partition(value) => {
                arrow_select::take::take(value, &UInt32Array::from(vec![0; rows]), None)?
            }
            Origin::Absent => new_null_array(field.data_type(), rows),
        };
        fields.push(Field::new(field.name(), array.data_type().clone(), true).into());
        arrays.push(array);
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Schema::new(fields).into(), arrays, &options)?)
}

impl Reader for DeltaReader {
    fn schema(&self, file: &InputFile) -> Result<SchemaRef> {
        Ok(self.tables.of_file(file.index).0.schema().clone())
    }

    fn split(&self, file: InputFile, wanted: &Wanted) -> Box<dyn Split<Block>> {
        let (reader, wanted) = (self.clone(), wanted.clone());
        steps::lazy(0, move |_| {
            let pruning =
                wanted.pruning.as_ref().map(|it| reader.pruning(it, file.index)).transpose()?;
            if pruning.as_ref().is_some_and(|pruning| !pruning.needs_file()) {
                let nothing = RecordBatch::new_empty(wanted.schema.clone());
                let bytes = file.piece.of(&file.share);
                return Ok(steps::one(Block::new(nothing, bytes.end - bytes.start)));
            }
            let footer = reader.footer(&file, false)?;
            let (origins, schema) = reader.origins(file.index, &footer, &wanted.schema)?;
            // A mapped column has another name in the file, and so may its fields.
            let is_stored = |(field, origin): (&FieldRef, &Origin)| match origin {
                Origin::Stored(name) => name == field.name(),
                _ => footer.schema().fields().find(field.name()).is_none(),
            };
            let pruning =
                pruning.filter(|_| wanted.schema.fields().iter().zip(&origins).all(is_stored));
            let blocks = Parquet::blocks(
                &footer,
                &file,
                &Wanted { schema, chosen: true, pruning, ..wanted },
            )?;
            Ok(exec::mapped(blocks, move |block: Block| {
                let (columns, _) = reader.tables.of_file(file.index);
                Ok(Block {
                    data: table_rows(&block.data, &origins, columns, &wanted.schema)?,
                    ..block
                })
            }))
        })
    }

    fn survey(&self, file: &InputFile, schema: &SchemaRef) -> Result<Option<Survey>> {
        let footer = self.footer(file, true)?;
        let (origins, asked) = self.origins(file.index, &footer, schema)?;
        let mut survey = self.parquet.survey(file, &asked)?.unwrap_or_default();
        let stored_nulls = std::mem::take(&mut survey.with_nulls);
        for (field, origin) in schema.fields().iter().zip(origins).filter(|_| survey.rows > 0) {
            for suffix in ["", ".path"] {
                let has_nulls = match &origin {
                    Origin::Stored(name) => stored_nulls.contains(&format!("{name}{suffix}")),
                    Origin::Partition(value) => suffix.is_empty() && value.is_null(0),
                    Origin::Absent => suffix.is_empty(),
                };
                survey.with_nulls.extend(has_nulls.then(|| format!("{}{suffix}", field.name())));
            }
        }
        Ok(Some(survey))
    }

    fn row_groups(&self, file: &InputFile, selected: &SchemaRef) -> Result<Vec<GroupStats>> {
        let footer = self.footer(file, false)?;
        let (origins, asked) = self.origins(file.index, &footer, selected)?;
        let width = |origin: &Origin| match origin {
            Origin::Stored(_) => 0,
            Origin::Partition(value) => shardmill_values::array_weight(value) as u64,
            Origin::Absent => 8,
        };
        let added: u64 = origins.iter().map(width).sum();
        let deletions = file.deletions.as_ref().map(|deletions| deletions.id());
        let facts = serde_json::to_vec(&(self.tables.of_file(file.index).1, deletions))?;
        let groups = Parquet::group_stats(&footer, file, &asked)?.into_iter();
        let completed = |group: GroupStats| GroupStats {
            decoded: group.decoded.saturating_add(added.saturating_mul(group.rows)),
            digest: xxh3_64_with_seed(&facts, group.digest),
            ..group
        };
        Ok(groups.map(completed).collect())
    }
}
